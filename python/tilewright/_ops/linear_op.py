"""`linear` and `grouped_linear` as ops."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _column_order, _dispatch, _linear, _unfused
from .._epilogue import Activation, Gate, find_activation
from .._formats import config_name
from .._linear import Operand
from .._norm import RMSNorm
from .._packed import Facts, Packed
from .._quantized import Quantized
from .._unfused import flattened
from . import arguments
from .product_op import product


class Call(NamedTuple):
    """The ops' arguments, in the order of their schema."""

    x: Tensor
    data: Tensor
    facts: Sequence[int]
    input_scale: Tensor | None
    offsets: Tensor | None
    bias: Tensor | None
    activation: str | None = None
    gate_interleaved: bool = False
    gate_alpha: float | None = None
    gate_offset: float | None = None
    gate_limit: float | None = None
    gate_limits_output: bool = False
    residual: Tensor | None = None
    out_dtype: torch.dtype | None = None
    out_format: str | None = None
    fast_accumulation: bool = False
    batch_invariant: bool = False
    config: str = ""
    # The rest of a quantized x, whose codes are `x`.
    x_scales: Tensor | None = None
    x_global_scale: Tensor | None = None
    x_format: str | None = None
    norm_weight: Tensor | None = None
    norm_eps: float = 0.0


def _run(call: Call) -> Any:
    x: Operand = call.x
    if call.x_format is not None:
        tensors = (call.x, call.x_scales, call.x_global_scale)
        x = arguments.from_input(call.x_format, iter(tensors))
    return _linear.run(
        x,
        arguments.join_packed(call.data, call.facts, call.input_scale),
        offsets=call.offsets,
        bias=call.bias,
        norm=None if call.norm_weight is None else RMSNorm(call.norm_weight, eps=call.norm_eps),
        activation=arguments.join_activation(call),
        residual=call.residual,
        out_dtype=call.out_dtype,
        out_format=call.out_format,
        fast_accumulation=call.fast_accumulation,
        batch_invariant=call.batch_invariant,
        config=call.config,
    )


def _activation(call: Call) -> Activation:
    return find_activation(arguments.join_activation(call))


def _fake(call: Call) -> Tensor:
    n = Facts(*call.facts).n // (2 if _activation(call).halves_columns else 1)
    natural = call.x.dtype if call.x_format is None else torch.bfloat16
    return call.x.new_empty((*call.x.shape[:-1], n), dtype=call.out_dtype or natural)


def _fake_quantized(call: Call) -> arguments.Triple:
    assert call.out_format is not None
    return arguments.fake_quantized(call.out_format, flattened(_fake(call)))


def _slopes(call: Call, activation: Activation) -> Tensor:
    """Computes the activation's input again."""
    bare = call._replace(activation=None, residual=None, out_dtype=torch.float32)
    return _unfused.slopes(plain_output(*bare), activation)


def _bias_gradient(grad: Tensor, offsets: Tensor | None) -> Tensor:
    """[N], or [E, N] for experts."""
    grad = flattened(grad).float()
    if offsets is None:
        return grad.sum(0)
    experts = torch.arange(offsets.shape[0] - 1, device=grad.device)
    owned = experts[:, None] == _unfused.owners(offsets, grad.shape[0])
    return owned.float() @ torch.where(owned.any(0)[:, None], grad, 0)


def backward(call: Call, wants_x: bool, wants_bias: bool, grad: Tensor) -> dict[str, Tensor]:
    found = {}
    if (wants_x or wants_bias) and call.activation is not None:
        activation = _activation(call)
        slopes = _slopes(call, activation)
        if activation.halves_columns:
            grad = (grad.unsqueeze(_unfused.gate_axis(activation)) * slopes).flatten(-2)
        else:
            grad = grad * slopes
    if wants_x:
        found["x"] = product(grad.to(call.x.dtype), call.data, call.facts, call.offsets, False)
    if wants_bias:
        found["bias"] = _bias_gradient(grad, call.offsets)
    return found


def _backward(call: Call, wanted: Any, grad: Tensor) -> dict[str, Tensor]:
    found = backward(call, wanted.x or wanted.norm_weight, wanted.bias, grad)
    if call.norm_weight is not None and "x" in found:
        unit, factor = _unfused.unit_rows(call.x, call.norm_eps)
        by_normed = found.pop("x")
        if wanted.norm_weight:
            found["norm_weight"] = by_normed * unit
        if wanted.x:
            found["x"] = _unfused.through_norm(by_normed.float() * call.norm_weight, unit, factor)
    return {**found, "residual": grad} if wanted.residual else found


