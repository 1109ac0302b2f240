"""The tensor cores: mma.sync, wgmma, and tcgen05 with its tensor memory."""

from ..layout import Layout
from . import _numbers
from ._code import call
from ._fragments import Fragment, checked_fragment, thread_of
from ._partition import Partition
from ._program import current
from ._shared import Barrier, Ring, SharedTile
from ._tiles import Mma, Tile, round_up
from ._values import Value, constant, describe

TENSOR_COLUMNS = 512


def _checked_mma(mma: object) -> Mma:
    if not isinstance(mma, Mma):
        raise TypeError(f"expected a td.Mma, but got {describe(mma)}")
    current().require(mma._atom["feature"], f"the atom {mma._atom['id']}")
    return mma


def _check_warpgroups(what: str) -> None:
    if not (role := current().role).is_warpgroups:
        raise ValueError(
            f"{what} is for groups of 4 warps that start at a multiple of 4, but this line is for "
            f"{role}"
        )


class TensorAccumulator(Value):
    """One block's 128 rows of a tcgen05 MMA's sums."""

    is_everywhere = True

    def __init__(self, mma: Mma) -> None:
        program, (_, n, k) = current(), mma.shape
        program.check_unconditional("td.tensor_memory")
        self.code, self._mma = program.name(program.hint), mma
        own = mma
        if program.use_tcgen05(mma._cta_group) == 2:
            own = Mma(mma._atom["id"].replace("2cta_m256", "1cta_m128"), (128, n, k))
        self._type = f"TensorAccumulator<{own._spell()}>"
        program.prologue.append(
            f"const {self._type} {self}{{tensor_address + {program.tensor_columns}}};"
        )
        # As TensorAccumulator::columns, which has room for the metadata or the scales.
        program.tensor_columns += round_up(n, 16) + sum(
            round_up(x.shape[1], 16) if isinstance(x, Tile) else x._bytes // 128
            for x in mma.tiles[2:]
        )
        if program.tensor_columns > TENSOR_COLUMNS:
            raise ValueError(
                f"the accumulators need {program.tensor_columns} columns of tensor memory, but "
                f"there are {TENSOR_COLUMNS}"
            )

    def description(self) -> str:
        return f"tensor memory for {self._mma}"

    def load(self) -> Fragment:
        """The finished sums. Four warps call it, and each thread gets one row."""
        _check_warpgroups("reading tensor memory")
        shape = (128, self._mma.shape[1])
        rows = Partition(shape, Layout(shape, (1, 128)))
        rows._spell = lambda: f"{self._type}::by_rows"
        return Fragment(call("load_fragment", self, thread_of(rows)), self._mma._sums, rows).named()


def tensor_memory(mma: Mma) -> TensorAccumulator:
    """An accumulator for a tcgen05 MMA. It is allocated for as long as the kernel runs."""
    if _checked_mma(mma)._instruction != "tcgen05":
        raise TypeError(f"{mma} accumulates in registers: use td.full(mma.c, 0)")
    return TensorAccumulator(mma)


def _operand(mma: Mma, index: int, given: object) -> Value:
    more = ["the metadata"] if "chunk" in mma._atom else ["A's scales", "B's scales"]
    name, wanted = ("A", "B", *more)[index], mma.tiles[index]
    # The metadata is where the sums are.
    if isinstance(wanted, Tile) and mma._atom["storage"]["abc"[index]] == "registers":
        partition = getattr(mma, ("a", "b", "metadata")[index])
        if isinstance(given, Fragment):
            if given.dtype != wanted.dtype or given.shape != wanted.shape:
                raise TypeError(
                    f"{name} must be {wanted._element}, {partition}, but is {describe(given)}"
                )
            return given.to(wanted.dtype, partition)
        if isinstance(given, SharedTile) and isinstance(given._type, Tile):
            wanted = Tile(wanted.dtype, wanted.shape, given._type.major)  # loads can transpose
    if not isinstance(given, SharedTile) or given._type != wanted:
        raise TypeError(f"{name} of {mma} must be {wanted}, but is {describe(given)}")
    return given


def _check_accumulator(mma: Mma, accumulator: object) -> None:
    if mma._instruction == "tcgen05":
        if not isinstance(accumulator, TensorAccumulator) or accumulator._mma != mma:
            raise TypeError(
                f"the accumulator must be tensor memory for {mma}, but is {describe(accumulator)}"
            )
        return
    sums = checked_fragment(accumulator)
    if sums._element != mma._sums or sums.partition != mma.c:
        raise TypeError(f"the accumulator must be {mma._sums}, {mma.c}, but is {describe(sums)}")
    if not sums.is_named:
        raise TypeError("td.mma changes its accumulator: assign the fragment to a name first")
    if sums.twin:
        raise TypeError(
            f"the accumulator was also called `{sums.twin}` before a run-time loop or condition, "
            "and td.mma cannot change both: give one of them a `.clone()`"
        )


def mma(mma: Mma, accumulator: object, *operands: object, add: object = True) -> None:
    """Adds A * B to the accumulator, or with `add=False` overwrites it.

    The operands are A and B, and then the metadata or the scales if the atom has them. mma.sync
    has finished on return, wgmma after `wait_mma`, and tcgen05 when its `commit` arrives.
    """
    program, count = current(), len(_checked_mma(mma).tiles)
    if len(operands) != count:
        raise TypeError(f"{mma} takes {count} operands, but got {len(operands)}")
    _check_accumulator(mma, accumulator)
    arguments: list[object] = [_operand(mma, *each) for each in enumerate(operands)]
    if mma._instruction == "tcgen05":
        program.check_one_thread("a tcgen05 MMA")
    else:
        arguments.append(program.thread_among(mma.threads, str(mma)))
    if mma._instruction == "wgmma":
        _check_warpgroups("wgmma")
    function = f"{'dsl::pair_mma' if mma._cta_group == 2 else 'mma'}<{mma._spell()}>"
    program.emit(f"{call(function, accumulator, *arguments, _numbers.truth(add))};")


def wait_mma(pending: int, *accumulators: Fragment) -> None:
    """Waits until at most the newest `pending` wgmma calls are unfinished.

    Pass the accumulators that are then complete, so that the compiler does not read them sooner.
    """
    current().require("wgmma", "td.wait_mma")
    _check_warpgroups("td.wait_mma")
    if not all(checked_fragment(each).is_named for each in accumulators):
        raise TypeError("td.wait_mma takes the accumulators themselves, not expressions of them")
    function = f"mma_wait<{constant(pending, '`pending`', 0, 7)}>"
    current().emit(f"{call(function, *accumulators)};")


def commit(target: Ring | Barrier) -> None:
    """Once this thread's tcgen05 MMAs finish, releases a ring's stage or arrives at a barrier.

    For a pair, it does so in both blocks.
    """
    program = current()
    cta_group = program.use_tcgen05()
    program.check_one_thread("td.commit")
    if not isinstance(target, Ring | Barrier):
        raise TypeError(f"td.commit takes a ring or a barrier, but got {describe(target)}")
    if isinstance(target, Ring) and (target._is_multicast or target._is_pair != (cta_group == 2)):
        raise ValueError(f"this MMA's ring needs pair={cta_group == 2}, and no multicast")
    barrier = f"{target}.release_barrier()" if isinstance(target, Ring) else target
    program.emit(f"dsl::commit<{cta_group}>({barrier});")
