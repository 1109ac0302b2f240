"""`quantize` as an op. It waits for the stream, so it stays out of CUDA graphs."""

import functools

import torch
from torch import Tensor

from .. import _quantized
from .._quantized import Quantized
from .._stored import Scale
from . import arguments


@torch.library.custom_op(
    "tilewright::quantize", mutates_args=(), tags=(torch.Tag.cudagraph_unsafe,)
)
def encode(
    w: Tensor, format: str, rounding: str | None, global_scale: Tensor | None
) -> tuple[Tensor, Tensor, Tensor]:
    q = _quantized.quantize(w, format, rounding=rounding, global_scale=global_scale)
    return arguments.split_quantized(q)


@encode.register_fake
def _(
    w: Tensor, format: str, rounding: str | None, global_scale: Tensor | None
) -> arguments.Triple:
    return arguments.fake_quantized(format, w)


@functools.wraps(_quantized.quantize)
def quantize(
    w: Tensor, format: str, *, rounding: str | None = None, global_scale: Scale | None = None
) -> Quantized:
    if not torch.compiler.is_compiling():
        return _quantized.quantize(w, format, rounding=rounding, global_scale=global_scale)
    scale = None if global_scale is None else torch.as_tensor(global_scale).detach()
    return arguments.traced_quantized(format, encode(w.detach(), format, rounding, scale))
