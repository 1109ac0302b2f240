"""Fragments: each thread's share of a tile, in registers."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import torch

from . import _numbers
from ._code import Block, bare, call
from ._elements import BY_CPP, Element, element_of
from ._partition import Pair, Partition, broadcasts, reduces_in_warps
from ._program import current
from ._values import Scalar, Value, constant, describe, is_number, loaded, scalar, stored

Function = Callable[..., object]


class Fragment(Value):
    """Operators and `math`'s functions work on each element, and broadcast rows and columns."""

    qualifier = ""  # td.mma changes it
    twin: str | None = None  # another name for the fragment that this is a copy of

    def __init__(self, code: str, element: Element, partition: Partition) -> None:
        self.code, self.is_named, self._element, self.partition = code, False, element, partition

    @property
    def dtype(self) -> torch.dtype:
        return self._element.dtype

    @property
    def shape(self) -> Pair:
        return self.partition.shape

    def description(self) -> str:
        return f"a fragment of {self._element}, {self.partition}"

    def cpp_type(self) -> str:
        return f"Fragment<{self._element.cpp}, {self.partition._spell()}>"

    def clone(self) -> "Fragment":
        return Fragment(self.code, self._element, self.partition)

    def to(self, dtype: torch.dtype, partition: Partition | None = None) -> "Fragment":
        """The same elements as `dtype`, in a partition that gives them to the same threads."""
        element, result = element_of(dtype), self
        partition = self.partition if partition is None else checked_partition(partition)
        check_broadcast(self, partition)
        if element != self._element and not (element.is_real and self._element.is_real):
            result = _map(lambda x: x, [self], element)
        return result._reordered(element, partition)

    def _reordered(self, element: Element, partition: Partition) -> "Fragment":
        if self._element == element and partition._spell() == self.partition._spell():
            return self
        converter = f"convert<{element.cpp}, {partition._spell()}>"
        return Fragment(call(converter, self), element, partition)

    def sum(self, axis: int, *, across_threads: bool = True) -> "Fragment":
        """Integers add up in 64 bits."""
        terms = self if self._element.is_real else self.to(torch.int64)
        return terms.reduce(_ADD, axis, across_threads=across_threads)

    def max(self, axis: int, *, across_threads: bool = True) -> "Fragment":
        return self.reduce(maximum, axis, across_threads=across_threads)

    def reduce(self, function: Function, axis: int, *, across_threads: bool = True) -> "Fragment":
        """Combines along `axis`, which stays with an extent of 1.

        With `across_threads=False` it keeps one result for each thread along the axis. A loop can
        combine those with no shuffle, and reduce them once at its end.
        """
        axis = constant(axis, "the axis", -2, 1) % 2
        element = BY_CPP[self._element.number if self._element.number != "bool" else "int"]
        if across_threads:
            current().thread_among(self.partition.threads, "the fragment")
            if not reduces_in_warps(self.partition, axis):
                raise ValueError(
                    f"the threads along axis {axis} of {self.description()} must be lanes of one "
                    "warp: pass across_threads=False, and combine the results in shared memory"
                )
        if function is maximum or (function is _ADD and element.is_real):
            combine = "Maximum{}" if function is maximum else "Plus{}"
        else:
            combine, _ = device_lambda(function, [loaded("", element)] * 2, element)
        name = f"reduce{'' if across_threads else '_in_thread'}<Per::{'row' if axis else 'column'}>"
        result = self.partition.reduced(axis, across_threads=across_threads)
        return Fragment(call(name, self.to(element.dtype), combine), element, result)


_ADD = partial(_numbers.binary, "+")


def checked_partition(partition: object) -> Partition:
    if not isinstance(partition, Partition):
        raise TypeError(f"expected a td.Partition or an Mma's `c`, but got {describe(partition)}")
    current().thread_among(partition.threads, "the partition")
    return partition


def checked_fragment(fragment: object) -> Fragment:
    if not isinstance(fragment, Fragment):
        raise TypeError(f"expected a fragment, but got {describe(fragment)}")
    return fragment


def thread_of(partition: Partition) -> str:
    return current().thread_among(partition.threads, "the fragment")


def check_broadcast(fragment: Fragment, partition: Partition) -> None:
    if not broadcasts(fragment.partition, partition):
        raise ValueError(
            "these partitions differ in shape, or give the same elements to different threads: "
            "store one fragment to a shared tile, and load it with the other's partition\n"
            f"  one is   {fragment.partition}\n  other is {partition}"
        )


