"""Python's operators and functions on numbers, of which at least one is known only at run time.

Every integer carries its bounds. They choose 32 or 64 bits, and drop the checks and the
corrections of sign that cannot matter.
"""

from collections.abc import Callable

from ._code import call
from ._elements import BY_CPP
from ._values import INT64, Bounds, Scalar, describe, fits, integer_type, is_number, scalar, stored

_CHECKED = {"+": "dsl::add", "-": "dsl::subtract", "*": "dsl::multiply"}
_MOST_FACTORS = 16


def alike(*values: object) -> tuple[list[Scalar], str]:
    """The numbers as Scalars, and the type that holds them all."""
    types = {value.type for value in values if isinstance(value, Scalar)}
    numbers = [scalar(value, "double" if "double" in types else "float") for value in values]
    order = ["bool", "int", "int64_t", "float", "double"]
    return numbers, max((number.type for number in numbers), key=order.index)


def span(*numbers: Scalar) -> Bounds:
    return min(n.low for n in numbers), max(n.high for n in numbers)


def _integer(code: str, type: str, bounds: Bounds) -> Scalar:
    """The result of an operation in `type`, in as few bits as its bounds allow."""
    bounds = max(bounds[0], INT64[0]), min(bounds[1], INT64[1])
    if bounds[0] > bounds[1]:  # the operation always overflows
        bounds = INT64
    own = integer_type(bounds)
    return Scalar(code if own == type else call(own, code), own, bounds)


def _infix(sign: str, a: Scalar, b: Scalar, bounds: Bounds) -> Scalar:
    type = "int64_t" if "int64_t" in (a.type, b.type) else integer_type(bounds)
    left = a.code if b.type == type and sign not in ("<<", ">>") else a.cast(type)
    return _integer(f"({left} {sign} {b})", type, bounds)


def _corners(a: Bounds, b: Bounds, function: Callable[[int, int], int]) -> Bounds:
    results = [function(x, y) for x in a for y in b]
    return min(results), max(results)


def _ring(sign: str, a: Scalar, b: Scalar) -> Scalar:
    function = {"+": int.__add__, "-": int.__sub__, "*": int.__mul__}[sign]
    bounds = _corners(a.bounds, b.bounds, function)
    if fits(bounds, INT64):
        return _infix(sign, a, b, bounds)
    return _integer(call(_CHECKED[sign], a, b), "int64_t", bounds)


def nonzero(b: Scalar) -> Scalar:
    if b.low == b.high == 0:
        raise ZeroDivisionError("a divisor or a range's step is zero")
    if not b.low <= 0 <= b.high:
        return b
    type = integer_type(b.bounds)
    return Scalar(call("dsl::nonzero", b.cast(type)), type, (b.low or 1, max(b.high, 1)))


def _divide(sign: str, a: Scalar, b: Scalar) -> Scalar:
    b = nonzero(b)
    largest = max(-a.low, a.high)
    if sign == "%":
        bounds = (min(b.low + 1, 0), max(b.high - 1, 0))
    else:
        bounds = (
            _corners(a.bounds, b.bounds, int.__floordiv__) if b.low > 0 else (-largest, largest)
        )
    if a.low >= 0 and b.low > 0:
        return _infix(sign[0], a, b, bounds)
    type = integer_type(a.bounds, b.bounds, bounds)
    function = "dsl::floor_modulo" if sign == "%" else "dsl::floor_divide"
    return _integer(call(f"{function}<{type}>", a, b), type, bounds)


def _shift(sign: str, a: Scalar, b: Scalar) -> Scalar:
    if b.high < 0:
        raise ValueError("a shift's count is negative")
    counts = min(max(b.low, 0), 64), min(b.high, 64)
    bounds = _corners(a.bounds, counts, int.__lshift__ if sign == "<<" else int.__rshift__)
    if fits(b.bounds, (0, 31)) and fits(bounds, INT64):
        return _infix(sign, a, b, bounds)
    function = "dsl::shift_left" if sign == "<<" else "dsl::shift_right"
    return _integer(call(function, a, b), "int64_t", bounds)


def _bitwise(sign: str, a: Scalar, b: Scalar) -> Scalar:
    if a.type == b.type == "bool":
        return Scalar(call("bool", f"{a} {sign} {b}"), "bool")
    low, high = span(a, b)
    power = 1 << max(~low, high, 0).bit_length()
    masks = [x.high for x in (a, b) if x.low >= 0 and sign == "&"]
    return _infix(sign, a, b, (0, min(masks)) if masks else (-power if low < 0 else 0, power - 1))


