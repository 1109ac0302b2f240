"""The main job."""

import math
from collections.abc import Callable
from typing import Any

import torch

from . import _views
from ._core import gemm
from ._epilogue import SwiGLU, halves_columns, raw_activation
from ._formats import config_name, find_format
from ._packed import Packed, check_packed
from ._quantized import Quantized, empty_quantized

Operand = torch.Tensor | Quantized


def linear(
    x: Operand,
    w: Packed,
    bias: torch.Tensor | None = None,
    *,
    activation: str | SwiGLU | None = None,
    residual: torch.Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    out_format: str | None = None,
    out: Operand | None = None,
    fast_accumulation: bool = False,
    batch_invariant: bool = False,
    config: str | None = None,
) -> Any:
    """activation(x @ w.T + bias) + residual, with fp32 sums.

    x is [..., K] in bf16 or fp16, or a Quantized [M, K]. The result has x's dtype (bf16 for a
    Quantized), or `out_dtype`; with `out_format` it is a Quantized [M, N]. With `batch_invariant`,
    a row's bits depend on no other row. `config` forces one of the candidates that `explain` lists.
    """
    return _runner(out is None and out_format is None, x, bias, residual)(
        x,
        w,
        None,
        bias,
        activation,
        residual,
        out_dtype,
        out_format,
        out,
        fast_accumulation,
        batch_invariant,
        config,
    )


def grouped_linear(
    x: Operand,
    w: Packed,
    offsets: torch.Tensor,
    bias: torch.Tensor | None = None,
    *,
    activation: str | SwiGLU | None = None,
    out_dtype: torch.dtype | None = None,
    out_format: str | None = None,
    out: Operand | None = None,
    fast_accumulation: bool = False,
    batch_invariant: bool = False,
    config: str | None = None,
) -> Any:
    """`linear` for a mixture of experts: rows offsets[e]:offsets[e + 1] of x use expert e.

    offsets is int32 [E + 1] and stays on the device, so it may change between replays of a CUDA
    graph. Each is clamped to M and raised to those before it; rows of no expert become zeros.
    bias is [E, N] or [N].
    """
    if not isinstance(offsets, torch.Tensor):
        raise TypeError(f"offsets is a {type(offsets).__name__}, but must be a torch.Tensor")
    return _runner(out is None and out_format is None, x, bias)(
        x,
        w,
        offsets,
        bias,
        activation,
        None,
        out_dtype,
        out_format,
        out,
        fast_accumulation,
        batch_invariant,
        config,
    )


def needs_op(differentiable: bool, *inputs: object) -> bool:
    """Whether a compiler or autograd must see this call. An op takes longer than a small layer."""
    if torch.compiler.is_compiling():
        return True
    if differentiable and torch.is_grad_enabled():
        for value in inputs:
            if value is not None and getattr(value, "requires_grad", False):
                return True
    return False


def _runner(differentiable: bool, *inputs: object) -> Callable[..., Any]:
    if not needs_op(differentiable, *inputs):
        return run
    from ._ops import linear_op

    return linear_op.run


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
        w._raw(),
        raw_rows("out", y),
        options,
        _views.stream(like),
    )
    if needed := gemm.linear(*call, 0, 0):
        workspace = like.new_empty(needed, dtype=torch.uint8)
        gemm.linear(*call, workspace.data_ptr(), needed)
    return y


def _checked_x(x: Operand, w: Packed) -> Operand:
    """x, or a copy whose rows are evenly spaced."""
    check_packed("w", w)
    if isinstance(x, Quantized):
        return x
    _views.check_tensor("x", x, _views.ACTIVATION_TYPES)
    if x.dim() == 0:
        raise ValueError(f"x has shape [], but must have [..., {w.shape[-1]}]")
    x = _views.aligned(x)
    return x if x.dim() == 2 or x.is_contiguous() else flattened(x).view(x.shape)


def as_rows(x: Operand, w: Packed) -> Operand:
    """x as [M, K]."""
    x = _checked_x(x, w)
    return x if isinstance(x, Quantized) else flattened(x)


def flattened(x: torch.Tensor) -> torch.Tensor:
    return x if x.dim() == 2 else x.reshape(math.prod(x.shape[:-1]), x.shape[-1])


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
    return out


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
