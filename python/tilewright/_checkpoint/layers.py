"""Tells a checkpoint's linear layers from its other tensors, by their names."""

import re
from fnmatch import fnmatchcase

import torch

from .._quantized import Quantized
from .._views import FLOAT_TYPES
from .reading import Checkpoint

# Matrices that are looked up or that scale others, and are never multiplied by.
_NOT_LINEAR = re.compile(r"embed(?!.*(proj|dense))|(^|\.)(wte|wpe|shared)\.|bias|scale")
# These store a layer as [K, N].
_TRANSPOSED_MODELS = ("gpt2", "openai-gpt")
# Outputs that are the model's answer, or that decide which experts run, lose the most to
# quantization, and engines expect those layers plain. Mamba reads dt_proj's weight itself.
_HEADS = ("lm_head", "embed_out", "score", "classifier")
_KEPT_PLAIN = (*_HEADS, "gate", "router", "shared_expert_gate", "dt_proj")


def matches(name: str, pattern: str) -> bool:
    """Whether the pattern, with shell wildcards, is a run of the name's parts."""
    return fnmatchcase(f".{name}.", f"*.{pattern.removesuffix('.weight')}.*")


def is_kept_plain(name: str) -> bool:
    return any(part in _KEPT_PLAIN for part in name.split("."))


def is_transposed(checkpoint: Checkpoint, name: str) -> bool:
    is_plain = checkpoint._entries[name].format is None
    return is_plain and ".c_" in name and checkpoint._config.get("model_type") in _TRANSPOSED_MODELS


def linear_shapes(checkpoint: Checkpoint) -> dict[str, tuple[int, int]]:
    """N and K of each plain matrix, and of each quantized matrix or expert."""
    shapes = {}
    for name, entry in checkpoint._entries.items():
        is_matrix = len(entry.shape) == 2 and entry.dtype in FLOAT_TYPES
        is_linear = entry.format or (is_matrix and not _NOT_LINEAR.search(name.lower()))
        if is_linear and 0 not in entry.shape:
            n, k = entry.shape[-2:]
            shapes[name] = (k, n) if is_transposed(checkpoint, name) else (n, k)
    return shapes


def read_linear(checkpoint: Checkpoint, name: str) -> Quantized | torch.Tensor:
    """As [N, K]. A stack gives its first expert."""
    if len(checkpoint._entries[name].shape) == 3:
        return checkpoint._read(name, 0, 0, 1)[0]
    weights = checkpoint[name]
    if isinstance(weights, torch.Tensor) and is_transposed(checkpoint, name):
        return weights.T
    return weights
