"""Tells a checkpoint's linear layers from its other tensors, by their names."""

import re
from typing import NamedTuple

import torch

from .._quantized import Quantized
from .._views import FLOAT_TYPES
from .entries import Entry
from .reading import Checkpoint

# Matrices that are looked up or that scale others, and are never multiplied by.
_NOT_LINEAR = re.compile(r"embed(?!.*(proj|dense))|(^|\.)(wte|wpe|shared)\.|bias|scale")
# These store a layer as [K, N].
_TRANSPOSED_MODELS = ("gpt2", "openai-gpt")
# Outputs that are the model's answer, or that decide which experts run, lose the most to
# quantization, and engines expect those layers plain. Mamba reads dt_proj's weight itself.
_HEADS = {"lm_head", "embed_out", "score", "classifier"}
_SENSITIVE = {"gate", "router", "shared_expert_gate", "dt_proj"}
# Why a matrix stays plain.
OUTPUT, SENSITIVE = "an output layer", "a router, or another layer that engines expect plain"
UNUSED = "the model does not use it"


class Matrix(NamedTuple):
    """A stored matrix, or a stack of them, that a model multiplies by."""

    module: str  # its name in Transformers
    kept: str | None = None  # why it stays plain
    is_transposed: bool = False  # stored as [K, N]
    experts: str | None = None  # how the stored names start of the experts that it belongs to
    # A stack is written as these layers of each expert, which share its rows.
    projections: tuple[str, ...] = ()
    is_interleaved: bool = False
    # Transformers stacks it with the other experts' as it loads, from the form that we write.
    is_merged: bool = False
    # What Transformers would do without an error, if it were quantized and if it were not.
    quantized_fault: str | None = None
    plain_fault: str | None = None

    def layers(self, name: str, expert: int = 0) -> list[str]:
        """The names that it is written under."""
        split = [f"{self.experts}.{expert}.{projection}" for projection in self.projections]
        return split or [name.removesuffix(".weight")]


class Architecture(NamedTuple):
    matrices: dict[str, Matrix]  # by stored name
    linear_modules: list[str] | None = None  # stored or not; None if the model is unknown
    base_prefix: str = ""


def is_kept_plain(name: str) -> bool:
    return kept_by_name(name) is not None


def kept_by_name(name: str) -> str | None:
    parts = {*name.split(".")}
    return SENSITIVE if parts & _SENSITIVE else OUTPUT if parts & _HEADS else None


def is_transposed(checkpoint: Checkpoint, name: str) -> bool:
    return checkpoint._entries[name].format is None and is_transposed_when_plain(checkpoint, name)


def is_transposed_when_plain(checkpoint: Checkpoint, name: str) -> bool:
    """Whether the plain model stores this weight as [..., K, N]."""
    codes = checkpoint._entries[name].parts["codes"]
    is_conv1d = ".c_" in name and checkpoint._config.get("model_type") in _TRANSPOSED_MODELS
    return is_conv1d or codes.transposed or codes.stored.name.endswith("_blocks")  # gpt-oss's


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


def may_be_linear(entry: Entry) -> bool:
    return len(entry.shape) in (2, 3) and entry.dtype in FLOAT_TYPES and 0 not in entry.shape


def experts_of(name: str) -> str | None:
    found = re.match(r"(.*\.|)experts(?=\.)", name)
    return found[0] if found else None


def from_names(checkpoint: Checkpoint) -> Architecture:
    """Guesses the architecture of a model that Transformers cannot build."""
    shapes, matrices = linear_shapes(checkpoint), {}
    tables = {e.shape for name, e in checkpoint._entries.items() if re.search("embed|wte", name)}
    for name, entry in checkpoint._entries.items():
        layer, experts = name.removesuffix(".weight"), experts_of(name)
        if name not in shapes:
            is_stack = may_be_linear(entry) and len(entry.shape) == 3 and min(entry.shape) > 1
            if is_stack and not re.search("conv|embed", name):
                matrices[name] = Matrix(
                    layer,
                    "the order of its axes and rows is unknown without the model",
                    experts=experts or layer,
                )
            continue
        is_last = not re.search(r"\.\d+\.", f".{name}") and (
            layer.rpartition(".")[2] in ("head", "output")
            or (entry.shape in tables and len({*entry.shape}) > 1)
        )
        if checkpoint._is_draft(name):
            matrices[name] = Matrix(layer, UNUSED, experts=experts)
            continue
        if layer == name:
            kept: str | None = "its name does not end in .weight"
        else:
            kept = kept_by_name(layer) or (OUTPUT if is_last else None)
        # A model that brings its own code holds experts as they are stored.
        is_merged = experts is not None and "auto_map" not in checkpoint._config
        matrices[name] = Matrix(
            layer, kept, is_transposed(checkpoint, name), experts, is_merged=is_merged
        )
    return Architecture(matrices)


def read_linear(checkpoint: Checkpoint, name: str) -> Quantized | torch.Tensor:
    """The weight as [N, K]. A stack gives its first expert."""
    if len(checkpoint._entries[name].shape) == 3:
        return checkpoint._read(name, 0, 0, 1)[0]
    weights = checkpoint[name]
    if isinstance(weights, torch.Tensor) and is_transposed(checkpoint, name):
        return weights.T
    return weights
