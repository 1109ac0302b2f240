"""Static descriptions: the types of shared tiles, and tiled MMAs."""

import re
from dataclasses import dataclass
from typing import Any

import torch

from ..layout import Layout, explain_mma
from ._elements import BY_PTX, BYTE, Element, element_of
from ._partition import Pair, Partition, pair
from ._program import current
from ._sparse import compress
from ._values import describe


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


@dataclass(frozen=True)
class Tile:
    """The type of a swizzled tile in shared memory. An MMA's operand is M or N by K.

    With `major="k"` its columns are adjacent in memory. With "mn" its rows are, and so the tensor
    that it is copied from is K by M or N.
    """

    dtype: torch.dtype
    shape: Pair
    major: str = "k"

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", pair(self.shape, "the tile's shape"))
        if self.major not in ("k", "mn"):
            raise ValueError(f"major is {describe(self.major)}, but must be 'k' or 'mn'")
        lines, line = self._box_grid
        if lines % 8 or line * self._element.bits % 128:
            raise ValueError(
                f"{self} must have a multiple of 16 bytes along its contiguous mode, and a "
                "multiple of 8 elements along the other"
            )

    def __repr__(self) -> str:
        order = "K" if self.major == "k" else "MN"
        return f"a {self.shape[0]} x {self.shape[1]} {order}-major tile of {self._element}"

    @property
    def _element(self) -> Element:
        return element_of(self.dtype)

    @property
    def _box_grid(self) -> Pair:
        """The tile as it lies in a tensor: so many lines of so many adjacent elements."""
        return self.shape if self.major == "k" else self.shape[::-1]

    @property
    def _bytes(self) -> int:
        return self.shape[0] * self.shape[1] * self._element.bits // 8

    def _spell(self) -> str:
        major = ", Major::mn" if self.major == "mn" else ""
        return current().define(
            "Tile", f"SharedTile<{self._element.cpp}, {self.shape[0]}, {self.shape[1]}{major}>"
        )


