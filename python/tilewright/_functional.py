"""The public calls. Each goes straight to the extension, or through its op if torch must see it."""

from collections.abc import Callable
from typing import Any

import torch

from . import _column_order, _linear, _masked, _matmul, _moe, _quantized
from ._dispatch import needs_op
from ._epilogue import Gate
from ._formats import GroupSize
from ._linear import Operand
from ._norm import RMSNorm, norm_weight
from ._ops import linear_op, masked_op, matmul_op, moe_op, quantize_op
from ._packed import Packed
from ._quantized import Quantized
from ._stored import Scale


def linear(
    x: Operand,
    w: Packed,
    bias: torch.Tensor | None = None,
    *,
    norm: RMSNorm | None = None,
    activation: str | Gate | None = None,
    residual: torch.Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    out_format: str | None = None,
    out: Operand | None = None,
    fast_accumulation: bool = False,
    batch_invariant: bool = False,
    config: str | None = None,
) -> Any:
    """activation(norm(x) @ w.T + bias) + residual, with fp32 sums.

    x is [..., K] in bf16, fp16 or float32, or a Quantized [M, K]. The result has x's dtype (bf16
    for a Quantized), or `out_dtype`; with `out_format` it is a Quantized [M, N]. With
    `batch_invariant`, a row's bits depend on no other row. `config` forces one of the candidates
    that `explain` lists.
    """
    run = linear_op.run if needs_op(x, bias, residual, out, norm_weight(norm)) else _linear.run
    return run(
        _autocast_float32(x),
        w,
        bias=bias,
        norm=norm,
        activation=activation,
        residual=residual,
        out_dtype=out_dtype,
        out_format=out_format,
        out=out,
        fast_accumulation=fast_accumulation,
        batch_invariant=batch_invariant,
        config=config,
    )


