"""Describes torch tensors to the extension, which does not link to torch."""

from collections.abc import Callable, Collection
from typing import Any

import torch

from ._core import gemm

# Views, with the fields of C++'s MatrixView and QuantizedView.
RawMatrix = tuple[int, int, int, int, int, int, int]
RawQuantized = tuple[int, RawMatrix, RawMatrix, RawMatrix, RawMatrix]

_TYPES: dict[torch.dtype, int] = {
    torch.bfloat16: gemm.dtypes["bf16"],
    torch.float16: gemm.dtypes["f16"],
    torch.float32: gemm.dtypes["f32"],
    torch.float64: gemm.dtypes["f64"],
    torch.int32: gemm.dtypes["s32"],
    torch.int64: gemm.dtypes["s64"],
    torch.int8: gemm.dtypes["s8"],
    torch.uint8: gemm.dtypes["u8"],
    torch.float8_e4m3fn: gemm.dtypes["e4m3"],
}
ACTIVATION_TYPES = (torch.bfloat16, torch.float16)
RESULT_TYPES = (*ACTIVATION_TYPES, torch.float32)
FLOAT_TYPES = (*RESULT_TYPES, torch.float64)
NO_MATRIX: RawMatrix = (0, _TYPES[torch.float32], 0, 0, -1, 0, 1)


def check_tensor(
    name: str, value: object, dtypes: Collection[torch.dtype], dims: int | None = None
) -> None:
    if not isinstance(value, torch.Tensor):
        raise TypeError(f"{name} is a {type(value).__name__}, but must be a torch.Tensor")
    if value.dtype not in dtypes:
        wanted = " or ".join(map(str, dtypes))
        raise TypeError(f"{name} has dtype {value.dtype}, but must have {wanted}")
    if not (value.is_cuda or value.is_cpu):
        raise ValueError(f"{name} is on device {value.device}, but must be on cpu or cuda")
    if value.layout is not torch.strided or value.is_nested or value.is_neg():
        raise TypeError(f"{name} is sparse, nested or lazily negated, but must be a dense tensor")
    if dims is not None and value.dim() != dims:
        raise ValueError(f"{name} has shape {list(value.shape)}, but must have {dims} dimensions")


def check_out_dtype(dtype: object, dtypes: Collection[torch.dtype] = RESULT_TYPES) -> None:
    if dtype not in dtypes:
        names = " or ".join(map(str, dtypes))
        raise TypeError(f"out_dtype is {dtype!r}, but must be {names}")


def check_same_device(name: str, value: torch.Tensor, other_name: str, other: torch.Tensor) -> None:
    if value.device != other.device:
        raise ValueError(
            f"{name} is on device {value.device}, but {other_name} is on {other.device}: "
            "move them to one device"
        )


def aligned(t: torch.Tensor) -> torch.Tensor:
    """An input, or a copy of it if it starts within an element, as one mapped from a file may."""
    return t.clone() if t.data_ptr() % t.element_size() else t


def matrix(t: torch.Tensor) -> RawMatrix:
    """The view of a tensor with two dimensions."""
    rows, cols = t.shape
    row_stride, col_stride = t.stride()
    return (t.data_ptr(), _TYPES[t.dtype], rows, cols, t.get_device(), row_stride, col_stride)


def dense_rows(t: torch.Tensor, rows: int, cols: int) -> RawMatrix:
    """A contiguous tensor as one matrix, without the time that `Tensor.view` takes."""
    return (t.data_ptr(), _TYPES[t.dtype], rows, cols, t.get_device(), cols or 1, 1)


def dense_like(other: RawMatrix, t: torch.Tensor, cols: int) -> RawMatrix:
    """The same, for a tensor with another's dtype, rows and device."""
    return (t.data_ptr(), other[1], other[2], cols, other[4], cols or 1, 1)


def vector(t: torch.Tensor) -> RawMatrix:
    """A tensor with at most one dimension, as one row."""
    stride = t.stride(0) if t.dim() else 1
    return (t.data_ptr(), _TYPES[t.dtype], 1, t.numel(), t.get_device(), 0, stride)


def row_or_matrix(t: torch.Tensor) -> RawMatrix:
    return matrix(t) if t.dim() == 2 else vector(t)


def quantized(
    format: int,
    codes: torch.Tensor,
    scales: torch.Tensor,
    global_scale: torch.Tensor,
    zero_points: torch.Tensor | None = None,
) -> RawQuantized:
    """The view of one matrix."""
    zeros = NO_MATRIX if zero_points is None else matrix(zero_points)
    return (format, matrix(codes), row_or_matrix(scales), vector(global_scale), zeros)


def evenly_spaced(first: RawMatrix, last: RawMatrix, count: int) -> list[RawMatrix]:
    """The views of a stack's matrices, from those at its ends."""
    step, rest = (last[0] - first[0]) // (count - 1), first[1:]
    return [(first[0] + index * step, *rest) for index in range(count)]


def stream(t: torch.Tensor) -> int:
    # torch.cuda.current_stream builds an object, which costs more than a small layer takes.
    return torch._C._cuda_getCurrentRawStream(t.get_device()) if t.is_cuda else 0


def launch(
    product: Callable[..., int], x: object, w: object, y: object, options: Any, like: torch.Tensor
) -> None:
    """Runs a product of the extension, which first returns the bytes of any workspace it lacks."""
    if like.is_cuda:
        queue = stream(like)
    else:
        queue, options.threads = 0, torch.get_num_threads()
    if needed := product(x, w, y, options, queue):
        workspace = like.new_empty(needed, dtype=torch.uint8)
        options.set_workspace(workspace.data_ptr(), needed)
        product(x, w, y, options, queue)
