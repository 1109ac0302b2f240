"""Finds a model's weights in a checkpoint, under whatever names Transformers accepts."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

import torch
from transformers.core_model_loading import Transpose

from .._checkpoint import load
from .._checkpoint.folder import INDEX, weight_map
from .._checkpoint.placing import Renaming
from ._sources import Converted, Direct, OneByOne, Source

# Producers store experts one by one even where Transformers knows only their stack.
_EXPERT = re.compile(r"(.*)\.(\d+)\.(\w+\.)?(weight|bias)")
_ROLES = {"w1": "gate_proj", "w3": "up_proj", "w2": "down_proj"}


def _index_of(shards: Sequence[str]) -> Path:
    """A folder may hold several variants of a model, each with its own index."""
    folder = Path(shards[0]).parent
    for index in sorted(folder.glob("*.safetensors.index*.json"), key=lambda i: i.name != INDEX):
        if {*map(Path, shards)} <= {folder / file for file in weight_map(index).values()}:
            return index
    raise ValueError(f"{shards[0]} needs an index beside it that names it and the other shards")


class Stored:
    """`sources` has what fills each of the model's tensors, and `unmatched` the other names."""

    def __init__(self, model: Any, files: Sequence[str], rules: Sequence[Any]) -> None:
        self.checkpoint = load(files[0] if len(files) == 1 else _index_of(files))
        self._model, self._state = model, model.state_dict()
        self._rename = Renaming(model, self._state, rules)
        self.sources: dict[str, Source] = {}
        self.unmatched: dict[str, str] = {}  # with what Transformers renames them to
        converted: dict[str, dict[str, str]] = defaultdict(dict)
        experts: dict[str, dict[str, tuple[int, str]]] = defaultdict(dict)
        for name in self.checkpoint:  # in the order of their numbers, as Transformers stacks them
            key, pattern = self._rename(name)
            if key in self._state and pattern is None:
                self._add(key, Direct(self.checkpoint, name, self._state[key].shape))
            elif key in self._state and pattern is not None:
                converted[key][name] = pattern
            elif found := self._find_stack(name):
                experts[found[0]][name] = found[1:]
            else:
                self.unmatched[name] = key
        for key, patterns in converted.items():
            self._add_converted(key, patterns)
        for key, places in experts.items():
            module = model.get_submodule(key.rpartition(".")[0])
            self._add(key, OneByOne(self.checkpoint, places, key, module))
        self._orient_square_stacks()

    def is_idle_bias(self, name: str) -> bool:
        """Whether it is the zeros that AutoGPTQ writes beside a layer without a bias."""
        weight = self.checkpoint._entries.get(name.removesuffix("bias") + "weight")
        is_gptq = name.endswith(".bias") and weight is not None and weight.integers is not None
        return is_gptq and not cast(torch.Tensor, self.checkpoint[name]).any()

    def _add(self, key: str, source: Source) -> None:
        if key in self.sources and not (source.is_plain and self.sources[key].is_plain):
            names = f"{self.sources[key].names[0]} and {source.names[0]}"
            raise ValueError(f"the checkpoint has {key} twice: as {names}")
        self.sources.setdefault(key, source)

    def _add_converted(self, key: str, patterns: dict[str, str]) -> None:
        name, pattern = next(iter(patterns.items()))
        rule = self._rename.rule(pattern)
        entry, shape = self.checkpoint._entries[name], self._state[key].shape
        only_turns = [type(op) for op in rule.operations] == [Transpose]
        if only_turns and entry.format and len(entry.shape) == 3:
            self._add(key, Direct(self.checkpoint, name, shape))
            return
        first = Converted(self.checkpoint, patterns, rule, self._model, key, key)
        for target in first.targets():
            if target in self._state:
                source = Converted(self.checkpoint, patterns, rule, self._model, key, target)
                self._add(target, source)

    def _find_stack(self, name: str) -> tuple[str, int, str] | None:
        """The stack that it is a part of, which expert's it is, and which projection."""
        if not (found := _EXPERT.fullmatch(name.replace("_projs.", "_proj."))):
            return None
        stem, expert, role, kind = found.groups()
        role = (role or "").removesuffix(".")
        role, end = _ROLES.get(role, role), "_bias" if kind == "bias" else ""
        if not role:
            stem = stem.removesuffix(".experts")
            wholes = [f"{stem}.{kind}", stem + end]
        else:
            wholes = [f"{stem}.{role}{end}"]
            wholes += [f"{stem}.gate_up_proj{end}"] * (role in ("gate_proj", "up_proj"))
        for whole in wholes:
            key = self._rename(whole)[0]
            if key in self._state and self._state[key].dim() == (2 if end else 3):
                return key, int(expert), role
        return None

    def _orient_square_stacks(self) -> None:
        """Their shape cannot tell which axis is which, but the other stack of their layer can."""
        stacks = {
            key: source
            for key, source in self.sources.items()
            if isinstance(source, Direct) and len(source.shape) == 3 and not source.is_plain
        }
        for key, source in stacks.items():
            parent = key.rpartition(".")[0]
            for name in ("gate_up_proj", "up_proj", "down_proj"):
                other = stacks.get(f"{parent}.{name}")
                if source.is_turned is None and other is not None:
                    source.is_turned = other.is_turned
