"""Where a thread is, the roles of warps, and barriers among them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from .._core import dsl as _native
from . import _numbers
from ._code import Block, call, clause
from ._program import FIRST_OWN_BARRIER, WARP, WARPGROUP, Role, current
from ._values import Scalar, constant, describe, fits, integer, is_dynamic, scalar

_REGISTERS = 65536  # of an SM


def block(axis: int = 0) -> Scalar:
    """This block's index along an axis of the grid."""
    axis = constant(axis, "the axis", 0, 2)
    bounds = 0, _native.largest_grid[axis] - 1
    return Scalar(f"int(blockIdx.{'xyz'[axis]})", "int", bounds, is_named=True)


def blocks(axis: int = 0) -> Scalar:
    """The grid's extent along an axis."""
    axis = constant(axis, "the axis", 0, 2)
    bounds = 1, _native.largest_grid[axis]
    return Scalar(f"int(gridDim.{'xyz'[axis]})", "int", bounds, is_named=True)


def thread() -> Scalar:
    """This thread's index in its block."""
    role = current().role
    return Scalar("int(threadIdx.x)", "int", (WARP * role.first, WARP * role.stop - 1))


def warp() -> Scalar:
    """This warp's index in its block."""
    program = current()
    program.uses_warp = True
    return Scalar("warp", "int", (program.role.first, program.role.stop - 1), is_named=True)


def cluster_rank() -> Scalar:
    """This block's index in its cluster."""
    size = current().cluster
    return Scalar("cluster_rank()", "int", (0, size - 1)) if size > 1 else scalar(0)


def cdiv(a: object, b: object) -> object:
    """Division rounded up. It works outside kernels too."""
    if not is_dynamic((a, b)):
        return -(-a // b)  # type: ignore[operator]
    top, bottom = integer(a, "the dividend"), integer(b, "the divisor").named("divisor")
    if bottom.low > 0:
        bias = _numbers.binary("-", bottom, 1) if is_dynamic(b) else bottom.low - 1
        return _numbers.binary("//", _numbers.binary("+", top, bias), bottom)
    return _numbers.unary("-", _numbers.binary("//", _numbers.unary("-", top), bottom))


class Warps(NamedTuple):
    role: Role
    registers: int | None

    @contextmanager
    def entered(self) -> Iterator[None]:
        program, role = current(), self.role
        outer = program.role
        if outer.one_thread or not outer.first <= role.first < role.stop <= outer.stop:
            raise ValueError(f"{Role(*role[:2])} must be among those that run this line: {outer}")
        tests = [f"{warp()} >= {role.first}"] * (role.first > outer.first)
        tests += [f"{warp()} < {role.stop}"] * (role.stop < outer.stop)
        change = self._change_registers() if self.registers else None
        body = program.slot(clause("if", " && ".join(tests) or "true"))
        before = program.siblings
        if any(other.first < role.stop and role.first < other.stop for other, _ in before):
            before = []
        body.after = before[-1][1] if before else None
        program.role, program.siblings = role, []
        with program.inside(body):
            if change:
                program.emit(change)
            with program.inside(self._elect()):
                yield
            if role.one_thread:
                program.emit("__syncwarp();")
        program.role, program.siblings = outer, [*before, (role, body)]

    def _elect(self) -> Block:
        first = f"{warp()} == {self.role.first} && " * (self.role.stop - self.role.first > 1)
        return current().slot(f"if ({first}dsl::one_lane())" if self.role.one_thread else None)

    def _change_registers(self) -> str:
        program, (first, stop, _), count = current(), self.role, self.registers or 0
        program.check_unconditional("`registers`")
        program.require("setmaxnreg", "`registers`")
        if first % WARPGROUP or stop % WARPGROUP or program.warps % WARPGROUP or count % 8:
            raise ValueError("`registers` is a multiple of 8, and needs whole groups of 4 warps")
        if any(index in program.registers for index in range(first, stop)):
            raise ValueError("`registers` has been set for one of these warps already")
        program.registers |= dict.fromkeys(range(first, stop), count)
        return f"{'grow' if count > first_registers() else 'shrink'}_registers<{count}>();"


def first_registers() -> int:
    """What each thread starts with in a kernel that changes its registers."""
    return min(_REGISTERS // (WARP * current().warps) // 8 * 8, 256)


def check_registers() -> None:
    """A warp that asks for more than the others give up would wait for ever."""
    program, start = current(), first_registers()
    wanted = sum(program.registers.get(index, start) for index in range(program.warps))
    if wanted > start * program.warps:
        raise ValueError(
            f"the warps ask for {WARP * wanted} registers of {WARP * start * program.warps}: each "
            f"thread starts with {start}, so some must take fewer for others to take more"
        )


def warps(
    first: int, stop: int, *, registers: int | None = None, one_thread: bool = False
) -> Warps:
    """`with td.warps(first, stop):` is code for those warps only, or for one thread of the first.

    `registers` is how many each of their threads has from then on.
    """
    first = constant(first, "the first warp", 0, current().warps - 1)
    role = Role(first, constant(stop, "`stop`", first + 1, current().warps), bool(one_thread))
    return Warps(role, None if registers is None else constant(registers, "`registers`", 24, 256))


def _named_barrier(function: str, id: object, threads: object) -> None:
    program, number = current(), integer(id, "a barrier's id")
    count = constant(threads, "the number of threads", WARP, WARP * program.warps)
    if count % WARP or program.role.one_thread:
        raise ValueError("a barrier is for whole warps")
    if not fits(number.bounds, (1, FIRST_OWN_BARRIER - 1)):
        raise ValueError(
            f"a barrier's id must be from 1 to {FIRST_OWN_BARRIER - 1}, but this one may be from "
            f"{number.low} to {number.high}"
        )
    program.emit(f"{call(function, number, count)};")


def sync(id: object = None, threads: int | None = None) -> None:
    """Waits for all the warps that run this line, or for `threads` at the barrier with this id."""
    program = current()
    if id is not None or threads is not None:
        _named_barrier("sync_threads", id, threads)
    elif program.role == Role(0, program.warps):
        program.emit("__syncthreads();")
    else:
        program.emit(f"sync_threads({program.barrier()}, {program.role.threads});")


def arrive(id: object, threads: int) -> None:
    """Counts this warp at a barrier of `sync`, and goes on."""
    _named_barrier("arrive_threads", id, threads)


def sync_cluster() -> None:
    """Waits for every thread of the cluster."""
    program = current()
    if program.role != Role(0, program.warps):
        raise ValueError(f"all warps must reach sync_cluster, but {program.role} run this line")
    program.emit("cluster_sync();" if program.cluster > 1 else "__syncthreads();")


def shuffle(value: object, lane: object) -> Scalar:
    """The `value` of a lane of this warp, counted modulo 32. The whole warp calls it."""
    current().thread_among(WARP, "shuffle")
    if not isinstance(value, Scalar):
        raise TypeError(f"shuffle needs a run-time number, but got {describe(value)}")
    code = call("__shfl_sync", "~0u", value, integer(lane, "the lane").cast("int"))
    return Scalar(call(value.type, code), value.type, value.bounds).named()
