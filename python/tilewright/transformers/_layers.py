"""The modules of Transformers that we replace, and what takes their place."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import torch
from transformers.pytorch_utils import Conv1D

from .. import nn
from .._epilogue import SwiGLU
from .._quantized import Quantized, quantize
from ._config import Config
from ._fuse import interleaved


class Layer(NamedTuple):
    """A linear layer, or a mixture of experts."""

    module: torch.nn.Module
    shapes: dict[str, tuple[int, ...]]  # of each weight, as [..., N, K]
    is_transposed: bool  # whether the module holds them as [..., K, N]
    gate: SwiGLU | None = None

    def quantized(self, weight: torch.Tensor, format: str) -> Quantized:
        """Of a weight as the module holds it."""
        return quantize(weight.detach().mT if self.is_transposed else weight.detach(), format)

    def replacement(self, weights: Mapping[str, Quantized], config: Config) -> torch.nn.Module:
        if self.gate is None:
            return nn.Linear(
                weights["weight"],
                getattr(self.module, "bias", None),
                activations=config.activations,
                batch_invariant=config.batch_invariant,
            )
        gate_up, bias = weights["gate_up_proj"], getattr(self.module, "gate_up_proj_bias", None)
        gate_up, bias, gate = interleaved(gate_up, bias, self.gate)
        return Experts(
            gate_up,
            weights["down_proj"],
            activation=gate,
            gate_up_bias=bias,
            down_bias=getattr(self.module, "down_proj_bias", None),
            activations=config.activations,
            batch_invariant=config.batch_invariant,
        )


class Experts(nn.MoE):
    def forward(
        self, hidden_states: torch.Tensor, top_k_index: torch.Tensor, top_k_weights: torch.Tensor
    ) -> torch.Tensor:
        return super().forward(hidden_states, top_k_index, top_k_weights)


def holds_experts(module: torch.nn.Module) -> bool:
    down = module._parameters.get("down_proj")
    return down is not None and down.dim() == 3


def recognize(module: torch.nn.Module) -> Layer | None:
    # A subclass may compute something else.
    if type(module) in (torch.nn.Linear, Conv1D):
        names, is_transposed, gate = ["weight"], isinstance(module, Conv1D), None
    elif holds_experts(module) and (gate := _gate(module)):
        names, is_transposed = ["gate_up_proj", "down_proj"], bool(module.is_transposed)
    else:
        return None
    weights = {name: getattr(module, name) for name in names}
    shapes = {name: tuple((w.mT if is_transposed else w).shape) for name, w in weights.items()}
    return Layer(module, shapes, is_transposed, gate)


def _gate(experts: torch.nn.Module) -> SwiGLU | None:
    """The SwiGLU that these experts compute, if they do, found by trying their own function."""
    known = {"gate_up_proj", "down_proj", "gate_up_proj_bias", "down_proj_bias"}
    names = {name for name, _ in experts.named_parameters()}
    if not getattr(experts, "has_gate", False) or not names <= known:
        return None
    if getattr(experts, "has_post_expert_norm", False):
        return None
    values = torch.tensor([-1e4, -90, -9, -2, -0.3, 0.4, 1, 3, 8, 90, 1e4], device="cpu").double()
    gate, up = torch.cartesian_prod(values, values).unbind(1)
    alpha, limit = getattr(experts, "alpha", 1.0), getattr(experts, "limit", None) or math.inf
    for found in (
        SwiGLU(),
        SwiGLU(limit=limit),
        SwiGLU(interleaved=True, alpha=alpha, offset=1.0, limit=limit),
    ):
        g, u = gate.clamp(max=found.limit), up.clamp(-found.limit, found.limit)
        both = torch.stack([gate, up], int(found.interleaved)).reshape(1, -1)
        theirs = experts._apply_gate(both)  # type: ignore[operator]
        if torch.allclose(theirs, g * torch.sigmoid(found.alpha * g) * (u + found.offset)):
            return found
    return None
