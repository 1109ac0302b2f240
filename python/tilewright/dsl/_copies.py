"""Copies of whole tiles among tensors, shared memory and fragments."""

from ._code import call
from ._fragments import Fragment, checked_fragment, checked_partition, thread_of
from ._partition import Partition
from ._program import WARP, current
from ._shared import SharedTile, checked_tile
from ._tensors import Place, checked_place
from ._tiles import Tile
from ._values import constant, stored


def _check_shape(partition: Partition, tile: Tile) -> None:
    if partition.shape != tile.shape:
        raise ValueError(f"the shapes differ: the partition is {partition}, and the tile {tile}")
    if partition.threads % WARP:
        raise ValueError(f"whole warps move a shared tile, but the partition is {partition}")


def _window(place: Place, partition: Partition, is_written: bool) -> str:
    if place._tensor._element.bits < 8:
        raise TypeError("4-bit elements move between tensors and fragments through a shared tile")
    return place._window(partition.shape, is_written)


def load(partition: Partition, source: Place | SharedTile, other: object = 0) -> Fragment:
    """Reads a shared tile, or a `tensor.tile(...)` with `other` outside the tensor."""
    thread = thread_of(checked_partition(partition))
    if isinstance(source, SharedTile):
        _check_shape(partition, tile := checked_tile(source))
        code = call(f"load_fragment<{partition._spell()}>", source, thread)
        return Fragment(code, tile._element, partition).named()
    result = Fragment("", checked_place(source)._tensor._element, partition)
    window, outside = _window(source, partition, False), stored(other, result._element)
    result.code = call(f"dsl::load_window<{result.cpp_type()}>", window, thread, outside)
    return result.named()


def store(
    target: Place | SharedTile,
    fragment: Fragment,
    *,
    via: SharedTile | None = None,
    add: bool = False,
) -> None:
    """Converts a fragment, and writes it to a shared tile or to a `tensor.tile(...)`.

    `via` is a shared tile to pass it through, for TMA to store. If that has fewer columns, it takes
    several rounds. With `add`, TMA adds to the tensor atomically.
    """
    partition = checked_fragment(fragment).partition
    thread = thread_of(partition)
    if via is not None:
        statement = _store_via(checked_place(target), fragment, via, bool(add))
    elif add:
        raise ValueError("only TMA adds a tile: pass a shared tile as `via`")
    elif isinstance(target, SharedTile):
        _check_shape(partition, tile := checked_tile(target))
        statement = call("store_fragment", target, thread, fragment.to(tile.dtype))
    else:
        window = _window(checked_place(target), partition, True)
        statement = call("store_tile", window, thread, fragment.to(target._tensor.dtype))
    current().emit(f"{statement};")


def _store_via(target: Place, fragment: Fragment, via: SharedTile, add: bool) -> str:
    program, tile, partition = current(), checked_tile(via), fragment.partition
    (rows, columns), values = partition.shape, partition._places[1]
    rounds = columns // tile.shape[1]
    if tile.major != "k" or tile.shape[0] != rows or columns % tile.shape[1]:
        raise ValueError(
            f"`via` must be K-major, with {rows} rows and a divisor of {columns} columns, but is "
            f"{tile}"
        )
    first = values[: len(values) // rounds]
    if values != [(r, c + i * tile.shape[1]) for i in range(rounds) for r, c in first]:
        raise ValueError(f"{tile} does not cut every thread's values alike in {partition}")
    if program.role.threads != partition.threads:
        raise ValueError(
            f"a store by TMA is for the fragment's {partition.threads} threads, but "
            f"{program.role.threads} run this line ({program.role})"
        )
    if add and tile._element.ptx not in ("f32", "bf16", "f16", "s32"):
        raise TypeError(f"TMA adds float32, bfloat16, float16 and int32, but not {tile._element}")
    if not (tile._element.is_real and fragment._element.is_real):  # the library converts floats
        fragment = fragment.to(tile.dtype)
    place = target._mapped(tile, partition.shape, is_target=True)
    function = "store_fragment<StoreMode::add>" if add else "store_fragment"
    return call(function, place, thread_of(partition), fragment, via, program.barrier())


def copy_async(target: SharedTile, source: Place) -> None:
    """The threads that run this line start to copy a tile by cp.async, with zeros outside."""
    program, tile = current(), checked_tile(target)
    program.require("cp_async", "td.copy_async")
    checked_place(source)._argument(tile)._is_copied_async = True
    threads = program.role.threads
    arguments = target, source._window(tile._box_grid), program.thread_among(threads, "the copy")
    program.emit(f"{call(f'dsl::copy_async<{threads}>', *arguments)};")


def commit_copies() -> None:
    """Closes this thread's `copy_async`s so far into a group."""
    current().require("cp_async", "td.commit_copies")
    current().emit("cp_async_commit();")


def wait_copies(pending: int = 0) -> None:
    """Waits until at most this thread's newest `pending` groups are unfinished."""
    current().require("cp_async", "td.wait_copies")
    current().emit(f"cp_async_wait<{constant(pending, '`pending`', 0, 63)}>();")


def fence_async_proxy() -> None:
    """Orders ordinary accesses to shared memory before those of TMA, wgmma and tcgen05."""
    current().require("cp_async_bulk", "td.fence_async_proxy")
    current().emit("fence_async_proxy();")
