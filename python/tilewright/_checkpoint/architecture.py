"""What each stored matrix is to its model, asked of Transformers' own model on the meta device."""

import logging
import math
import re
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import transformers
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import (
    Concatenate,
    MergeModulelist,
    Transpose,
)
from transformers.models.auto import modeling_auto
from transformers.pytorch_utils import Conv1D
from transformers.quantizers.base import MODULES_TO_PATCH_FOR_QUANTIZATION

from . import layers, placing
from .layers import Architecture, Matrix
from .reading import Checkpoint

# For a config that names no class of Transformers.
_CLASS_TABLES = (
    modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
    modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES,
    modeling_auto.MODEL_FOR_PRETRAINING_MAPPING_NAMES,
    modeling_auto.MODEL_MAPPING_NAMES,
)
_CONVERTED = "Transformers converts it as it loads, and would not convert its scales"


def from_model(checkpoint: Checkpoint) -> Architecture | None:
    """None unless Transformers has a model that holds most of the checkpoint."""
    config, entries = checkpoint._config, checkpoint._entries
    named, kind = config.get("architectures"), str(config.get("model_type"))
    classes = [*(named if isinstance(named, list) else ()), *(t.get(kind) for t in _CLASS_TABLES)]
    sizes = {name: math.prod(entry.shape) for name, entry in entries.items()}
    found = []
    for name in dict.fromkeys(name for name in classes if isinstance(name, str)):
        try:
            model = _Model(name, kind, checkpoint)
        except Exception:  # a model's constructor may raise anything, and then nothing loads it
            continue
        if 2 * sum(sizes[name] for name in model.places) > sum(sizes.values()):
            found.append(model)
            if isinstance(named, list) and name in named:
                break
    return max(found, key=lambda model: len(model.places)).architecture() if found else None


@contextmanager
def _building(most_parameters: int) -> Iterator[None]:
    """Builds modules with no memory or messages, and stops if the config asks for absurd sizes."""
    budget = iter(range(most_parameters))

    def count(*_: object) -> None:
        if next(budget, None) is None:
            raise ValueError("the config describes far more than the checkpoint holds")

    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity(logging.CRITICAL)
    hook = torch.nn.modules.module.register_module_parameter_registration_hook(count)
    try:
        with torch.device("meta"), warnings.catch_warnings(action="ignore"):
            yield
    finally:
        hook.remove()
        transformers.logging.set_verbosity(verbosity)


def _merges(steps: list[Any]) -> bool:
    """Whether they stack experts, and do no more."""
    found = [(type(step), getattr(step, "dim", 0)) for step in steps]
    return found in ([(MergeModulelist, 0)], [(MergeModulelist, 0), (Concatenate, 1)])


