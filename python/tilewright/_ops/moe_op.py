"""`moe` as an op."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _moe
from .._epilogue import SwiGLU
from .._linear import check_one_output, flattened
from .._packed import Packed
from . import arguments, gradients, linear_op


class Call(NamedTuple):
    """The op's arguments, in the order of its schema."""

    x: Tensor
    gate_up: Tensor
    gate_up_facts: Sequence[int]
    gate_up_input_scale: Tensor | None
    down: Tensor
    down_facts: Sequence[int]
    down_input_scale: Tensor | None
    ids: Tensor
    weights: Tensor
    activation: str | None
    gate: Sequence[float] | None
    gate_up_bias: Tensor | None
    down_bias: Tensor | None
    out_dtype: torch.dtype | None
    fast_accumulation: bool
    batch_invariant: bool


@torch.library.custom_op(
    "tilewright::moe", mutates_args=(), schema=arguments.schema(Call, "Tensor")
)
def layer(*values: Any) -> Tensor:
    call = Call(*values)
    return _moe.run(
        call.x,
        arguments.join_packed(call.gate_up, call.gate_up_facts, call.gate_up_input_scale),
        arguments.join_packed(call.down, call.down_facts, call.down_input_scale),
        call.ids,
        call.weights,
        arguments.join_activation(call.activation, call.gate),
        call.gate_up_bias,
        call.down_bias,
        call.out_dtype,
        None,
        call.fast_accumulation,
        call.batch_invariant,
    )


@layer.register_fake
def _(*values: Any) -> Tensor:
    call = Call(*values)
    return call.x.new_empty((*call.x.shape[:-1], call.down_facts[1]), dtype=call.out_dtype)


def _setup(ctx: Any, inputs: Sequence[Any], output: Tensor) -> None:
    arguments.save(ctx, inputs)


def _backward(context: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    """Computes the layer again as two grouped products, on one row for each token and choice."""
    call, wanted = Call(*arguments.restore(context)), Call(*context.needs_input_grad)
    x, experts, top_k = flattened(call.x), call.gate_up_facts[4], call.ids.shape[-1]
    ids = call.ids.flatten()
    ids, order = torch.where((ids >= 0) & (ids < experts), ids, experts).sort(stable=True)
    offsets = torch.searchsorted(ids, torch.arange(experts + 1, device=x.device), out_int32=True)
    tokens, back = order // top_k, order.argsort()

    first = linear_op.Call(
        x=x[tokens],
        data=call.gate_up,
        facts=call.gate_up_facts,
        input_scale=call.gate_up_input_scale,
        offsets=offsets,
        bias=call.gate_up_bias,
        activation=call.activation,
        gate=call.gate,
    )
    by_result = flattened(grad)[tokens].float()
    found = {}
    if wanted.weights:
        second = linear_op.Call(
            x=linear_op.plain_output(*first),
            data=call.down,
            facts=call.down_facts,
            input_scale=call.down_input_scale,
            offsets=offsets,
            bias=call.down_bias,
        )
        by_weights = (by_result * linear_op.plain_output(*second)).sum(-1)
        found["weights"] = by_weights[back].view(call.weights.shape).to(call.weights.dtype)
    by_result = by_result * torch.where(ids < experts, call.weights.flatten()[order], 0)[:, None]
    by_hidden = gradients.input_gradient(by_result.to(x.dtype), call.down, call.down_facts, offsets)
    by_sums = linear_op.sums_gradient(first, by_hidden)
    if wanted.x:
        by_rows = gradients.input_gradient(by_sums.to(x.dtype), first.data, first.facts, offsets)
        found["x"] = by_rows[back].view(*call.x.shape[:-1], top_k, x.shape[1]).sum(-2)
    if wanted.gate_up_bias and call.gate_up_bias is not None:
        found["gate_up_bias"] = gradients.bias_gradient(by_sums, call.gate_up_bias, offsets)
    if wanted.down_bias and call.down_bias is not None:
        found["down_bias"] = gradients.bias_gradient(by_result, call.down_bias, offsets)
    return tuple(found.get(name) for name in Call._fields)


layer.register_autograd(_backward, setup_context=_setup)


def run(
    x: Tensor,
    gate_up: Packed,
    down: Packed,
    ids: Tensor,
    weights: Tensor,
    activation: str | SwiGLU | None,
    gate_up_bias: Tensor | None,
    down_bias: Tensor | None,
    out_dtype: torch.dtype | None,
    out: Tensor | None,
    fast_accumulation: bool,
    batch_invariant: bool,
) -> Tensor:
    """`_moe.run` in a form that can be traced."""
    arguments.check_optional_tensors(
        x=x, expert_ids=ids, expert_weights=weights, gate_up_bias=gate_up_bias, down_bias=down_bias
    )
    check_one_output(out, out_dtype, None)
    call = (
        x,
        *arguments.split_packed("gate_up", gate_up),
        *arguments.split_packed("down", down),
        ids,
        weights,
        *arguments.split_activation(activation),
        gate_up_bias,
        down_bias,
        out_dtype if out is None else out.dtype,
        bool(fast_accumulation),
        bool(batch_invariant),
    )
    if out is None:
        y: Tensor = layer(*call)
        return y
    with torch.no_grad():
        return arguments.fill(out, layer(*call))
