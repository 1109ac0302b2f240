"""`moe` as an op."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _dispatch, _moe, _views
from .._epilogue import Gate
from .._linear import check_one_output
from .._packed import Facts, Packed
from .._unfused import Routing
from . import arguments, linear_op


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
    gate_up_bias: Tensor | None
    down_bias: Tensor | None
    out_dtype: torch.dtype | None
    fast_accumulation: bool
    batch_invariant: bool
    activation: str | None
    gate_interleaved: bool = False
    gate_alpha: float | None = None
    gate_offset: float | None = None
    gate_limit: float | None = None
    gate_limits_output: bool = False
    weights_on_input: bool = False


def _run(call: Call) -> Tensor:
    return _moe.run(
        call.x,
        arguments.join_packed(call.gate_up, call.gate_up_facts, call.gate_up_input_scale),
        arguments.join_packed(call.down, call.down_facts, call.down_input_scale),
        call.ids,
        call.weights,
        activation=arguments.join_activation(call),
        gate_up_bias=call.gate_up_bias,
        down_bias=call.down_bias,
        weights_on_input=call.weights_on_input,
        out_dtype=call.out_dtype,
        out=None,
        fast_accumulation=call.fast_accumulation,
        batch_invariant=call.batch_invariant,
    )


def _fake(call: Call) -> Tensor:
    return call.x.new_empty((*call.x.shape[:-1], Facts(*call.down_facts).n), dtype=call.out_dtype)


def _products(call: Call, computes: bool) -> tuple[Routing, linear_op.Call, linear_op.Call]:
    """The layer as two grouped products. The second has its x only if `computes`."""
    routing = Routing.of(call.ids, Facts(*call.gate_up_facts).experts)
    first = linear_op.Call(
        x=routing.inputs(call.x, routing.shares(call.weights) if call.weights_on_input else None),
        data=call.gate_up,
        facts=call.gate_up_facts,
        input_scale=call.gate_up_input_scale,
        offsets=routing.offsets,
        bias=call.gate_up_bias,
        **arguments.split_activation(arguments.join_activation(call)),
    )
    second = linear_op.Call(
        x=linear_op.plain_output(*first) if computes else call.x.new_empty(0),
        data=call.down,
        facts=call.down_facts,
        input_scale=call.down_input_scale,
        offsets=routing.offsets,
        bias=call.down_bias,
    )
    return routing, first, second


def _backward(call: Call, wanted: Any, grad: Tensor) -> dict[str, Tensor]:
    routing, first, second = _products(call, wanted.weights and not call.weights_on_input)
    on_input, on_result = routing.factors(call.weights, call.weights_on_input)
    grad, found = routing.inputs(grad).float(), {}
    wants_rows = wanted.x or (wanted.weights and call.weights_on_input)
    by_second = linear_op.backward(second, True, wanted.down_bias, grad * on_result)
    by_first = linear_op.backward(first, wants_rows, wanted.gate_up_bias, by_second["x"])
    if wanted.weights:
        if on_input is None:
            terms = grad * linear_op.plain_output(*second)
        else:  # a token that no expert reads may hold NaN
            terms = by_first["x"].float() * torch.where(on_result, routing.inputs(call.x), 0)
        found["weights"] = terms.sum(-1)[routing.rows].view(call.weights.shape)
    if wanted.x:
        by_rows = by_first["x"] if on_input is None else by_first["x"] * on_input
        found["x"] = routing.total(by_rows).view(call.x.shape)
    if wanted.gate_up_bias:
        found["gate_up_bias"] = by_first["bias"]
    if wanted.down_bias:
        found["down_bias"] = by_second["bias"]
    return found


def _tangent(call: Call, tangents: Call) -> Tensor:
    routing, first, second = _products(call, True)
    on_input, on_result = routing.factors(call.weights, call.weights_on_input)
    rows, shares = routing.inputs(tangents.x), routing.shares(tangents.weights)
    if on_input is not None:
        rows = rows * on_input + routing.inputs(call.x) * shares
    hidden = linear_op.tangent(first, rows, tangents.gate_up_bias)
    rows = linear_op.tangent(second, hidden, tangents.down_bias) * on_result
    if on_input is None:
        rows = rows + linear_op.plain_output(*second) * shares
    return routing.total(rows).view(*call.x.shape[:-1], rows.shape[1])


_layer = _dispatch.define(
    "moe",
    Call,
    _run,
    _fake,
    derivatives=_dispatch.Derivatives(
        ("x", "weights", "gate_up_bias", "down_bias"), _backward, _tangent
    ),
)


def run(
    x: Tensor,
    gate_up: Packed,
    down: Packed,
    ids: Tensor,
    weights: Tensor,
    *,
    activation: str | Gate | None,
    gate_up_bias: Tensor | None,
    down_bias: Tensor | None,
    weights_on_input: bool,
    out_dtype: torch.dtype | None,
    out: Tensor | None,
    fast_accumulation: bool,
    batch_invariant: bool,
) -> Tensor:
    """`_moe.run` in a form that can be traced."""
    arguments.check_optional_tensors(
        x=x, expert_ids=ids, expert_weights=weights, gate_up_bias=gate_up_bias, down_bias=down_bias
    )
    arguments.check_optional_tensors(out=out)
    check_one_output(out, out_dtype, None)
    gate_up_data, gate_up_facts, gate_up_input_scale = arguments.split_packed("gate_up", gate_up)
    down_data, down_facts, down_input_scale = arguments.split_packed("down", down)
    if _moe.has_column_orders(gate_up, down):
        _moe.check_routing(x, ids, weights)
        dtype = (out_dtype or x.dtype) if out is None else out.dtype
        _views.check_out_dtype(dtype)
        total = _moe.in_two_products(
            linear_op.run,
            x,
            (gate_up, down),
            (gate_up_bias, down_bias),
            ids,
            weights,
            activation,
            weights_on_input,
            fast_accumulation=fast_accumulation,
            batch_invariant=batch_invariant,
        )
        return total.to(dtype) if out is None else arguments.fill(out, total)
    call = Call(
        x=x.clone() if out is x else x,  # the backward pass reads x
        gate_up=gate_up_data,
        gate_up_facts=gate_up_facts,
        gate_up_input_scale=gate_up_input_scale,
        down=down_data,
        down_facts=down_facts,
        down_input_scale=down_input_scale,
        ids=ids,
        weights=weights,
        gate_up_bias=gate_up_bias,
        down_bias=down_bias,
        out_dtype=out_dtype if out is None else out.dtype,
        fast_accumulation=bool(fast_accumulation),
        batch_invariant=bool(batch_invariant),
        **arguments.split_activation(activation),
        weights_on_input=weights_on_input,
    )
    y: Tensor = _layer(*call)
    return y if out is None else arguments.fill(out, y)
