"""Which layers a config leaves plain. Only a model without files needs this: tensors show it."""

import re

from .._words import matches
from .fields import Json, as_list, child

_KEYS = ("ignore", "exclude", "exclude_modules", "ignored_layers", "modules_to_not_convert")


def is_excluded(section: Json, layer: str) -> bool:
    section = child(section, "quantization") or section
    return any(
        re.match(pattern[3:], layer) if pattern.startswith("re:") else matches(layer, pattern)
        for key in _KEYS
        for pattern in map(str, as_list(section, key))
    )
