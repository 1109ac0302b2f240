"""Our objects as the tensors, numbers and strings that an op's schema allows, and back."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from .. import _dispatch, _stored, _views
from .._epilogue import Gate, GeGLU, SwiGLU
from .._formats import FORMATS, Format, Scaling, find_format
from .._packed import Facts, Packed, check_packed
from .._quantized import Quantized, assemble

Triple = tuple[torch.Tensor, torch.Tensor, torch.Tensor]


def check_optional_tensors(**values: object) -> None:
    """The dispatcher's own complaint would quote the whole schema."""
    for name, value in values.items():
        if value is not None and not isinstance(value, torch.Tensor):
            raise TypeError(f"{name} is a {type(value).__name__}, but must be a torch.Tensor")
        if value is not None and value.is_nested:
            raise TypeError(f"{name} is nested, but must be a dense tensor")


def split_packed(name: str, w: Packed) -> tuple[torch.Tensor, list[int], torch.Tensor | None]:
    check_packed(name, w)
    return w._data, list(w._facts), w._static_scale


def join_packed(
    data: torch.Tensor, facts: Sequence[int], input_scale: torch.Tensor | None = None
) -> Packed:
    return Packed(data, Facts._make(facts), input_scale)


def split_quantized(q: Quantized) -> Triple:
    return q.codes, q.scales, q.global_scale


def as_input(q: Quantized) -> list[torch.Tensor]:
    """Three tensors, and for int4 its zero points."""
    tensors = [_dispatch.operand(t) for t in split_quantized(q)]
    return [*tensors, q._all_zero_points()] if q._format.scaling == Scaling.GROUP else tensors


def from_input(name: str, tensors: Iterator[Any]) -> Quantized:
    """Takes the tensors that `as_input` gave."""
    format, (codes, scales, global_scale) = find_format(name), itertools.islice(tensors, 3)
    q = _join_quantized(format, (*_stored.typed(format, codes, scales), global_scale))
    if format.scaling == Scaling.GROUP:
        q.zero_points = next(tensors, None)
    return q


def _join_quantized(format: Format, tensors: Sequence[Any]) -> Quantized:
    """A Quantized made without the constructor, whose checks a compiler cannot trace."""
    codes, scales, global_scale = tensors
    return assemble(format, {"codes": codes, "scales": scales, "global_scale": global_scale})


def traced_quantized(format: str, tensors: Triple) -> Quantized:
    from .constants import format_id

    return _join_quantized(FORMATS[format_id(format)], tensors)


def fake_quantized(name: str, w: torch.Tensor) -> Triple:
    """Tensors of the right shapes for w, whose rows may be symbolic."""
    format, (*experts, rows, cols) = find_format(name), w.shape
    codes, scales = _stored.empty(format, torch.Size((1, int(cols))), torch.device("meta"))
    scale_shape: Sequence[int] = scales.shape
    if format.scaling != Scaling.TENSOR:
        shared = format.cut_multiples[0]
        scale_shape = ((rows + shared - 1) // shared, scales.shape[1])
    return (
        w.new_empty((*experts, rows, codes.shape[1]), dtype=codes.dtype),
        w.new_empty((*experts, *scale_shape), dtype=scales.dtype),
        w.new_empty(experts, dtype=torch.float32),
    )


def split_activation(activation: str | Gate | None) -> dict[str, Any]:
    """The arguments that stand for it, in each op that has an activation."""
    if isinstance(activation, SwiGLU):
        return {
            "activation": "swiglu",
            "gate_interleaved": bool(activation.interleaved),
            "gate_alpha": float(activation.alpha),
            "gate_offset": float(activation.offset),
            "gate_limit": float(activation.limit),
            "gate_limits_output": bool(activation.limits_output),
        }
    if isinstance(activation, GeGLU):
        return {"activation": activation._name, "gate_interleaved": bool(activation.interleaved)}
    if activation is not None and not isinstance(activation, str):
        raise TypeError(f"activation is {activation!r}, but must be a name, a SwiGLU or a GeGLU")
    return {"activation": activation}


def join_activation(call: Any) -> str | Gate | None:
    name: str | None = call.activation
    if name is None:
        return None
    if call.gate_alpha is None:
        approximate = name == "geglu_tanh"
        return GeGLU(interleaved=True, approximate=approximate) if call.gate_interleaved else name
    return SwiGLU(
        interleaved=call.gate_interleaved,
        alpha=call.gate_alpha,
        offset=call.gate_offset,
        limit=call.gate_limit,
        limits_output=call.gate_limits_output,
    )


def fill(out: torch.Tensor, result: torch.Tensor) -> torch.Tensor:
    """Autograd and tracers see this copy as they do any change in place."""
    _views.check_same_device("out", out, "the result", result)
    if out.shape != result.shape:
        raise ValueError(f"out has shape {list(out.shape)}, but must have {list(result.shape)}")
    return out.copy_(result)
