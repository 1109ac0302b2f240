"""`matmul` as an op. It has no gradient."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .. import _matmul
from .._matmul import Operand
from .._quantized import Quantized, check_quantized
from . import arguments


def _split(name: str, operand: Operand) -> tuple[list[Tensor], str]:
    """Its tensors, and its formats: none for a plain tensor, and a comma after each of a list."""
    if isinstance(operand, Tensor):
        return [operand], ""
    if isinstance(operand, Quantized):
        return arguments.as_input(operand), operand.format
    tensors: list[Tensor] = []
    for index, q in enumerate(operand):
        check_quantized(f"{name}[{index}]", q)
        tensors += arguments.as_input(q)
    return tensors, "".join([f"{q.format}," for q in operand])


def _join(tensors: Sequence[Tensor], formats: str) -> Operand:
    if not formats and tensors:
        return tensors[0]
    parts = [
        arguments.from_input(name, tensors[3 * index : 3 * index + 3])
        for index, name in enumerate(formats.replace(",", " ").split())
    ]
    return parts[0] if formats and "," not in formats else parts


@torch.library.custom_op("tilewright::matmul", mutates_args=())
def product(
    a: Sequence[Tensor],
    a_formats: str,
    b: Sequence[Tensor],
    b_formats: str,
    alpha: float,
    device_alpha: Tensor | None,
    beta: float,
    c: Tensor | None,
    out_dtype: torch.dtype | None,
) -> Tensor:
    factor = alpha if device_alpha is None else device_alpha
    return _matmul.run(_join(a, a_formats), _join(b, b_formats), factor, beta, c, None, out_dtype)


@product.register_fake
def _(
    a: Sequence[Tensor],
    a_formats: str,
    b: Sequence[Tensor],
    b_formats: str,
    alpha: float,
    device_alpha: Tensor | None,
    beta: float,
    c: Tensor | None,
    out_dtype: torch.dtype | None,
) -> Tensor:
    def extents(tensors: Sequence[Tensor], formats: str) -> tuple[int, ...]:
        """The batch, if any, and the rows."""
        listed = (formats.count(","),) if "," in formats else ()
        return (*listed, *tensors[0].shape[:-1])

    (*a_batch, m), (*b_batch, n) = extents(a, a_formats), extents(b, b_formats)
    dtype = _matmul.result_type(_join(a, a_formats), _join(b, b_formats), None, out_dtype)
    return a[0].new_empty((*(a_batch or b_batch), m, n), dtype=dtype)


def run(
    a: Operand,
    b: Operand,
    alpha: float | Tensor,
    beta: float,
    c: Tensor | None,
    out: Tensor | None,
    out_dtype: torch.dtype | None,
) -> Tensor:
    """`_matmul.run` in a form that can be traced."""
    alphas = (1.0, alpha) if isinstance(alpha, Tensor) else (float(alpha), None)
    call = (*_split("a", a), *_split("b", b), *alphas, float(beta), c)
    if out is None:
        y: Tensor = product(*call, out_dtype)
        return y
    if out_dtype is not None and out_dtype != out.dtype:
        raise TypeError(f"out has dtype {out.dtype}, but must have {out_dtype}")
    with torch.no_grad():
        return arguments.fill(out, product(*call, out.dtype))
