"""Draft (MTP) layers, which only speculative decoding uses."""

import re
from collections.abc import Mapping
from typing import Any

from .fields import Json

_COUNTS = ("num_nextn_predict_layers", "num_mtp_layers", "mtp_num_hidden_layers")
_NAMED = re.compile(r"(^|[.*:^])(mtp|nextn)\w*(\\?\.|\*|$)")
_NUMBERED = re.compile(r"(?:^|\.)layers\.(\d{1,9})\.")


def is_draft(name: str, config: Mapping[str, Any]) -> bool:
    """Whether a tensor, a layer or a pattern has a draft's name, or its number."""
    if ("mtp" in name or "nextn" in name) and _NAMED.search(name):
        return True
    text = config.get("text_config")
    text = text if isinstance(text, dict) else config
    if text.keys().isdisjoint(_COUNTS):
        return False
    found, layers = _NUMBERED.search(name + "."), text.get("num_hidden_layers")
    if found is None or not isinstance(layers, int):
        return False
    drafts = map(text.get, _COUNTS)
    return any(isinstance(count, int) and 0 <= int(found[1]) - layers < count for count in drafts)


def without_drafts(section: Json, config: Json) -> Json:
    """A quantization config, less the settings that are for draft layers alone."""

    def is_for_drafts(name: str, settings: object) -> bool:
        targets = settings.get("targets") if isinstance(settings, dict) else None
        names = targets if targets and isinstance(targets, list) else [name]
        return all(is_draft(str(target), config) for target in names)

    def pruned(node: Json, depth: int) -> Json:
        return {
            key: pruned(value, depth - 1) if depth and isinstance(value, dict) else value
            for key, value in node.items()
            if not is_for_drafts(key, value)
        }

    return pruned(section, 2)
