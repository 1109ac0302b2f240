"""Modules over frozen quantized weights."""

from ._layers import Linear, MoE
from ._quantize import quantize

__all__ = ["Linear", "MoE", "quantize"]
