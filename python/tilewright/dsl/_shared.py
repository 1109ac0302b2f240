"""Shared memory: tiles, arrays, rings and barriers."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch

from ._code import bare, call
from ._elements import element_of
from ._partition import Pair
from ._program import WARP, current
from ._tensors import Tensor, checked_place
from ._tiles import Scales, Tile, round_up
from ._values import Scalar, Value, constant, describe, integer, loaded, stored

ALIGNMENT = 1024  # of every part of a SharedPlan
_MOST_STAGES = 64
_MOST_ARRIVALS = 1024 * 8


class SharedTile(Value):
    """A tile in shared memory. Indexing reads and writes single elements."""

    def __init__(self, code: str, type: Tile | Scales, *, is_named: bool = True) -> None:
        self.code, self._type, self.is_named = code, type, is_named

    @property
    def shape(self) -> Pair:
        return self._type.shape

    def description(self) -> str:
        return f"{self._type} in shared memory"

    def cpp_type(self) -> str:
        return self._type._spell()

    def _tile(self) -> Tile:
        if not isinstance(self._type, Tile):
            raise TypeError("only td.mma reads block scales from shared memory")
        return self._type

    def _lvalue(self, index: object) -> str:
        if not isinstance(index, tuple) or len(index) != 2 or self._tile()._element.bits < 8:
            raise IndexError("a tile takes [row, column], if its elements are whole bytes")
        return call("dsl::element", self, *(integer(x, "an index") for x in index))

    def __getitem__(self, index: object) -> Scalar:
        return loaded(self._lvalue(index), self._tile()._element).named()

    def __setitem__(self, index: object, value: object) -> None:
        current().emit(f"{self._lvalue(index)} = {bare(stored(value, self._tile()._element))};")


class Stages(Value):
    is_everywhere = True

    def __init__(self, tile: Tile, count: int) -> None:
        type = f"dsl::SharedStages<{tile._spell()}, {count}>"
        self.code = current().place("td.shared", type, count * round_up(tile._bytes, ALIGNMENT))
        self._tile = tile

    def description(self) -> str:
        return f"stages of {self._tile}, which take an index"

    def __getitem__(self, stage: object) -> SharedTile:
        code = f"{self}[{bare(integer(stage, 'a stage').code)}]"
        return SharedTile(code, self._tile, is_named=False)


def checked_tile(tile: object) -> Tile:
    if not isinstance(tile, SharedTile):
        raise TypeError(f"expected a tile in shared memory, but got {describe(tile)}")
    return tile._tile()


def shared(tile: Tile, stages: int | None = None) -> SharedTile | Stages:
    """A tile in shared memory, or so many `stages` of it, which take a run-time index."""
    if not isinstance(tile, Tile):
        raise TypeError(f"td.shared takes a td.Tile, but got {describe(tile)}")
    if stages is not None:
        return Stages(tile, constant(stages, "`stages`", 1, _MOST_STAGES))
    result = SharedTile(current().place("td.shared", tile._spell(), tile._bytes), tile)
    result.is_everywhere = True
    return result


def shared_array(dtype: torch.dtype, shape: int | tuple[int, ...]) -> Tensor:
    """A row-major tensor in shared memory."""
    program, element = current(), element_of(dtype)
    given = shape if isinstance(shape, tuple | list) else (shape,)
    extents = [constant(extent, "an extent", 1, 1 << 18) for extent in given]
    if element.bits < 8:
        raise TypeError("an array's elements must be whole bytes")
    count = math.prod(extents)
    type = f"dsl::SharedArray<{element.cpp}, {count}>"
    part = program.place("td.shared_array", type, count * element.bits // 8)
    strides = ", ".join(str(math.prod(extents[axis + 1 :])) for axis in range(len(extents)))
    name, sizes = program.name(program.hint), ", ".join(map(str, extents))
    program.prologue.append(
        f"const dsl::Tensor<{element.cpp}, {len(extents)}> "
        f"{name}{{{part}.data(), {{{strides}}}, {{{sizes}}}}};"
    )
    return Tensor(name, element, extents)


class Multicast(NamedTuple):
    tile: Tile


def multicast(tile: Tile) -> Multicast:
    """Marks a ring's tile that every block of the cluster fills from the same place."""
    if not isinstance(tile, Tile):
        raise TypeError(f"td.multicast takes a td.Tile, but got {describe(tile)}")
    return Multicast(tile)


