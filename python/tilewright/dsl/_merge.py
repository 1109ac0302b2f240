"""Names where run-time paths meet.

An assignment declares a new C++ constant. Where paths bring different values for a name, a variable
is declared before them all, and each path assigns it. That is done only if the name is then read.
"""

import re
from typing import Any, NamedTuple

import numpy as np

from . import _numbers
from ._code import Block, bare
from ._fragments import Fragment, check_broadcast
from ._program import current
from ._shared import SharedTile
from ._values import Scalar, Value, describe, is_dynamic, is_number, scalar

Names = dict[str, Any]


class Unbound(NamedTuple):
    """Stands for a name that cannot be read, and says why."""

    reason: str


class Path(NamedTuple):
    """The names at the end of a path, and a place there for its assignments."""

    names: Names
    end: Block


def resolve(name: str, names: Names) -> object:
    value = names.get(name, Unbound("is not assigned on every path to this line"))
    if isinstance(value, Unbound):
        raise NameError(f"`{name}` {value.reason}")
    return value.value() if isinstance(value, Merged | Carried) else value


def _is_same(a: object, b: object) -> bool:
    plain = bool | int | float | str
    return a is b or (isinstance(a, plain) and type(a) is type(b) and repr(a) == repr(b))


def _is_lasting(value: object) -> bool:
    """Whether it still means the same outside the braces in which it was made."""
    if isinstance(value, tuple | list):
        return all(map(_is_lasting, value))
    return value.is_everywhere if isinstance(value, Value) else not is_dynamic(value)


def _variable(name: str, values: list[object], bounded: bool) -> Any:
    """Variables that can hold any of the values, in the structure of the first."""
    first = values[0]
    if isinstance(first, tuple | list):
        rows = [_items(name, first, value) for value in values]
        parts = [_variable(name, list(column), bounded) for column in zip(*rows, strict=True)]
        return first._make(parts) if hasattr(first, "_make") else type(first)(parts)
    is_fixed = all(_is_same(first, value) for value in values) and _is_lasting(first)
    if is_fixed and (bounded or not (is_number(first) or isinstance(first, SharedTile))):
        return first
    code = current().name(name)
    if is_number(first):
        numbers, type_ = _numbers.alike(*filter(is_number, values))
        if not bounded and type_ == "int":
            type_ = "int64_t"
        return Scalar(code, type_, _numbers.span(*numbers) if bounded else None, is_named=True)
    if isinstance(first, Fragment | SharedTile):
        variable = first.called(code)
        variable.is_everywhere = False
        return variable
    raise TypeError(f"`{name}` would be chosen at run time, which {describe(first)} cannot be")


def _items(name: str, model: object, value: object) -> list[object]:
    if not isinstance(model, tuple | list) or not isinstance(value, tuple | list):
        raise _mismatch(name, model, value)
    if len(model) != len(value):
        raise _mismatch(name, model, value)
    return list(value)


def _mismatch(name: str, variable: object, value: object) -> TypeError:
    advice = "; for a float, write 0.0 or float(x)" * (is_number(variable) and is_number(value))
    return TypeError(
        f"`{name}` is {describe(variable)} on one path and {describe(value)} on another, but a "
        f"variable keeps its type{advice}"
    )


def _holds(variable: Scalar, value: object) -> bool:
    number = scalar(value, variable.type if variable.is_real else "float")
    if not variable.is_real:
        return not number.is_real and (variable.type != "bool" or number.type == "bool")
    if number.is_real:
        return variable.type == "double" or number.type == "float"
    return not isinstance(value, Scalar) and int(np.float32(number.low)) == number.low


def _pairs(name: str, variable: object, value: object) -> list[tuple[Value, str]]:
    """Each variable, and the expression to assign to it."""
    if _is_same(variable, value):
        return []
    if isinstance(variable, tuple | list):
        items = zip(variable, _items(name, variable, value), strict=True)
        return [each for part, item in items for each in _pairs(name, part, item)]
    if isinstance(variable, Scalar) and is_number(value) and _holds(variable, value):
        return [(variable, scalar(value, variable.type if variable.is_real else "float").code)]
    if isinstance(variable, Fragment) and isinstance(value, Fragment):
        if (variable.dtype, variable.shape) != (value.dtype, value.shape):
            raise _mismatch(name, variable, value)
        check_broadcast(value, variable.partition)
        return [(variable, value._reordered(variable._element, variable.partition).code)]
    if isinstance(variable, SharedTile) and isinstance(value, SharedTile):
        if variable._type != value._type:
            raise _mismatch(name, variable, value)
        return [(variable, value.code)]
    raise _mismatch(name, variable, value)


