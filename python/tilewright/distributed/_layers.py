"""The three ways to split a layer."""

from collections.abc import Sequence
from typing import Any

import torch

from .. import nn
from .._checkpoint import Checkpoint
from .._epilogue import Gate
from .._functional import autocast, linear
from .._quantized import Quantized, concat, stack
from . import _collectives
from ._collectives import Group
from ._shards import Bias, Device, Source, Weight, cut_multiple, place, shards

Experts = Weight | Sequence[Weight | Sequence[Weight]]


class ColumnParallelLinear(nn.Linear):
    """Each rank computes some of the outputs from all of x. `shards` says which, for each weight.

    A list of weights, such as gate and up, is cut one by one and then fused; `bias` and `multiple`
    may be lists beside it. Cuts fall on multiples of `multiple`, by default the format's block.
    """

    shards: list[range]

    def __init__(
        self,
        weight: Weight | Sequence[Weight],
        bias: Bias | Sequence[Bias] | None = None,
        *,
        gather_output: bool = False,
        multiple: int | Sequence[int] | None = None,
        activations: str | None = None,
        fast_accumulation: bool = False,
        checkpoint: Checkpoint | None = None,
        device: Device | None = None,
        group: Group = None,
    ) -> None:
        (rank, ranks), source = place(group), Source(checkpoint, device)
        weights = _as_list(weight)
        biases = [None] * len(weights) if bias is None else _as_list(bias)
        multiples = _as_list(multiple) * (1 if isinstance(multiple, list | tuple) else len(weights))
        for name, items in {"bias": biases, "multiple": multiples}.items():
            if len(items) != len(weights):
                raise ValueError(f"{name} has {len(items)} items, but weight has {len(weights)}")
        cuts, parts, bias_parts = [], [], []
        for w, b, wanted in zip(weights, biases, multiples, strict=True):
            format, (n, _) = source.describe("weight", w, dims=2)
            cuts.append(shards(n, cut_multiple(format, activations, wanted), ranks))
            parts.append(source.weight(w, -2, cuts[-1][rank]))
            bias_parts.append(source.bias("bias", b, (n,), cuts[-1][rank]))
        own_bias = None if bias is None else torch.cat(bias_parts)
        super().__init__(
            _fused(parts), own_bias, activations=activations, fast_accumulation=fast_accumulation
        )
        self.shards = [cut[rank] for cut in cuts]
        self.gather_output, self.group = gather_output, group
        self._widths = [[len(cut[r]) for cut in cuts] for r in range(ranks)]

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        y = super().forward(_collectives.share(x, self.group))
        return _collectives.gather(y, self._widths, self.group) if self.gather_output else y


class RowParallelLinear(nn.Linear):
    """Each rank multiplies the inputs in `shard`, and all get the sum, made in fp32.

    x is that part, as a ColumnParallelLinear with the same `multiple` leaves it, or, without
    `input_is_parallel`, the whole.
    """

    shard: range

    def __init__(
        self,
        weight: Weight,
        bias: Bias | None = None,
        *,
        input_is_parallel: bool = True,
        multiple: int | None = None,
        activations: str | None = None,
        fast_accumulation: bool = False,
        checkpoint: Checkpoint | None = None,
        device: Device | None = None,
        group: Group = None,
    ) -> None:
        (rank, ranks), source = place(group), Source(checkpoint, device)
        format, (n, k) = source.describe("weight", weight, dims=2)
        shard = shards(k, cut_multiple(format, activations, multiple), ranks)[rank]
        whole_bias = source.bias("bias", bias, (n,), range(n))
        super().__init__(
            source.weight(weight, -1, shard),
            whole_bias,
            activations=activations,
            fast_accumulation=fast_accumulation,
        )
        self.shard, self.input_is_parallel, self.group = shard, input_is_parallel, group
        self._depth = k

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = autocast(x)
        if not self.input_is_parallel:
            if x.shape[-1] != self._depth:
                raise ValueError(f"x has K = {x.shape[-1]}, but the weight has K = {self._depth}")
            x = _collectives.share(x, self.group)[..., self.shard.start : self.shard.stop]
        y = linear(
            x, self.weight, out_dtype=torch.float32, fast_accumulation=self.fast_accumulation
        )
        y = _collectives.add(y, self.group)
        return (y if self.bias is None else y + self.bias).to(x.dtype)


class ExpertParallelMoE(nn.MoE):
    """Each rank holds the experts in `shard`. All are given the same tokens and routing, and get
    the sum, made in fp32.

    Weights are a stack or a list of experts, each of which may be a pair such as (gate, up).
    Biases are [E, N].
    """

    shard: range

    def __init__(
        self,
        gate_up: Experts,
        down: Experts,
        *,
        activation: str | Gate | None = "swiglu",
        gate_up_bias: Bias | None = None,
        down_bias: Bias | None = None,
        activations: str | None = None,
        fast_accumulation: bool = False,
        checkpoint: Checkpoint | None = None,
        device: Device | None = None,
        group: Group = None,
    ) -> None:
        (rank, ranks), source = place(group), Source(checkpoint, device)
        count, others = _count(source, "gate_up", gate_up), _count(source, "down", down)
        if count != others or count < ranks:
            raise ValueError(
                f"gate_up has {count} experts and down has {others}, but both must have as many, "
                f"and at least one for each of {ranks} ranks"
            )
        shard = shards(count, 1, ranks)[rank]
        first, second = _own(source, "gate_up", gate_up, shard), _own(source, "down", down, shard)
        super().__init__(
            first,
            second,
            activation=activation,
            gate_up_bias=source.bias("gate_up_bias", gate_up_bias, (count, first.shape[1]), shard),
            down_bias=source.bias("down_bias", down_bias, (count, second.shape[1]), shard),
            activations=activations,
            fast_accumulation=fast_accumulation,
        )
        self.shard, self.group = shard, group

    def forward(
        self, x: torch.Tensor, expert_ids: torch.Tensor, expert_weights: torch.Tensor
    ) -> torch.Tensor:
        x = autocast(x)
        x, weights = (_collectives.share(t, self.group) for t in (x, expert_weights))
        # Other ranks' experts fall outside this one's range, and are skipped.
        y = self._run(x, expert_ids - self.shard.start, weights, torch.float32)
        return _collectives.add(y, self.group).to(x.dtype)


def _as_list(value: object) -> list[Any]:
    return [*value] if isinstance(value, list | tuple) else [value]


def _fused(parts: list[Quantized]) -> Quantized:
    return parts[0] if len(parts) == 1 else concat(parts)


def _count(source: Source, label: str, experts: Any) -> int:
    is_list = isinstance(experts, list | tuple)
    return len(experts) if is_list else source.describe(label, experts, dims=3)[1][0]


def _own(source: Source, label: str, experts: Any, shard: range) -> Quantized:
    if not isinstance(experts, list | tuple):
        return source.weight(experts, 0, shard)

    def whole(weight: Weight) -> Quantized:
        return source.weight(weight, -2, range(source.describe(label, weight, dims=2)[1][0]))

    return stack([_fused([whole(w) for w in _as_list(experts[e])]) for e in shard])
