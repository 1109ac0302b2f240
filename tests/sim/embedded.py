"""The simulator's C interface, through ctypes."""

import json
from ctypes import CDLL, POINTER, Structure, byref, c_char_p, c_int, c_uint32, c_uint64, c_void_p
from pathlib import Path

import numpy as np

import tilewright

LIBRARY = Path(tilewright.__file__).parent / "libtilewright_sim_embed.so"
DONE, FINDINGS, REFUSED, UNSUPPORTED, STOPPED = range(5)


class Bytes(Structure):
    _fields_ = (("data", c_void_p), ("size", c_uint64))


class Launch(Structure):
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


class TensorMap(Structure):
    _fields_ = (
        ("address", c_void_p),
        *((name, c_uint32) for name in ("type", "rank", "swizzle", "fill")),
        ("extents", c_uint64 * 5),
        ("strides", c_uint64 * 4),
        ("box", c_uint32 * 5),
        ("element_strides", c_uint32 * 5),
    )


def call(name: str, *arguments) -> tuple[int, dict]:
    report = c_char_p()
    status = CDLL(LIBRARY)[f"tilewright_sim_{name}"](*arguments, byref(report))
    return status, json.loads(report.value)


def _listed(arrays):
    return (Bytes * len(arrays))(*((array.ctypes.data, array.nbytes) for array in arrays))


def launch(ptx: str, *buffers: np.ndarray, values=(), blocks=1, threads=32, **fields):
    """Runs the kernel `k`, whose arguments are the buffers' addresses and then `values`."""
    arguments = [*(np.uint64([buffer.ctypes.data]) for buffer in buffers), *values]
    usual = {
        "ptx": ptx.encode(),
        "kernel": b"k",
        "grid": (blocks, 1, 1),
        "block": (threads, 1, 1),
        "arguments": _listed(arguments),
        "argument_count": len(arguments),
        "buffers": _listed(buffers),
        "buffer_count": len(buffers),
    }
    return call("launch", byref(Launch(**usual | fields)))


def kernel(body: str, target: str = "sm_90a", buffers: int = 1, parameters: str = "") -> str:
    """PTX in which x0, x1 ... point to the buffers, and `own` to the thread's word of the first."""
    names = ", ".join(f".param .u64 buffer{i}" for i in range(buffers))
    loads = " ".join(f"ld.param.u64 x{i}, [buffer{i}];" for i in range(buffers))
    return f""".version 8.8 .target {target} .address_size 64 .entry k({names} {parameters}) {{
        .reg .b32 r<32>, thread, block; .reg .b64 x<8>, own; .reg .pred p, q; {loads}
        mov.u32 thread, %tid.x; mov.u32 block, %ctaid.x; mad.wide.u32 own, thread, 4, x0;
        {body} }}"""
