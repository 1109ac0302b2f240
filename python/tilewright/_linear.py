"""`linear` and `grouped_linear`, from tensors to the extension."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch

from . import _column_order, _views
from ._core import gemm
from ._epilogue import Gate, find_activation
from ._formats import config_name, find_format
from ._norm import RMSNorm, checked_weight
from ._packed import Packed, check_packed
from ._quantized import Quantized, empty_quantized
from ._unfused import flattened

Operand = torch.Tensor | Quantized


def run(
    x: Operand,
    w: Packed,
    *,
    offsets: torch.Tensor | None = None,
    counts: torch.Tensor | None = None,
    bias: torch.Tensor | None = None,
    norm: RMSNorm | None = None,
    activation: str | Gate | None = None,
    residual: torch.Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    out_format: str | None = None,
    out: Operand | None = None,
    fast_accumulation: bool = False,
    batch_invariant: bool = False,
    config: str | None = None,
) -> Operand:
    # The options borrow from tensors and strings, which names here keep alive. A small layer takes
    # less time than this function, so it asks each thing of a tensor once.
    check_packed("w", w)
    options, n, is_plain = gemm.LinearOptions(), w._facts.n, not isinstance(x, Quantized)
    given: Any = _checked_x(x, w) if is_plain else x
    if offsets is not None:
        _check_offsets(offsets, w._facts.experts)
        options.offsets = _views.vector(offsets)
    if w._column_order is not None:
        given, norm = _column_order.for_linear(given, w, offsets, norm)
    if activation is not None:
        options.activation, options.gate, halves_columns = find_activation(activation)
        n = n // 2 if halves_columns else n
    *leading, k = given.shape
    like: torch.Tensor = given if is_plain else given.codes
    is_default = out is None and out_format is None and out_dtype is None
    if is_like_x := is_plain and is_default:
        y: Any = like.new_empty(*leading, n)
    else:
        dtype = torch.bfloat16 if is_default else out_dtype
        y = chosen_output(out, dtype, out_format, (*leading, n), like)
    if bias is not None:
        bias = checked_bias("bias", bias, w)
        options.bias = _views.row_or_matrix(bias)
    if norm is not None:
        weight = checked_weight(norm, w._facts.k)
        options.norm = gemm.RmsNorm(_views.vector(weight), norm.eps)

    if is_plain:
        if like.dtype is torch.float32:
            if isinstance(y, Quantized):
                raise TypeError(
                    "x has dtype torch.float32, but a quantized result needs bf16 or fp16: cast x"
                )
            given, is_like_x = _narrowed(like, w), False
        if given.is_contiguous():
            raw_x = _views.dense_rows(given, math.prod(leading), k)
        else:
            raw_x = _views.matrix(given := flattened(given))
        if w._static_scale is not None:
            options.input_scale = _views.vector(w._static_scale)
    else:
        raw_x = given._raw()
    raw_y = _views.dense_like(raw_x, y, n) if is_like_x else raw_rows("out", y)

    if residual is not None:
        _check_like_y("residual", residual, (*leading, n))
        options.residual = raw_rows("residual", residual)
    if fast_accumulation:
        options.fast_accumulation = True
    if batch_invariant:
        options.batch_invariant = True
    if config is not None:
        options.config = config_name(config)

    launch = gemm.linear if counts is None else partial(gemm.masked_linear, _views.vector(counts))
    _views.launch(launch, raw_x, w._view(multiplies=True), raw_y, options, like)
    result: Operand = y
    return result


def _check_offsets(offsets: torch.Tensor, experts: int) -> None:
    _views.check_tensor("offsets", offsets, (torch.int32,), dims=1)
    if experts and offsets.shape[0] != experts + 1:
        raise ValueError(
            f"offsets has shape {list(offsets.shape)}, but {experts} experts need "
            f"[{experts + 1}]: where each starts, and where the last one ends"
        )


def _narrowed(x: torch.Tensor, w: Packed) -> torch.Tensor:
    """The quantizers take 16 bits, and keep fewer."""
    return x.bfloat16() if x.dtype is torch.float32 and w.activations else x


def _checked_x(x: Any, w: Packed) -> torch.Tensor:
    _views.check_tensor("x", x, _views.RESULT_TYPES)
    if x.dim() == 0:
        raise ValueError(f"x has shape [], but must have [..., {w.shape[-1]}]")
    return _views.aligned(x)


def as_rows(x: Operand, w: Packed) -> Operand:
    """x as the matrix that the kernel gets."""
    check_packed("w", w)
    return x if isinstance(x, Quantized) else _narrowed(flattened(_checked_x(x, w)), w)


def checked_bias(name: str, bias: torch.Tensor, w: Packed) -> torch.Tensor:
    _views.check_tensor(name, bias, _views.RESULT_TYPES)
    if bias.shape != (w._facts.n,) and bias.shape != w.shape[:-1]:
        raise ValueError(f"{name} has shape {list(bias.shape)}, but must have {list(w.shape[:-1])}")
    return _views.aligned(bias)


def _check_like_y(name: str, tensor: torch.Tensor, shape: Sequence[int]) -> None:
    _views.check_tensor(name, tensor, _views.RESULT_TYPES)
    if tensor.shape != tuple(shape):
        raise ValueError(f"{name} has shape {list(tensor.shape)}, but must have {list(shape)}")


def check_one_output(out: Operand | None, dtype: torch.dtype | None, format: str | None) -> None:
    if (out is not None) + (dtype is not None) + (format is not None) > 1:
        choices = {"out": out, "out_dtype": dtype, "out_format": format}
        given = [name for name, choice in choices.items() if choice is not None]
        raise ValueError(f"{' and '.join(given)} are given, but only one may be")


def chosen_output(
    out: Operand | None,
    dtype: torch.dtype | None,
    format: str | None,
    shape: Sequence[int],
    like: torch.Tensor,
) -> Operand:
    check_one_output(out, dtype, format)
    if format is not None:
        matrix = torch.Size((math.prod(shape[:-1]), shape[-1]))
        return empty_quantized(find_format(format, "out_format"), matrix, like.device)
    if out is None:
        _views.check_out_dtype(dtype)
        return like.new_empty(*shape, dtype=dtype)
    if not isinstance(out, Quantized):
        _check_like_y("out", out, shape)
    mark_written(out)
    return out


def mark_written(out: Operand) -> None:
    """So that a backward pass which saved its old values raises an error."""
    written = (out.codes, out.scales, out.global_scale) if isinstance(out, Quantized) else out
    torch.autograd.graph.increment_version(written)


def raw_rows(name: str, y: Operand) -> object:
    """The operand as one matrix, whatever its leading dimensions."""
    if isinstance(y, Quantized):
        return y._raw()
    if y.dim() == 2:
        return _views.matrix(y)
    *leading, cols = y.shape
    if y.is_contiguous():
        return _views.dense_rows(y, math.prod(leading), cols)
    try:
        return _views.matrix(y.view(math.prod(leading), cols))
    except RuntimeError:
        raise ValueError(
            f"{name} has strides {list(y.stride())}, but its rows must be evenly spaced: "
            "pass a contiguous tensor"
        ) from None
