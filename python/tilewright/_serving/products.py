"""The forward passes of an engine's layers."""

from dataclasses import replace

import torch

from .. import linear, moe
from .._epilogue import Gate
from .loading import Loading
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

    def __init__(
        self,
        loading: Loading,
        name: str,
        sizes: tuple[int, int, int],
        activation: str | Gate,
        *,
        has_bias: bool,
    ) -> None:
        """`sizes` are the number of experts, and their outer and inner widths. A name is an
        activation without a gate."""
        count, outer, inner = sizes
        # Interleaved, the gate runs inside the product. The engine's biases would not follow.
        interleaves = isinstance(activation, Gate) and not (activation.interleaved or has_bias)
        shape = count, 2 * inner if isinstance(activation, Gate) else inner, outer
        self.gate_up = Slot(loading, f"{name}.w13_weight", shape, interleaves=interleaves)
        self.down = Slot(loading, f"{name}.w2_weight", (count, outer, inner))
        self.slots = {"w13_weight": self.gate_up, "w2_weight": self.down}  # as engines name them
        self._activation, self._batch_invariant = activation, loading.batch_invariant

    def finish(self) -> None:
        for slot in self.slots.values():
            slot.finish()
        if self.gate_up.is_interleaved and isinstance(self._activation, Gate):
            self._activation = replace(self._activation, interleaved=True)

    def __call__(
        self,
        x: torch.Tensor,
        ids: torch.Tensor,
        weights: torch.Tensor,
        biases: tuple[torch.Tensor | None, torch.Tensor | None] = (None, None),
        *,
        weighs_input: bool = False,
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
            activation=self._activation,
            gate_up_bias=biases[0],
            down_bias=biases[1],
            batch_invariant=self._batch_invariant,
        )
        return y
