"""Tensors as kernel code sees them: their shapes, elements and tiles."""

from collections.abc import Sequence
from typing import NamedTuple

import torch

from .._formats import Format
from . import _numbers
from ._code import bare, call
from ._elements import BYTE, Element
from ._partition import Pair
from ._program import current
from ._tiles import Scales, Tile
from ._values import INT32, Scalar, Value, describe, fits, integer, loaded, stored


class Use(NamedTuple):
    """A form in which a kernel takes a tensor: as a view, through a tensor map, or as scales."""

    tile: Tile | Scales | None = None
    is_target: bool = False


class Tensor(Value):
    """Indexing reads and writes single elements. `tile` and `at` name tiles to copy."""

    is_everywhere = True

    def __init__(self, code: str, element: Element, shape: Sequence[int | Scalar]) -> None:
        self.code, self._element, self._shape = code, element, tuple(shape)

    @property
    def shape(self) -> tuple[int | Scalar, ...]:
        return self._shape

    @property
    def ndim(self) -> int:
        return len(self._shape)

    @property
    def dtype(self) -> torch.dtype:
        return self._element.dtype

    def description(self) -> str:
        return f"a {self.ndim}-dimensional tensor of {self._element}"

    def tile(self, *index: object) -> "Place":
        """A tile whose last two indices count tiles, of the shape that it is copied with."""
        return Place(self, index, counts_tiles=True)

    def at(self, *index: object) -> "Place":
        """The tile that starts at this element."""
        return Place(self, index, counts_tiles=False)

    def __getitem__(self, index: object) -> Scalar:
        return loaded(self._lvalue(index), self._element).named()

    def __setitem__(self, index: object, value: object) -> None:
        current().emit(f"{self._lvalue(index, True)} = {bare(stored(value, self._element))};")

    def _indices(self, index: object) -> list[Scalar]:
        indices = index if isinstance(index, tuple) else (index,)
        if len(indices) != self.ndim:
            raise IndexError(f"{self.description()} takes {self.ndim} indices, not {len(indices)}")
        return [integer(x, "an index") for x in indices]

    def _lvalue(self, index: object, is_written: bool = False) -> str:
        if self._element.bits < 8:
            raise TypeError("4-bit elements have no address: copy a tile, or pass a view as uint8")
        return call(self._view(is_written), *self._indices(index))

    def _view(self, is_written: bool = False) -> str:
        return self.code


class Argument(Tensor):
    """A tensor in global memory. It notes the forms that the launch must pass it in."""

    def __init__(self, label: str, element: Element, rank: int, format: Format | None) -> None:
        name = current().name(label)
        extents = (f"{name}.shape[{axis}]" for axis in range(rank))
        super().__init__(name, element, [Scalar(x, "int", (0, INT32[1])) for x in extents])
        self._label, self._format = label, format  # a format only for its block scales
        self._uses: dict[Use, str] = {}
        self._is_written = self._is_copied_async = False

    @property
    def shape(self) -> tuple[int | Scalar, ...]:
        self._view()
        return self._shape

    def description(self) -> str:
        return f"`{self._label}`, {super().description()}"

    def _view(self, is_written: bool = False) -> str:
        self._is_written |= is_written
        return self._uses.setdefault(Use(), self.code)

    def _through(self, tile: Tile | Scales, is_target: bool) -> str:
        self._is_written |= is_target
        if (use := Use(tile, is_target)) not in self._uses:
            suffix = "map" if isinstance(tile, Tile) else "128x4"
            self._uses[use] = current().name(f"{self._label}_{suffix}")
        return self._uses[use]

    def _parameter_type(self, use: Use) -> str:
        if isinstance(use.tile, Tile):
            kind = "TileTarget" if use.is_target else "TileSource"
            return f"const __grid_constant__ {kind}<{use.tile._spell()}, {self.ndim}>"
        if use.tile:
            return "const dsl::Tensor<const uint8_t, 3>"
        element = BYTE if self._element.bits < 8 else self._element
        return (
            f"const dsl::Tensor<{'' if self._is_written else 'const '}{element.cpp}, {self.ndim}>"
        )


class QuantizedArgument(Value):
    """A tw.Quantized, whose values are `codes * scales * global_scale`."""

    is_everywhere = True
    codes: Argument
    scales: Argument
    global_scale: Argument  # one for each row
    zero_points: Argument | None = None

    def __init__(self, format: Format, tensors: dict[str, Argument]) -> None:
        self.code, self._format, self.format = "", format, format.kind
        self.__dict__.update(tensors)

    @property
    def shape(self) -> tuple[object, object]:
        rows, stored = self.codes.shape
        bits = _numbers.binary("*", stored, max(self.codes._element.bits, 8))
        return rows, _numbers.binary("//", bits, self._format.element_bits)

    def description(self) -> str:
        return f"a Quantized in {self.format}"


