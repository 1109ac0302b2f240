"""The forward passes of an engine's layers."""

from dataclasses import replace

import torch

from .. import SwiGLU, linear, moe
from .slot import Slot


def dense(
    slot: Slot, x: torch.Tensor, bias: torch.Tensor | None, *, batch_invariant: bool
) -> torch.Tensor:
    results, row = [], 0
    for w in slot.packed:
        own = None if bias is None else bias[row : row + w.shape[0]]
        results.append(linear(x, w, own, batch_invariant=batch_invariant))
        row += w.shape[0]
    y: torch.Tensor = results[0] if len(results) == 1 else torch.cat(results, -1)
    return y


class Experts:
    """A layer of routed experts, whose biases stay the engine's parameters."""

    def __init__(self, gate_up: Slot, down: Slot, gate: SwiGLU, *, has_bias: bool) -> None:
        self.gate_up, self.down, self._gate = gate_up, down, gate
        # Interleaved, the gate runs inside the product. The engine's biases would not follow.
        self._interleaves = not (gate.interleaved or has_bias)

    def finish(self) -> None:
        self.gate_up.finish_experts(interleaves=self._interleaves)
        self.down.finish_experts()
        if self.gate_up.is_interleaved:
            self._gate = replace(self._gate, interleaved=True)

    def __call__(
        self,
        x: torch.Tensor,
        ids: torch.Tensor,
        weights: torch.Tensor,
        biases: tuple[torch.Tensor | None, torch.Tensor | None],
        *,
        weighs_input: bool,
        batch_invariant: bool,
    ) -> torch.Tensor:
        """With `weighs_input`, each token has one expert, and its weight multiplies x instead."""
        if weighs_input:
            x, weights = x * weights.to(x.dtype), torch.ones_like(weights)
        y: torch.Tensor = moe(
            x,
            self.gate_up.packed[0],
            self.down.packed[0],
            ids,
            weights,
            activation=self._gate,
            gate_up_bias=biases[0],
            down_bias=biases[1],
            batch_invariant=batch_invariant,
        )
        return y
