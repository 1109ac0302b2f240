"""`moe`, from tensors to the extension."""

import math
from collections.abc import Callable
from typing import Any, cast

import torch

from . import _linear, _views
from ._core import gemm
from ._epilogue import Gate, find_activation
from ._linear import checked_bias, chosen_output, raw_rows
from ._packed import Packed, check_packed
from ._unfused import Routing, flattened


def run(
    x: torch.Tensor,
    gate_up: Packed,
    down: Packed,
    ids: torch.Tensor,
    weights: torch.Tensor,
    *,
    activation: str | Gate | None,
    gate_up_bias: torch.Tensor | None,
    down_bias: torch.Tensor | None,
    weights_on_input: bool,
    out_dtype: torch.dtype | None,
    out: torch.Tensor | None,
    fast_accumulation: bool,
    batch_invariant: bool,
) -> torch.Tensor:
    # The options borrow from tensors, which names here keep alive until the call is queued.
    options, found = gemm.MoeOptions(), find_activation(activation)
    options.activation, options.gate = found.function, found.gate
    _views.check_tensor("x", x, _views.RESULT_TYPES)
    _views.check_tensor("expert_ids", ids, (torch.int32, torch.uint32, torch.int64))
    if ids.dtype is torch.uint32:  # those that turn negative were too large for an expert
        ids = ids.view(torch.int32)
    _views.check_tensor("expert_weights", weights, _views.RESULT_TYPES)
    check_routing(x, ids, weights)
    check_packed("gate_up", gate_up)
    if gate_up_bias is not None:
        gate_up_bias = checked_bias("gate_up_bias", gate_up_bias, gate_up)
        options.gate_up_bias = _views.row_or_matrix(gate_up_bias)
    check_packed("down", down)
    if down_bias is not None:
        down_bias = checked_bias("down_bias", down_bias, down)
        options.down_bias = _views.row_or_matrix(down_bias)
    if gate_up._static_scale is not None:
        options.gate_up_input_scale = _views.vector(gate_up._static_scale)
    if down._static_scale is not None:
        options.down_input_scale = _views.vector(down._static_scale)
    options.weights_on_input = weights_on_input
    options.fast_accumulation = bool(fast_accumulation)
    options.batch_invariant = bool(batch_invariant)
    if not x.is_cuda:
        options.threads = torch.get_num_threads()

    if out is not None:
        _views.check_tensor("out", out, _views.RESULT_TYPES)
    dtype = x.dtype if out is None and out_dtype is None else out_dtype
    y = cast(torch.Tensor, chosen_output(out, dtype, None, (*x.shape[:-1], down._facts.n), x))
    x, ids, weights = map(flattened, map(_views.aligned, (x, ids, weights)))
    narrow = x.bfloat16() if x.dtype is torch.float32 else x
    experts = gemm.MoeWeights(
        gate_up=gate_up._view(multiplies=True), down=down._view(multiplies=True)
    )
    choice = gemm.MoeRouting(expert_ids=_views.matrix(ids), expert_weights=_views.matrix(weights))
    inputs, rows_out = (_views.matrix(narrow), experts, choice), raw_rows("out", y)
    needed = gemm.moe_workspace_bytes(*inputs, options)  # also checks the arguments
    # The fused layer would round a float32 x, and the hidden values, to 16 bits.
    keeps_x = narrow is x or (gate_up.activations and down.activations)
    if keeps_x and not has_column_orders(gate_up, down):
        workspace = x.new_empty(needed, dtype=torch.uint8)
        options.set_workspace(workspace.data_ptr(), needed)
        gemm.moe(*inputs, rows_out, options, _views.stream(x))
        return y

    _views.check_same_device("out", y, "x", x)
    total = in_two_products(
        _linear.run,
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
    return y.copy_(total.view(y.shape))


def has_column_orders(gate_up: Packed, down: Packed) -> bool:
    return gate_up._column_order is not None or down._column_order is not None


def in_two_products(
    linear: Callable[..., Any],
    x: torch.Tensor,
    experts: tuple[Packed, Packed],
    biases: tuple[torch.Tensor | None, torch.Tensor | None],
    ids: torch.Tensor,
    weights: torch.Tensor,
    activation: str | Gate | None,
    weights_on_input: bool,
    **options: Any,
) -> torch.Tensor:
    """The layer in float32, routed by torch's own ops."""
    routing = Routing.of(ids, experts[0].shape[0])
    on_input, on_result = routing.factors(weights, weights_on_input)
    rows, options["offsets"] = routing.inputs(x, on_input), routing.offsets
    rows = linear(rows, experts[0], bias=biases[0], activation=activation, **options)
    rows = linear(rows, experts[1], bias=biases[1], **options)
    return routing.total(rows * on_result).view(*x.shape[:-1], rows.shape[1])


def check_routing(x: torch.Tensor, ids: torch.Tensor, weights: torch.Tensor) -> None:
    if x.dim() == 0:
        raise ValueError("x has shape [], but must have [..., H]")
    *tokens, _ = x.shape
    # Routers often flatten the tokens.
    if ids.dim() == 0 or [*ids.shape][:-1] not in (tokens, [math.prod(tokens)]):
        wanted = ", ".join(map(str, (*tokens, "top_k")))
        raise ValueError(f"expert_ids has shape {list(ids.shape)}, but must have [{wanted}]")
    if weights.shape != ids.shape:
        raise ValueError(
            f"expert_weights has shape {list(weights.shape)}, but must have {list(ids.shape)}"
        )
