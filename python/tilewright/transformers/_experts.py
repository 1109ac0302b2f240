"""Mixtures of experts, as Transformers calls them."""

import copy
import functools
from collections.abc import Mapping
from typing import Any, cast

import torch

from .. import nn
from .._checkpoint.placing import is_transposed
from .._checkpoint.selecting import take_rows
from .._epilogue import Gate
from .._functional import autocast, grouped_linear
from .._gate_rows import alternated, interleaved
from .._packed import Packed, pack
from .._quantized import Quantized
from ..nn._modules import is_watched, probes
from ..nn._plan import Options
from ..nn._stand_in import FollowsCasts
from ._activations import recognize, without_hooks
from ._adaptable import AdaptableStacks


def can_be_packed(module: Any, names: tuple[str, str]) -> bool:
    """Whether each expert computes down(activation(first(x))), and no more."""
    known = {*names, *(f"{name}_bias" for name in names)}
    if not {name for name, _ in module.named_parameters()} <= known:
        return False
    if not hasattr(module, "has_gate"):  # which Transformers' interface for experts declares
        return names[0] == "gate_up_proj" and _takes_equal_shares(module)
    has_norm = getattr(module, "has_post_expert_norm", False)
    return bool(module.has_gate == (names[0] == "gate_up_proj") and not has_norm)


def _takes_equal_shares(module: Any) -> bool:
    """Whether it takes only x, and gives each expert as many of its rows, as Llama 4's does."""
    if not is_transposed(module, "gate_up_proj") or len(module._parameters) != 2:
        return False
    width, probe = module.gate_up_proj.shape[1], without_hooks(module)
    x, first, down = probes((2, 3, width), (2, width, 4), (2, 2, width))
    vars(probe).update(_parameters={}, gate_up_proj=first, down_proj=down)
    try:
        expected = (_activate(probe, x @ first) @ down).flatten(0, 1)
        torch.testing.assert_close(type(probe).forward(probe, x.flatten(0, 1)), expected)
    except Exception:  # whatever it needs, it is something else
        return False
    return True


def _activate(module: Any, y: torch.Tensor) -> Any:
    if hasattr(module, "has_gate"):
        return module._apply_gate(y) if module.has_gate else module.act_fn(y)
    gate, up = y.chunk(2, -1)
    return module.act_fn(gate) * up


class Experts(AdaptableStacks, FollowsCasts, nn.MoE):
    """An activation that `linear` has runs inside the product. Any other, or one with hooks, is the
    model's own code, between two grouped products."""

    # The model's module without its weights. It is no child, since it has the same children.
    original: Any = None
    was_reordered = False

    def __init__(
        self, module: Any, first: str, weights: Mapping[str, Quantized], options: Options
    ) -> None:
        torch.nn.Module.__init__(self)
        up, bias = weights[first], getattr(module, f"{first}_bias", None)
        self.activation = own = _activation(module)
        if isinstance(own, Gate):
            up, self.activation = interleaved(up, own)
            self.was_reordered = self.activation != own
        if bias is not None and self.was_reordered:
            bias = torch.nn.Parameter(alternated(bias.detach()), bias.requires_grad)
        self.stack_shapes = {name: tuple(getattr(module, name).shape) for name in weights}
        self.was_transposed, self.dtype = is_transposed(module, first), module.down_proj.dtype
        self.num_experts, self.batch_invariant = up.shape[0], options.batch_invariant
        self.fast_accumulation = options.fast_accumulation
        self.gate_up = pack(up, activations=options.activations)
        self.down = pack(weights["down_proj"], activations=options.activations)
        self._add_bias("gate_up_bias", bias, self.gate_up)
        self._add_bias("down_bias", getattr(module, "down_proj_bias", None), self.down)
        original = copy.copy(module)
        for name in ("forward", "_old_forward", *weights):
            vars(original).pop(name, None)
        vars(original)["_parameters"] = {}
        vars(self).update(original=original, _modules=module._modules, _buffers=module._buffers)

    def forward(
        self,
        hidden_states: torch.Tensor,
        top_k_index: torch.Tensor | None = None,
        top_k_weights: torch.Tensor | None = None,
    ) -> torch.Tensor:
        self.check_unmerged()
        x, count = hidden_states.flatten(0, -2), self.num_experts
        if top_k_index is None or top_k_weights is None:
            offsets = torch.arange(count + 1, dtype=torch.int32, device=x.device)
            return self._grouped(x, offsets * (x.shape[0] // count))
        if self._is_bare():
            return super().forward(hidden_states, top_k_index, top_k_weights)
        top_k = top_k_index.shape[-1]
        ids, order = top_k_index.flatten().sort(stable=True)
        experts = torch.arange(count + 1, dtype=ids.dtype, device=ids.device)
        y = self._grouped(x[order // top_k], torch.searchsorted(ids, experts, out_int32=True))
        y = y[order.argsort()].unflatten(0, (-1, top_k))
        total: torch.Tensor = (y * top_k_weights.reshape(-1, top_k, 1).float()).sum(1)
        return total.to(y.dtype).view(hidden_states.shape)

    def unpack(self) -> tuple[dict[str, Quantized], dict[str, torch.Tensor]]:
        """The weights and the biases, under the model's names and with rows in its order."""
        self.check_unmerged()
        up, bias = self.gate_up.unpack(), self.gate_up_bias
        if self.was_reordered:
            rows = alternated(torch.arange(up.shape[1], device=up.device)).argsort()
            up, bias = take_rows(up, rows), None if bias is None else bias[:, rows]
        biases = zip(self.stack_shapes, (bias, self.down_bias), strict=True)
        return (
            dict(zip(self.stack_shapes, (up, self.down.unpack()), strict=True)),
            {f"{name}_bias": bias.detach() for name, bias in biases if bias is not None},
        )

    def _zero(self) -> torch.Tensor:
        return torch.zeros((), dtype=self.dtype, device=self.down.device)

    def _is_bare(self) -> bool:
        if "parametrizations" in self._modules:
            return False
        children = [child for child in self._modules.values() if child is not None]
        return self.activation is not None and not any(is_watched(child) for child in children)

    def _grouped(self, x: torch.Tensor, offsets: torch.Tensor) -> torch.Tensor:
        def product(x: torch.Tensor, w: Packed, bias: Any, activation: Any = None) -> Any:
            return grouped_linear(
                autocast(x),
                w,
                offsets,
                bias,
                activation=activation,
                fast_accumulation=self.fast_accumulation,
                batch_invariant=self.batch_invariant,
            )

        first, second = self.stack_shapes
        if self._is_bare():
            hidden = product(x, self.gate_up, self.gate_up_bias, self.activation)
        else:
            y = product(x, self.gate_up, self.gate_up_bias)
            y = torch.cat([y[:, 0::2], y[:, 1::2]], 1) if self.was_reordered else y
            hidden = _activate(self.original, self.adapt(first, y, x, offsets)).to(y.dtype)
        y = self.adapt(second, product(hidden, self.down, self.down_bias), hidden, offsets)
        return cast(torch.Tensor, y)


def _activation(experts: Any) -> str | Gate | None:
    if any(True for _ in experts.buffers()):
        return None
    activate = functools.partial(_activate, without_hooks(experts))
    return recognize(experts, activate, has_gate=getattr(experts, "has_gate", True))
