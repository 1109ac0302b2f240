"""Finds the projections that can be joined, and the activations that can run inside a product."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch

from .._checkpoint.selecting import can_join
from .._epilogue import Gate
from .._gate_rows import interleaved
from .._quantized import concat
from ..nn._modules import become, change_class
from ..nn._stand_in import Linear
from ._decoder import fuse_decoder_layer
from ._joined import GROUPS, Joined, parent_class
from ._joined import Part as JoinedPart
from ._mlp import GATE_AND_UP, find_mlp


def fuse(model: torch.nn.Module) -> None:
    for name, module in list(model.named_modules()):
        if any(word in name for word in ("cross", "encoder_attn")):  # q has another input
            continue
        mlp = find_mlp(module)
        is_split = mlp is not None and mlp.first == GATE_AND_UP
        gate = mlp.activation if mlp and is_split and isinstance(mlp.activation, Gate) else None
        names = tuple(fused for fused in GROUPS if _join(module, fused, gate))
        if mlp is not None and (not is_split or (names and gate)):
            vars(module)["_mlp"] = mlp
        if names or "_mlp" in vars(module):
            base: Any = type(module)
            change_class(module, parent_class(base, names))
    for module in model.modules():
        fuse_decoder_layer(module)


def _join(module: torch.nn.Module, name: str, gate: Gate | None) -> bool:
    layers: list[Any] = [module._modules.get(part) for part in GROUPS[name]]
    if hasattr(module, name) or not all(type(layer) is Linear for layer in layers):
        return False
    parts = [layer.weight.unpack() for layer in layers]
    if not _are_alike(layers, parts):
        return False
    q = concat(parts)
    if gate is not None:
        q, gate = interleaved(q, gate)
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
        return w.device, layer.in_features, bias, scale is None, used

    kinds = {kind(layer, q.input_scale) for layer, q in zip(layers, parts, strict=True)}
    return len(kinds) == 1 and all(can_join(*pair) for pair in pairwise(parts))


# Stored pickles of fused models name the three classes below.


class GatedMLP(torch.nn.Module):
    def forward(self: Any, x: torch.Tensor) -> Any:
        return self.down_proj(self.gate_up_proj(x))


class SharedProduct(torch.nn.Module):
    pass


class Part(torch.nn.Module):
    def forward(self: Any, x: torch.Tensor) -> Any:
        return self.product.linear(x).narrow(-1, self.start, self.out_features)
