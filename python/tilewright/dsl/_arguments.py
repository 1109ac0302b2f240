"""A call's arguments: what the compiled code depends on, and the parameters made from them."""

import numbers
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from .._core import dsl as _native
from .._formats import Format
from .._quantized import Quantized
from ._elements import BY_PTX, BYTE, element_of
from ._tensors import Argument, Use
from ._tiles import Scales
from ._values import INT32, INT64, fits

Leaf = torch.Tensor | bool | int | float


class TensorKind(NamedTuple):
    dtype: torch.dtype
    rank: int


class QuantizedKind(NamedTuple):
    format: Format
    tensors: tuple[tuple[str, TensorKind], ...]


Kind = TensorKind | QuantizedKind | str | None  # a number's kind is its C++ type


class Parameter(NamedTuple):
    """One parameter of the C++ kernel, and the leaf of the arguments that it is made from."""

    leaf: int
    packing: _native.Parameter
    arrange: Callable[[torch.Tensor], torch.Tensor] | None = None  # for row-major scales


def number_parameter(leaf: int, label: str, type: str) -> Parameter:
    return Parameter(leaf, _native.Parameter(label, _native.Form[type], leaf))


def tensor_parameter(leaf: int, tensor: Argument, use: Use) -> Parameter:
    label, forms, tile, size = tensor._label, _native.Form, use.tile, tensor.dtype.itemsize
    if isinstance(tile, Scales):
        packing = _native.Parameter(label, forms.scales, leaf)
        return Parameter(leaf, packing, tile.arrange if tensor._format else None)
    if tile is None:
        form = forms.aligned_view if tensor._is_copied_async else forms.view
        return Parameter(leaf, _native.Parameter(label, form, leaf, bits=8 * size))
    form, lines = forms.target if use.is_target else forms.source, tile._box_grid[0]
    box = tile._element.ptx, 8 * size, lines, tile._bytes // lines
    return Parameter(leaf, _native.Parameter(label, form, leaf, *box))


def _tensor_kind(name: str, tensor: torch.Tensor) -> TensorKind:
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_neg():
        raise TypeError(f"`{name}` must be a plain strided tensor")
    try:
        return TensorKind(element_of(tensor.dtype).dtype, tensor.dim())
    except TypeError as error:
        raise TypeError(f"`{name}`: {error}") from None


def _tensors_of(name: str, q: Quantized) -> dict[str, torch.Tensor]:
    if q._is_stack or q.column_order is not None:
        raise TypeError(f"`{name}` must be one matrix with no column_order, but is {q}")
    codes = q.codes.view(BY_PTX.get(q._format.element, BYTE).dtype)
    tensors = {
        "codes": codes,
        "scales": q.scales,
        "global_scale": q.global_scale.expand(len(codes)),
    }
    return tensors if q.zero_points is None else tensors | {"zero_points": q.zero_points}


def flatten(arguments: dict[str, Any]) -> tuple[tuple[Kind, ...], list[Leaf]]:
    """Each argument's kind, and all their tensors and numbers in order."""
    kinds: list[Kind] = []
    leaves: list[Leaf] = []
    for name, value in arguments.items():
        if isinstance(value, torch.Tensor):
            kinds.append(_tensor_kind(name, value))
            leaves.append(value)
        elif isinstance(value, Quantized):
            tensors = _tensors_of(name, value)
            parts = tuple((part, _tensor_kind(name, t)) for part, t in tensors.items())
            kinds.append(QuantizedKind(value._format, parts))
            leaves += tensors.values()
        elif isinstance(value, bool | np.bool_):
            kinds.append("bool")
            leaves.append(bool(value))
        elif isinstance(value, numbers.Integral):
            if not fits(bounds := (int(value),) * 2, INT64):
                raise OverflowError(f"`{name}` does not fit in 64 bits")
            kinds.append("int" if fits(bounds, INT32) else "int64_t")
            leaves.append(int(value))
        elif isinstance(value, numbers.Real):
            kinds.append("float")
            leaves.append(float(value))
        elif value is None:
            kinds.append(None)
        else:
            raise TypeError(
                f"`{name}` is a {type(value).__name__}, but must be a tensor, a tw.Quantized, a "
                "number or None; for a static value, make the parameter keyword-only"
            )
    return tuple(kinds), leaves


def native_kind(kind: Kind, is_written: bool) -> _native.Kind:
    """As a launcher checks it. That accepts no Quantized, which only `flatten` takes apart."""
    if isinstance(kind, TensorKind):
        return _native.Kind(_native.Form.view, *kind, is_written)
    return _native.Kind(_native.Form[kind] if isinstance(kind, str) else None)


def values_of(parameters: Sequence[Parameter], leaves: Sequence[Any]) -> list[Any]:
    return [p.arrange(leaves[p.leaf]) if p.arrange else leaves[p.leaf] for p in parameters]
