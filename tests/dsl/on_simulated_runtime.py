"""Runs the code that launches on a GPU, with the simulator's library as the CUDA runtime.

It is a program of its own, as that library keeps one GPU for the life of a process.
"""

import ctypes
import os
import sys
from contextlib import nullcontext
from pathlib import Path

import pytest
import torch
from dsl.support import example, integers, product

import tilewright as tw
import tilewright.dsl as td
from tilewright.dsl import _gpu, _kernel

number, target = int(sys.argv[1]), sys.argv[2]
os.environ["TILEWRIGHT_SIM_GPU"] = target
runtime = ctypes.CDLL(str(Path(tw.__file__).with_name("libtilewright_sim.so")), os.RTLD_DEEPBIND)
stream, prepared = ctypes.c_void_p(), []
assert runtime.cudaStreamCreate(ctypes.byref(stream)) == 0


class Counting(_gpu.Gpu):
    def prepare(self, *arguments):
        prepared.append(arguments)
        return super().prepare(*arguments)


gpu = Counting(runtime, 0, tw.Target(target), "compute")
_gpu.gpu = lambda index: gpu
_gpu.current_device, _gpu.current_stream = lambda: 0, lambda index: stream.value
_kernel._device = lambda leaves: torch.device("cuda", 0)
torch.cuda.device = nullcontext


def registered(tensor):
    address, size = ctypes.c_void_p(tensor.data_ptr()), ctypes.c_size_t(tensor.nbytes)
    assert runtime.cudaHostRegister(address, size, 0) == 0
    return tensor


@td.kernel(warps=1)
def record(x, wide, real, flag, out):
    if td.thread() == 0:
        out[0], out[1], out[2], out[3] = x[-1], wide, real, flag


a, b, c = (registered(integers(rows, 72)) for rows in (40, 24, 40))
gemm, grid = example(number).gemm, (2, 1)
# Launches that repeat, or differ in a shape, only an address, or only a stride.
for x in (a, a, a, a[:20], a[20:], a[8:28], a[20:], a[::2]):
    rows = len(x)
    c.fill_(-1)
    gemm[grid](x, b, c[:rows, :24])
    assert runtime.cudaStreamSynchronize(stream) == 0
    assert torch.equal(c[:rows, :24], product(x, b, c.dtype)) and c[rows:].eq(-1).all()
assert len(prepared) == 3

out = registered(torch.zeros(4, dtype=torch.float64))
for values in [
    (-(2**31), 1.0, True),
    (2**31, 0.5, True),
    (2**40, 0.0, True),
    (2**40, -0.0, True),
    (-3, 0.25, False),
]:
    record[1](a[0], *values, out)
    assert runtime.cudaStreamSynchronize(stream) == 0
    assert repr(out.tolist()) == repr([a[0, -1].item(), *map(float, values)])
assert len(prepared) == 5
with pytest.raises(ValueError, match="starts 2 bytes after"):
    gemm[grid](a.flatten()[1 : 1 + 20 * 72].view(20, 72), b, c[:20, :24])
print("right")