class Place(Value):
    """Where a tile lies in a tensor. Its shape is that of what it is copied to or from."""

    def __init__(self, tensor: Tensor, index: Sequence[object], counts_tiles: bool) -> None:
        self.code, self._tensor, self._counts_tiles = "", tensor, counts_tiles
        self._index = tuple(integer(x, "an index") for x in index)

    def description(self) -> str:
        return f"a tile of {self._tensor.description()}"

    def _corner(self, shape: Sequence[int], codes_per_byte: int = 1) -> list[str]:
        index = self._tensor._indices(self._index)
        steps = [1] * (len(index) - len(shape)) + list(shape)
        corner = [
            _numbers.binary("*", x, step)
            if self._counts_tiles and step > 1 and x.bounds != (0, 0)
            else x
            for x, step in zip(index, steps, strict=True)
        ]
        if codes_per_byte > 1:
            if not self._counts_tiles:
                raise TypeError("cp.async copies 4-bit elements from `tensor.tile(...)`, not `at`")
            corner[-1] = _numbers.binary("//", corner[-1], codes_per_byte)
        return [
            x.cast("int") if fits(x.bounds, INT32) else call("dsl::coordinate", x) for x in corner
        ]

    def _window(self, shape: Pair, is_written: bool = False) -> str:
        view, rank = self._tensor._view(is_written), self._tensor.ndim
        if rank >= 2:
            return call(
                f"{view}.at", *self._corner(shape, 2 if self._tensor._element.bits < 8 else 1)
            )
        if rank == 0 or 1 not in shape:
            raise ValueError(f"{self._tensor.description()} has no tile of {shape[0]} x {shape[1]}")
        return call(
            f"{view}.{'row' if shape[0] == 1 else 'column'}_at", *self._corner([max(shape)])
        )

    def _argument(self, tile: Tile | Scales) -> Argument:
        """The tensor, if an asynchronous copy can move such a tile of it."""
        tensor = self._tensor
        if not isinstance(tensor, Argument):
            raise TypeError("an asynchronous copy needs a kernel's argument, not a shared array")
        if isinstance(tile, Tile) and (tensor.dtype != tile.dtype or not 2 <= tensor.ndim <= 5):
            raise TypeError(
                f"{tile} needs a tensor of {tile._element} with 2 to 5 dimensions, but got "
                f"{tensor.description()}"
            )
        return tensor

    def _mapped(self, tile: Tile, shape: Pair, is_target: bool = False) -> str:
        current().require("tma", "a tensor copy")
        return call(f"{self._argument(tile)._through(tile, is_target)}.at", *self._corner(shape))

    def _scales(self, scales: Scales) -> str:
        tensor = self._argument(scales)
        if (format := tensor._format) is None:
            is_right = tensor.ndim == 3 and tensor._element == BYTE
        else:
            is_right = (format.scale_type, format.block) == (scales._type, scales._block)
        if not is_right:
            given = f"the scales of {format.name}" if format else tensor.description()
            raise TypeError(
                f"the ring takes {scales}, from a Quantized or from `arrange`, but got {given}"
            )
        if not self._counts_tiles or len(self._index) != 2:
            raise TypeError("name a tile of scales as `scales.tile(row, column)`")
        return call(
            f"dsl::scales_at<{scales._spell()}>", tensor._through(scales, False), *self._index
        )


def checked_place(place: object) -> Place:
    if not isinstance(place, Place):
        raise TypeError(
            f"expected `tensor.tile(...)` or `tensor.at(...)`, but got {describe(place)}"
        )
    return place


def atomic_add(tensor: Tensor, index: object, value: object) -> Scalar:
    """Adds to one element, in no fixed order, and returns what it held before."""
    kinds = (torch.float32, torch.float64, torch.int32, torch.uint32, torch.int64)
    if not isinstance(tensor, Tensor) or tensor.dtype not in kinds:
        raise TypeError(
            f"atomic_add needs a tensor of 32-bit or 64-bit elements, but got {describe(tensor)}"
        )
    address, term = f"&{tensor._lvalue(index, True)}", stored(value, tensor._element)
    if tensor.dtype == torch.int64:  # CUDA adds only the unsigned kind
        address = f"reinterpret_cast<unsigned long long*>({address})"
    return loaded(call("atomicAdd", address, term), tensor._element).named()
