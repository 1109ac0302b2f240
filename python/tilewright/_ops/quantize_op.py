"""`quantize` as an op. It waits for the stream, so it stays out of CUDA graphs."""

from typing import NamedTuple

import torch
from torch import Tensor

from .. import _dispatch, _quantized
from .._formats import FORMATS, GroupSize
from .._quantized import Quantized
from .._stored import Scale
from . import arguments


class Call(NamedTuple):
    w: Tensor
    format: str
    rounding: str | None
    global_scale: Tensor | None


def _run(call: Call) -> arguments.Triple:
    w, format, rounding, scale = call
    q = _quantized.quantize(w, format, rounding=rounding, global_scale=scale)
    return arguments.split_quantized(q)


def _fake(call: Call) -> arguments.Triple:
    return arguments.fake_quantized(call.format, call.w)


_encode = _dispatch.define("quantize", Call, _run, _fake, results=3, waits=True)


def run(
    w: Tensor, format: str, rounding: str | None, global_scale: Scale | None, group_size: GroupSize
) -> Quantized:
    """`_quantized.quantize` in a form that can be traced."""
    from .constants import format_id

    format = FORMATS[format_id(format, group_size)].name
    scale = None if global_scale is None else torch.as_tensor(global_scale).detach()
    return arguments.traced_quantized(format, _encode(w, format, rounding, scale))
