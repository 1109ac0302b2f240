"""The general GEMM, on operands that are not packed."""

from collections.abc import Sequence
from numbers import Real

import torch

from . import _views
from ._core import gemm
from ._formats import find_format
from ._linear import mark_written
from ._quantized import Quantized, check_quantized
from ._views import NO_MATRIX

Operand = torch.Tensor | Quantized | Sequence[Quantized]
_Checked = torch.Tensor | Quantized | list[Quantized]

_BF16, _FP16 = find_format("bf16").id, find_format("fp16").id
_OPERAND_TYPES = (*_views.FLOAT_TYPES, torch.int8)
# The results that operands of these types may have, with the default first.
_OWN_RESULTS = {torch.float64: (torch.float64,), torch.int8: (torch.int32, *_views.RESULT_TYPES)}
_EXACT_TYPES = (torch.float64, torch.int32)


def run(
    a: Operand,
    b: Operand,
    *,
    alpha: float | torch.Tensor,
    beta: float,
    c: torch.Tensor | None,
    out: torch.Tensor | None,
    out_dtype: torch.dtype | None,
    tf32: bool,
) -> torch.Tensor:
    a, a_batch, m, like = _describe("a", a)
    b, b_batch, n, _ = _describe("b", b)
    if a_batch and b_batch and a_batch != b_batch:
        raise ValueError(
            f"a is a batch of {a_batch[0]}, but b is a batch of {b_batch[0]}: "
            "make them equal, or pass one as a single matrix"
        )
    shape = (*(a_batch or b_batch), m, n)
    dtype = result_type(a, b, out, out_dtype)
    if out is not None and out.shape != shape:
        raise ValueError(f"out has shape {list(out.shape)}, but must have {list(shape)}")
    y = like.new_empty(*shape, dtype=dtype) if out is None else out
    if out is not None:
        mark_written(out)
    addend = None if c is None else _broadcast_c(c, shape, dtype)

    options = gemm.MatmulOptions()
    if type(alpha) is not float and isinstance(alpha, torch.Tensor):
        options.device_alpha = _device_alpha(alpha, dtype)
    else:
        options.alpha = _number("alpha", alpha)
    options.beta = _number("beta", beta)
    options.tf32 = bool(tf32)
    if not (isinstance(a, list) or isinstance(b, list)):
        _views.launch(gemm.matmul, *_product(a, b, y, addend, options), y)
        return y

    products = [
        _product(
            _member(a, i),
            _member(b, i),
            y[i],
            None if addend is None else addend[i],
            gemm.MatmulOptions(options),
        )
        for i in range(shape[0])
    ]
    # Every one is checked before any runs.
    needed = max((gemm.check_matmul(*product) for product in products), default=0)
    workspace = y.new_empty(needed, dtype=torch.uint8)
    for product in products:
        product[-1].set_workspace(workspace.data_ptr(), needed)
        _views.launch(gemm.matmul, *product, y)
    return y


def _describe(name: str, operand: Operand) -> tuple[_Checked, tuple[int, ...], int, torch.Tensor]:
    """The operand as `_product` reads it, its batch as a shape, its rows and one of its tensors."""
    if isinstance(operand, torch.Tensor):
        _views.check_tensor(name, operand, _OPERAND_TYPES)
        shape = (*operand.shape,)
        if len(shape) not in (2, 3):
            raise ValueError(
                f"{name} has shape {list(shape)}, but must have 2 dimensions, or 3 for a "
                "batch: reshape it"
            )
        return _views.aligned(operand), shape[:-2], shape[-2], operand
    if isinstance(operand, Quantized):
        if operand._is_stack:
            return _describe(name, [*operand._matrices()])
        return operand, (), operand.codes.shape[0], operand.codes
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
    return [*operand], (len(operand),), operand[0].codes.shape[0], operand[0].codes


def result_type(
    a: Operand, b: Operand, out: torch.Tensor | None, wanted: torch.dtype | None
) -> torch.dtype:
    given = [operand.dtype for operand in (a, b) if isinstance(operand, torch.Tensor)]
    first = given[0] if given else torch.bfloat16
    allowed = _OWN_RESULTS.get(first, _views.RESULT_TYPES)
    if wanted is not None:
        _views.check_out_dtype(wanted, allowed)
    if out is not None:
        _views.check_tensor("out", out, allowed if wanted is None else (wanted,))
        return out.dtype
    if wanted is not None:
        return wanted
    return allowed[0] if first in _OWN_RESULTS else first


def _broadcast_c(c: torch.Tensor, shape: tuple[int, ...], result: torch.dtype) -> torch.Tensor:
    _views.check_tensor("c", c, (result,) if result in _EXACT_TYPES else _views.RESULT_TYPES)
    try:
        return _views.aligned(c).expand(shape)
    except RuntimeError:
        raise ValueError(
            f"c has shape {list(c.shape)}, but must broadcast to {list(shape)}"
        ) from None


def _number(name: str, value: object) -> float:
    if type(value) is float:
        return value
    if not isinstance(value, Real):
        raise TypeError(f"{name} is a {type(value).__name__}, but must be a number")
    return float(value)


def _device_alpha(alpha: torch.Tensor, result: torch.dtype) -> _views.RawMatrix:
    _views.check_tensor("alpha", alpha, (result if result in _EXACT_TYPES else torch.float32,))
    if alpha.numel() != 1:
        raise ValueError(f"alpha has shape {list(alpha.shape)}, but must have one value")
    return _views.vector(alpha.view(1))


def _member(operand: _Checked, index: int) -> torch.Tensor | Quantized:
    if isinstance(operand, Quantized) or (isinstance(operand, torch.Tensor) and operand.dim() == 2):
        return operand
    return operand[index]


def _first(t: torch.Tensor) -> _views.RawMatrix:
    """A batch's first matrix. An empty batch has none, so one of that shape stands in."""
    if t.dim() == 2:
        return _views.matrix(t)
    return _views.matrix(t[0] if len(t) else t.new_empty(()).expand(t.shape[1:]))


def _raw(operand: torch.Tensor | Quantized) -> object:
    if isinstance(operand, torch.Tensor):
        format = _FP16 if operand.dtype is torch.float16 else _BF16  # as in C++'s plain_operand
        return (format, _first(operand), NO_MATRIX, NO_MATRIX, NO_MATRIX)
    return operand._raw()


def first_matrix(name: str, operand: Operand) -> object:
    checked, *_ = _describe(name, operand)
    return _raw(checked[0] if isinstance(checked, list) else checked)


def _batch_stride(t: torch.Tensor | Quantized | None) -> int:
    return t.stride(0) if isinstance(t, torch.Tensor) and t.dim() == 3 else 0


def _product(
    a: torch.Tensor | Quantized,
    b: torch.Tensor | Quantized,
    y: torch.Tensor,
    c: torch.Tensor | None,
    options: gemm.MatmulOptions,
) -> tuple[object, object, object, gemm.MatmulOptions]:
    """The extension's arguments. It completes `options`."""
    if c is not None:
        options.c = _first(c)
    if y.dim() == 3:
        options.batch = gemm.MatmulBatch(
            count=y.shape[0],
            a_stride=_batch_stride(a),
            b_stride=_batch_stride(b),
            c_stride=_batch_stride(c),
            out_stride=y.stride(0),
        )
    return _raw(a), _raw(b), _first(y), options
