"""A checkpoint's quantized weights, under the names and shapes that the plain model gives them."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import torch

from .._quantized import Quantized, concat
from .layers import is_transposed_when_plain
from .reading import Checkpoint
from .schemes import most_precise
from .selecting import can_join, has_separate_rows, read_block, take_rows

# Engines read gpt-oss's experts only as stacks, but compressed-tensors stores them one by one.
# The rows of these layers alternate in each stack.
_GPT_OSS_STACKS = {"gate_up_proj": ("gate_proj", "up_proj"), "down_proj": ("down_proj",)}
_OF_AN_EXPERT = re.compile(r"(.*\.experts)\.(\d{1,9})\.(gate|up|down)_proj\.weight")


class Weight(NamedTuple):
    checkpoint: Checkpoint
    name: str
    shape: tuple[int, ...]  # [N, K] or [E, N, K]
    is_transposed: bool  # whether the plain model has [..., K, N]
    experts: list[list[str]] | None = None  # the entries of each, if they are stored one by one

    @property
    def entries(self) -> list[str]:
        return [self.name] if self.experts is None else [n for own in self.experts for n in own]

    @property
    def activations(self) -> str | None:
        return most_precise(self.checkpoint._entries[name].activations for name in self.entries)

    def read(
        self, expert: int | None, rows: torch.Tensor, columns: torch.Tensor
    ) -> Quantized | torch.Tensor:
        """As `read_block`."""
        if self.experts is None or expert is None:
            return read_block(self.checkpoint, self.name, expert, rows, columns)
        count = len(self.experts[expert])
        parts = [
            read_block(self.checkpoint, name, None, own, columns)
            for turn, name in enumerate(self.experts[expert])
            if len(own := rows[rows % count == turn] // count)
        ]
        if len(parts) == 1:
            return parts[0]
        order = (rows % count).argsort(stable=True).argsort()
        movable = [p for p in parts if isinstance(p, Quantized) and has_separate_rows(p._format)]
        if len(movable) == len(parts) and all(can_join(*pair) for pair in pairwise(movable)):
            return take_rows(concat(movable), order)
        return torch.cat([p.dequantize() if isinstance(p, Quantized) else p for p in parts])[order]


def quantized_weights(checkpoint: Checkpoint) -> Iterator[Weight]:
    counts: dict[str, int] = {}
    for name, entry in checkpoint._entries.items():
        if entry.format is None:
            continue
        found = _OF_AN_EXPERT.fullmatch(name)
        if found and checkpoint._config.get("model_type") == "gpt_oss":
            counts[found[1]] = max(counts.get(found[1], 0), int(found[2]) + 1)
        else:
            yield Weight(checkpoint, name, entry.shape, is_transposed_when_plain(checkpoint, name))
    for stem, count in counts.items():
        yield from (_stack(checkpoint, stem, own, count) for own in _GPT_OSS_STACKS)


def _stack(checkpoint: Checkpoint, stem: str, own: str, count: int) -> Weight:
    experts: list[list[str]] = []
    for expert in range(count):
        experts.append([f"{stem}.{expert}.{layer}.weight" for layer in _GPT_OSS_STACKS[own]])
        for name in experts[-1]:
            entry, first = checkpoint._entries.get(name), checkpoint._entries.get(experts[0][0])
            if not (entry and first and entry.format and entry.shape == first.shape):
                raise ValueError(f"{name} is missing, or is not quantized as the other experts are")
    n, k = checkpoint._entries[experts[0][0]].shape
    return Weight(checkpoint, f"{stem}.{own}", (count, n * len(experts[0]), k), True, experts)
