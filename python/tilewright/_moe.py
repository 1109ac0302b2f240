"""A whole mixture-of-experts layer."""

import math
from typing import cast

import torch

from . import _core, _views
from ._epilogue import SwiGLU, raw_activation
from ._linear import checked_bias, chosen_output, needs_op, raw_rows
from ._packed import Packed, check_packed


def moe(
    x: torch.Tensor,
    gate_up: Packed,
    down: Packed,
    expert_ids: torch.Tensor,
    expert_weights: torch.Tensor,
    *,
    activation: str | SwiGLU | None = "swiglu",
    gate_up_bias: torch.Tensor | None = None,
    down_bias: torch.Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    out: torch.Tensor | None = None,
    fast_accumulation: bool = False,
    batch_invariant: bool = False,
) -> torch.Tensor:
    """The sum over a token's experts of weight * down(activation(gate_up(x))), in fp32.

    x is [..., H] in bf16 or fp16, and `expert_ids` (int32 or int64) and `expert_weights` are
    [..., top_k]. They stay on the device, so they may change between replays of a CUDA graph. An id
    outside 0 to E - 1, such as -1, is skipped. Biases are [E, N] or [N]; `out` may be x.
    """
    runner = run
    if needs_op(out is None, x, expert_weights, gate_up_bias, down_bias):
        from ._ops import moe_op

        runner = moe_op.run
    return runner(
        x,
        gate_up,
        down,
        expert_ids,
        expert_weights,
        activation,
        gate_up_bias,
        down_bias,
        out_dtype,
        out,
        fast_accumulation,
        batch_invariant,
    )


def run(
    x: torch.Tensor,
    gate_up: Packed,
    down: Packed,
    ids: torch.Tensor,
    weights: torch.Tensor,
    activation: str | SwiGLU | None,
    gate_up_bias: torch.Tensor | None,
    down_bias: torch.Tensor | None,
    out_dtype: torch.dtype | None,
    out: torch.Tensor | None,
    fast_accumulation: bool,
    batch_invariant: bool,
) -> torch.Tensor:
    kind = None if activation is None else raw_activation(activation)
    _check_routing(x, ids, weights)
    first, second = _product("gate_up", gate_up, gate_up_bias), _product("down", down, down_bias)
    if out is not None:
        _views.check_tensor("out", out, _views.RESULT_TYPES)
    dtype = x.dtype if out is None and out_dtype is None else out_dtype
    y = chosen_output(out, dtype, None, (*x.shape[:-1], down.shape[-2]), x)
    tokens = math.prod(x.shape[:-1])
    # These names keep any copies alive until the call is queued.
    x, ids, weights = (_views.aligned(t).reshape(tokens, t.shape[-1]) for t in (x, ids, weights))
    threads = 0 if x.is_cuda else torch.get_num_threads()
    call = (
        _views.matrix(x),
        _raw_product(*first),
        _raw_product(*second),
        _views.matrix(ids),
        _views.matrix(weights),
        raw_rows("out", y),
        (kind, bool(fast_accumulation), bool(batch_invariant), threads),
        _views.stream(x),
    )
    workspace = x.new_empty(_core.moe(*call, 0, 0), dtype=torch.uint8)
    _core.moe(*call, workspace.data_ptr(), workspace.nbytes)
    return cast(torch.Tensor, y)


def _check_routing(x: torch.Tensor, ids: torch.Tensor, weights: torch.Tensor) -> None:
    _views.check_tensor("x", x, _views.ACTIVATION_TYPES)
    _views.check_tensor("expert_ids", ids, (torch.int32, torch.int64))
    _views.check_tensor("expert_weights", weights, _views.RESULT_TYPES)
    if x.dim() == 0:
        raise ValueError("x has shape [], but must have [..., H]")
    # Routers often flatten the tokens.
    if ids.dim() == 0 or ids.shape[:-1] not in (x.shape[:-1], (math.prod(x.shape[:-1]),)):
        wanted = ", ".join(map(str, (*x.shape[:-1], "top_k")))
        raise ValueError(f"expert_ids has shape {list(ids.shape)}, but must have [{wanted}]")
    if weights.shape != ids.shape:
        raise ValueError(
            f"expert_weights has shape {list(weights.shape)}, but must have {list(ids.shape)}"
        )


def _product(name: str, w: Packed, bias: torch.Tensor | None) -> tuple[Packed, torch.Tensor | None]:
    check_packed(name, w)
    return w, None if bias is None else torch.atleast_2d(checked_bias(f"{name}_bias", bias, w))


def _raw_product(w: Packed, bias: torch.Tensor | None) -> tuple[object, object, object]:
    scale = w._static_scale
    return (
        w._raw(),
        None if bias is None else _views.matrix(bias),
        None if scale is None else _views.vector(scale),
    )
