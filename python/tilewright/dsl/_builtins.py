"""Python's own functions, for arguments that are known only at run time."""

import math
import operator
from collections.abc import Callable, Iterable
from functools import partial, reduce
from itertools import islice
from typing import Any

from . import _numbers
from ._fragments import binary, elementwise
from ._tensors import Tensor
from ._values import Scalar, Value, describe, integer, is_dynamic, is_number

LONGEST_UNROLLED = 4096

OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "**": operator.pow,
    "<<": operator.lshift,
    ">>": operator.rshift,
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "@": operator.matmul,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}


def operate(sign: str, left: Any, right: Any) -> object:
    if isinstance(left, Value) or isinstance(right, Value):
        return binary(sign, left, right)
    are_tuples = isinstance(left, tuple) and isinstance(right, tuple)
    if sign in ("==", "!=") and are_tuples and is_dynamic((left, right)):  # such as shapes
        if len(left) != len(right):
            return sign == "!="
        return _count("&" if sign == "==" else "|", map(partial(operate, sign), left, right))
    return OPERATORS[sign](left, right)


class Range(Value):
    def __init__(self, *limits: object) -> None:
        if not 1 <= len(limits) <= 3:
            raise TypeError(f"range takes 1 to 3 arguments, but got {len(limits)}")
        given = [0, *limits, 1] if len(limits) == 1 else [*limits, 1][:3]
        self.code = ""
        self.start, self.stop, step = (integer(x, "a range's limit").named("limit") for x in given)
        self.step = _numbers.nonzero(step).named("step")

    def description(self) -> str:
        return "a run-time range, which only a `for` statement takes"


def unrolled(items: object) -> list[Any]:
    if not isinstance(items, Iterable):
        raise TypeError(f"cannot iterate over {describe(items)}")
    found = list(islice(items, LONGEST_UNROLLED + 1))
    if len(found) > LONGEST_UNROLLED:
        raise ValueError(f"at most {LONGEST_UNROLLED} items can be unrolled: loop over a range")
    return found


def _extreme(larger: bool, *values: object) -> object:
    pick = partial(elementwise, partial(_numbers.extreme, larger))
    return reduce(pick, unrolled(values[0]) if len(values) == 1 else values)


def _count(sign: str, values: object) -> Scalar:
    return reduce(partial(_numbers.binary, sign), map(_numbers.truth, unrolled(values)))


def _length(value: Any) -> object:
    return value.shape[0] if isinstance(value, Tensor) else len(value)


def _reversed(value: Any) -> object:
    if not isinstance(value, Range):
        return tuple(reversed(value))
    if value.step.bounds != (1, 1):
        raise TypeError("reversed takes a run-time range only if its step is 1")
    return Range(operate("-", value.stop, 1), operate("-", value.start, 1), -1)


def _divmod(a: object, b: object) -> tuple[object, object]:
    a, b = (x.named("x") if isinstance(x, Value) else x for x in (a, b))
    return operate("//", a, b), operate("%", a, b)


_MATH = "ceil cos erf exp exp2 fabs floor isinf isnan log log2 sin sqrt tanh".split()  # noqa: SIM905
RUN_TIME: dict[object, Callable[..., object]] = {
    range: Range,
    len: _length,
    reversed: _reversed,
    divmod: _divmod,
    min: partial(_extreme, False),
    max: partial(_extreme, True),
    any: partial(_count, "|"),
    all: partial(_count, "&"),
    sum: lambda values, start=0: reduce(partial(operate, "+"), unrolled(values), start),
    abs: partial(elementwise, _numbers.absolute),
    int: partial(elementwise, _numbers.to_integer),
    float: partial(elementwise, _numbers.to_real),
    bool: partial(elementwise, _numbers.truth),
    pow: partial(operate, "**"),
    **{function: function for function in (tuple, list, zip, enumerate)},
    **{function: partial(operate, sign) for sign, function in OPERATORS.items()},
    **{getattr(math, x): partial(elementwise, partial(_numbers.real_function, x)) for x in _MATH},
}


def contains(item: object, items: Any) -> object:
    if not is_dynamic((item, items)):
        return item in items
    if not is_number(item):
        raise TypeError(f"`in` looks for a number, but got {describe(item)}")
    item = item.named("item") if isinstance(item, Scalar) else item
    tests = [operate("==", item, each) for each in unrolled(items)]
    return _count("|", tests) if tests else False
