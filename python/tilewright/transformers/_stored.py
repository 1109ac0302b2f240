"""Finds a model's weights in a checkpoint, under whatever names Transformers accepts."""

import re
from collections import defaultdict
from pathlib import Path
from typing import Any

import torch
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import (
    Concatenate,
    MergeModulelist,
    WeightConverter,
    WeightRenaming,
    rename_source_key,
)

from .._checkpoint import load
from .._quantized import Quantized, concat, quantize, stack
from ._layers import Layer


class Stored:
    def __init__(self, model: Any, files: list[str]) -> None:
        self.checkpoint = load(files[0] if len(files) == 1 else Path(files[0]).parent)
        state, rules = model.state_dict(), get_model_conversion_mapping(model)
        renamings = [rule for rule in rules if isinstance(rule, WeightRenaming)]
        converters = [rule for rule in rules if isinstance(rule, WeightConverter)]
        # For each of the model's parameters, and each pattern that feeds it, the stored names.
        found: dict[str, dict[str | None, list[str]]] = defaultdict(lambda: defaultdict(list))
        for name in self.checkpoint:
            key, pattern = rename_source_key(
                name, renamings, converters, model.base_model_prefix, state
            )
            if key not in state and name in state:
                key, pattern = name, None
            if key in state:
                found[key][pattern].append(name)
        self._found = dict(found)
        self._converters = {p: rule for rule in converters for p in rule.source_patterns}

    def formats(self, key: str) -> set[str | None]:
        """Of the tensors that make a parameter. None stands for a plain one."""
        return {self.checkpoint._entries[name].format for name in self.names(key)}

    def names(self, key: str) -> list[str]:
        return [name for names in self._found.get(key, {}).values() for name in names]

    def quantized_keys(self) -> list[str]:
        return [key for key in self._found if self.formats(key) != {None}]

    def can_read(self, key: str) -> bool:
        """Whether it is stored whole, or as separate experts, and needs no other conversion."""
        patterns = list(self._found.get(key, {}))
        if not patterns or patterns[0] is None:
            return patterns == [None]
        steps = [
            (type(op), getattr(op, "dim", 0)) for op in self._converters[patterns[0]].operations
        ]
        return steps in ([(MergeModulelist, 0)], [(MergeModulelist, 0), (Concatenate, 1)])

    def read(self, key: str, layer: Layer, format: str | None, device: torch.device) -> Quantized:
        """A parameter, which is quantized to `format` if it is stored plain."""

        def one(name: str, is_transposed: bool) -> Quantized:
            weight = self.checkpoint[name].to(device)
            if isinstance(weight, Quantized):
                return weight
            assert format is not None
            return quantize(weight.mT if is_transposed else weight, format)

        found = self._found[key]
        if None in found:
            return one(found[None][0], layer.is_transposed)
        patterns = self._converters[next(iter(found)) or ""].source_patterns
        parts = [sorted(found[pattern], key=_numbers) for pattern in patterns]
        if len({len(names) for names in parts}) != 1:
            raise ValueError(f"the checkpoint has {[len(p) for p in parts]} experts of {patterns}")
        experts = [[one(name, False) for name in names] for names in zip(*parts, strict=True)]
        return stack([row[0] if len(row) == 1 else concat(row) for row in experts])


def _numbers(name: str) -> list[int]:
    return [int(digits) for digits in re.findall(r"\d+", name)]