def _note_twin(name: str, variable: object, names: Names) -> None:
    if isinstance(variable, Fragment) and name.isidentifier():  # a result outlives the names
        twins = (other for other, value in names.items() if value is names[name] and other != name)
        variable.twin = variable.twin or next(twins, None)


def choose(name: str, home: Block, sources: list[tuple[object, Block]]) -> object:
    """The value of whichever source's path was taken. Variables are declared in `home`."""
    variable = _variable(name, [value for value, _ in sources], bounded=True)
    declared: dict[str, None] = {}
    for value, end in sources:
        for target, code in _pairs(name, variable, value):
            declared[f"{target.cpp_type()} {target};"] = None
            end.add(f"{target} = {bare(code)};")
    for declaration in declared:
        home.add(declaration)
    return variable


class Merged:
    """A name after paths that differ in it."""

    def __init__(self, name: str, home: Block, paths: list[Path]) -> None:
        self._name, self._home, self._paths = name, home, paths
        self._value: list[object] = []

    def value(self) -> object:
        if self._value:
            return self._value[0]
        sources = [(resolve(self._name, path.names), path.end) for path in self._paths]
        if not self._value:  # reading a loop's variable reads its paths, which may lead here
            self._value.append(choose(self._name, self._home, sources))
            for path in self._paths:
                _note_twin(self._name, self._value[0], path.names)
        return self._value[0]


def merge(before: Names, home: Block, paths: list[Path]) -> Names:
    names = dict.fromkeys(name for path in paths for name in path.names)
    return {
        name: before[name]
        if name in before and all(path.names.get(name) is before[name] for path in paths)
        else Merged(name, home, paths)
        for name in names
    }


class Loop:
    """A run-time loop, and the paths that reach its next round or its end."""

    def __init__(self, before: Names, assigned: set[str]) -> None:
        self.before, self.home = before, current().slot()
        self.paths: list[Path] = []
        self.variables: set[str] = set()
        self.has_break = False
        self._carried = {name: Carried(name, self) for name in sorted(assigned & set(before))}
        fresh = Unbound("is first assigned in a run-time loop: give it a value before the loop")
        self.names: Names = before | dict.fromkeys(assigned, fresh) | self._carried

    def arrive(self, names: Names) -> None:
        program = current()
        end = program.slot()
        end.items += [Block(end, end.line), Block(end, end.line)]  # all reads, and then all writes
        self.paths.append(Path(dict(names), end))
        for carried in self._carried.values():
            carried.update()


class Carried:
    """A name that a run-time loop assigns."""

    def __init__(self, name: str, loop: Loop) -> None:
        self._name, self._loop = name, loop
        self._value: list[object] = []
        self._done = 0

    def value(self) -> object:
        name, loop = self._name, self._loop
        first = None if self._value else resolve(name, loop.before)
        if not self._value:  # as for Merged, that may have led here
            self._value.append(_variable(name, [first], bounded=False))
            _note_twin(name, self._value[0], loop.before)
            for target, code in _pairs(name, self._value[0], first):
                loop.variables.add(target.code)
                loop.home.add(f"{target.cpp_type()} {target} = {bare(code)};")
            self.update()
        return self._value[0]

    def update(self) -> None:
        """Assigns the variable on each path that does not yet."""
        while self._value and self._done < len(self._loop.paths):
            names, end = self._loop.paths[self._done]
            self._done += 1
            reads, writes = (item for item in end.items if isinstance(item, Block))
            for target, code in _pairs(self._name, self._value[0], resolve(self._name, names)):
                if self._loop.variables.intersection(re.findall(r"\w+", code)):  # as in a swap
                    old = current().name("old")
                    reads.add(f"const auto {old} = {bare(code)};")
                    code = old
                writes.add(f"{target} = {bare(code)};")
