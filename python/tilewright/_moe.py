"""`moe`, from tensors to the extension."""

import math
from typing import Any, cast

import torch

from . import _core, _linear, _views
from ._epilogue import SwiGLU, raw_activation
from ._linear import checked_bias, chosen_output, raw_rows
from ._packed import Packed, check_packed
from ._unfused import Routing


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
    y = cast(torch.Tensor, chosen_output(out, dtype, None, (*x.shape[:-1], down.shape[-2]), x))
    tokens = math.prod(x.shape[:-1])
    # These names keep any copies alive until the call is queued.
    x, ids, weights = (_views.aligned(t).reshape(tokens, t.shape[-1]) for t in (x, ids, weights))
    narrow = x.bfloat16() if x.dtype is torch.float32 else x
    threads = 0 if x.is_cuda else torch.get_num_threads()
    call = (
        _views.matrix(narrow),
        _raw_product(*first),
        _raw_product(*second),
        _views.matrix(ids),
        _views.matrix(weights),
        raw_rows("out", y),
        (kind, bool(fast_accumulation), bool(batch_invariant), threads),
        _views.stream(x),
    )
    needed = _core.moe(*call, 0, 0)  # also checks the arguments
    if narrow is x or (gate_up.activations and down.activations):
        workspace = x.new_empty(needed, dtype=torch.uint8)
        _core.moe(*call, workspace.data_ptr(), needed)
        return y

    # The fused layer would round x and the hidden values to 16 bits.
    _views.check_same_device("out", y, "x", x)
    routing = Routing.of(ids, gate_up.shape[0])
    rows: Any = x[routing.tokens]
    for w, bias, function in ((gate_up, gate_up_bias, activation), (down, down_bias, None)):
        plan = (fast_accumulation, batch_invariant, None)
        rows = _linear.run(rows, w, routing.offsets, bias, function, None, None, None, None, *plan)
    return y.copy_(routing.total(rows * routing.shares(weights)).view(y.shape))


def _check_routing(x: torch.Tensor, ids: torch.Tensor, weights: torch.Tensor) -> None:
    _views.check_tensor("x", x, _views.RESULT_TYPES)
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
        w._raw(multiplies=True),
        None if bias is None else _views.matrix(bias),
        None if scale is None else _views.vector(scale),
    )
