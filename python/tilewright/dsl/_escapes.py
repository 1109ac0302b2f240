"""The ways out of the language: inline PTX, calls to C++, and printing."""

import re

import torch

from ._code import call, string
from ._elements import BY_CPP, element_of
from ._fragments import Fragment
from ._program import current
from ._shared import SharedTile
from ._tensors import Tensor
from ._values import Scalar, Value, describe, is_dynamic, loaded, scalar, stored

_CONSTRAINTS = {"h": "uint16_t", "r": "int", "l": "int64_t", "f": "float", "d": "double"}
_MOST_PRINTED = 32  # the limit of CUDA's printf


def asm(text: str, constraints: str = "", *inputs: object) -> Scalar | tuple[Scalar, ...] | None:
    """Inline PTX: `td.asm("popc.b32 %0, %1;", "=r,r", x)`. It returns the outputs.

    The constraints are h, r and l for integers of 16, 32 and 64 bits, and f and d for floats.
    """
    program = current()
    if not isinstance(text, str) or not isinstance(constraints, str):
        raise TypeError("td.asm takes the PTX and its constraints as strings")
    letters = re.sub(r"\s", "", constraints)
    if not re.fullmatch(r"(=[hrlfd],)*([hrlfd],)*", letters and letters + ","):
        raise ValueError(
            f"the constraints are {constraints!r}, but must be like '=r,r,f': the outputs and then "
            "the inputs, each one of h, r, l, f and d"
        )
    written, read = re.findall(r"=(\w)", letters), re.findall(r"(?<!=)\w", letters)
    if len(read) != len(inputs):
        raise TypeError(f"the constraints name {len(read)} inputs, but got {len(inputs)}")
    names = [program.name(program.hint) for _ in written]
    for name, letter in zip(names, written, strict=True):
        program.emit(f"{_CONSTRAINTS[letter]} {name};")
    outputs = ", ".join(f'"={x}"({name})' for x, name in zip(written, names, strict=True))
    operands = ", ".join(
        call(f'"{x}"', stored(value, BY_CPP[_CONSTRAINTS[x]]))
        for x, value in zip(read, inputs, strict=True)
    )
    program.calls_out = True
    program.emit(f'asm volatile({string(text)} : {outputs} : {operands} : "memory");')
    results = [
        loaded(name, BY_CPP[_CONSTRAINTS[x]]) for x, name in zip(written, names, strict=True)
    ]
    return tuple(results) if len(results) > 1 else next(iter(results), None)


def _passed(argument: object) -> str:
    if isinstance(argument, Tensor):
        return argument._view(is_written=True)
    if isinstance(argument, Fragment | SharedTile):
        return argument.named("argument").code
    number = scalar(argument)
    return number.cast("int64_t") if number.type == "int" else number.code


def extern(
    function: str, *arguments: object, returns: torch.dtype | None = None, source: str = ""
) -> Scalar | None:
    """Calls a C++ device function of CUDA, of tilewright, or in the text `source`.

    Integers arrive as int64_t, tensors as `dsl::Tensor`, and fragments and tiles as themselves.
    """
    program = current()
    if not isinstance(function, str) or not re.fullmatch(
        r"[A-Za-z_][\w:]*(<[\w:, -]*>)?", function
    ):
        raise ValueError(f"expected the name of a C++ function, but got {describe(function)}")
    if re.search(r"#\s*include\s*(?![\s<\"]*tilewright/)", source):
        raise ValueError("`source` may include only tilewright's headers: paste others into it")
    program.externs[source] = None
    program.calls_out = True
    code = call(function, *map(_passed, arguments))
    if returns is None:
        program.emit(f"{code};")
        return None
    element = element_of(returns)
    return loaded(f"static_cast<{element.cpp}>({code})", element).named()


class Text(Value):
    """An f-string with run-time numbers in it."""

    def __init__(self, pieces: list[object]) -> None:
        self.code, self.pieces = "", pieces

    def description(self) -> str:
        return "a run-time string, which only `print` takes"


def _pieces(value: object) -> list[object]:
    if isinstance(value, Text):
        return [piece for each in value.pieces for piece in _pieces(each)]
    if isinstance(value, tuple) and is_dynamic(value):
        return ["(", *[piece for each in value for piece in (*_pieces(each), ", ")][:-1], ")"]
    if is_dynamic(value) and not isinstance(value, Scalar):
        raise TypeError(f"print takes numbers and static values, but got {describe(value)}")
    return [value]


def print_(*values: object, sep: str = " ", end: str = "\n") -> None:
    pieces = [piece for value in values for piece in (*_pieces(value), sep)][:-1]
    text, arguments = "", []
    for piece in [*pieces, end]:
        if not isinstance(piece, Scalar):
            text += str(piece).replace("%", "%%")
        elif piece.type == "bool":
            text += "%s"
            arguments.append(f'{piece} ? "True" : "False"')
        else:
            text += {"float": "%.9g", "double": "%.17g"}.get(piece.type, "%lld")
            arguments.append(piece.cast("double" if piece.is_real else "int64_t"))
    if len(arguments) > _MOST_PRINTED:
        raise ValueError(f"print takes at most {_MOST_PRINTED} run-time numbers")
    current().emit(f"{call('printf', string(text), *arguments)};")