@dataclass(frozen=True)
class Scales:
    """The type of an MMA's block scales in shared memory, where they are in 128x4 order."""

    shape: Pair
    _type: str
    _block: int

    def __repr__(self) -> str:
        return f"{self.shape[0]} x {self.shape[1]} {self._type} scales for blocks of {self._block}"

    def arrange(self, scales: torch.Tensor) -> torch.Tensor:
        """Row-major scales in 128x4 order, padded to whole tiles: [rows, columns, 512]."""
        if not isinstance(scales, torch.Tensor) or scales.dim() != 2 or scales.itemsize != 1:
            raise TypeError("the scales must be a matrix of one-byte elements")
        rows, columns = map(round_up, scales.shape, self.shape)
        padding = (0, columns - scales.shape[1], 0, rows - scales.shape[0])
        padded = torch.nn.functional.pad(scales.view(torch.uint8), padding)
        blocks = padded.reshape(rows // 128, 4, 32, columns // 4, 4).permute(0, 3, 2, 1, 4)
        return blocks.reshape(rows // 128, columns // 4, 512).contiguous()

    @property
    def _bytes(self) -> int:
        return self.shape[0] * self.shape[1]

    def _spell(self) -> str:
        return current().define("Scales", f"SharedScales<{self.shape[0]}, {self.shape[1]}>")


class Mma:
    """An atom, laid out over M and N by `atoms` and repeated over a `shape` of (M, N, K).

    `tilewright atoms` lists the atoms, and `tilewright mma` draws the result.
    """

    shape: tuple[int, int, int]
    threads: int
    a: Partition
    b: Partition
    c: Partition
    metadata: Partition  # of a sparse atom
    tiles: tuple[Tile | Scales, ...]  # one block's A and B, and then the metadata or their scales

    def __init__(
        self, atom: str, shape: tuple[int, int, int], atoms: Layout | str | tuple[int, ...] = "1"
    ) -> None:
        self._explanation = explain_mma(atom, atoms=atoms, tile=shape)
        facts = self._explanation.data
        self._atom: dict[str, Any] = facts["atom"]
        self._atoms = Layout(atoms)
        self.shape, self.threads = tuple(facts["block_tile"]), facts["threads"]
        self._instruction = self._atom["ptx"].partition(".")[0]
        self._cta_group = self._atom["threads"] if self._instruction == "tcgen05" else 1
        self._sums = BY_PTX[self._atom["types"]["c"]]
        self._check(facts["tile_mnk"][2])

        m, n, k = self.shape
        shapes = {"a": (m, k), "b": (n, k), "c": (m, n)}
        if chunk := self._atom.get("chunk"):
            shapes |= {"a": (m, k // 2), "metadata": (m, k // (8 * chunk))}
        for name, extents in shapes.items():
            partition = Partition(extents, Layout(facts["partitions"][name]))
            partition._spell = lambda name=name: f"{self._spell()}::{name}"  # type: ignore[misc]
            setattr(self, name, partition)
        self.tiles = (self._tile("a"), self._tile("b"))
        if chunk:
            self.tiles += (Tile(torch.int32, self.metadata.shape),)
        if block := self._atom.get("scale_block"):
            if k % (4 * block) or m % 128 or n % 128:
                raise ValueError(
                    f"the shape is {self.shape}, but block scales need M and N in multiples of "
                    f"128, and K in multiples of {4 * block}"
                )
            kind = self._atom["types"]["scale"]
            self.tiles += tuple(Scales((rows, k // block), kind, block) for rows in (m, n))

    def compress(self, a: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The kept half of a sparse matrix and its metadata, both padded to whole tiles."""
        if "chunk" not in self._atom:
            raise TypeError(f"{self} is dense; a sparse atom has `sp` in its id")
        dtype = self._tile("a").dtype
        if not isinstance(a, torch.Tensor) or a.dim() != 2 or a.dtype != dtype or not a.numel():
            raise TypeError(f"{self} compresses a matrix of {dtype} that is not empty")
        return compress(a, self._atom, (self.shape[0], self.shape[2]))

    def _check(self, k_covered: int) -> None:
        m, n, k = self._atom["shape_mnk"]
        if k_covered != k:
            raise ValueError(f"the atoms are {self._atoms}, but must lie along M and N only")
        if chunk := self._atom.get("chunk"):
            if self._cta_group == 2 or "scale_block" in self._atom:
                raise ValueError(
                    f"{self} is sparse, which needs one block and no block scales here"
                )
            if self.shape[2] % (32 * chunk):
                raise ValueError(
                    f"the shape is {self.shape}, but this sparse atom needs K in multiples of "
                    f"{32 * chunk}, which has 16 bytes of metadata in a row"
                )
        if self._instruction != "tcgen05":
            return
        if m != 128 * self._cta_group or self._sums.bits != 32 or self.shape[:2] != (m, n):
            raise ValueError(
                "a tcgen05 Mma is one atom with 32-bit sums and 128 rows for each block, repeated "
                f"along K, but got {self}"
            )
        if self._cta_group == 2 and "scale_block" in self._atom:
            raise ValueError(f"{self} has block scales, which need a 1cta atom here")

    def _tile(self, operand: str) -> Tile:
        rows, columns = getattr(self, operand).shape
        element = BY_PTX.get(self._atom["types"][operand], BYTE)
        if element.bits == 4 and "mxf4" not in self._atom["id"]:
            element = BYTE  # the atom takes each code padded to a byte
        major = "mn" if re.search(f"_{operand}mn", self._atom["id"]) else "k"
        return Tile(element.dtype, (rows // self._cta_group, columns), major)

    def __repr__(self) -> str:
        return f"{self._atom['id']} over {' x '.join(map(str, self.shape))}"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Mma) and (repr(self), self._atoms) == (repr(other), other._atoms)

    def __hash__(self) -> int:
        return hash(repr(self))

    def _repr_svg_(self) -> str:
        return self._explanation.svg()

    def _spell(self) -> str:
        tiled = f'TiledMma{{"{self._atom["id"]}"_mma, "{self._atoms}"_layout}}'
        return current().define("Mma", f"BlockMma<{tiled}, {', '.join(map(str, self.shape))}>")
