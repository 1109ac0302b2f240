"""A pass over vLLM's compiled graphs, which moves gates, norms and residuals into our products.

It goes by the graph and not by the model's code. So whatever else reads a value on the way, as
an adapter or an all-reduce does, keeps that step apart.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch._inductor import config as inductor
from torch._inductor.custom_graph_pass import CustomGraphPass, get_hash_for_files
from torch._inductor.pattern_matcher import fwd_only, fx_to_pattern, is_match
from torch.fx import Graph, Node, map_arg
from torch.nn.functional import gelu, silu
from vllm import ir

from .._epilogue import Gate, GeGLU, SwiGLU
from .._gate_rows import as_halves
from .._ops.arguments import split_activation
from .._ops.linear_op import Call

aten = torch.ops.aten
_LINEAR = torch.ops.tilewright.linear.default
_NORM, _ADD_AND_NORM = ir.ops.rms_norm.torch_op, ir.ops.fused_add_rms_norm.torch_op
_GATES: dict[Gate, Callable[[torch.Tensor], torch.Tensor]] = {
    SwiGLU(interleaved=True): silu,
    GeGLU(interleaved=True): gelu,
    GeGLU(interleaved=True, approximate=True): partial(gelu, approximate="tanh"),
}


class Fusion(CustomGraphPass):
    def __call__(self, graph: Graph) -> None:
        for product in graph.find_nodes(op="call_function", target=_LINEAR):
            _take_norm(product)
            _take_gate(product)
        graph.eliminate_dead_code()

    def uuid(self) -> bytes:
        return get_hash_for_files((__file__,))


def switch_fusion(is_wanted: bool) -> str | None:
    """Returns the pass's id, or None if it will not run. It goes in Inductor's own settings,
    since some models copy vLLM's before they build their first layer."""
    if not isinstance(inductor.post_grad_custom_pre_pass, Fusion | None):
        return None  # the user's stays
    inductor.post_grad_custom_pre_pass = Fusion() if is_wanted else None
    return Fusion().uuid().hex() if is_wanted else None


def _call(product: Any) -> Any:
    return Call._make(product.args)


def _change(product: Node, **changes: Any) -> None:
    product.args = tuple(_call(product)._replace(**changes))
    # Inductor gives each argument the strides that it has here.
    product.meta["eager_input_vals"] = map_arg(product.args, lambda n: n.meta["val"]), {}


def _are_alike(a: Any, b: Any) -> bool:
    if not (isinstance(a, Node) and isinstance(b, Node)):
        return False
    x, y = a.meta["val"], b.meta["val"]
    # As text, so that symbolic sizes add no guards.
    return isinstance(y, torch.Tensor) and (x.dtype, str(x.shape)) == (y.dtype, str(y.shape))


def _take_norm(product: Node) -> None:
    """Only if the addition before the norm can go too. Otherwise one kernel would become two."""
    normed = _call(product).x
    norm: Any = normed.args[0] if normed.target is operator.getitem else normed
    if len(normed.users) > 1 or _call(product).norm_weight is not None or norm.kwargs:
        return
    if norm.target is _ADD_AND_NORM and normed.args[1] == 0:
        first, second, weight, eps, *width = norm.args
        addition, sums = norm, [user for user in norm.users if user.args[1] == 1]
    elif norm.target is _NORM and norm.args[0].target is aten.add.Tensor:
        addition, weight, eps, *width = norm.args
        (first, second), sums = addition.args, [addition]
    else:
        return
    if any(width) or addition.kwargs or not _are_alike(first, second):
        return
    if weight is None or weight.meta["val"].dtype != first.meta["val"].dtype:
        return
    for source, residual in ((first, second), (second, first)):
        if source is not residual and _can_add(source, residual):
            addition.prepend(source)
            _change(source, residual=residual)
            _change(product, x=source, norm_weight=weight, norm_eps=eps)
            for node in sums:
                node.replace_all_uses_with(source)
            return


def _can_add(source: Node, residual: Node) -> bool:
    is_free = source.target is _LINEAR and len(source.users) == 1 and not _call(source).residual
    return is_free and bool(residual.meta["val"].is_contiguous())


def _take_gate(product: Node) -> None:
    call, readers = _call(product), [user.target for user in product.users]
    if call.activation or call.residual or readers != [aten.slice.Tensor] * 2:
        return
    ends = product.graph.find_nodes(op="call_function", target=aten.mul.Tensor)
    for gate, function in _GATES.items():
        # Traced, since each release of torch breaks these functions up in its own way.
        traced = fwd_only(partial(_gated, function), [product.meta["val"]])
        pattern = fx_to_pattern(traced, argnames=["y"])
        for end in ends:
            if is_match(found := pattern.match(end)) and found.kwargs["y"] is product:
                _change(product, **split_activation(gate))
                product.meta["val"] = end.meta["val"]
                end.replace_all_uses_with(product)
                return


def _gated(function: Callable[[torch.Tensor], torch.Tensor], y: torch.Tensor) -> torch.Tensor:
    y, width = as_halves(y), y.shape[-1] // 2
    return function(y[..., :width]) * y[..., width:]
