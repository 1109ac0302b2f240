"""The general GEMM, on operands that are not packed."""

import math
from collections.abc import Sequence
from numbers import Real

import torch

from . import _core, _views
from ._formats import find_format
from ._linear import mark_written
from ._quantized import Quantized, check_quantized

Operand = torch.Tensor | Quantized | Sequence[Quantized]

_PLAIN_FORMATS = {torch.bfloat16: find_format("bf16").id, torch.float16: find_format("fp16").id}
_NO_MATRIX = _views.matrix(torch.empty(0, 0, device="cpu"))


def run(
    a: Operand,
    b: Operand,
    alpha: float | torch.Tensor,
    beta: float,
    c: torch.Tensor | None,
    out: torch.Tensor | None,
    out_dtype: torch.dtype | None,
) -> torch.Tensor:
    a, b = ([*t._matrices()] if isinstance(t, Quantized) and t._is_stack else t for t in (a, b))
    (a_batch, m, device), (b_batch, n, _) = _describe("a", a), _describe("b", b)
    a, b = (_views.aligned(t) if isinstance(t, torch.Tensor) else t for t in (a, b))
    if a_batch and b_batch and a_batch != b_batch:
        raise ValueError(
            f"a is a batch of {a_batch[0]}, but b is a batch of {b_batch[0]}: "
            "make them equal, or pass one as a single matrix"
        )
    shape = (*(a_batch or b_batch), m, n)
    dtype = result_type(a, b, out, out_dtype)
    if out is not None and out.shape != shape:
        raise ValueError(f"out has shape {list(out.shape)}, but must have {list(shape)}")
    y = torch.empty(shape, dtype=dtype, device=device) if out is None else out
    if out is not None:
        mark_written(out)
    addend = None if c is None else _broadcast_c(c, shape)

    if isinstance(a, Sequence) or isinstance(b, Sequence):
        products = [
            _product(_member(a, i), _member(b, i), y[i], None if addend is None else addend[i])
            for i in range(len(y))
        ]
    else:
        products = [_product(a, b, y, addend)]
    threads = 0 if y.is_cuda else torch.get_num_threads()
    call = (products, *_alphas(alpha), _number("beta", beta), threads, _views.stream(y))
    if needed := _core.matmul(*call, 0, 0):
        workspace = y.new_empty(needed, dtype=torch.uint8)
        _core.matmul(*call, workspace.data_ptr(), needed)
    return y


def _describe(name: str, operand: Operand) -> tuple[tuple[int, ...], int, torch.device]:
    """Its batch as a shape, its rows and its device."""
    if isinstance(operand, Quantized):
        return (), len(operand.codes), operand.device
    if isinstance(operand, torch.Tensor):
        _views.check_tensor(name, operand, _views.ACTIVATION_TYPES)
        if operand.dim() not in (2, 3):
            raise ValueError(
                f"{name} has shape {list(operand.shape)}, but must have 2 dimensions, or 3 for a "
                "batch: reshape it"
            )
        return tuple(operand.shape[:-2]), operand.shape[-2], operand.device
    if not isinstance(operand, list | tuple):
        raise TypeError(
            f"{name} is a {type(operand).__name__}, but must be a tensor, a Quantized or a list of "
            "Quantized; packed weights go to tilewright.linear"
        )
    if not operand:
        raise ValueError(f"{name} has 0 items, but needs at least 1")
    for index, q in enumerate(operand):
        check_quantized(f"{name}[{index}]", q)
        if q.shape != operand[0].shape:
            raise ValueError(
                f"{name}[{index}] has shape {list(q.shape)}, but {name}[0] has "
                f"{list(operand[0].shape)}: a batch has one shape"
            )
    return (len(operand),), *_describe(name, operand[0])[1:]


def result_type(
    a: Operand, b: Operand, out: torch.Tensor | None, wanted: torch.dtype | None
) -> torch.dtype:
    if wanted is not None:
        _views.check_out_dtype(wanted)
    if out is not None:
        _views.check_tensor("out", out, _views.RESULT_TYPES if wanted is None else (wanted,))
    tensors = (t.dtype for t in (out, a, b) if isinstance(t, torch.Tensor))
    return wanted or next(tensors, torch.bfloat16)


def _broadcast_c(c: torch.Tensor, shape: tuple[int, ...]) -> torch.Tensor:
    _views.check_tensor("c", c, _views.RESULT_TYPES)
    try:
        return _views.aligned(c).expand(shape)
    except RuntimeError:
        raise ValueError(
            f"c has shape {list(c.shape)}, but must broadcast to {list(shape)}"
        ) from None


def _number(name: str, value: object) -> float:
    if not isinstance(value, Real):
        raise TypeError(f"{name} is a {type(value).__name__}, but must be a number")
    number = float(value)
    if math.isfinite(number) and abs(number) > torch.finfo(torch.float32).max:
        raise ValueError(f"{name} is {number}, but must be within the range of float32")
    return number


def _alphas(alpha: float | torch.Tensor) -> tuple[float, _views.RawMatrix | None]:
    """Its part on the host and its part on the device."""
    if not isinstance(alpha, torch.Tensor):
        return _number("alpha", alpha), None
    _views.check_tensor("alpha", alpha, (torch.float32,))
    if alpha.numel() != 1:
        raise ValueError(f"alpha has shape {list(alpha.shape)}, but must have one value")
    return 1.0, _views.vector(alpha.view(1))


def _member(operand: Operand, index: int) -> torch.Tensor | Quantized:
    if isinstance(operand, Quantized) or (isinstance(operand, torch.Tensor) and operand.dim() == 2):
        return operand
    return operand[index]


def _first(t: torch.Tensor) -> _views.RawMatrix:
    """A batch's first matrix. An empty batch has none, so one of that shape stands in."""
    if t.dim() == 2:
        return _views.matrix(t)
    return _views.matrix(t[0] if len(t) else t.new_empty(()).expand(t.shape[1:]))


def _raw(operand: torch.Tensor | Quantized) -> object:
    if isinstance(operand, Quantized):
        return operand._raw()
    return (_PLAIN_FORMATS[operand.dtype], _first(operand), _NO_MATRIX, _NO_MATRIX)


def first_matrix(name: str, operand: Operand) -> object:
    if isinstance(operand, Quantized) and operand._is_stack:
        operand = [*operand._matrices()]
    _describe(name, operand)
    return _raw(operand[0] if isinstance(operand, Sequence) else operand)


def _product(
    a: torch.Tensor | Quantized,
    b: torch.Tensor | Quantized,
    y: torch.Tensor,
    c: torch.Tensor | None,
) -> object:
    strides = (
        t.stride(0) if isinstance(t, torch.Tensor) and t.dim() == 3 else 0 for t in (a, b, c, y)
    )
    batch = (len(y) if y.dim() == 3 else 1, *strides)
    return (_raw(a), _raw(b), _first(y), None if c is None else _first(c), batch)
