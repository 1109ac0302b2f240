"""A call's arguments: what the compiled code depends on, and the bytes that a launch passes."""

import numbers
import struct
from collections.abc import Callable, Sequence
from ctypes import c_bool, c_float, c_int32, c_int64
from functools import lru_cache
from typing import Any, NamedTuple

import torch

from .._formats import Format
from .._quantized import Quantized
from ._elements import BY_PTX, BYTE, element_of
from ._tensors import Use
from ._tiles import Tile
from ._values import INT32, INT64, fits

Leaf = torch.Tensor | bool | int | float
_NUMBER_TYPES: dict[str, Any] = {
    "bool": c_bool,
    "int": c_int32,
    "int64_t": c_int64,
    "float": c_float,
}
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
    arrange: Callable[[torch.Tensor], torch.Tensor] | None = None  # for row-major scales


class MapFields(NamedTuple):
    """What cuTensorMapEncodeTiled takes beside an address. The contiguous dimension comes first."""

    type: int
    extents: list[int]
    strides: list[int]  # in bytes, of all but the first
    box: list[int]
    swizzle: int


Packer = Callable[[Any], bytes]
Encoder = Callable[[MapFields], Callable[[int], bytes]]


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
            leaves.append(float(value))
        elif value is None:
            kinds.append(None)
        else:
            raise TypeError(
                f"`{name}` is a {type(value).__name__}, but must be a tensor, a tw.Quantized, a "
                "number or None; for a static value, make the parameter keyword-only"
            )
    return tuple(kinds), leaves


def _aligned_address(label: str, tensor: torch.Tensor) -> int:
    if (address := tensor.data_ptr()) % 16:
        raise ValueError(
            f"`{label}` is copied 16 bytes at a time, but starts {address % 16} bytes after a "
            "multiple of 16: clone it"
        )
    return address


def _aligned_strides(label: str, tensor: torch.Tensor) -> list[int]:
    """In bytes, of all dimensions but the last."""
    *outer, (last, step) = zip(tensor.shape, tensor.stride(), strict=True)
    # The stride of an extent of 1 means nothing.
    strides = [16 if extent == 1 else stride * tensor.itemsize for extent, stride in outer]
    if (step != 1 and last > 1) or any(stride % 16 for stride in strides):
        raise ValueError(
            f"`{label}` is copied 16 bytes at a time, so its last stride must be 1 and the others "
            f"multiples of 16 bytes, but they are {tensor.stride()} elements of {tensor.itemsize} "
            "bytes: make its rows contiguous, and pad them"
        )
    return strides


def _map_packer(
    label: str, tensor: torch.Tensor, tile: Tile, is_target: bool, encoder: Encoder
) -> Packer:
    if tensor.numel() == 0:
        raise ValueError(f"`{label}` is empty, and TMA cannot describe an empty tensor")
    extents, size = [*reversed(tensor.shape)], tensor.itemsize
    strides, (lines, width) = _aligned_strides(label, tensor)[::-1], tile._box
    if is_target and extents[0] * size % 16:
        raise ValueError(
            f"TMA stores 16 bytes at a time, but the rows of `{label}` have {extents[0] * size}: "
            "pad them, or store without `via`"
        )
    type = _MAP_TYPES.get(tensor.dtype, _UNSIGNED_MAP_TYPES[size])
    box = [width // size, lines] + [1] * (tensor.dim() - 2)
    encode = encoder(MapFields(type, extents, strides, box, width.bit_length() - 5))
    # Some drivers set bit 85 wrongly, as mend_small_map in tensor_map.hpp explains.
    span = 1 + sum((n - 1) * step for n, step in zip(extents, (size, *strides), strict=True))
    mask = 0xFF if span >= 128 * 1024 else ~(1 << 85 % 8)

    @lru_cache(maxsize=16)
    def at(address: int) -> bytes:
        encoded = bytearray(encode(address))
        encoded[85 // 8] &= mask
        return bytes(encoded)

    return lambda tensor: at(_aligned_address(label, tensor))


def packer(parameter: Parameter, value: Any, encoder: Encoder) -> Packer:
    """A function from the value, or any other of its shape and strides, to bytes."""
    label, use = parameter.label, parameter.use
    if isinstance(use, str):
        number = _NUMBER_TYPES[use]
        return lambda value: bytes(number(value))
    if max(value.shape, default=0) > INT32[1]:
        raise ValueError(f"`{label}` has shape {list(value.shape)}: extents must be below 2^31")
    if isinstance(use.tile, Tile):
        return _map_packer(label, value, use.tile, use.is_target, encoder)
    if use.tile and (value.shape[-1] != 512 or not value.is_contiguous()):
        raise ValueError(f"`{label}` must be scales as `arrange` gives them")
    rank = max(value.dim(), 1)
    view = struct.Struct(f"P{rank}q{rank}i0q").pack  # a dsl::Tensor
    numbers = (*(value.stride() or [0]), *(value.shape or [1]))
    if use.tile or parameter.is_copied_async:
        _aligned_strides(label, value)
        return lambda tensor: view(_aligned_address(label, tensor), *numbers)
    return lambda tensor: view(tensor.data_ptr(), *numbers)


def values_of(parameters: Sequence[Parameter], leaves: Sequence[Any]) -> list[Any]:
    return [p.arrange(leaves[p.leaf]) if p.arrange else leaves[p.leaf] for p in parameters]
