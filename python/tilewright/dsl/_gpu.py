"""Loads kernels through the CUDA runtime that torch uses, for the extension to launch."""

import ctypes
from collections.abc import Callable
from ctypes import byref, c_uint64, c_void_p
from functools import cache
from weakref import WeakKeyDictionary

import torch

from .._core import dsl as _native
from .._core import tile as _tile
from .._tile import Target
from ._arguments import native_kind
from ._nvrtc import find_library
from ._variant import Variant

_MAX_DYNAMIC_SHARED_MEMORY = 8  # a cudaFuncAttribute


class Gpu:
    """One device. `stream` gives the handle of the current stream of a device with this index."""

    def __init__(
        self,
        runtime: ctypes.CDLL,
        index: int,
        stream: Callable[[int], int],
        target: Target,
        kind: str = "sm",
    ) -> None:
        self._runtime, self._index, self._target, self._kind = runtime, index, target, kind
        self._launchers = WeakKeyDictionary[Variant, _native.Launcher]()
        runtime.cudaGetErrorString.restype = ctypes.c_char_p
        launch = ctypes.cast(runtime.cudaLaunchKernel, c_void_p).value
        driver = map(self._driver_function, (b"cuTensorMapEncodeTiled", b"cuCtxGetDevice"))
        self._native = _native.Gpu(index, launch, *driver, stream, self._check)

    def _check(self, status: int) -> None:
        if status:
            self._runtime.cudaGetLastError()  # or torch would report it as its own
            raise RuntimeError(f"CUDA error: {self._runtime.cudaGetErrorString(status).decode()}")

    def _driver_function(self, name: bytes) -> int | None:
        entry, find = c_void_p(), self._runtime.cudaGetDriverEntryPointByVersion
        self._check(find(name, byref(entry), 12000, c_uint64(0), None))
        return entry.value

    def launcher(self, variant: Variant) -> _native.Launcher:
        """Call it with this device as torch's current one."""
        if not self._native.is_current():  # torch gives a new thread no context until it must
            self._check(self._runtime.cudaSetDevice(self._index))
        if variant not in self._launchers:
            lowered, kernel = variant._lowered, self._load(variant)
            shape = lowered.threads, lowered.cluster, lowered.shared_bytes
            kinds = [native_kind(x, name in lowered.written) for name, x in lowered.kinds.items()]
            arguments = [parameter.packing for parameter in lowered.parameters], kinds
            self._launchers[variant] = _native.Launcher(self._native, kernel, *shape, *arguments)
        return self._launchers[variant]

    def _load(self, variant: Variant) -> int | None:
        runtime, lowered, library, kernel = self._runtime, variant._lowered, c_void_p(), c_void_p()
        image, no_options = variant._binary(self._target, self._kind).image, (None, None, 0) * 2
        self._check(runtime.cudaLibraryLoadData(byref(library), image, *no_options))
        self._check(runtime.cudaLibraryGetKernel(byref(kernel), library, lowered.name.encode()))
        limit = _MAX_DYNAMIC_SHARED_MEMORY, lowered.shared_bytes
        self._check(runtime.cudaFuncSetAttribute(kernel, *limit))
        return kernel.value


@cache
def gpu(index: int) -> Gpu:
    capability = Target(torch.cuda.get_device_capability(index))
    target = Target(_tile.device_target(str(capability)))
    runtime = ctypes.CDLL(str(find_library("cudart")))
    return Gpu(runtime, index, torch._C._cuda_getCurrentRawStream, target)
