"""The modules of Transformers that can run packed, besides torch's Linear."""

from collections.abc import Mapping

import torch
from transformers.pytorch_utils import Conv1D

from .._checkpoint import placing
from .._quantized import Quantized
from ..nn._modules import become
from ..nn._plan import Layer, Options
from . import _experts
from ._experts import Experts


class _Mixture(Layer):
    def pack(self, weights: Mapping[str, Quantized], options: Options) -> None:
        become(self.module, Experts(self.module, next(iter(self.shapes)), weights, options))


def recognize(module: torch.nn.Module) -> Layer | None:
    if isinstance(module, Conv1D) and "weight" in module._parameters:
        return Layer.of(module, ["weight"], True, type(module) is Conv1D)
    if names := placing.weight_names(module):
        is_transposed = placing.is_transposed(module, names[0])
        return _Mixture.of(module, names, is_transposed, _experts.can_be_packed(module, names))
    return None
