"""Where Transformers puts a stored tensor, and how its modules hold experts."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from transformers.core_model_loading import WeightConverter, WeightRenaming, rename_source_key


class Renaming:
    def __init__(self, model: Any, state: dict[str, Any], rules: Sequence[Any]) -> None:
        self._prefix, self._state = model.base_model_prefix, state
        rules = copy.deepcopy(rules)  # they remember what they have matched
        self._renamings = [rule for rule in rules if isinstance(rule, WeightRenaming)]
        self._converters = [rule for rule in rules if isinstance(rule, WeightConverter)]

    def __call__(self, name: str) -> tuple[str, str | None]:
        """The model's name for it, and the pattern of the rule that converts it, if one does."""
        key, pattern = rename_source_key(
            name, self._renamings, self._converters, self._prefix, self._state
        )
        if key not in self._state and name in self._state:
            return name, None
        return key, pattern

    def rule(self, pattern: str) -> Any:
        return next(rule for rule in self._converters if pattern in rule.source_patterns)


def weight_names(module: torch.nn.Module) -> tuple[str, str] | None:
    """The stacks' names, in a module that holds experts as two stacks."""
    first = "gate_up_proj" if "gate_up_proj" in module._parameters else "up_proj"
    stacks = [module._parameters.get(name) for name in (first, "down_proj")]
    return (first, "down_proj") if all(w is not None and w.dim() == 3 for w in stacks) else None


def is_transposed(module: Any, first: str) -> bool:
    """Whether it holds them as [E, K, N]."""
    if hasattr(module, "is_transposed"):
        return bool(module.is_transposed)
    return first == "gate_up_proj" and module.gate_up_proj.shape[2] == 2 * module.down_proj.shape[1]
