"""Launches of PTX through the simulator's C interface."""

from ctypes import byref

import numpy as np

from tilewright.dsl._embedded import (  # noqa: F401
    DONE,
    FINDINGS,
    LIBRARY,
    REFUSED,
    STOPPED,
    UNSUPPORTED,
    Bytes,
    Launch,
    TensorMap,
    call,
)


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
