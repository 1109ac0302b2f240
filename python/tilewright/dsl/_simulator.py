"""Runs a kernel on CPU tensors, in the simulator."""

import ctypes
import linecache
import re
import sys
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from ctypes import POINTER, c_char_p, c_int, c_uint32, c_uint64, c_void_p
from typing import Any

import torch

from .._core import dsl as _native
from .._tile import Target
from ._embedded import FINDINGS, Bytes, Launch, TensorMap, call
from ._errors import Finding, SimulationError
from ._lowering import Lowered
from ._values import constant
from ._variant import Variant

_SETTINGS = ContextVar[tuple[Target | None, int, str]]("simulation", default=(None, 0, ""))
_MAP_ARRAYS = POINTER(c_uint64), POINTER(c_uint64), POINTER(c_uint32), POINTER(c_uint32)
# The type of cuTensorMapEncodeTiled.
_ENCODE = ctypes.CFUNCTYPE(c_int, c_void_p, c_int, c_int, c_void_p, *_MAP_ARRAYS, *[c_int] * 4)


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


def _pack(lowered: Lowered, values: list[Any], gpu: bytes) -> list[bytes]:
    def encode(result: int, type: int, rank: int, address: int, *rest: Any) -> int:
        extents, strides, box, steps, _, swizzle, _, fill = rest
        arrays = map(tuple, (extents[:rank], strides[: rank - 1], box[:rank], steps[:rank]))
        request = TensorMap(address, type, rank, swizzle, fill, *arrays)
        return call("tensor_map", gpu, ctypes.byref(request), c_void_p(result))[0]

    packings, driver = [parameter.packing for parameter in lowered.parameters], _ENCODE(encode)
    packed: list[bytes] = _native.pack(packings, values, ctypes.cast(driver, c_void_p).value)
    return packed


def _memory(tensor: torch.Tensor) -> Bytes:
    last = sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True))
    return Bytes(tensor.data_ptr(), (last + 1) * tensor.itemsize if tensor.numel() else 0)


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


def run(variant: Variant, grid: Sequence[int], values: list[Any]) -> None:
    chosen, seed, mute = _SETTINGS.get()
    lowered, target = variant._lowered, chosen or variant._first_target()
    ptx, gpu = variant._binary(target, "compute").image, str(target).encode()
    packed = _pack(lowered, values, gpu)
    arguments = [Bytes(ctypes.cast(c_char_p(x), c_void_p), len(x)) for x in packed]
    buffers = [_memory(x) for x in values if isinstance(x, torch.Tensor)]
    stop = c_int()
    launch = Launch(
        *(ptx, lowered.name.encode(), gpu, mute.encode() or None, seed),
        *(tuple(grid), (lowered.threads, 1, 1), (0, 0, 0), lowered.shared_bytes),
        *((Bytes * len(arguments))(*arguments), len(arguments)),
        *((Bytes * len(buffers))(*buffers), len(buffers)),
        ctypes.pointer(stop),
    )
    with ThreadPoolExecutor(1) as pool:  # so that Ctrl-C reaches this thread
        try:
            work = pool.submit(call, "launch", ctypes.byref(launch))
            status, report = work.result()
        finally:
            stop.value = 1
    sys.stdout.write(report["output"])
    if status:
        findings = [_finding(lowered, found) for found in report["findings"]]
        problem = "failed" if status == FINDINGS else f"could not be simulated ({report['error']})"
        name = lowered.name.removesuffix("_kernel")
        raise SimulationError(f"`{name}` {problem} on {target}, with seed {seed}", findings)
