"""Runs a kernel on CPU tensors, in the simulator."""

import ctypes
import json
import linecache
import re
import sys
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from ctypes import POINTER, c_char_p, c_int, c_uint32, c_uint64, c_void_p
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch

from .._tile import Target, include_dir
from ._arguments import Leaf, MapFields, packer, values_of
from ._errors import Finding, SimulationError
from ._lowering import Lowered
from ._values import constant
from ._variant import Variant

_SETTINGS = ContextVar[tuple[Target | None, int, str]]("simulation", default=(None, 0, ""))
_FINDINGS = 1  # a status


# The structs of sim/embed/tilewright_sim.h.
class _Bytes(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("size", c_uint64))


class _Launch(ctypes.Structure):
    _fields_ = (
        *((name, c_char_p) for name in ("ptx", "kernel", "gpu", "mute")),
        ("seed", c_uint64),
        *((name, c_uint32 * 3) for name in ("grid", "block", "cluster")),
        ("shared_bytes", c_uint32),
        ("arguments", POINTER(_Bytes)),
        ("argument_count", c_uint64),
        ("buffers", POINTER(_Bytes)),
        ("buffer_count", c_uint64),
        ("stop", POINTER(c_int)),
    )


class _TensorMap(ctypes.Structure):
    _fields_ = (
        ("address", c_void_p),
        *((name, c_uint32) for name in ("type", "rank", "swizzle", "fill")),
        ("extents", c_uint64 * 5),
        ("strides", c_uint64 * 4),
        ("box", c_uint32 * 5),
        ("element_strides", c_uint32 * 5),
    )


@contextmanager
def simulate(
    target: Target | str | None = None, *, seed: int = 0, mute: Collection[str] = ()
) -> Iterator[None]:
    """Chooses the GPU that launches on CPU tensors simulate, and the order of its warps.

    By default it is the oldest GPU from Ampere on that can run the kernel. `mute` lists
    kinds of finding to pass over.
    """
    chosen = None if target is None else Target(target)
    kinds = mute if isinstance(mute, str) else ",".join(mute)
    token = _SETTINGS.set((chosen, constant(seed, "the seed", 0, 2**64 - 1), kinds))
    try:
        yield
    finally:
        _SETTINGS.reset(token)


@cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL(str(Path(include_dir()).parent / "libtilewright_sim_embed.so"))


def _call(function: str, *arguments: object) -> tuple[int, Any]:
    report = c_char_p()
    status = getattr(_library(), function)(*arguments, ctypes.byref(report))
    return status, json.loads((report.value or b"").decode(errors="replace"))


def _encode(gpu: bytes, fields: MapFields, address: int) -> bytes:
    type, extents, strides, box, swizzle = fields
    arrays = tuple(extents), tuple(strides), tuple(box), (1,) * 5
    given = _TensorMap(address, type, len(extents), swizzle, 0, *arrays)
    result = ctypes.create_string_buffer(128)
    status, report = _call("tilewright_sim_tensor_map", gpu, ctypes.byref(given), result)
    if status:
        raise ValueError(report["error"])
    return result.raw


def _memory(tensor: torch.Tensor) -> _Bytes:
    last = sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True))
    return _Bytes(tensor.data_ptr(), (last + 1) * tensor.itemsize if tensor.numel() else 0)


def _failed_check(places: list[dict[str, Any]]) -> str | None:
    """The message of the check in our headers that failed the launch, if one did."""
    if len(places) < 2 or not any(x["file"].endswith("target/check.hpp") for x in places):
        return None
    inner = [x["file"].endswith("target/check.hpp") for x in places].index(True)
    caller = places[inner - 1]
    rest = "".join(linecache.getlines(caller["file"])[caller["line"] - 1 :]).partition('");')[0]
    return "".join(re.findall(r'"([^"]*)"', rest + '"')) or None


def _finding(lowered: Lowered, found: dict[str, Any]) -> Finding:
    lines = []
    for access in found["accesses"]:
        own = (lowered.python_line(place["file"], place["line"]) for place in access["lines"])
        lines.append([lowered.line, *filter(None, own)][-1])
    first = next(iter(found["accesses"]), None)
    if first and (message := _failed_check(first["lines"])):
        place = f"block {tuple(first['block'])}, thread {first['thread'][0]}"
        return Finding(message, tuple(lines), f"{message}\n  {place}")
    return Finding(found["kind"], tuple(lines), found["text"])


def run(variant: Variant, grid: tuple[int, int, int], leaves: Sequence[Leaf]) -> None:
    chosen, seed, mute = _SETTINGS.get()
    lowered, target = variant._lowered, chosen or variant._first_target()
    ptx, gpu = variant._binary(target, "compute").image, str(target).encode()
    values = values_of(lowered.parameters, leaves)
    packed = [
        packer(parameter, value, lambda fields: partial(_encode, gpu, fields))(value)
        for parameter, value in zip(lowered.parameters, values, strict=True)
    ]
    arguments = [_Bytes(ctypes.cast(c_char_p(x), c_void_p), len(x)) for x in packed]
    buffers = [_memory(x) for x in values if isinstance(x, torch.Tensor)]
    stop = c_int()
    launch = _Launch(
        *(ptx, lowered.name.encode(), gpu, mute.encode() or None, seed),
        *(grid, (lowered.threads, 1, 1), (0, 0, 0), lowered.shared_bytes),
        *((_Bytes * len(arguments))(*arguments), len(arguments)),
        *((_Bytes * len(buffers))(*buffers), len(buffers)),
        ctypes.pointer(stop),
    )
    with ThreadPoolExecutor(1) as pool:  # so that Ctrl-C reaches this thread
        try:
            work = pool.submit(_call, "tilewright_sim_launch", ctypes.byref(launch))
            status, report = work.result()
        finally:
            stop.value = 1
    sys.stdout.write(report["output"])
    if status:
        findings = [_finding(lowered, found) for found in report["findings"]]
        problem = "failed" if status == _FINDINGS else f"could not be simulated ({report['error']})"
        name = lowered.name.removesuffix("_kernel")
        raise SimulationError(f"`{name}` {problem} on {target}, with seed {seed}", findings)
