"""`matmul` as an op. It has no gradient."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .. import _dispatch, _matmul
from .._matmul import Operand
from .._quantized import Quantized, check_quantized
from . import arguments


def _split(name: str, operand: Operand) -> tuple[list[Tensor], str]:
    """Its tensors, and its formats: none for a plain tensor, and a comma after each of a list."""
    if isinstance(operand, Tensor):
        return [operand], ""
    if isinstance(operand, Quantized):
        return arguments.as_input(operand), operand._format.name
    tensors: list[Tensor] = []
    for index, q in enumerate(operand):
        check_quantized(f"{name}[{index}]", q)
        tensors += arguments.as_input(q)
    return tensors, "".join([f"{q._format.name}," for q in operand])


def _join(tensors: Sequence[Tensor], formats: str) -> Operand:
    if not formats and tensors:
        return tensors[0]
    remaining = iter(tensors)
    parts = [arguments.from_input(name, remaining) for name in formats.replace(",", " ").split()]
    return parts[0] if formats and "," not in formats else parts


class Call(NamedTuple):
    a: Sequence[Tensor]
    a_formats: str
    b: Sequence[Tensor]
    b_formats: str
    alpha: float
    device_alpha: Tensor | None
    beta: float
    c: Tensor | None
    out_dtype: torch.dtype | None
    tf32: bool


def _run(call: Call) -> Tensor:
    a, b = _join(call.a, call.a_formats), _join(call.b, call.b_formats)
    alpha = call.alpha if call.device_alpha is None else call.device_alpha
    return _matmul.run(
        a,
        b,
        alpha=alpha,
        beta=call.beta,
        c=call.c,
        out=None,
        out_dtype=call.out_dtype,
        tf32=call.tf32,
    )


def _fake(call: Call) -> Tensor:
    a, a_formats, b, b_formats = call.a, call.a_formats, call.b, call.b_formats

    def extents(tensors: Sequence[Tensor], formats: str) -> tuple[int, ...]:
        """The batch, if any, and the rows."""
        listed = (formats.count(","),) if "," in formats else ()
        return (*listed, *tensors[0].shape[:-1])

    (*a_batch, m), (*b_batch, n) = extents(a, a_formats), extents(b, b_formats)
    dtype = _matmul.result_type(_join(a, a_formats), _join(b, b_formats), None, call.out_dtype)
    return a[0].new_empty((*(a_batch or b_batch), m, n), dtype=dtype)


_product = _dispatch.define(
    "matmul", Call, _run, _fake, refusal="detach its inputs, or pack b and use linear"
)


def run(
    a: Operand,
    b: Operand,
    *,
    alpha: float | Tensor,
    beta: float,
    c: Tensor | None,
    out: Tensor | None,
    out_dtype: torch.dtype | None,
    tf32: bool,
) -> Tensor:
    """`_matmul.run` in a form that can be traced."""
    arguments.check_optional_tensors(c=c, out=out)
    (a_tensors, a_formats), (b_tensors, b_formats) = _split("a", a), _split("b", b)
    if out is not None and out_dtype is not None and out_dtype != out.dtype:
        raise TypeError(f"out has dtype {out.dtype}, but must have {out_dtype}")
    call = Call(
        a=a_tensors,
        a_formats=a_formats,
        b=b_tensors,
        b_formats=b_formats,
        alpha=1.0 if isinstance(alpha, Tensor) else float(alpha),
        device_alpha=alpha if isinstance(alpha, Tensor) else None,
        beta=float(beta),
        c=c,
        out_dtype=out_dtype if out is None else out.dtype,
        tf32=bool(tf32),
    )
    y: Tensor = _product(*call)
    return y if out is None else arguments.fill(out, y)
