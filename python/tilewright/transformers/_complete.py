"""Refuses a model that would run without some of its weights."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from transformers import PreTrainedModel

from .._checkpoint.drafts import is_draft
from .._words import listing

# The scales of a quantized KV cache or activation, constants, and what only pretraining uses.
_UNNEEDED = re.compile(
    r"(^|\.)(pooler|seq_relationship)\."
    r"|(^|\.)(([qkv]|kv|prob)_(scale|zero_point)|[kv]_proj\.([kv]_bias|output_scale)"
    r"|(q_proj\.|prob_)output_scale|input_scale_ub|masked_bias|inv_freq)$"
)
_FIX = "check the config and model_class, or pass strict=False"


def is_unneeded(model: Any, key: str) -> bool:
    if _UNNEEDED.search(key) or is_draft(key, vars(model.config.get_text_config(decoder=True))):
        return True
    # The checkpoint of another class may have a head or a tower that this one lacks.
    classes = {kind.__name__ for kind in type(model).__mro__}
    if classes.intersection(model.config.architectures or classes):
        return False
    parts, module = key.split("."), model
    if parts[0] == model.base_model_prefix and parts[0] not in model._modules:
        del parts[0]
    for part in parts:
        if module._modules.get(part) is None:
            break
        module = module._modules[part]
    return isinstance(module, PreTrainedModel)


def check_used(model: Any, keys: Collection[str]) -> None:
    if unused := [key for key in keys if not is_unneeded(model, key)]:
        raise ValueError(
            f"the checkpoint has {listing(unused)}, but {type(model).__name__} has no place for "
            f"that: {_FIX}"
        )


def check_filled(model: Any, missing: Collection[str]) -> None:
    if missing:
        raise ValueError(
            f"{type(model).__name__} needs {listing(missing)}, which the checkpoint lacks: {_FIX} "
            "to start from random values"
        )


def check_shapes(found: Mapping[str, Any], needed: Mapping[str, Any]) -> None:
    for key, tensor in found.items():
        if key in needed and tensor.shape != needed[key].shape:
            raise ValueError(
                f"{key} is stored with shape {list(tensor.shape)}, but the model's config needs "
                f"{list(needed[key].shape)}"
            )
