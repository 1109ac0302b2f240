"""The forward passes of an engine's layers."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch

from .. import grouped_linear, linear, moe
from .._epilogue import Gate
from .._gate_rows import alternated, as_halves
from .._unfused import Routing, activated
from .loading import Loading
from .slot import Slot

Biases = tuple[torch.Tensor | None, torch.Tensor | None]


def dense(
    slot: Slot, x: torch.Tensor, bias: torch.Tensor | None, *, batch_invariant: bool
) -> torch.Tensor:
    if slot.is_interleaved:
        bias = None if bias is None else alternated(bias)
        return as_halves(linear(x, slot.packed[0], bias, batch_invariant=batch_invariant))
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
        self._activation = self._given_activation = activation
        self._batch_invariant = loading.batch_invariant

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
        biases: Biases = (None, None),
        *,
        weights_on_input: bool = False,
        out: torch.Tensor | None = None,
    ) -> torch.Tensor:
        y: torch.Tensor = moe(
            x,
            self.gate_up.packed[0],
            self.down.packed[0],
            ids,
            weights,
            activation=self._activation,
            gate_up_bias=biases[0],
            down_bias=biases[1],
            weights_on_input=weights_on_input,
            out=out,
            batch_invariant=self._batch_invariant,
        )
        return y

    def adapted(
        self,
        x: torch.Tensor,
        ids: torch.Tensor,
        weights: torch.Tensor,
        biases: Biases,
        adapt: Callable[[torch.Tensor], None],
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Each choice's hidden values, and its weighted result, as [tokens, top_k, any]. `adapt`
        first adds to the sums of gate and up, which have that shape and the engine's order."""
        routing = Routing.of(ids, self.down.shape[0])
        options = {"offsets": routing.offsets, "batch_invariant": self._batch_invariant}
        product: Callable[..., torch.Tensor] = partial(grouped_linear, **options)
        sums = product(routing.inputs(x), self.gate_up.packed[0], bias=biases[0])[routing.rows]
        adapt(sums := as_halves(sums) if self.gate_up.is_interleaved else sums)
        hidden = activated(sums.float(), self._given_activation).to(x.dtype)
        rows = product(hidden.flatten(0, 1)[routing.choices], self.down.packed[0], bias=biases[1])
        return hidden, rows.mul_(routing.shares(weights))[routing.rows]

    def masked(
        self, x: torch.Tensor, counts: torch.Tensor, biases: Biases, out: torch.Tensor
    ) -> None:
        """Each expert's results for its own rows of x, which the engine then weighs and adds."""
        product = partial(grouped_linear, counts=counts, batch_invariant=self._batch_invariant)
        hidden = product(x, self.gate_up.packed[0], bias=biases[0], activation=self._activation)
        product(hidden, self.down.packed[0], bias=biases[1], out=out)
