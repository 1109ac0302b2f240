"""The simulator's C interface, sim/embed/tilewright_sim.h, through ctypes."""

import ctypes
import json
from ctypes import POINTER, c_char_p, c_int, c_uint32, c_uint64, c_void_p
from functools import cache
from pathlib import Path
from typing import Any

from .._tile import include_dir

LIBRARY = Path(include_dir()).parent / "libtilewright_sim_embed.so"
DONE, FINDINGS, REFUSED, UNSUPPORTED, STOPPED = range(5)


class Bytes(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("size", c_uint64))


class Launch(ctypes.Structure):
    _fields_ = (
        *((name, c_char_p) for name in ("ptx", "kernel", "gpu", "mute")),
        ("seed", c_uint64),
        *((name, c_uint32 * 3) for name in ("grid", "block", "cluster")),
        ("shared_bytes", c_uint32),
        ("arguments", POINTER(Bytes)),
        ("argument_count", c_uint64),
        ("buffers", POINTER(Bytes)),
        ("buffer_count", c_uint64),
        ("stop", POINTER(c_int)),
    )


class TensorMap(ctypes.Structure):
    _fields_ = (
        ("address", c_void_p),
        *((name, c_uint32) for name in ("type", "rank", "swizzle", "fill")),
        ("extents", c_uint64 * 5),
        ("strides", c_uint64 * 4),
        ("box", c_uint32 * 5),
        ("element_strides", c_uint32 * 5),
    )


@cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL(str(LIBRARY))


def call(function: str, *arguments: object) -> tuple[int, Any]:
    """The status and the report of `tilewright_sim_<function>`."""
    report = c_char_p()
    status = _library()[f"tilewright_sim_{function}"](*arguments, ctypes.byref(report))
    return status, json.loads((report.value or b"").decode(errors="replace"))