def tangent(call: Call, x: Tensor, bias: Tensor | None) -> Tensor:
    """The result's tangent in float32, from those of x and the bias."""
    if call.x_format is None:
        sums = product(x.to(call.x.dtype), call.data, call.facts, call.offsets, True).float()
    else:
        sums = x.new_zeros((x.shape[0], Facts(*call.facts).n), dtype=torch.float32)
    sums = _unfused.add_bias(flattened(sums), bias, call.offsets).view(sums.shape)
    if call.activation is None:
        return sums
    activation = _activation(call)
    slopes = _slopes(call, activation)
    if activation.halves_columns:
        return (_unfused.paired(sums, activation) * slopes).sum(_unfused.gate_axis(activation))
    return sums * slopes


def _tangent(call: Call, tangents: Call) -> Tensor:
    x = tangents.x
    if call.norm_weight is not None and tangents.norm_weight is not None:
        unit, factor = _unfused.unit_rows(call.x, call.norm_eps)
        x = _unfused.through_norm(x, unit, factor) * call.norm_weight + unit * tangents.norm_weight
    result = tangent(call, x, tangents.bias)
    return result if tangents.residual is None else result + tangents.residual


def _kept(call: Call) -> Call:
    if call.activation is None and call.norm_weight is None:  # then only x's dtype is read
        return call._replace(x=call.x.new_empty(0), bias=None, residual=None)
    return call._replace(residual=None)


def _has_rows_apart(call: Call) -> bool:
    """Whether more rows change no row's expert or scale, and need no more of another argument."""
    w = arguments.join_packed(call.data, call.facts)
    shares_scale = w.activations == "nvfp4" and call.input_scale is None
    others = (call.offsets, call.residual, call.x_format)
    return not shares_scale and all(other is None for other in others)


plain_output: _dispatch.Op = _dispatch.define(
    "linear",
    Call,
    _run,
    _fake,
    derivatives=_dispatch.Derivatives(
        ("x", "bias", "residual", "norm_weight"), _backward, _tangent, _kept
    ),
    refusal="x is a Quantized; pass a plain x, and let pack(activations=...) quantize it",
    takes_batches=_has_rows_apart,
)
_quantized_output = _dispatch.define(
    "linear_quantized",
    Call,
    lambda call: arguments.split_quantized(_run(call)),
    _fake_quantized,
    results=3,
    refusal="the result is quantized; leave out out_format, or detach the inputs",
)


def run(
    x: Operand,
    w: Packed,
    *,
    offsets: Tensor | None = None,
    bias: Tensor | None = None,
    norm: RMSNorm | None = None,
    activation: str | Gate | None = None,
    residual: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    out_format: str | None = None,
    out: Operand | None = None,
    fast_accumulation: bool = False,
    batch_invariant: bool = False,
    config: str | None = None,
) -> Any:
    """`_linear.run` in a form that can be traced."""
    _linear.check_one_output(out, out_dtype, out_format)
    if isinstance(out, Quantized):
        out_format = out.format
    elif out is not None:
        arguments.check_optional_tensors(out=out)
        out_dtype = out.dtype
    data, facts, input_scale = arguments.split_packed("w", w)
    x, norm = _column_order.for_linear(x, w, offsets, norm)
    x_scales = x_global_scale = x_format = None
    if isinstance(x, Quantized):
        x_format, (x, x_scales, x_global_scale) = x._format.name, arguments.as_input(x)[:3]
    arguments.check_optional_tensors(x=x, bias=bias, residual=residual)
    call = Call(
        x=x,
        data=data,
        facts=facts,
        input_scale=input_scale,
        offsets=offsets,
        bias=bias,
        **arguments.split_activation(activation),
        residual=residual,
        out_dtype=out_dtype,
        out_format=out_format,
        fast_accumulation=bool(fast_accumulation),
        batch_invariant=bool(batch_invariant),
        config=config_name(config),
        x_scales=x_scales,
        x_global_scale=x_global_scale,
        x_format=x_format,
        norm_weight=None if norm is None else norm.weight,
        norm_eps=0.0 if norm is None else float(norm.eps),
    )
    if out_format is None:
        y = plain_output(*call)
        return arguments.fill(out, y) if isinstance(out, Tensor) else y
    tensors = _quantized_output(*call)
    if not isinstance(out, Quantized):
        return arguments.traced_quantized(out_format, tensors)
    for target, tensor in zip(arguments.split_quantized(out), tensors, strict=True):
        arguments.fill(target, tensor)
    return out
