"""A call's arguments: what the compiled code depends on, and the bytes that a launch passes."""

import ctypes
import numbers
import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from .._formats import Format
from .._quantized import Quantized
from ._elements import BY_PTX, BYTE, element_of
from ._tensors import Use
from ._tiles import Scales, Tile
from ._values import INT32, INT64, fits

Leaf = torch.Tensor | bool | int | float
_NUMBER_FORMATS = {"bool": "?", "int": "i", "int64_t": "q", "float": "f"}
# CUtensorMapDataType. Only a store that adds reads more of it than its width.
_MAP_TYPES = {torch.float32: 7, torch.bfloat16: 9, torch.float16: 6, torch.int32: 3}
_UNSIGNED_MAP_TYPES = {1: 0, 2: 1, 4: 2, 8: 4}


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
    label: str
    use: Use | str
    is_copied_async: bool = False
    is_row_major_scales: bool = False


class MapFields(NamedTuple):
    """The arguments of cuTensorMapEncodeTiled. The contiguous dimension comes first."""

    address: int
    type: int
    extents: list[int]
    strides: list[int]  # in bytes, of all but the first
    box: list[int]
    swizzle: int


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
        elif isinstance(value, bool):
            kinds.append("bool")
            leaves.append(value)
        elif isinstance(value, numbers.Integral):
            if not fits(bounds := (int(value),) * 2, INT64):
                raise OverflowError(f"`{name}` does not fit in 64 bits")
            kinds.append("int" if fits(bounds, INT32) else "int64_t")
            leaves.append(int(value))
        elif isinstance(value, numbers.Real):
            kinds.append("float")
            leaves.append(ctypes.c_float(float(value)).value)
        elif value is None:
            kinds.append(None)
        else:
            raise TypeError(
                f"`{name}` is a {type(value).__name__}, but must be a tensor, a tw.Quantized, a "
                "number or None; for a static value, make the parameter keyword-only"
            )
    return tuple(kinds), leaves


def _check_aligned(label: str, tensor: torch.Tensor) -> list[int]:
    """The strides in bytes of a tensor that is copied 16 bytes at a time."""
    *outer, (last, step) = zip(tensor.shape, tensor.stride(), strict=True)
    # The stride of an extent of 1 means nothing.
    strides = [16 if extent == 1 else stride * tensor.itemsize for extent, stride in outer]
    if (step != 1 and last > 1) or any(x % 16 for x in (tensor.data_ptr(), *strides)):
        raise ValueError(
            f"`{label}` is copied 16 bytes at a time, so its last stride must be 1, and its "
            "address and other strides multiples of 16 bytes; but its strides are "
            f"{tensor.stride()} elements of {tensor.itemsize} bytes, from {tensor.data_ptr():#x}: "
            "pad its rows"
        )
    return strides


def _map_fields(label: str, tensor: torch.Tensor, tile: Tile, is_target: bool) -> MapFields:
    if tensor.numel() == 0:
        raise ValueError(f"`{label}` is empty, and TMA cannot describe an empty tensor")
    strides, size = _check_aligned(label, tensor), tensor.itemsize
    if is_target and tensor.shape[-1] * size % 16:
        raise ValueError(
            f"TMA stores 16 bytes at a time, but the rows of `{label}` have "
            f"{tensor.shape[-1] * size}: pad them, or store without `via`"
        )
    lines, width = tile._box
    return MapFields(
        tensor.data_ptr(),
        _MAP_TYPES.get(tensor.dtype, _UNSIGNED_MAP_TYPES[size]),
        [*reversed(tensor.shape)],
        strides[::-1],
        [width // size, lines] + [1] * (tensor.dim() - 2),
        width.bit_length() - 5,
    )


def _mended(encoded: bytes, fields: MapFields, tensor: torch.Tensor) -> bytes:
    """Clears a bit that some drivers set wrongly, as mend_small_map in tensor_map.hpp explains."""
    steps = zip(fields.extents, (tensor.itemsize, *fields.strides), strict=True)
    if 1 + sum((extent - 1) * stride for extent, stride in steps) >= 128 * 1024:
        return encoded
    return (int.from_bytes(encoded, "little") & ~(1 << 85)).to_bytes(len(encoded), "little")


def _view(tensor: torch.Tensor) -> bytes:
    """A dsl::Tensor."""
    rank = max(tensor.dim(), 1)
    numbers = (*(tensor.stride() or [0]), *(tensor.shape or [1]))
    return struct.pack(f"P{rank}q{rank}i0q", tensor.data_ptr(), *numbers)


def pack(
    parameters: Sequence[Parameter], leaves: Sequence[Any], encode: Callable[[MapFields], bytes]
) -> tuple[list[bytes], list[torch.Tensor]]:
    """Each parameter's bytes, and the tensors that were made for them."""
    packed, made = [], []
    for leaf, label, use, is_copied_async, is_row_major_scales in parameters:
        value = leaves[leaf]
        if isinstance(use, str):
            packed.append(struct.pack(_NUMBER_FORMATS[use], value))
            continue
        if max(value.shape, default=0) > INT32[1]:
            raise ValueError(f"`{label}` has shape {list(value.shape)}: extents must be below 2^31")
        if isinstance(use.tile, Tile):
            fields = _map_fields(label, value, use.tile, use.is_target)
            packed.append(_mended(encode(fields), fields, value))
            continue
        if isinstance(use.tile, Scales) and is_row_major_scales:
            made.append(value := use.tile.arrange(value))
        if use.tile and (value.shape[-1] != 512 or not value.is_contiguous()):
            raise ValueError(f"`{label}` must be scales as `arrange` gives them")
        if use.tile or is_copied_async:
            _check_aligned(label, value)
        packed.append(_view(value))
    return packed, made
