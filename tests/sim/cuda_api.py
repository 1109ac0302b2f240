"""Runs PTX text through a CUDA runtime library: NVIDIA's, or the simulator's."""

import ctypes
from collections.abc import Sequence
from ctypes import byref, c_int, c_size_t, c_uint, c_uint64, c_void_p


class Dim3(ctypes.Structure):
    _fields_ = (("x", c_uint), ("y", c_uint), ("z", c_uint))


class CudaError(Exception):
    pass


class Cuda:
    def __init__(self, library: str):
        self._library = ctypes.CDLL(library)
        self._library.cudaGetErrorName.restype = ctypes.c_char_p

    def call(self, name: str, *arguments) -> None:
        if status := getattr(self._library, name)(*arguments):
            raise CudaError(f"{name}: {self._library.cudaGetErrorName(status).decode()}")

    def upload(self, data: bytes) -> c_void_p:
        pointer = c_void_p()
        self.call("cudaMalloc", byref(pointer), c_size_t(len(data)))
        self.call("cudaMemcpy", pointer, data, c_size_t(len(data)), 1)
        return pointer

    def download(self, pointer: c_void_p, size: int) -> bytes:
        data = ctypes.create_string_buffer(size)
        self.call("cudaMemcpy", data, pointer, c_size_t(size), 2)
        return data.raw

    def kernel(self, ptx: str | bytes, name: str) -> c_void_p:
        library, kernel = c_void_p(), c_void_p()
        text = ptx.encode() if isinstance(ptx, str) else ptx
        self.call("cudaLibraryLoadData", byref(library), text, None, None, 0, None, None, 0)
        self.call("cudaLibraryGetKernel", byref(kernel), library, name.encode())
        return kernel

    def launch(self, kernel, grid: Sequence[int], threads: int, arguments, shared: int = 0) -> None:
        """Arguments are ctypes values."""
        if shared:
            self.call("cudaFuncSetAttribute", kernel, 8, shared)
        pointers = (c_void_p * len(arguments))(*map(ctypes.addressof, arguments))
        shape = Dim3(*[*grid, 1, 1][:3]), Dim3(threads, 1, 1)
        self.call("cudaLaunchKernel", kernel, *shape, pointers, c_size_t(shared), None)
        self.call("cudaDeviceSynchronize")

    def tensor_map(self, address, dtype, extents, strides, box, swizzle=0, fill=0, steps=None):
        """The map's 128 bytes, as a kernel argument."""
        function = c_void_p()
        name = b"cuTensorMapEncodeTiled"
        self.call(
            "cudaGetDriverEntryPointByVersion", name, byref(function), 12000, c_uint64(), None
        )
        room = ctypes.create_string_buffer(256)
        result = (ctypes.c_char * 128).from_buffer(room, -ctypes.addressof(room) % 128)
        rank = len(extents)
        arrays = [(c_uint64 * rank)(*extents), (c_uint64 * rank)(*strides), (c_uint * rank)(*box)]
        arrays.append((c_uint * rank)(*(steps or [1] * rank)))
        encode = ctypes.CFUNCTYPE(c_int)(function.value)
        if status := encode(result, dtype, rank, address, *arrays, 0, swizzle, 0, fill):
            raise CudaError(f"cuTensorMapEncodeTiled: {status}")
        return result
