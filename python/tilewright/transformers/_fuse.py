"""Finds the projections that can be joined."""

from collections.abc import Sequence
from typing import Any

import torch
from transformers.models.llama.modeling_llama import LlamaMLP

from .._epilogue import SwiGLU
from .._formats import find_format
from .._quantized import concat
from ..nn._modules import become, change_class, same_code
from ..nn._stand_in import Linear
from ._decoder import fuse_decoder_layer
from ._joined import GROUPS, SILU, Joined, parent_class
from ._joined import Part as JoinedPart
from ._rows import interleaved


def fuse(model: torch.nn.Module) -> None:
    for name, module in list(model.named_modules()):
        if any(word in name for word in ("cross", "encoder_attn")):  # q has another input
            continue
        if names := tuple(fused for fused in GROUPS if _join(module, fused)):
            base: Any = type(module)
            change_class(module, parent_class(base, names))
    for module in model.modules():
        fuse_decoder_layer(module)


def _join(module: torch.nn.Module, name: str) -> bool:
    layers: list[Any] = [module._modules.get(part) for part in GROUPS[name]]
    if hasattr(module, name) or not all(type(layer) is Linear for layer in layers):
        return False
    parts = [layer.weight.unpack() for layer in layers]
    if not _are_alike(layers, parts):
        return False
    q, gate = concat(parts), None
    if _is_gated_mlp(module):
        q, gate = interleaved(q, SwiGLU())
    joined = Joined(q, layers, gate)
    module.add_module(name, joined.train(module.training))
    for index, layer in enumerate(layers):
        become(layer, JoinedPart(joined, index, layer.bias))
    return True


def _are_alike(layers: Sequence[Any], parts: Sequence[Any]) -> bool:
    """Whether joining them changes no value."""

    def kind(layer: Linear, scale: torch.Tensor | None) -> tuple[object, ...]:
        w, bias = layer.weight, None if layer.bias is None else layer.bias.dtype
        used = float(scale.max()) if scale is not None and w.activations == "nvfp4" else None
        return w.format, w.device, layer.in_features, bias, scale is None, used

    rows = find_format(parts[0].format).cut_multiples[0]
    kinds = {kind(layer, q.input_scale) for layer, q in zip(layers, parts, strict=True)}
    return len(kinds) == 1 and all(layer.out_features % rows == 0 for layer in layers[:-1])


def _is_gated_mlp(module: torch.nn.Module) -> bool:
    """Most models repeat Llama's MLP word for word."""
    return same_code(type(module).forward, LlamaMLP.forward) and type(module.act_fn) in SILU


# Stored pickles of fused models name the three classes below.


class GatedMLP(torch.nn.Module):
    def forward(self: Any, x: torch.Tensor) -> Any:
        return self.down_proj(self.gate_up_proj(x))


class SharedProduct(torch.nn.Module):
    pass


class Part(torch.nn.Module):
    def forward(self: Any, x: torch.Tensor) -> Any:
        return self.product.linear(x).narrow(-1, self.start, self.out_features)
