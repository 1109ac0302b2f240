"""The state of a kernel while it is being written as C++. Primitives find it through `current`."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

from ._code import Block, identifier
from ._errors import Line

WARP = 32
WARPGROUP = 4  # warps
# Ids of named barriers from here to 15 are ours to hand out. 0 is the whole block's.
FIRST_OWN_BARRIER = 8
_MOST_STEPS = 50_000


class Role(NamedTuple):
    """The warps that run some code, or one thread of the first."""

    first: int
    stop: int
    one_thread: bool = False

    @property
    def threads(self) -> int:
        return 1 if self.one_thread else WARP * (self.stop - self.first)

    @property
    def is_warpgroups(self) -> bool:
        return not self.one_thread and self.first % WARPGROUP == self.stop % WARPGROUP == 0

    def __str__(self) -> str:
        return "one thread" if self.one_thread else f"warps {self.first} to {self.stop - 1}"


class Part(NamedTuple):
    """One entry of the SharedPlan."""

    name: str
    type: str
    bytes: int
    barriers: int  # pairs of them


class Program:
    call: Callable[[Any, list[Any], dict[str, Any]], Any]  # as kernel code calls

    def __init__(self, warps: int, cluster: int, line: Line) -> None:
        self.warps, self.cluster = warps, cluster
        self.calls = [line]  # the current line of each function that is being inlined
        self.block = self.body = Block(None, line)
        self.role = Role(0, warps)
        self.branches = 0  # how many run-time conditions and loops are open
        self.hint = "t"  # the Python name that the current expression is for
        self.definitions: dict[str, str] = {}
        self.externs: dict[str, None] = {}
        self.features: dict[str, tuple[str, list[Line]]] = {}
        self.captured: dict[tuple[int, str], tuple[Mapping[str, Any], object]] = {}
        self.parts: list[Part] = []
        self.prologue: list[str] = []
        self.epilogue: list[str] = []
        self.uses_warp = False
        self.calls_out = False  # to C++ or PTX that the user wrote
        self.siblings: list[tuple[Role, Block]] = []  # the latest run of disjoint roles
        self.registers: dict[int, int] = {}  # by warp
        self.cta_group: int | None = None
        self.tensor_columns = 0
        self._steps = 0
        self._barriers: dict[Role, int] = {}
        self._names = Counter[str]()

    @property
    def lines(self) -> list[Line]:
        return self.calls[::-1]

    @property
    def has_epilogue(self) -> bool:
        return self.cluster > 1 or self.tensor_columns > 0

    def step(self) -> None:
        self._steps += 1
        if self._steps > _MOST_STEPS:
            raise ValueError(f"a kernel has at most {_MOST_STEPS} statements once it is unrolled")

    def name(self, hint: str) -> str:
        """The underscore and number keep it apart from keywords, macros and the library."""
        base = identifier(hint)
        self._names[base] += 1
        return f"{base}_{self._names[base]}"

    def emit(self, statement: str) -> None:
        self.block.add(statement, self.calls[-1])

    def slot(self, head: str | None = None) -> Block:
        """A new block at this place."""
        block = Block(self.block, self.calls[-1], head)
        self.block.items.append(block)
        return block

    @contextmanager
    def inside(self, block: Block, *, is_branch: bool = True) -> Iterator[Block]:
        outer, self.block = self.block, block
        self.branches += is_branch
        yield block
        self.branches -= is_branch
        self.block = outer

    def define(self, kind: str, text: str, keyword: str = "using") -> str:
        """The name of a type or constant, which is declared once before the kernel."""
        declaration = f"{keyword} @ = {text};"
        if declaration not in self.definitions:
            self.definitions[declaration] = f"{kind}{len(self.definitions) + 1}"
        return self.definitions[declaration]

    def require(self, feature: str, what: str) -> None:
        self.features.setdefault(feature, (what, self.lines))

    def check_unconditional(self, what: str) -> None:
        if self.branches:
            raise ValueError(
                f"{what} is for the whole kernel: move it out of every run-time loop, "
                "condition and td.warps"
            )

    def check_one_thread(self, what: str) -> None:
        if not self.role.one_thread:
            raise ValueError(
                f"{what} is for one thread, but {self.role} run this line: put it under "
                "td.warps(..., one_thread=True)"
            )

    def place(self, what: str, type: str, bytes: int, barriers: int = 0) -> str:
        """Adds a part to shared memory, and returns the name of each thread's handle to it."""
        self.check_unconditional(what)
        self.parts.append(Part(self.name(self.hint), type, bytes, barriers))
        return self.parts[-1].name

    def thread_among(self, threads: int, what: str) -> str:
        """This thread's number in a group of so many. The current role is one or more groups."""
        role = self.role
        if role.threads % threads:
            raise ValueError(
                f"{what} is for {threads} threads, but {role.threads} run this line ({role})"
            )
        # The same in every role, so that a fragment can pass from one to another.
        return "threadIdx.x" if WARP * role.stop == threads else f"threadIdx.x % {threads}"

    def barrier(self) -> int:
        """The id of the named barrier that belongs to the current role."""
        if self.role.one_thread:
            raise ValueError("a barrier is for whole warps, but one thread runs this line")
        found = self._barriers.setdefault(self.role, FIRST_OWN_BARRIER + len(self._barriers))
        if found > 15:
            raise ValueError(f"at most {16 - FIRST_OWN_BARRIER} sets of warps can have a barrier")
        return found

    def use_tcgen05(self, cta_group: int | None = None) -> int:
        if cta_group is not None and self.cta_group not in (None, cta_group):
            raise ValueError(
                "a kernel's tcgen05 work is all by one block or all by pairs, not both"
            )
        self.cta_group = self.cta_group or cta_group
        if self.cta_group is None:
            raise ValueError("this needs a tcgen05 MMA: call td.tensor_memory first")
        if self.cta_group == 2 and self.cluster % 2:
            raise ValueError(
                f"a pair of blocks needs td.kernel(cluster=2), but the cluster is {self.cluster}"
            )
        return self.cta_group


ACTIVE: ContextVar[Program] = ContextVar("program")


def current() -> Program:
    program = ACTIVE.get(None)
    if program is None:
        raise RuntimeError("this works only in a function that has the decorator td.kernel")
    return program
