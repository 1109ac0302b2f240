"""`linear` and `grouped_linear`, from tensors to the extension."""

import math

import torch

from . import _views
from ._core import gemm
from ._epilogue import SwiGLU, halves_columns, raw_activation
from ._formats import config_name, find_format
from ._packed import Packed, check_packed
from ._quantized import Quantized, empty_quantized
from ._unfused import flattened

Operand = torch.Tensor | Quantized


def run(
    x: Operand,
    w: Packed,
    offsets: torch.Tensor | None,
    bias: torch.Tensor | None,
    activation: str | SwiGLU | None,
    residual: torch.Tensor | None,
    out_dtype: torch.dtype | None,
    out_format: str | None,
    out: Operand | None,
    fast_accumulation: bool,
    batch_invariant: bool,
    config: str | None,
) -> Operand:
    x = _checked_x(x, w)
    if offsets is not None:
        _views.check_tensor("offsets", offsets, (torch.int32,), dims=1)
        if (experts := w._facts[4]) and offsets.shape[0] != experts + 1:
            raise ValueError(
                f"offsets has shape {list(offsets.shape)}, but {experts} experts need "
                f"[{experts + 1}]: where each starts, and where the last one ends"
            )
    kind = None if activation is None else raw_activation(activation)
    n = w._facts[1]
    shape = (*x.shape[:-1], n // 2 if halves_columns(kind) else n)
    like, input_scale = (x.codes, None) if isinstance(x, Quantized) else (x, w._static_scale)
    if out is None and out_format is None and out_dtype is None:
        y: Operand = (
            like.new_empty(*shape) if like is x else like.new_empty(shape, dtype=torch.bfloat16)
        )
    else:
        y = chosen_output(out, out_dtype, out_format, shape, like)
    bias = None if bias is None else checked_bias("bias", bias, w)

    if like is x and like.dtype is torch.float32:
        if isinstance(y, Quantized):
            raise TypeError(
                "x has dtype torch.float32, but a quantized result needs bf16 or fp16: cast x"
            )
        x = _narrowed(like, w)

    options = (
        None if bias is None else _views.vector(bias) if bias.dim() == 1 else _views.matrix(bias),
        kind,
        None if residual is None else _raw_residual(residual, shape),
        None if offsets is None else _views.vector(offsets),
        None if input_scale is None else _views.vector(input_scale),
        bool(fast_accumulation),
        config_name(config),
        0 if like.is_cuda else torch.get_num_threads(),
        bool(batch_invariant),
    )
    call = (
        raw_rows("x", x),
        w._raw(multiplies=True),
        raw_rows("out", y),
        options,
        _views.stream(like),
    )
    if needed := gemm.linear(*call, 0, 0):
        workspace = like.new_empty(needed, dtype=torch.uint8)
        gemm.linear(*call, workspace.data_ptr(), needed)
    return y


def _narrowed(x: torch.Tensor, w: Packed) -> torch.Tensor:
    """The quantizers take 16 bits, and keep fewer."""
    return x.bfloat16() if x.dtype is torch.float32 and w.activations else x


def _checked_x(x: Operand, w: Packed) -> Operand:
    """x, or a copy whose rows are evenly spaced."""
    check_packed("w", w)
    if isinstance(x, Quantized):
        return x
    _views.check_tensor("x", x, _views.RESULT_TYPES)
    if x.dim() == 0:
        raise ValueError(f"x has shape [], but must have [..., {w.shape[-1]}]")
    x = _views.aligned(x)
    return x if x.dim() == 2 or x.is_contiguous() else flattened(x).view(x.shape)


def as_rows(x: Operand, w: Packed) -> Operand:
    """x as the matrix that the kernel gets."""
    x = _checked_x(x, w)
    if isinstance(x, Quantized):
        return x
    return _narrowed(flattened(x), w)


def raw_operand(operand: Operand) -> object:
    return operand._raw() if isinstance(operand, Quantized) else _views.matrix(operand)


def checked_bias(name: str, bias: torch.Tensor, w: Packed) -> torch.Tensor:
    _views.check_tensor(name, bias, _views.RESULT_TYPES)
    if bias.shape not in (w.shape[-2:-1], w.shape[:-1]):
        raise ValueError(f"{name} has shape {list(bias.shape)}, but must have {list(w.shape[:-1])}")
    return _views.aligned(bias)


def _check_like_y(name: str, tensor: torch.Tensor, shape: tuple[int, ...]) -> None:
    _views.check_tensor(name, tensor, _views.RESULT_TYPES)
    if tensor.shape != shape:
        raise ValueError(f"{name} has shape {list(tensor.shape)}, but must have {list(shape)}")


def _raw_residual(residual: torch.Tensor, shape: tuple[int, ...]) -> object:
    _check_like_y("residual", residual, shape)
    return raw_rows("residual", residual)


def check_one_output(out: Operand | None, dtype: torch.dtype | None, format: str | None) -> None:
    choices = {"out": out, "out_dtype": dtype, "out_format": format}
    given = [name for name, choice in choices.items() if choice is not None]
    if len(given) > 1:
        raise ValueError(f"{' and '.join(given)} are given, but only one may be")


def chosen_output(
    out: Operand | None,
    dtype: torch.dtype | None,
    format: str | None,
    shape: tuple[int, ...],
    like: torch.Tensor,
) -> Operand:
    check_one_output(out, dtype, format)
    if format is not None:
        matrix = torch.Size((math.prod(shape[:-1]), shape[-1]))
        return empty_quantized(find_format(format, "out_format"), matrix, like.device)
    if out is None:
        _views.check_out_dtype(dtype)
        return like.new_empty(shape, dtype=dtype)
    if not isinstance(out, Quantized):
        _check_like_y("out", out, shape)
    mark_written(out)
    return out


def mark_written(out: Operand) -> None:
    """So that a backward pass which saved its old values raises an error."""
    written = (out.codes, out.scales, out.global_scale) if isinstance(out, Quantized) else out
    torch.autograd.graph.increment_version(written)


def raw_rows(name: str, y: Operand) -> object:
    """As one matrix, whatever its leading dimensions."""
    if isinstance(y, Quantized) or y.dim() == 2:
        return raw_operand(y)
    if y.is_contiguous():
        return _views.dense_rows(y)
    try:
        return _views.matrix(y.view(math.prod(y.shape[:-1]), y.shape[-1]))
    except RuntimeError:
        raise ValueError(
            f"{name} has strides {list(y.stride())}, but its rows must be evenly spaced: "
            "pass a contiguous tensor"
        ) from None
