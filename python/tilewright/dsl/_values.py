"""What a kernel knows only when it runs. Everything else is an ordinary Python object."""

import copy
import math
import numbers
import operator
from typing import Any, NoReturn, Self

import numpy as np

from ._code import bare, call
from ._elements import Element
from ._program import current

INT32 = (-(2**31), 2**31 - 1)
INT64 = (-(2**63), 2**63 - 1)
Bounds = tuple[int, int]


class Value:
    """A C++ expression. No variable in it changes while it is in scope, but for an accumulator."""

    code: str
    is_named = True  # and so costs nothing to repeat
    is_everywhere = False  # declared at the kernel's start
    qualifier = "const "

    def __str__(self) -> str:
        return self.code

    def description(self) -> str:
        raise NotImplementedError

    def cpp_type(self) -> str:
        """The type of a variable that holds it."""
        raise TypeError(f"{self.description()} cannot be chosen at run time")

    def called(self, name: str) -> Self:
        """The same kind of value, in a variable."""
        other = copy.copy(self)
        other.code, other.is_named = name, True
        return other

    def named(self, hint: str | None = None) -> Self:
        """Evaluates the expression here."""
        if self.is_named:
            return self
        program = current()
        name = program.name(hint or program.hint)
        program.emit(f"{self.qualifier}{self.cpp_type()} {name} = {bare(self.code)};")
        return self.called(name)

    def _refuse(self, *_: object) -> NoReturn:
        raise TypeError(
            f"this needs a value that is known when compiling, but got {self.description()}"
        )

    __bool__ = __index__ = __float__ = __iter__ = __eq__ = __lt__ = __gt__ = _refuse
    __hash__ = object.__hash__


class Scalar(Value):
    """A number in each thread. An integer's `bounds` say whether 32 bits are enough for it."""

    def __init__(
        self, code: str, type: str, bounds: Bounds | None = None, *, is_named: bool = False
    ) -> None:
        self.code, self.type, self.is_named = code, type, is_named
        self.low, self.high = bounds or {"int": INT32, "int64_t": INT64}.get(type, (0, 1))

    @property
    def is_real(self) -> bool:
        return self.type in ("float", "double")

    @property
    def bounds(self) -> Bounds:
        return self.low, self.high

    def description(self) -> str:
        names = {"bool": "bool", "float": "float", "double": "float64"}
        return f"a run-time {names.get(self.type, 'int')}"

    def cpp_type(self) -> str:
        return self.type

    def cast(self, type: str) -> str:
        return self.code if type == self.type else call(type, self.code)


def fits(bounds: Bounds, within: Bounds) -> bool:
    return within[0] <= bounds[0] and bounds[1] <= within[1]


def integer_type(*bounds: Bounds) -> str:
    return "int" if all(fits(each, INT32) for each in bounds) else "int64_t"


def describe(value: object) -> str:
    if isinstance(value, Value):
        return value.description()
    if isinstance(value, tuple | list):
        return f"a {type(value).__name__} of {len(value)}"
    return f"{value!r:.80}"


def is_dynamic(value: object) -> bool:
    if isinstance(value, dict):
        value = list(value.values())
    return isinstance(value, Value) or (
        isinstance(value, tuple | list) and any(map(is_dynamic, value))
    )


def is_number(value: object) -> bool:
    return isinstance(value, Scalar | numbers.Real)


def scalar(value: object, real: str = "float") -> Scalar:
    """A Scalar as it is, or a Python number as a literal. A float takes the type `real`."""
    if isinstance(value, Scalar):
        return value
    if isinstance(value, bool):
        return Scalar(str(value).lower(), "bool", (int(value),) * 2, is_named=True)
    if isinstance(value, numbers.Integral):
        bounds = (number := int(value),) * 2
        if not fits(bounds, INT64):
            raise OverflowError("a kernel's integers have at most 64 bits, sign included")
        type = integer_type(bounds)
        suffix = "" if type == "int" else "LL"
        # C++ has no literal for the least integer of a type.
        is_least = number in (INT32[0], INT64[0])
        code = f"{number + 1}{suffix} - 1" if is_least else f"{number}{suffix}"
        return Scalar(f"({code})" if number < 0 else code, type, bounds, is_named=True)
    if isinstance(value, numbers.Real):
        return Scalar(_real_literal(float(value), real), real, is_named=True)
    raise TypeError(f"expected a number, but got {describe(value)}")


def _real_literal(value: float, type: str) -> str:
    with np.errstate(over="ignore"):
        rounded = np.float32(value) if type == "float" else value
    if math.isfinite(rounded):
        code = f"{rounded!s}{'f' * (type == 'float')}"
    else:
        code = f"{'-' * (value < 0)}dsl::{'nan' if math.isnan(value) else 'infinity'}()"
    return f"({code})" if code.startswith("-") else code


def integer(value: object, what: str) -> Scalar:
    if not is_number(value) or (number := scalar(value)).is_real:
        raise TypeError(f"{what} must be an integer, but is {describe(value)}")
    return number


def constant(value: Any, what: str, low: int, high: int) -> int:
    """A static integer from `low` to `high`."""
    if not isinstance(value, numbers.Integral):
        raise TypeError(
            f"{what} must be an integer that is known when compiling, but is {describe(value)}"
        )
    if not low <= int(value) <= high:
        raise ValueError(f"{what} is {value}, but must be from {low} to {high}")
    return operator.index(value)


def loaded(code: str, element: Element) -> Scalar:
    """The number that an element in memory stands for."""
    widened = code if element.cpp == element.number else call(element.number, code)
    return Scalar(widened, element.number, element.bounds)


def stored(value: object, element: Element) -> str:
    """A number as an element. Floats round and integers wrap, as in torch's `to`."""
    if element.is_real and isinstance(value, numbers.Real):
        value = float(value)
    number = scalar(value, "double" if element.number == "double" else "float")
    if element.is_real:
        wide = number.cast(element.number)
        return wide if element.cpp == element.number else call(element.cpp, wide)
    if number.is_real:
        raise TypeError(f"{describe(value)} cannot be stored as {element}: convert it with int()")
    return number.code if number.type == element.cpp else f"static_cast<{element.cpp}>({number})"
