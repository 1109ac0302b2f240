"""Runs a decoder layer's norms and residual additions inside its products."""

import ast
import dis
import functools
import inspect
import re
import textwrap
from types import SimpleNamespace
from typing import Any

import torch
from transformers.models.llama.modeling_llama import LlamaRMSNorm

from .._norm import RMSNorm
from ..nn._modules import change_class, is_watched, same_code
from ..nn._stand_in import Linear
from ._joined import GROUPS, Part, Projected, hidden, intact_mlp, is_parent
from ._subclass import OneCall, in_place_of


def fuse_decoder_layer(layer: torch.nn.Module) -> None:
    kind: Any = type(layer)
    attention: Any = layer._modules.get("self_attn")
    if attention is None or hasattr(kind, "_unfused") or not _has_usual_order(kind):
        return
    own_kind: Any = type(attention)
    if _only_projects(own_kind) and type(attention.o_proj) is Linear:
        change_class(attention.o_proj, Output)
    change_class(layer, _layer_class(kind))


@functools.cache
def _has_usual_order(kind: Any) -> bool:
    """Whether forward is x + attention(norm(x)) and then the same with the MLP, and nothing else.
    It is run on strings, which spell out what happens to them."""
    forward = inspect.unwrap(kind.forward)
    if not forward.__module__.startswith("transformers."):
        return False
    if any("JUMP" in step.opname for step in dis.get_instructions(forward)):
        return False
    layer = SimpleNamespace(
        input_layernorm="n({})".format,
        self_attn=lambda hidden_states, **_: (f"a({hidden_states})", None),
        post_attention_layernorm="p({})".format,
        mlp="m({})".format,
    )
    try:
        result = forward(layer, "x", *[None] * (forward.__code__.co_argcount - 2))
    except Exception:  # whatever it needs, it is more than these steps
        return False
    return bool(result == "xa(n(x))m(p(xa(n(x))))")


@functools.cache
def _only_projects(kind: Any) -> bool:
    """Whether an attention's input goes only to q, k and v, and its result is that of o_proj."""
    forward = inspect.unwrap(kind.forward)
    if not forward.__module__.startswith("transformers."):
        return False
    try:
        function: Any = ast.parse(textwrap.dedent(inspect.getsource(forward))).body[0]
    except OSError:  # installed without its source
        return False
    body = "\n".join(map(ast.unparse, function.body))
    rest = re.sub(r"self\.[qkv]_proj\(hidden_states\)|hidden_states\.shape", "", body)
    ending = re.search(r"\n(\w+) = self\.o_proj\(\w+\)\nreturn \(\1, \w+\)$", body)
    is_once = body.count("o_proj") == body.count("return") == 1
    return "hidden_states" not in rest and ending is not None and is_once


_is_rms_norm = functools.partial(same_code, LlamaRMSNorm.forward)


def _are_alike(a: torch.Tensor, b: torch.Tensor) -> bool:
    return a.dtype == b.dtype and a.device == b.device


class _Residual(OneCall):
    """What one call of an attention wants added to its result."""

    def __init__(self, x: torch.Tensor) -> None:
        super().__init__()
        self.x, self.was_added = x, False


class Output(Linear):
    """An attention's last product."""

    residual: _Residual | None = None

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        residual = self.residual
        if residual is None or not (residual.is_ours() and _are_alike(residual.x, x)):
            return self._run(x)
        residual.was_added = True
        return self._run(x, residual.x)


def _as_option(norm: Any, x: torch.Tensor) -> RMSNorm | None:
    """None unless `linear` gives what calling the module would, and nothing sees the difference."""
    if not _is_rms_norm(type(norm).forward) or is_watched(norm):
        return None
    weight = norm.weight
    return RMSNorm(weight, eps=norm.variance_epsilon) if _are_alike(weight, x) else None


def _attend(layer: Any, x: torch.Tensor, arguments: dict[str, Any]) -> Any:
    attention = layer.self_attn
    output, joined = (attention._modules.get(name) for name in ("o_proj", "qkv_proj"))
    if type(output) is not Output or is_watched(attention) or not is_parent(attention):
        return x + attention(hidden_states=layer.input_layernorm(x), **arguments)[0]
    parts = [attention._modules[name] for name in GROUPS["qkv_proj"]]
    norm = _as_option(layer.input_layernorm, x)
    if norm is not None and all(type(p) is Part and p.joined is joined for p in parts):
        given = Projected(x.shape, joined(x, norm=norm))
    else:
        given = layer.input_layernorm(x)
    residual = output.residual = _Residual(x)
    try:
        y = attention(hidden_states=given, **arguments)[0]
    finally:
        output.residual = None
    return y if residual.was_added else x + y


def _feed_forward(layer: Any, x: torch.Tensor) -> Any:
    module, norm = layer.mlp, _as_option(layer.post_attention_layernorm, x)
    mlp = intact_mlp(module)
    if norm is None or mlp is None or not is_parent(module) or is_watched(module):
        return x + module(layer.post_attention_layernorm(x))
    inner, down = hidden(module, mlp, x, norm), module._modules[mlp.last]
    is_plain = type(down) is Linear and down.weight.device == x.device
    return down._run(inner, x) if is_plain else x + down(inner)


class _Steps:
    """Stands for both the layer and its hidden states in the layer's own forward, which knows the
    attention's arguments. Each sublayer here includes its norm and its addition."""

    # Transformers' wrapper for checkpointing reads these. The layer's outer one does the work.
    forward, gradient_checkpointing = None, False

    def __init__(self, layer: torch.nn.Module, x: torch.Tensor) -> None:
        self.layer, self.x = layer, x

    def self_attn(self, hidden_states: "_Steps", **arguments: Any) -> tuple["_Steps", None]:
        self.x = _attend(self.layer, self.x, arguments)
        return self, None

    def mlp(self, _: "_Steps") -> "_Steps":
        self.x = _feed_forward(self.layer, self.x)
        return self

    def __add__(self, _: "_Steps") -> "_Steps":
        return self

    input_layernorm = post_attention_layernorm = __add__


@functools.cache
def _layer_class(base: Any) -> type[torch.nn.Module]:
    original = base.forward

    class Layer(base):  # type: ignore[misc]
        _unfused = base

        @functools.wraps(original)
        def forward(self, hidden_states: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
            # Under autocast, the sums of a layer may have a wider type than its products.
            if base.forward is not original or torch.is_autocast_enabled(hidden_states.device.type):
                return base.forward(self, hidden_states, *args, **kwargs)
            steps = _Steps(self, hidden_states)
            original(steps, steps, *args, **kwargs)
            return steps.x

    return in_place_of(Layer, _layer_class, base)
