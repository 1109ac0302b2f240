"""`linear` and `grouped_linear`, from tensors to the extension."""

import math
from collections.abc import Sequence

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
    # The options borrow from tensors and strings, which names here keep alive.
    x, options, n = _checked_x(x, w), gemm.LinearOptions(), w._facts.n
    if offsets is not None:
        _check_offsets(offsets, w._facts.experts)
        options.offsets = _views.vector(offsets)
    if w._column_order is not None:
        x, norm = _column_order.for_linear(x, w, offsets, norm)
    if activation is not None:
        found = find_activation(activation)
        options.activation, options.gate = found.function, found.gate
        n = n // 2 if found.halves_columns else n
    *shape, _ = x.shape
    shape.append(n)
    like, input_scale = (x.codes, None) if isinstance(x, Quantized) else (x, w._static_scale)
    if out is None and out_format is None and out_dtype is None:
        y: Operand = (
            like.new_empty(*shape) if like is x else like.new_empty(shape, dtype=torch.bfloat16)
        )
    else:
        y = chosen_output(out, out_dtype, out_format, shape, like)
    if bias is not None:
        bias = checked_bias("bias", bias, w)
        options.bias = _views.row_or_matrix(bias)
    if norm is not None:
        weight = checked_weight(norm, w._facts.k)
        options.norm = gemm.RmsNorm(_views.vector(weight), norm.eps)

    if like is x and like.dtype is torch.float32:
        if isinstance(y, Quantized):
            raise TypeError(
                "x has dtype torch.float32, but a quantized result needs bf16 or fp16: cast x"
            )
        x = _narrowed(like, w)

    if residual is not None:
        _check_like_y("residual", residual, shape)
        options.residual = raw_rows("residual", residual)
    if input_scale is not None:
        options.input_scale = _views.vector(input_scale)
    if fast_accumulation:
        options.fast_accumulation = True
    if batch_invariant:
        options.batch_invariant = True
    if config is not None:
        options.config = config_name(config)
    if not like.is_cuda:
        options.threads = torch.get_num_threads()

    weights, stream = w._view(multiplies=True), _views.stream(like)
    call = (raw_rows("x", x), weights, raw_rows("out", y), options, stream)
    if needed := gemm.linear(*call):
        workspace = like.new_empty(needed, dtype=torch.uint8)
        options.set_workspace(workspace.data_ptr(), needed)
        gemm.linear(*call)
    return y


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
    """The operand as one matrix, whatever its leading dimensions."""
    if isinstance(y, Quantized):
        return y._raw()
    if y.dim() == 2:
        return _views.matrix(y)
    if y.is_contiguous():
        return _views.dense_rows(y)
    try:
        return _views.matrix(y.view(math.prod(y.shape[:-1]), y.shape[-1]))
    except RuntimeError:
        raise ValueError(
            f"{name} has strides {list(y.stride())}, but its rows must be evenly spaced: "
            "pass a contiguous tensor"
        ) from None