def grouped_linear(
    x: Operand,
    w: Packed,
    offsets: torch.Tensor | None = None,
    bias: torch.Tensor | None = None,
    *,
    counts: torch.Tensor | None = None,
    activation: str | Gate | None = None,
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

    With `counts`, int32 [E], in place of offsets, x is [E, capacity, K] and expert e multiplies
    x[e, :counts[e]]. The other rows are not read, and become zeros.
    """
    is_seen = needs_op(x, offsets, counts, bias, out)
    run: Callable[..., Any] = linear_op.run if is_seen else _linear.run
    if counts is not None:
        _masked.check(x, w, offsets, counts, out, out_format)
        if is_seen or w._column_order is not None:
            run = masked_op.run
        layout = {"counts": counts}
    elif isinstance(offsets, torch.Tensor):
        layout = {"offsets": offsets}
    else:
        raise TypeError(
            f"offsets is a {type(offsets).__name__}, but must be a torch.Tensor: pass it or counts"
        )
    return run(
        _autocast_float32(x),
        w,
        **layout,
        bias=bias,
        activation=activation,
        out_dtype=out_dtype,
        out_format=out_format,
        out=out,
        fast_accumulation=fast_accumulation,
        batch_invariant=batch_invariant,
        config=config,
    )


def moe(
    x: torch.Tensor,
    gate_up: Packed,
    down: Packed,
    expert_ids: torch.Tensor,
    expert_weights: torch.Tensor,
    *,
    activation: str | Gate | None = "swiglu",
    gate_up_bias: torch.Tensor | None = None,
    down_bias: torch.Tensor | None = None,
    weights_on_input: bool = False,
    out_dtype: torch.dtype | None = None,
    out: torch.Tensor | None = None,
    fast_accumulation: bool = False,
    batch_invariant: bool = False,
) -> torch.Tensor:
    """The sum over a token's experts of weight * down(activation(gate_up(x))), in fp32.

    x is [..., H] in bf16, fp16 or float32, and `expert_ids` (int32, uint32 or int64) and
    `expert_weights` are [..., top_k]. They stay on the device, so they may change between replays
    of a CUDA graph. An id outside 0 to E - 1, such as -1, is skipped. Biases are [E, N] or [N];
    `out` may be x. With `weights_on_input`, a weight multiplies x, and not the expert's result.
    """
    is_seen = needs_op(x, expert_ids, expert_weights, gate_up_bias, down_bias, out)
    return (moe_op.run if is_seen else _moe.run)(
        _autocast_float32(x),
        gate_up,
        down,
        expert_ids,
        expert_weights,
        activation=activation,
        gate_up_bias=gate_up_bias,
        down_bias=down_bias,
        weights_on_input=bool(weights_on_input),
        out_dtype=out_dtype,
        out=out,
        fast_accumulation=fast_accumulation,
        batch_invariant=batch_invariant,
    )


def matmul(
    a: _matmul.Operand,
    b: _matmul.Operand,
    *,
    alpha: float | torch.Tensor = 1.0,
    beta: float = 0.0,
    c: torch.Tensor | None = None,
    out: torch.Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    tf32: bool = False,
) -> torch.Tensor:
    """alpha * a @ b.T + beta * c, with the operands' exact values and fp32 sums.

    a is [M, K] and b is [N, K]: each a Quantized, or a bf16 or fp16 tensor with any strides. A 3-D
    operand or a list of Quantized is a batch, which shares an operand that is not one.
    alpha may be one float32 on the device. c broadcasts to the result, may be `out`, and is not
    read when beta is 0. The result is bf16, fp16 or float32: by default as `out`, else as the first
    operand that is a tensor, else bf16.

    Both operands may also be float32, float64 or int8. `tf32` lets a GPU round float32 ones to 11
    bits, for three times the rate. float64 gives float64, and int8 by default gives exact int32; c
    and an alpha on the device then have that type too.
    """
    listed = []
    if not (isinstance(a, torch.Tensor) and isinstance(b, torch.Tensor)):
        a, b = _column_order.for_matmul("a", a, "b", b), _column_order.for_matmul("b", b, "a", a)
        listed = [q for operand in (a, b) if isinstance(operand, (list, tuple)) for q in operand]
    run = matmul_op.run if needs_op(a, b, alpha, c, out, *listed) else _matmul.run
    return run(a, b, alpha=alpha, beta=beta, c=c, out=out, out_dtype=out_dtype, tf32=tf32)


def quantize(
    w: torch.Tensor,
    format: str,
    *,
    rounding: str | None = None,
    global_scale: Scale | None = None,
    group_size: GroupSize = "auto",
) -> Quantized:
    """Quantizes w, of shape [N, K], on its device. Waits for the current stream.

    Each expert of an [E, N, K] stack is quantized alone.

    `rounding` is how each block's scale is picked. nvfp4 and int4 have "nearest", and MX formats
    "floor", "rceil", "even" and "ceil", of which the default is the one that errs least. All of
    them also have "search", which tries several scales and keeps the one of least squared error.
    `global_scale` is a calibrated scale for nvfp4 or fp8, used in place of the one that w's largest
    magnitude gives; weights beyond its range clip. Experts may each have their own.
    `group_size` is for int4: 32, 64, 128 (the default) or None for a whole row.
    """
    if isinstance(w, torch.Tensor) and needs_op(w := w.detach()):
        return quantize_op.run(w, format, rounding, global_scale, group_size)
    return _quantized.quantize(
        w, format, rounding=rounding, global_scale=global_scale, group_size=group_size
    )


def autocast(x: Any) -> Any:
    """x in autocast's dtype, if that is on for its device."""
    if not (torch._C._is_any_autocast_enabled() and isinstance(x, torch.Tensor)):
        return x
    device = "cuda" if x.is_cuda else "cpu"
    return x.to(torch.get_autocast_dtype(device)) if torch.is_autocast_enabled(device) else x


def _autocast_float32(x: Any) -> Any:
    return autocast(x) if getattr(x, "dtype", None) is torch.float32 else x
