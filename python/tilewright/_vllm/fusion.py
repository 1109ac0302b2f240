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
Function = Callable[[torch.Tensor], torch.Tensor]
_LINEAR = torch.ops.tilewright.linear.default
_VIEWS = (aten.view.default, aten.reshape.default)
_NORM, _ADD_AND_NORM = ir.ops.rms_norm.torch_op, ir.ops.fused_add_rms_norm.torch_op
_GATES: dict[Gate, Function] = {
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


def _kind(node: Node) -> object:
    """Without a batch of one. The sizes are text, so that comparing symbolic ones adds no guard."""
    value = node.meta.get("val")
    sizes = [*map(str, getattr(value, "shape", ()))]
    return getattr(value, "dtype", None), sizes[1:] if sizes[:-2] == ["1"] else sizes


def _behind_view(node: Node) -> Any:
    """Models from Transformers have a batch of one, which they take off around each product."""
    base: Any = node.args[0] if node.target in _VIEWS else node
    return base if _kind(base) == _kind(node) and len(base.users) == 1 else node


def _viewed(node: Node, like: Node, before: Node) -> Node:
    if (added := like.meta["val"].dim() - node.meta["val"].dim()) == 0:
        return node
    op = aten.unsqueeze.default if added > 0 else aten.squeeze.dim
    with node.graph.inserting_before(before):
        view = node.graph.call_function(op, (node, 0))
    view.meta["val"] = op(node.meta["val"], 0)
    return view


def _take_norm(product: Node) -> None:
    """Only if the addition before the norm can go too. Otherwise one kernel would become two."""
    x = _call(product).x
    normed = _behind_view(x)
    norm = normed.args[0] if normed.target is operator.getitem else normed
    if len(x.users) > 1 or _call(product).norm_weight or norm.kwargs:
        return
    if norm.target is _ADD_AND_NORM and normed.args[1] == 0:
        *terms, weight, eps = norm.args[:4]
        addition, sums = norm, [user for user in norm.users if user.args[1] == 1]
        is_of_part = any(norm.args[4:])
    elif norm.target is _NORM and norm.args[0].target is aten.add.Tensor:
        addition, weight, eps = norm.args[:3]
        terms, sums, is_of_part = addition.args, [addition], any(norm.args[3:])
    else:
        return
    if is_of_part or addition.kwargs or not all(isinstance(n, Node) for n in (*terms, weight)):
        return
    if weight.meta["val"].dtype != x.meta["val"].dtype or any(_kind(t) != _kind(x) for t in terms):
        return
    for term, residual in (terms, terms[::-1]):
        source = _behind_view(term)
        is_free = source.target is _LINEAR and len(term.users) == 1 and not _call(source).residual
        if is_free and term is not residual and residual.meta["val"].is_contiguous():
            for node in (source, term):  # the residual may come later than they did
                addition.prepend(node)
            _change(source, residual=_viewed(residual, source, source))
            _change(product, x=_viewed(source, x, product), norm_weight=weight, norm_eps=eps)
            for node in sums:
                node.replace_all_uses_with(_viewed(source, node, addition))
            return


def _take_gate(product: Node) -> None:
    call, readers = _call(product), [*product.users]
    if call.activation or call.residual or [r.target for r in readers] != [aten.slice.Tensor] * 2:
        return
    if (halves := _result_of(as_halves, product)) is None:
        return
    given = next((user for user in halves.users if _behind_view(user) is halves), halves)
    for gate, function in _GATES.items():
        if (end := _result_of(partial(_gated, function), given)) and len(given.users) == 2:
            _change(product, **split_activation(gate))
            product.meta["val"] = readers[0].meta["val"].contiguous()
            end.replace_all_uses_with(_viewed(product, end, end))
            return


def _gated(function: Function, y: torch.Tensor) -> torch.Tensor:
    width = y.shape[-1] // 2
    return function(y[..., :width]) * y[..., width:]


def _result_of(function: Function, y: Node) -> Node | None:
    """The node that is function(y), if nothing else reads the steps between. The function is
    traced, since each release of torch breaks it up in its own way."""
    pattern: Any = fx_to_pattern(fwd_only(lambda y: function(y), [y.meta["val"]]), argnames=["y"])
    nodes: list[Node] = y.graph.find_nodes(op="call_function", target=pattern.fns[0])
    for node in nodes:
        if is_match(found := pattern.match(node)) and found.kwargs["y"] is y:
            return node
    return None
