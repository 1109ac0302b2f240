"""`linear` and `grouped_linear` as ops."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _linear
from .._epilogue import SwiGLU, halves_columns, raw_activation
from .._formats import config_name
from .._linear import Operand
from .._packed import Packed
from .._quantized import Quantized
from . import arguments, gradients


class Call(NamedTuple):
    """The ops' arguments, in the order of their schema."""

    x: Tensor
    data: Tensor
    facts: Sequence[int]
    input_scale: Tensor | None
    offsets: Tensor | None
    bias: Tensor | None
    activation: str | None = None
    gate: Sequence[float] | None = None
    residual: Tensor | None = None
    out_dtype: torch.dtype | None = None
    out_format: str | None = None
    fast_accumulation: bool = False
    batch_invariant: bool = False
    config: str = ""
    # Of a quantized x, whose codes are `x`.
    x_scales: Tensor | None = None
    x_global_scale: Tensor | None = None
    x_format: str | None = None


def _run(call: Call) -> Any:
    x: Operand = call.x
    if call.x_format is not None:
        tensors = (call.x, call.x_scales, call.x_global_scale)
        x = arguments.from_input(call.x_format, tensors)
    return _linear.run(
        x,
        arguments.join_packed(call.data, call.facts, call.input_scale),
        call.offsets,
        call.bias,
        arguments.join_activation(call.activation, call.gate),
        call.residual,
        call.out_dtype,
        call.out_format,
        None,
        call.fast_accumulation,
        call.batch_invariant,
        call.config,
    )


@torch.library.custom_op(
    "tilewright::linear", mutates_args=(), schema=arguments.schema(Call, "Tensor")
)
def plain_output(*call: Any) -> Any:
    return _run(Call(*call))


@torch.library.custom_op(
    "tilewright::linear_quantized",
    mutates_args=(),
    schema=arguments.schema(Call, "(Tensor, Tensor, Tensor)"),
)
def quantized_output(*call: Any) -> arguments.Triple:
    return arguments.split_quantized(_run(Call(*call)))


@plain_output.register_fake
def _fake_plain(*values: Any) -> Tensor:
    call = Call(*values)
    activation, n = arguments.join_activation(call.activation, call.gate), call.facts[1]
    if activation is not None and halves_columns(raw_activation(activation)):
        n //= 2
    natural = call.x.dtype if call.x_format is None else torch.bfloat16
    return call.x.new_empty((*call.x.shape[:-1], n), dtype=call.out_dtype or natural)


@quantized_output.register_fake
def _fake_quantized(*values: Any) -> arguments.Triple:
    y, format = _linear.flattened(_fake_plain(*values)), Call(*values).out_format
    assert format is not None
    return arguments.fake_quantized(format, y)


def sums_gradient(call: Call, grad: Tensor) -> Tensor:
    """With respect to x @ w.T + bias, as [M, N]. It computes them again if it needs them."""
    grad = _linear.flattened(grad)
    activation = arguments.join_activation(call.activation, call.gate)
    if activation is None:
        return grad
    bare = call._replace(activation=None, gate=None, residual=None, out_dtype=torch.float32)
    sums = _linear.flattened(plain_output(*bare))
    return gradients.activation_gradient(grad, sums, raw_activation(activation))


def _setup(ctx: Any, inputs: Sequence[Any], output: Tensor) -> None:
    call = Call(*inputs)
    ctx.x_shape, ctx.x_dtype = call.x.shape, call.x.dtype
    if call.activation is None and call.gate is None:
        call = call._replace(x=call.data)  # x is not needed, so it need not stay in memory
    arguments.save(ctx, call._replace(residual=None))


def _backward(context: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    call, wanted = Call(*arguments.restore(context)), Call(*context.needs_input_grad)
    found = {"residual": grad} if wanted.residual else {}
    by_sums = sums_gradient(call, grad)
    if wanted.x:
        by_x = gradients.input_gradient(
            by_sums.to(context.x_dtype), call.data, call.facts, call.offsets
        )
        found["x"] = by_x.view(context.x_shape)
    if wanted.bias and call.bias is not None:
        found["bias"] = gradients.bias_gradient(by_sums, call.bias, call.offsets)
    return tuple(found.get(name) for name in Call._fields)


plain_output.register_autograd(_backward, setup_context=_setup)


def run(
    x: Operand,
    w: Packed,
    offsets: Tensor | None,
    bias: Tensor | None,
    activation: str | SwiGLU | None,
    residual: Tensor | None,
    out_dtype: torch.dtype | None,
    out_format: str | None,
    out: Operand | None,
    fast_accumulation: bool,
    batch_invariant: bool,
    config: str | None,
) -> Any:
    """`_linear.run` in a form that can be traced."""
    _linear.check_one_output(out, out_dtype, out_format)
    if isinstance(out, Quantized):
        out_format = out.format
    elif out is not None:
        out_dtype = out.dtype
    rest: tuple[Any, ...] = (None, None, None)
    if isinstance(x, Quantized):
        codes, *scales = arguments.as_input(x)
        rest, x = (*scales, x.format), codes
    arguments.check_optional_tensors(x=x, bias=bias, residual=residual)
    call = (
        x,
        *arguments.split_packed("w", w),
        offsets,
        bias,
        *arguments.split_activation(activation),
        residual,
        out_dtype,
        out_format,
        bool(fast_accumulation),
        bool(batch_invariant),
        config_name(config),
        *rest,
    )
    if out_format is None and out is None:
        return plain_output(*call)
    with torch.no_grad():
        if out_format is None:
            assert isinstance(out, Tensor)
            return arguments.fill(out, plain_output(*call))
        tensors = quantized_output(*call)
        if isinstance(out, Quantized):
            for target, tensor in zip(arguments.split_quantized(out), tensors, strict=True):
                arguments.fill(target, tensor)
            return out
    return arguments.traced_quantized(out_format, tensors)
