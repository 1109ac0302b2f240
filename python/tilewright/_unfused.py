"""The kernels' routing and epilogues in torch's own ops, which derivatives are made of.

`moe` also routes this way for a float32 x, and for experts with a column order.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ._epilogue import Activation, Gate, GeGLU, find_activation

_GELU_KINDS = {"gelu": "none", "geglu": "none", "gelu_tanh": "tanh", "geglu_tanh": "tanh"}
WITHOUT_GATE: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": F.relu,
    "relu2": lambda y: F.relu(y) ** 2,
    "silu": F.silu,
    "gelu": F.gelu,
    "gelu_tanh": lambda y: F.gelu(y, approximate="tanh"),
}


def flattened(x: Tensor) -> Tensor:
    return x if x.dim() == 2 else x.reshape(math.prod(x.shape[:-1]), x.shape[-1])


def settled(offsets: Tensor, rows: int) -> Tensor:
    """The offsets as the kernels read them."""
    return offsets.clamp(0, rows).cummax(0).values


def owners(offsets: Tensor, rows: int) -> Tensor:
    """Each row's expert: -1 before the first one's rows, and E after the last one's."""
    return (settled(offsets, rows)[:, None] <= torch.arange(rows, device=offsets.device)).sum(0) - 1


def add_bias(sums: Tensor, bias: Tensor | None, offsets: Tensor | None) -> Tensor:
    """Adds the bias to sums of shape [M, N]. Rows of no expert get none."""
    if bias is None:
        return sums
    if offsets is None:
        return sums + bias
    table = F.pad(bias.expand(offsets.shape[0] - 1, -1), (0, 0, 1, 1))
    return sums + table[owners(offsets, sums.shape[0]) + 1]


def gate_axis(activation: Activation) -> int:
    """The axis of `paired` that holds gate and up."""
    return -1 if activation.gate.interleaved else -2


def paired(sums: Tensor, activation: Activation) -> Tensor:
    half = sums.shape[-1] // 2
    return torch.unflatten(sums, -1, (half, 2) if activation.gate.interleaved else (2, half))


def gated(kind: Gate, gate: Tensor, up: Tensor) -> Tensor:
    if isinstance(kind, GeGLU):
        return F.gelu(gate, approximate="tanh" if kind.approximate else "none") * up
    gate = gate if kind.limits_output else gate.clamp(max=kind.limit)
    opened = (gate * torch.sigmoid(kind.alpha * gate)).clamp(max=kind.limit)
    return opened * (up.clamp(-kind.limit, kind.limit) + kind.offset)


def activated(sums: Tensor, kind: str | Gate) -> Tensor:
    """A name is an activation without a gate."""
    if isinstance(kind, str):
        return WITHOUT_GATE[kind](sums)
    found = find_activation(kind)
    return gated(kind, *paired(sums, found).unbind(gate_axis(found)))


def slopes(sums: Tensor, activation: Activation) -> Tensor:
    """The activation's derivative with respect to each sum. A gate's are `paired`."""
    if not activation.halves_columns:
        return _slope(sums, activation)
    limit, name = activation.gate.limit, activation.function.name
    gate, up = paired(sums, activation).unbind(gate_axis(activation))
    g = gate if activation.gate.limits_output else gate.clamp(max=limit)
    if name == "swiglu":
        opened = g * torch.sigmoid(activation.gate.alpha * g)
    else:
        opened = F.gelu(g, approximate=_GELU_KINDS[name])
    if activation.gate.limits_output:
        gate, opened = opened, opened.clamp(max=limit)
    u = up.clamp(-limit, limit) + activation.gate.offset
    by_gate = u * _slope(g, activation) * (gate <= limit)
    return torch.stack([by_gate, opened * (up.abs() <= limit)], gate_axis(activation))


def _slope(x: Tensor, activation: Activation) -> Tensor:
    name, alpha = activation.function.name, float(activation.gate.alpha)
    if name in _GELU_KINDS:
        ones = torch.ones_like(x)
        result: Tensor = torch.ops.aten.gelu_backward(ones, x, approximate=_GELU_KINDS[name])
        return result
    if name == "relu":
        return (x > 0).to(x.dtype)
    if name == "relu2":
        return 2 * x.relu()
    s = torch.sigmoid(alpha * x)
    return s * (1 + alpha * x * (1 - s))


def unit_rows(x: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    """RMSNorm without its weight, in float32, and what each row was multiplied by."""
    factor = torch.rsqrt(x.float().square().mean(-1, keepdim=True) + eps)
    return x * factor, factor


def through_norm(change: Tensor, unit: Tensor, factor: Tensor) -> Tensor:
    """The product with the Jacobian of `unit_rows`, which is its own transpose."""
    return factor * (change - unit * (unit * change).mean(-1, keepdim=True))


class Routing(NamedTuple):
    """One row for each token and choice, sorted by expert. Skipped choices come last."""

    offsets: Tensor
    tokens: Tensor  # each row's token
    choices: Tensor  # each row's choice, as an index into the flattened ids
    is_used: Tensor  # whether a row's choice names an expert
    rows: Tensor  # each choice's row, as [tokens, top_k]

    @staticmethod
    def of(ids: Tensor, experts: int) -> "Routing":
        ids = flattened(ids.long())  # torch cannot compare uint32
        keys = torch.where((ids >= 0) & (ids < experts), ids, experts).flatten()
        keys, choices = keys.sort(stable=True)
        starts = torch.arange(experts + 1, device=ids.device)
        offsets = torch.searchsorted(keys, starts, out_int32=True)
        rows = choices.argsort().view(ids.shape)
        return Routing(offsets, choices // ids.shape[1], choices, keys < experts, rows)

    def shares(self, weights: Tensor) -> Tensor:
        """The router's weight for each row, as a float32 column."""
        return torch.where(self.is_used, weights.flatten()[self.choices], 0).float()[:, None]

    def factors(self, weights: Tensor, on_input: bool) -> tuple[Tensor | None, Tensor]:
        """What multiplies each row's input, if anything does, and what multiplies its result."""
        shares = self.shares(weights)
        return (shares, self.is_used[:, None]) if on_input else (None, shares)

    def inputs(self, x: Tensor, factors: Tensor | None = None) -> Tensor:
        """Each row's token, in x's dtype."""
        rows = flattened(x)[self.tokens]
        return rows if factors is None else (rows * factors).to(x.dtype)

    def total(self, values: Tensor) -> Tensor:
        """The float32 sum of each token's rows, in the order of its choices."""
        zeros = values.new_zeros((self.rows.shape[0], values.shape[1]), dtype=torch.float32)
        return sum((values[rows] for rows in self.rows.unbind(1)), zeros)
