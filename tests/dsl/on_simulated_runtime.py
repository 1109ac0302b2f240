"""Runs the code that launches on a GPU, with the simulator's library as the CUDA runtime.

It is a program of its own, as that library keeps one GPU for the life of a process.
"""

import ctypes
import os
import sys
from contextlib import nullcontext
from pathlib import Path

import torch
from dsl import launches

import tilewright as tw
from tilewright.dsl import _gpu, _kernel

number, target = int(sys.argv[1]), sys.argv[2]
os.environ["TILEWRIGHT_SIM_GPU"] = target
runtime = ctypes.CDLL(str(Path(tw.__file__).with_name("libtilewright_sim.so")), os.RTLD_DEEPBIND)
stream = ctypes.c_void_p()
assert runtime.cudaStreamCreate(ctypes.byref(stream)) == 0

gpu = _gpu.Gpu(runtime, 0, lambda index: stream.value, tw.Target(target), "compute")
_gpu.gpu = lambda index: gpu
_kernel._device = lambda leaves: torch.device("cuda", 0)
torch.cuda.device, torch.Tensor.get_device = nullcontext, lambda tensor: 0
kept = []


def registered(tensor):
    address, size = ctypes.c_void_p(tensor.data_ptr()), ctypes.c_size_t(tensor.nbytes)
    assert runtime.cudaHostRegister(address, size, 0) == 0
    kept.append(tensor)
    return tensor


launches.check_gemms(number, registered)
launches.check_kinds(registered)
assert runtime.cudaStreamSynchronize(stream) == 0
print("right")
