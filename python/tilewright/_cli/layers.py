"""The layers that `tilewright run` multiplies by."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch

from .._checkpoint import load
from .._checkpoint.layers import linear_shapes, read_linear
from .._formats import find_format
from .._quantized import Quantized

_BUILT_IN = {"qkv": (3072, 2048), "o": (2048, 2048), "gate_up": (8192, 2048), "down": (2048, 4096)}


@dataclass(frozen=True)
class Layer:
    name: str
    shape: tuple[int, int]
    load: Callable[[], Quantized | torch.Tensor]
    format: str | None = None  # as stored


def built_in_layers() -> list[Layer]:
    def weights(shape: tuple[int, int]) -> torch.Tensor:
        return torch.randn(shape, generator=torch.Generator().manual_seed(0)) * 0.02

    return [Layer(name, shape, partial(weights, shape)) for name, shape in _BUILT_IN.items()]


def checkpoint_layers(
    model: str, nibble_order: str | None, scale_layout: str | None
) -> list[Layer]:
    checkpoint, layers = load(model, nibble_order=nibble_order, scale_layout=scale_layout), []
    for name, shape in linear_shapes(checkpoint).items():
        entry = checkpoint._entries[name]
        shown = name.removesuffix(".weight") + "[0]" * (len(entry.shape) == 3)
        format = entry.format and find_format(entry.format).kind
        layers.append(Layer(shown, shape, partial(read_linear, checkpoint, name), format))
    if not layers:
        raise ValueError(f"{model} has no linear layer with floating-point or quantized weights")
    return layers
