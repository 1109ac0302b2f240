"""Which layers a config leaves plain. Only a model without files needs this: tensors show it."""

import re

from .._words import matches
from .fields import Json, as_list, child

_KEYS = ("ignore", "exclude", "exclude_modules", "ignored_layers", "modules_to_not_convert")


def exclusions(section: Json) -> list[str]:
    section = child(section, "quantization") or section
    plain = [f"re:{key[2:]}" for key in child(section, "dynamic") if key.startswith("-:")]  # GPTQ's
    return [*plain, *(str(pattern) for key in _KEYS for pattern in as_list(section, key))]


def excludes(pattern: str, layer: str) -> bool:
    if pattern.startswith("re:"):
        return bool(re.match(pattern.removeprefix("re:"), layer))
    return matches(layer, pattern)
