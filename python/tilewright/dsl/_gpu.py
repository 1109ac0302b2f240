"""Loads and launches kernels through the CUDA runtime."""

import ctypes
import operator
from collections.abc import Callable, Sequence
from ctypes import byref, c_size_t, c_uint32, c_uint64, c_void_p
from functools import cache, cached_property
from typing import Any
from weakref import WeakKeyDictionary

import torch

from .._core import tile as _native
from .._tile import Target
from ._arguments import MapFields, packer
from ._nvrtc import find_library
from ._variant import Variant

Launch = Callable[[int], None]  # takes a stream
Binder = Callable[[Sequence[Any]], Launch]
_MAX_DYNAMIC_SHARED_MEMORY = 8  # a cudaFuncAttribute
_L2_PROMOTION_128B = 2


class _Dim3(ctypes.Structure):
    _fields_ = tuple((name, c_uint32) for name in "xyz")


class Gpu:
    """One device. It must be the current one in every call."""

    def __init__(self, runtime: ctypes.CDLL, index: int, target: Target, kind: str = "sm") -> None:
        self._runtime, self._index, self._target, self._kind = runtime, index, target, kind
        self._kernels = WeakKeyDictionary[Variant, c_void_p]()
        runtime.cudaGetErrorString.restype = ctypes.c_char_p

    def _check(self, status: int) -> None:
        if status:
            self._runtime.cudaGetLastError()  # or torch would report it as its own
            raise RuntimeError(f"CUDA error: {self._runtime.cudaGetErrorString(status).decode()}")

    def _load(self, variant: Variant) -> c_void_p:
        if variant not in self._kernels:
            runtime, lowered, library, kernel = (
                self._runtime,
                variant._lowered,
                c_void_p(),
                c_void_p(),
            )
            image = variant._binary(self._target, self._kind).image
            no_options = (None, None, 0) * 2
            self._check(runtime.cudaLibraryLoadData(byref(library), image, *no_options))
            self._check(runtime.cudaLibraryGetKernel(byref(kernel), library, lowered.name.encode()))
            limit = _MAX_DYNAMIC_SHARED_MEMORY, lowered.shared_bytes
            self._check(runtime.cudaFuncSetAttribute(kernel, *limit))
            self._kernels[variant] = kernel
        return self._kernels[variant]

    @cached_property
    def _encode_tiled(self) -> Any:
        entry, find = c_void_p(), self._runtime.cudaGetDriverEntryPointByVersion
        self._check(find(b"cuTensorMapEncodeTiled", byref(entry), 12000, c_uint64(0), None))
        types = c_void_p, c_uint32, c_uint32, *[c_void_p] * 5, *[c_uint32] * 4
        return ctypes.CFUNCTYPE(ctypes.c_int, *types)(entry.value or 0)

    def _encoder(self, fields: MapFields) -> Callable[[int], bytes]:
        rank = len(fields.extents)
        rest = (
            *((c_uint64 * rank)(*x) for x in (fields.extents, fields.strides)),
            *((c_uint32 * rank)(*x) for x in (fields.box, [1] * rank)),
            *(0, fields.swizzle, _L2_PROMOTION_128B, 0),
        )

        def encode(address: int) -> bytes:
            self._check(self._runtime.cudaSetDevice(self._index))  # a new thread has no context
            space = ctypes.create_string_buffer(128 + 64)
            result = ctypes.addressof(space) + -ctypes.addressof(space) % 64
            if status := self._encode_tiled(result, fields.type, rank, address, *rest):
                raise RuntimeError(f"the driver refused a tensor map with error {status}: {fields}")
            return ctypes.string_at(result, 128)

        return encode

    def prepare(
        self, variant: Variant, grid: tuple[int, int, int], values: Sequence[Any]
    ) -> Binder:
        """Takes each parameter's value. The result takes any of their shapes and strides."""
        lowered, kernel, start = (
            variant._lowered,
            self._load(variant),
            self._runtime.cudaLaunchKernel,
        )
        pairs = zip(lowered.parameters, values, strict=True)
        packers = [packer(parameter, value, self._encoder) for parameter, value in pairs]
        shape = _Dim3(*grid), _Dim3(lowered.threads, 1, 1)
        array, shared_bytes = ctypes.c_char_p * len(packers), c_size_t(lowered.shared_bytes)

        def bind(values: Sequence[Any]) -> Launch:
            fixed = kernel, *shape, array(*map(operator.call, packers, values)), shared_bytes
            return lambda stream: self._check(start(*fixed, c_void_p(stream)))

        return bind


@cache
def gpu(index: int) -> Gpu:
    capability = Target(torch.cuda.get_device_capability(index))
    target = Target(_native.device_target(str(capability)))
    return Gpu(ctypes.CDLL(str(find_library("cudart"))), index, target)


def current_device() -> int:
    return torch._C._cuda_getDevice()


def current_stream(index: int) -> int:
    return torch._C._cuda_getCurrentRawStream(index)