class _Model:
    def __init__(self, class_name: str, kind: str, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint
        with _building(10 * len(checkpoint) + 10000):
            reader: Any = transformers.CONFIG_MAPPING[kind]
            config = reader.from_dict(reader._decode_special_floats(checkpoint._config))
            model = self._model = getattr(transformers, class_name)._from_config(
                config, attn_implementation="eager"
            )
            rules = get_model_conversion_mapping(model)
        self._modules = dict(model.named_modules(remove_duplicate=False))
        self._state = model.state_dict(keep_vars=True)
        self._uses = Counter(map(id, self._state.values()))
        self._rename = placing.Renaming(model, self._state, rules)
        # For each stored name: the model's parameter, and the steps that convert it.
        self.places: dict[str, tuple[str, list[Any]]] = {}
        for name, entry in checkpoint._entries.items():
            key, steps = self._place(name)
            if key in self._state and (steps or self._state[key].shape == entry.shape):
                self.places[name] = key, steps

    def _place(self, name: str) -> tuple[str, list[Any]]:
        key, pattern = self._rename(name)
        return key, self._rename.rule(pattern).operations if pattern else []

    def architecture(self) -> Architecture:
        guessed, matrices = layers.from_names(self._checkpoint).matrices, {}
        for name, entry in self._checkpoint._entries.items():
            if name not in self.places:
                if name in guessed:
                    matrices[name] = guessed[name]._replace(kept=layers.UNUSED, is_merged=False)
            elif layers.may_be_linear(entry) and (found := self._matrix(name, guessed.get(name))):
                matrices[name] = found
        linear = [n for n, module in self._modules.items() if isinstance(module, torch.nn.Linear)]
        return Architecture(matrices, linear, f"{self._model.base_model_prefix}.")

    def _matrix(self, name: str, guess: Matrix | None) -> Matrix | None:
        key, steps = self.places[name]
        owner, _, own = key.rpartition(".")
        module = self._modules[owner]
        if _merges(steps) and self._state[key].dim() == 3:
            return Matrix(owner, experts=layers.experts_of(name) or owner, is_merged=True)
        stacks = placing.weight_names(module)
        if stacks and own in stacks:
            return self._stack(name, placing.is_transposed(module, stacks[0]))
        if own != "weight" or not isinstance(module, torch.nn.Linear | Conv1D):
            if guess is None or isinstance(module, torch.nn.Embedding):
                return None
            kept = _CONVERTED if steps else "it is not a linear layer"
            return Matrix(owner, kept, experts=guess.experts)
        return Matrix(
            owner, self._why_kept(name), isinstance(module, Conv1D), layers.experts_of(name)
        )

    def _why_kept(self, name: str) -> str | None:
        (key, steps), tied = self.places[name], self._model.all_tied_weights_keys
        owner = key.removesuffix(".weight")
        if key in tied or key in tied.values() or self._uses[id(self._state[key])] > 1:
            return "its weight is tied"
        if steps or not self._scales_follow(name, key):
            return _CONVERTED
        if self._is_router(owner):
            return layers.SENSITIVE
        if any(re.search(p, key) for p in self._model._keep_in_fp32_modules_strict or ()):
            return "the model keeps it in float32"
        is_output = self._is_output(owner)
        return layers.OUTPUT if is_output else layers.kept_by_name(f"{name}.{owner}")

    def _stack(self, name: str, is_transposed: bool) -> Matrix:
        key, steps = self.places[name]
        (owner, _, own), stored = key.rpartition("."), self._checkpoint._entries[name].shape
        turns = [step for step in steps if isinstance(step, Transpose)]
        for step in turns:
            is_transposed ^= not (step.check_dims and stored == self._state[key].shape)
        module = self._modules[owner]
        matrix = Matrix(
            owner,
            None if turns == steps else _CONVERTED,
            is_transposed=is_transposed,
            experts=name.removesuffix(f".{own}") if name.endswith(f".{own}") else owner,
            projections=("gate_proj", "up_proj") if own == "gate_up_proj" else (own,),
            is_interleaved=not getattr(module, "is_concatenated", True),
        )
        # For compressed-tensors, Transformers gives some models a linear layer for each expert.
        patch: Any = MODULES_TO_PATCH_FOR_QUANTIZATION.get(type(module).__name__, {})
        if "compressed-tensors" in patch.get("quantization_methods", ()):
            return matrix._replace(plain_fault="would leave this model's plain experts random")
        if _merges(self._place(f"{matrix.layers(name)[0]}.weight")[1]):
            return matrix._replace(is_merged=True)
        return matrix._replace(quantized_fault="would leave this model's quantized experts random")

    def _scales_follow(self, name: str, key: str) -> bool:
        """Whether the renaming of a weight also covers the tensors that stand in for it."""
        renamed, steps = self._place(name + "_scale")
        prefix = f"{self._model.base_model_prefix}."
        is_same = renamed.removeprefix(prefix) == key.removeprefix(prefix) + "_scale"
        return name.endswith(".weight") and not steps and is_same

    def _is_output(self, name: str) -> bool:
        """A layer that the model names as its output, or that it adds to its base model."""
        model, parts = self._model, name.split(".")
        head = model.get_output_embeddings()
        if isinstance(head, torch.nn.Module) and self._modules[name] in head.modules():
            return True
        above = (self._modules[".".join(parts[:depth])] for depth in range(1, len(parts)))
        is_nested = any(isinstance(module, transformers.PreTrainedModel) for module in above)
        has_base = isinstance(model.base_model, transformers.PreTrainedModel)
        return has_base and model.base_model is not model and not is_nested

    def _is_router(self, name: str) -> bool:
        """A layer beside experts, with an output for each."""
        experts: Any = getattr(self._modules[name.rpartition(".")[0]], "experts", None)
        if not isinstance(experts, torch.nn.Module):
            return False
        counts = [len(stack) for stack in experts.parameters(recurse=False)]
        return len(self._state[f"{name}.weight"]) in (counts or [len([*experts.children()])])
