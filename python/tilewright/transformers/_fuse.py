"""Joins projections of one input into one product."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import torch
from transformers.activations import SiLUActivation
from transformers.models.llama.modeling_llama import LlamaMLP

from .. import nn
from .._epilogue import SwiGLU
from .._formats import Scaling, find_format
from .._quantized import Quantized, concat

_GROUPS = {"qkv_proj": ("q_proj", "k_proj", "v_proj"), "gate_up_proj": ("gate_proj", "up_proj")}


def interleaved(
    q: Quantized, bias: torch.Tensor | None, gate: SwiGLU
) -> tuple[Quantized, torch.Tensor | None, SwiGLU]:
    """The same layer with gate and up in alternate rows, which saves the kernel a second pass."""
    if gate.interleaved or q._format.scaling == Scaling.TILE:
        return q, bias, gate
    axis = len(q.shape) - 2

    def alternate(t: torch.Tensor) -> torch.Tensor:
        if t.dim() <= axis or t.numel() == 0:
            return t
        return torch.unflatten(t, axis, (2, -1)).transpose(axis, axis + 1).flatten(axis, axis + 1)

    tensors = {name: alternate(t) for name, t in q._tensors().items()}
    return (
        Quantized._from_tensors(q.format, tensors),
        None if bias is None else alternate(bias),
        dataclasses.replace(gate, interleaved=True),
    )


class GatedMLP(torch.nn.Module):
    def __init__(self, gate_up_proj: nn.Linear, down_proj: torch.nn.Module) -> None:
        super().__init__()
        self.gate_up_proj, self.down_proj = gate_up_proj, down_proj

    def forward(self, x: torch.Tensor) -> Any:
        return self.down_proj(self.gate_up_proj(x))


class SharedProduct(torch.nn.Module):
    """Keeps a fused layer's result from when its first part is asked for until its last one is."""

    def __init__(self, linear: nn.Linear, parts: int) -> None:
        super().__init__()
        self.linear, self.parts = linear, parts
        # x, its product, and the part that comes next. Threads replace the tuple whole, so one
        # that finds another's only computes its own again.
        self.latest: list[tuple[torch.Tensor, torch.Tensor, int] | None] = [None]

    def of(self, x: torch.Tensor, part: int) -> torch.Tensor:
        latest = self.latest[0]
        if latest is not None and latest[0] is x and latest[2] == part:
            y = latest[1]
        else:
            y = self.linear(x)
        self.latest[0] = (x, y, part + 1) if part + 1 < self.parts else None
        return y


class Part(torch.nn.Module):
    """Stands in for one of the projections, so that the model's own forward still works."""

    product: SharedProduct

    def __init__(self, product: SharedProduct, index: int, start: int, width: int) -> None:
        super().__init__()
        vars(self)["product"] = product  # not as a child, which every part would then save
        self.index, self.start = index, start
        self.in_features, self.out_features = product.linear.in_features, width

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.product.of(x, self.index).narrow(-1, self.start, self.out_features)

    def extra_repr(self) -> str:
        return f"{self.out_features} outputs of a fused layer; fuse=False keeps them apart"


def fuse(model: torch.nn.Module) -> None:
    # By name, since a list of modules would keep the replaced weights in memory.
    for name in reversed([name for name, _ in model.named_modules()]):
        module = model.get_submodule(name)
        for fused, names in _GROUPS.items():
            layers: list[Any] = [module._modules.get(part) for part in names]
            if hasattr(module, fused) or not _pays(name, layers):
                continue
            q = concat([layer.weight.unpack() for layer in layers])
            bias = None if layers[0].bias is None else torch.cat([layer.bias for layer in layers])
            options = {
                "activations": layers[0].weight.activations,
                "batch_invariant": layers[0].batch_invariant,
            }
            if _is_gated_mlp(module):
                q, bias, gate = interleaved(q, bias, SwiGLU())
                gate_up = nn.Linear(q, bias, activation=gate, **options)
                mlp = GatedMLP(gate_up, module.get_submodule("down_proj"))
                model.set_submodule(name, mlp.train(module.training))
            else:
                _share(module, fused, names, nn.Linear(q, bias, **options))


def _pays(name: str, layers: Sequence[Any]) -> bool:
    """Whether these layers can be joined without changing a value, and see the same input."""
    if not all(type(layer) is nn.Linear for layer in layers):
        return False
    if any(word in name for word in ("cross", "encoder_attn")):
        return False

    def kind(layer: nn.Linear) -> tuple[object, ...]:
        w, scale = layer.weight, layer.weight._static_scale
        bias = None if layer.bias is None else layer.bias.dtype
        return w.format, w.device, layer.in_features, bias, None if scale is None else float(scale)

    rows = find_format(layers[0].weight.format).cut_multiples[0]
    return len(set(map(kind, layers))) == 1 and all(
        layer.out_features % rows == 0 for layer in layers[:-1]
    )


def _is_gated_mlp(module: torch.nn.Module) -> bool:
    """Most models repeat Llama's MLP word for word."""
    own, llama = type(module).forward.__code__, LlamaMLP.forward.__code__
    return (
        (own.co_code, own.co_names) == (llama.co_code, llama.co_names)
        and type(module.act_fn) in (torch.nn.SiLU, SiLUActivation)
        and own.co_varnames[1] == "x"
    )


def _share(module: torch.nn.Module, fused: str, names: Sequence[str], layer: nn.Linear) -> None:
    product, start = SharedProduct(layer, len(names)), 0
    module.add_module(fused, product.train(module.training))
    for index, name in enumerate(names):
        width = getattr(module, name).out_features
        module.add_module(name, Part(product, index, start, width).train(module.training))
        start += width