class Ring(Value):
    is_everywhere = True

    def __init__(
        self, stages: int, tiles: Sequence[Tile | Scales | Multicast], consumers: int, pair: bool
    ) -> None:
        program = current()
        program.require("tma", "td.ring")
        stages = constant(stages, "`stages`", 1, _MOST_STAGES)
        consumers = constant(consumers, "`consumers`", 1, 1 if pair else WARP * program.warps)
        self._tiles = [x.tile if isinstance(x, Multicast) else x for x in tiles]
        kinds = Tile if pair else Tile | Scales
        if not 1 <= len(tiles) <= 4 or not all(isinstance(x, kinds) for x in self._tiles):
            given = ", ".join(map(describe, self._tiles)) or "none"
            raise TypeError(f"a ring takes one to four td.Tile, but got {given}")
        common = sum(isinstance(x, Multicast) << index for index, x in enumerate(tiles))
        self._is_pair, self._is_multicast = bool(pair), common > 0 and program.cluster > 1
        if self._is_multicast and consumers % WARP:
            raise ValueError(f"multicast needs whole warps of consumers, but got {consumers}")
        if pair:
            program.use_tcgen05(2)
            program.require("tma_cta_group_2", "a ring for a pair")
            kind = f"dsl::PairRing<{stages}"
        elif self._is_multicast:
            kind = f"dsl::MulticastRing<{stages}, {consumers}, {program.cluster}, {common}"
        else:
            kind = f"TileRing<{stages}, {consumers}"
        type = f"{kind}, {', '.join(tile._spell() for tile in self._tiles)}>"
        size = stages * sum(round_up(tile._bytes, ALIGNMENT) for tile in self._tiles)
        self.code = program.place("td.ring", type, size, stages)
        if pair:
            program.epilogue.append(f"{self}.drain();")

    def description(self) -> str:
        return "a ring"

    def fill(self, *sources: object) -> None:
        """One thread waits for a free stage, and starts to load a source into each tile."""
        current().check_one_thread("fill")
        if len(sources) != len(self._tiles):
            raise TypeError(
                f"the ring has {len(self._tiles)} tiles, but got {len(sources)} sources"
            )
        places = [
            place._mapped(tile, tile._box_grid) if isinstance(tile, Tile) else place._scales(tile)
            for place, tile in zip(map(checked_place, sources), self._tiles, strict=True)
        ]
        current().emit(f"{call(f'{self}.fill', *places)};")

    def wait(self) -> SharedTile | tuple[SharedTile, ...]:
        """Waits for the next stage, and returns its tile or its tiles."""
        program = current()
        stage = program.name("stage")
        program.emit(f"const auto {stage} = {self}.wait();")
        if len(self._tiles) == 1:
            return SharedTile(stage, self._tiles[0])
        return tuple(SharedTile(f"{stage}.{'abcd'[i]}", x) for i, x in enumerate(self._tiles))

    def release(self) -> None:
        """Gives back the oldest stage that this thread holds."""
        if self._is_pair:
            raise TypeError("a pair's stage is given back by td.commit(ring)")
        if self._is_multicast:
            current().thread_among(WARP, "releasing a multicast stage")
        current().emit(f"{self}.release();")


def ring(
    stages: int, *tiles: Tile | Scales | Multicast, consumers: int, pair: bool = False
) -> Ring:
    """Stages of up to four tiles, which one thread fills in order by TMA.

    `consumers` threads each wait for them and release them in that order.

    With `pair`, it feeds a tcgen05 MMA by two blocks. Both fill it, and the even one consumes.
    """
    return Ring(stages, tiles, consumers, pair)


class Barrier(Value):
    is_everywhere = True

    def __init__(self, arrivals: int) -> None:
        current().require("clusters", "td.barrier")
        type = f"dsl::PhaseBarrier<{constant(arrivals, '`arrivals`', 1, _MOST_ARRIVALS)}>"
        self.code = current().place("td.barrier", type, 0, 1)

    def description(self) -> str:
        return "a barrier"

    def arrive(self, block: int | None = None) -> None:
        """Counts this thread here, or at the barrier of the cluster's block with this rank."""
        if block is None:
            current().emit(f"{self}.arrive();")
        else:
            rank = constant(block, "the block's rank", 0, current().cluster - 1)
            current().emit(f"detail::arrive_at({self}, {rank});")

    def wait(self) -> None:
        """Waits for the end of the first phase that this thread has not waited for."""
        current().emit(f"{self}.wait();")


def barrier(arrivals: int = 1) -> Barrier:
    """An mbarrier, each of whose phases ends after so many `arrivals`."""
    return Barrier(arrivals)