def device_lambda(
    function: Function, kinds: Sequence[Scalar], element: Element | None = None
) -> tuple[str, Element]:
    """A C++ function of numbers like `kinds`, and the type of its result."""
    program = current()
    parameters = [kind.called(program.name("x")) for kind in kinds]
    with program.inside(Block(program.block, program.calls[-1])) as body:
        result = program.call(function, list(parameters), {})
    if not is_number(result):
        raise TypeError(f"the function must return a number, but returned {describe(result)}")
    element = element or BY_CPP[scalar(result).type]
    head = f"[&]({', '.join(f'{p.type} {p}' for p in parameters)})"
    statement = f"return {bare(stored(result, element))};"
    if body.is_empty():
        return f"{head} {{ {statement} }}", element
    name = program.name("function")
    body.head, body.tail = f"const auto {name} = {head}", ";"
    body.add(statement)
    program.block.items.append(body)
    return name, element


def _widest(operands: Sequence[object]) -> Partition:
    fragments = [x for x in operands if isinstance(x, Fragment)]
    partition = max((x.partition for x in fragments), key=lambda p: math.prod(p.shape))
    for fragment in fragments:
        check_broadcast(fragment, partition)
    return partition


def _map(function: Function, operands: Sequence[object], element: Element | None) -> Fragment:
    partition = _widest(operands)
    fragments = [x for x in operands if isinstance(x, Fragment)]
    operands = [x.named("x") if isinstance(x, Scalar) else x for x in operands]

    def of_elements(*elements: Scalar) -> object:
        own = iter(elements)
        arguments = [next(own) if isinstance(x, Fragment) else x for x in operands]
        return current().call(function, arguments, {})

    code, element = device_lambda(of_elements, [loaded("", x._element) for x in fragments], element)
    return Fragment(call("elementwise", code, *fragments), element, partition)


def elementwise(function: Function, *operands: object) -> object:
    """`function` of each element of the fragments. Other operands are passed as they are."""
    if any(isinstance(x, Fragment) for x in operands):
        return _map(function, operands, None)
    return current().call(function, list(operands), {})


def _as_floats(operands: Sequence[object]) -> list[str] | None:
    """The operands for the library's own operators, if they are float fragments and numbers."""
    fragments = [x for x in operands if isinstance(x, Fragment)]
    others = [x for x in operands if not isinstance(x, Fragment)]
    if not fragments or any(x.dtype != torch.float32 for x in fragments):
        return None
    if not all(is_number(x) and scalar(x).type != "double" for x in others):
        return None
    return [x.code if isinstance(x, Fragment) else stored(x, BY_CPP["float"]) for x in operands]


def binary(sign: str, left: object, right: object) -> object:
    if sign in ("+", "-", "*", "/") and (floats := _as_floats([left, right])):
        return Fragment(
            f"({floats[0]} {sign} {floats[1]})", BY_CPP["float"], _widest([left, right])
        )
    return elementwise(partial(_numbers.binary, sign), left, right)


def maximum(a: object, b: object) -> object:
    """The larger of two numbers or fragments, or NaN if either is NaN."""
    if floats := _as_floats([a, b]):
        return Fragment(call("elementwise", "Maximum{}", *floats), BY_CPP["float"], _widest([a, b]))
    return elementwise(_numbers.maximum, a, b)


def exp2(x: object) -> object:
    """2 ** x as a float32, within 2 ulp and in one instruction. Results below 2 ** -126 are 0."""
    if isinstance(x, Fragment):
        return Fragment(call("fast_exp2", x.to(torch.float32)), BY_CPP["float"], x.partition)
    return Scalar(call("fast_exp2", scalar(x).cast("float")), "float")


def full(partition: Partition, value: object, dtype: torch.dtype = torch.float32) -> Fragment:
    """A fragment with `value` everywhere."""
    result = Fragment("", element_of(dtype), checked_partition(partition))
    result.code = call(f"{result.cpp_type()}::filled", stored(value, result._element))
    return result


def where(fragment: Fragment, keep: Function, other: object) -> Fragment:
    """The fragment where `keep(row, column)` holds within its tile, and `other` elsewhere."""
    element, partition = checked_fragment(fragment)._element, fragment.partition
    place = [Scalar("", "int", (0, extent - 1)) for extent in partition.shape]
    test, _ = device_lambda(
        lambda *at: _numbers.truth(current().call(keep, list(at), {})), place, BY_CPP["bool"]
    )
    code = call("where", fragment, thread_of(partition), test, stored(other, element))
    return Fragment(code, element, partition)
