"""`Quantized.dequantize`, on the tensors alone, so that it can be an op."""

from typing import NamedTuple

import torch
from torch import Tensor

from . import _dispatch, _stored, _views
from ._core import gemm
from ._formats import FORMATS, Format
from ._words import naming


class Call(NamedTuple):
    codes: Tensor
    scales: Tensor
    global_scale: Tensor
    divisor: Tensor | None
    format: int
    zero_points: Tensor | None = None


def _empty(call: Call) -> Tensor:
    shape = (*call.codes.shape[:-1], _stored.depth(FORMATS[call.format], call.codes))
    return call.codes.new_empty(shape, dtype=torch.float32)


def _run(call: Call) -> Tensor:
    format, out = FORMATS[call.format], _empty(call)
    tensors: tuple[Tensor, ...] = (
        *_stored.typed(format, call.codes, call.scales),
        call.global_scale,
    )
    tensors += () if call.zero_points is None else (call.zero_points,)

    def fill(matrix: Tensor, divisor: Tensor | None, *parts: Tensor) -> None:
        divisors = None if divisor is None else _views.vector(divisor)
        raw = _views.quantized(format.id, *parts)
        gemm.dequantize(raw, divisors, _views.matrix(matrix), _views.stream(out))

    if out.dim() == 2:
        fill(out, call.divisor, *tensors)
        return out
    for expert in range(len(out)):
        with naming(f"expert {expert}"):
            divisor = None if call.divisor is None else call.divisor[expert]
            fill(out[expert], divisor, *(t[expert] if t.dim() else t for t in tensors))
    return out


_op = _dispatch.define("dequantize", Call, _run, _empty, waits=True)


def dequantize(
    format: Format,
    codes: Tensor,
    scales: Tensor,
    global_scale: Tensor,
    divisor: Tensor | None,
    zero_points: Tensor | None,
) -> Tensor:
    if not _dispatch.needs_op(codes, scales, global_scale):
        return _run(Call(codes, scales, global_scale, divisor, format.id, zero_points))
    codes, scales = _dispatch.operand(codes), _dispatch.operand(scales)
    values: Tensor = _op(codes, scales, global_scale, divisor, format.id, zero_points)
    return values