def _power(base: object, exponent: object) -> Scalar:
    (a, b), type = alike(base, exponent)
    if isinstance(exponent, int) and 0 <= exponent <= _MOST_FACTORS:
        a = a.named("base")
        result = a if a.is_real and exponent else scalar(1.0 if a.is_real else 1, type)
        for _ in range(exponent - a.is_real):
            result = binary("*", result, a)
        return result
    if type not in ("float", "double"):
        raise TypeError(
            f"an integer's exponent must be a constant from 0 to {_MOST_FACTORS}, but is "
            f"{describe(exponent)}: shift it, or make the base a float"
        )
    return Scalar(call("pow", a.cast(type), b.cast(type)), type)


def binary(sign: str, left: object, right: object) -> Scalar:
    if not (is_number(left) and is_number(right)):
        raise TypeError(f"{sign} needs numbers, but got {describe(left)} and {describe(right)}")
    if sign == "**":
        return _power(left, right)
    (a, b), type = alike(left, right)
    is_real = type in ("float", "double")
    if sign in ("<", "<=", ">", ">=", "==", "!="):
        return Scalar(f"({a} {sign} {b})", "bool")
    if sign == "/" or (is_real and sign in _CHECKED):
        real = BY_CPP[type if is_real else "float"]
        return Scalar(f"({stored(left, real)} {sign} {stored(right, real)})", real.cpp)
    if is_real or sign == "@":
        raise TypeError(f"{sign} is not defined for {describe(left)} and {describe(right)} here")
    operations = {"//": _divide, "%": _divide, "<<": _shift, ">>": _shift}
    return (_ring if sign in _CHECKED else operations.get(sign, _bitwise))(sign, a, b)


def unary(sign: str, value: object) -> Scalar:
    a = scalar(value)
    if a.is_real and sign != "~":
        return a if sign == "+" else Scalar(f"(-{a})", a.type)
    if a.is_real:
        raise TypeError(f"~ needs an integer, but got {describe(a)}")
    return binary("+" if sign == "+" else "-", -1 if sign == "~" else 0, a)


def truth(value: object) -> Scalar:
    if not is_number(value):
        raise TypeError(f"a condition must be a number, but is {describe(value)}")
    a = scalar(value)
    return a if a.type == "bool" else Scalar(f"({a} != 0)", "bool")


def select(condition: Scalar, first: object, second: object) -> Scalar:
    (a, b), type = alike(first, second)
    if type == "bool" and (second is False or first is True):
        return Scalar(f"({condition} && {a})" if second is False else f"({condition} || {b})", type)
    return Scalar(f"({condition} ? {a.cast(type)} : {b.cast(type)})", type, span(a, b))


def extreme(larger: bool, first: object, second: object) -> Scalar:
    """Python's `max` or `min`, which keeps the first unless the second is beyond it."""
    (a, b), type = alike(first, second)
    pick = max if larger else min
    code = call(f"detail::{'greater' if larger else 'lesser'}<{type}>", a, b)
    if type in ("int", "int64_t"):
        return _integer(code, type, (pick(a.low, b.low), pick(a.high, b.high)))
    return Scalar(code, type)


def maximum(first: object, second: object) -> Scalar:
    (a, b), type = alike(first, second)
    if type in ("float", "double"):
        return Scalar(call("Maximum{}", a.cast(type), b.cast(type)), type)
    return extreme(True, a, b)


def absolute(value: object) -> Scalar:
    a = scalar(value)
    if a.is_real:
        return Scalar(call("fabs", a), a.type)
    a = a.named("x")
    larger = extreme(True, a, unary("-", a))
    return Scalar(larger.code, larger.type, (max(larger.low, 0), larger.high))


def to_integer(value: object) -> Scalar:
    a = scalar(value)
    if a.is_real:
        return Scalar(call("dsl::truncate", a), "int64_t")
    return Scalar(a.cast("int"), "int", a.bounds) if a.type == "bool" else a


def to_real(value: object) -> Scalar:
    a = scalar(value)
    return a if a.is_real else Scalar(a.cast("float"), "float")


def real_function(name: str, value: object) -> Scalar:
    """One of C's functions that has the same name in Python's `math`."""
    a = to_real(value)
    result = Scalar(call(name, a), "bool" if name.startswith("is") else a.type)
    if name in ("floor", "ceil"):
        return to_integer(result if scalar(value).is_real else value)
    return result
