"""Layouts and their algebra, and explanations of layouts, atoms and targets.

The work is done by the same C++ that kernels run at compile time.
"""

import operator
import re
from typing import Any, TypeAlias

from tilewright import _cute
from tilewright._core import tile as _native
from tilewright._tile import Target, _checked_text, _spelled

__all__ = [
    "Explanation",
    "Layout",
    "evaluate",
    "explain",
    "explain_atoms",
    "explain_mma",
    "explain_targets",
    "scale_layout",
]

_Tree: TypeAlias = "int | tuple[_Tree, ...]"
_Coordinate: TypeAlias = "int | tuple[_Coordinate, ...] | None"
_DEEPEST = 8


def _notation(value: object, depth: int = 0) -> str:
    """A Python value as the expression language writes it, with None for `_`."""
    if isinstance(value, str | Layout) and depth == 0:
        return _cute.notation(_checked_text(str(value), "an expression"))
    if value is None:
        return "_"
    if not isinstance(value, tuple | list):
        return str(operator.index(value))  # type: ignore[arg-type]
    if depth >= _DEEPEST:
        raise ValueError(f"tuples nest at most {_DEEPEST} deep")
    return "(" + ",".join(_notation(entry, depth + 1) for entry in value) + ")"


def _count(value: int, what: str) -> int:
    if not 0 <= operator.index(value) < 2**31:
        raise ValueError(f"{what} must be from 0 to 2^31 - 1, not {value}")
    return operator.index(value)


class Layout:
    """A function from coordinates to offsets: `Layout("(4,8):(8,1)")` or `Layout((4, 8), (8, 1))`.

    A shape without a stride is column-major. In a notebook a layout draws itself.
    """

    def __init__(self, shape: "str | _Tree | Layout", stride: "_Tree | None" = None) -> None:
        text = _notation(shape) if stride is None else f"{_notation(shape)}:{_notation(stride)}"
        self._facts = _native.evaluate(text)
        if "shape" not in self._facts:
            self._facts = _native.evaluate(f"column_major({self._facts['result']})")

    @property
    def shape(self) -> _Tree:
        return self._facts["shape"]  # type: ignore[no-any-return]

    @property
    def stride(self) -> _Tree:
        return self._facts["stride"]  # type: ignore[no-any-return]

    @property
    def size(self) -> int:
        return int(self._facts["size"])

    @property
    def cosize(self) -> int:
        return int(_native.evaluate(f"cosize({self})")["result"])

    @property
    def rank(self) -> int:
        return len(self.shape) if isinstance(self.shape, tuple) else 1

    def __call__(self, *coordinate: _Tree) -> int:
        """The offset of one index, or of one coordinate for each mode."""
        point = _notation(coordinate[0] if len(coordinate) == 1 else coordinate)
        return int(_native.evaluate(f"crd2idx({point}, {self})")["result"])

    def __getitem__(self, mode: int) -> "Layout":
        return Layout(f"mode({self}, {range(self.rank)[operator.index(mode)]})")

    def slice(self, *coordinate: _Coordinate) -> "Layout":
        """Keeps the modes at which the coordinate is None, and fixes the others."""
        point = _notation(coordinate[0] if len(coordinate) == 1 else coordinate)
        return Layout(f"slice({self}, {point})")

    def __str__(self) -> str:
        return str(self._facts["result"])

    def __repr__(self) -> str:
        return f"Layout({str(self)!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Layout) and str(self) == str(other)

    def __hash__(self) -> int:
        return hash(str(self))

    def _repr_svg_(self) -> str:
        return explain(self).svg()


def evaluate(expression: str) -> Layout | int:
    """Evaluates `"coalesce((2,4):(1,2))"` and the like. An f-string passes a Layout in."""
    result = _native.evaluate(_notation(_checked_text(expression, "an expression")))["result"]
    return result if isinstance(result, int) else Layout(result)


def scale_layout(rows: int, k: int, *, block: int, batches: int = 1) -> Layout:
    """The 128x4 order: (row, k, batch) to a scale's byte, where `block` of k share a scale."""
    sizes = {"rows": rows, "k": k, "block": block, "batches": batches}
    return Layout(_native.scale_layout(*(_count(size, name) for name, size in sizes.items())))


class Explanation:
    """What a command says: `str()` is its text, `.data` its JSON and `.svg()` its picture."""

    data: dict[str, Any]

    def __init__(self, data: dict[str, Any], report: Any) -> None:
        self.data = data
        self._report = report

    def text(self, *, color: bool = False) -> str:
        return str(self._report.text(bool(color))).rstrip("\n")

    def svg(self) -> str:
        return str(self._report.svg())

    def __repr__(self) -> str:
        return self.text()

    def _repr_svg_(self) -> str:
        return self.svg()


def explain(
    layout: Layout | str, *, rows: int | None = None, element_bits: int | None = None
) -> Explanation:
    """A layout's offsets; or, of a (thread, value) layout, one of two other things.

    With `rows`: which thread holds each element of a matrix with that many rows.
    With `element_bits`: the bank conflicts when the threads access those offsets in shared memory.
    """
    return Explanation(
        *_native.explain_layout(
            _notation(layout),
            None if rows is None else _count(rows, "the number of rows"),
            None if element_bits is None else _count(element_bits, "the element size"),
        )
    )


def _tile_extents(tile: str | tuple[int, int, int]) -> list[int]:
    extent = r"_?(\d{1,9})"
    found = re.fullmatch(
        rf"\W*{extent}[xX\u00d7*, ]+{extent}[xX\u00d7*, ]+{extent}\W*", _notation(tile)
    )
    if not found or "-" in found.string:
        raise ValueError(f"write the tile as MxNxK, such as 128x128x64, not {tile!r:.80}")
    return [int(extent) for extent in found.groups()]


def explain_mma(
    atom: str,
    *,
    atoms: "Layout | str | _Tree | None" = None,
    permutation: str | None = None,
    tile: str | tuple[int, int, int] | None = None,
    thread: int = 0,
    target: Target | str | None = None,
) -> Explanation:
    """An atom, or a tiled MMA of it over a block's tile, and what one thread holds.

    `atom` may be CuTe's name for one, or a `cute::TiledMMA<...>`, whose parts the options replace.
    """
    mma = _cute.tiled_mma(_checked_text(atom, "an atom's id"))
    return Explanation(
        *_native.explain_mma(
            mma.atom,
            mma.atoms if atoms is None else _notation(atoms),
            mma.permutation if permutation is None else _notation(permutation),
            None if tile is None else _tile_extents(tile),
            _count(thread, "the thread"),
            None if target is None else _spelled(target),
        )
    )


def explain_atoms(name: str = "", *, target: Target | str | None = None) -> Explanation:
    """The atom with this id or CuTe name, or the list of those whose ids contain it."""
    spelled = None if target is None else _spelled(target)
    name = _cute.atom_id(_checked_text(name, "an atom's id"))
    return Explanation(*_native.explain_atoms(name, spelled))


def explain_targets(targets: Target | str | None = None) -> Explanation:
    """What these targets are, have and run on; without any, every known one."""
    return Explanation(*_native.explain_targets(None if targets is None else _spelled(targets)))
