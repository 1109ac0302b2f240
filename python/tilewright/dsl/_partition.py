"""Which thread holds which element of a tile."""

import math
import re
from collections.abc import Callable
from functools import cached_property, reduce
from operator import or_
from typing import Any

from ..layout import Layout
from ._program import WARP, current
from ._values import constant, describe

Pair = tuple[int, int]
_LARGEST_EXTENT = 1 << 15
_MOST_VALUES = 1024


def pair(value: object, what: str) -> Pair:
    if not isinstance(value, tuple | list) or len(value) != 2:
        raise TypeError(f"{what} must be (rows, columns), but is {describe(value)}")
    rows, columns = (constant(x, f"an extent of {what}", 1, _LARGEST_EXTENT) for x in value)
    return rows, columns


def _leaves(tree: Any) -> list[int]:
    return [tree] if isinstance(tree, int) else [x for mode in tree for x in _leaves(mode)]


def _grid_layout(shape: Pair, threads: Pair, block: Pair) -> Layout:
    (rows, columns), (down, across), (height, width) = shape, threads, block
    step = down * height, across * width
    if rows % step[0] or columns % step[1]:
        raise ValueError(f"the shape is {shape}, but must be a multiple of threads x block, {step}")
    return Layout(
        ((across, down), (width, height, rows // step[0], columns // step[1])),
        ((width * rows, height), (rows, 1, step[0], step[1] * rows)),
    )


class Partition:
    """Deals out a tile of `shape`.

    `threads` is a row-major grid of threads. Each takes a `block` of elements, and the grid then
    repeats. It may instead be a Layout from (thread, value) to `row + rows * column`.
    """

    shape: Pair

    def __init__(self, shape: Pair, threads: Pair | Layout, block: Pair = (1, 1)) -> None:
        self.shape = pair(shape, "the shape")
        if not isinstance(threads, Layout):
            threads = _grid_layout(self.shape, pair(threads, "threads"), pair(block, "the block"))
        elif threads.rank != 2 or not re.fullmatch(r"[\d(),:]+", str(threads)):
            raise ValueError(
                f"the layout {threads} must map (thread, value) with no swizzle or negative stride"
            )
        elif block != (1, 1):
            raise ValueError("a layout says all that a thread holds: leave `block` out")
        self._layout, self._text = threads, str(threads)
        self._spell: Callable[[], str] = lambda: current().define(
            "partition",
            f'{{"{self._layout}"_layout, {self.shape[0]}, {self.shape[1]}}}',
            "constexpr Partition",
        )

    def __repr__(self) -> str:
        return f"{self.shape[0]} x {self.shape[1]} as {self._text}"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Partition) and repr(self) == repr(other)

    def __hash__(self) -> int:
        return hash(repr(self))

    @property
    def threads(self) -> int:
        return len(self._places[0])

    def reduced(self, axis: int, *, across_threads: bool = True) -> "Partition":
        """The partition of what `sum`, `max` and `reduce` give with these arguments."""
        axis = constant(axis, "the axis", -2, 1) % 2
        threads, values = self._places
        sharers = {x: i for i, x in enumerate(dict.fromkeys(place[axis] for place in threads))}

        def moved(place: Pair, index: int) -> Pair:
            return (place[0], index) if axis else (index, place[1])

        per = f"Per::{'row' if axis else 'column'}, {str(bool(across_threads)).lower()}"
        other = object.__new__(Partition)
        other.shape = moved(self.shape, 1 if across_threads else len(sharers))
        other._text = (
            f"{self._text} reduced along axis {axis}{' in each thread' * (not across_threads)}"
        )
        other._places = (
            [moved(place, 0 if across_threads else sharers[place[axis]]) for place in threads],
            list(dict.fromkeys(moved(place, 0) for place in values)),
        )
        other._spell = lambda: current().define(
            "partition", f"detail::reduced({self._spell()}, {per})", "constexpr Partition"
        )
        return other

    @cached_property
    def _places(self) -> tuple[list[Pair], list[Pair]]:
        """Each thread's first element, and the steps from there to each of its values."""
        shape: Any = self._layout.shape
        stride: Any = self._layout.stride
        tables = []
        for mode, what in enumerate(("threads", "values in each thread")):
            if (size := math.prod(_leaves(shape[mode]))) > _MOST_VALUES:
                raise ValueError(f"{self} has {size} {what}, but a fragment has at most 1024")
            offsets = [0]
            for extent, step in zip(_leaves(shape[mode]), _leaves(stride[mode]), strict=True):
                offsets = [x + digit * step for digit in range(extent) for x in offsets]
            tables.append([divmod(offset, self.shape[0])[::-1] for offset in offsets])
        for axis, extent in enumerate(self.shape):
            if sum(max(place[axis] for place in table) for table in tables) >= extent:
                raise ValueError(f"{self} steps past the tile's last {('row', 'column')[axis]}")
        return tables[0], tables[1]


def broadcasts(source: Partition, target: Partition) -> bool:
    """Whether a thread has in `source` each of its elements of `target`, or its row or column."""
    if any(own not in (1, other) for own, other in zip(source.shape, target.shape, strict=True)):
        return False
    rows, columns = source.shape
    threads, values = ([(r % rows, c % columns) for r, c in table] for table in target._places)
    return threads == source._places[0] and set(values) <= set(source._places[1])


def reduces_in_warps(partition: Partition, axis: int) -> bool:
    """Whether shuffles can join the threads that share a row or a column."""
    sharers: dict[int, int] = {}
    for thread, place in enumerate(partition._places[0]):
        sharers.setdefault(place[axis], thread)
    lanes = reduce(or_, sharers.values())
    whole = lanes == 0 or partition.threads % WARP == 0
    return lanes < WARP and len(sharers) == 1 << lanes.bit_count() and whole
