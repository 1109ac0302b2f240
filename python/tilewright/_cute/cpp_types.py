"""Reads C++ types as source code, g++, clang, nvcc and demanglers spell them."""

import re
from collections.abc import Iterator
from typing import NamedTuple

_LONGEST = 100_000
_DEEPEST = 100
QUOTES = "\"'\u2018\u2019"
TUPLES = ("tuple", "Shape", "Stride", "Step", "Coord", "Tile")

_TOKEN = re.compile(r"\s*(::|-?\w+|\S|$)")
_INTEGER = re.compile(r"(?:_|(?=-?\d))(-?\d{1,30})[uUlL]{0,3}")
_QUALIFIERS = ("const", "volatile", "typename", "struct", "class", "&", "*")
_ARITHMETIC = ("signed", "unsigned", "char", "short", "int", "long")
# Templates that stand for one of their arguments, and which one.
_ALIASES = {"C": 0, "Int": 0, "integral_constant": 1, "constant": 1, "copy_cv_t": 1}
_ALIASES |= dict.fromkeys(("remove_cv_t", "remove_cvref_t", "remove_reference_t", "decay_t"), 0)


class Type(NamedTuple):
    """`scope::name<arguments>`, without qualifiers. A constant's name is its value."""

    name: str
    arguments: tuple["Type", ...] = ()
    scope: str = ""  # the innermost alone; of a constant that is cast, its type

    def integer(self) -> int:
        if not re.fullmatch(r"-?\d+", self.name):
            raise ValueError(f"expected a constant integer in CuTe's type, not {self.name:.80}")
        return int(self.name)

    def given(self, fewest: int, most: int) -> tuple["Type", ...]:
        """The arguments. Compilers leave out those that have their default."""
        if not fewest <= len(self.arguments) <= most:
            count = fewest if fewest == most else f"{fewest} to {most}"
            raise ValueError(
                f"CuTe's {self.name:.80} takes {count} template arguments, "
                f"not {len(self.arguments)}"
            )
        return self.arguments


def _resolved(found: Type) -> Type:
    """Sees through the aliases that nvcc leaves in its messages."""
    name, arguments = found.name, found.arguments
    if name in _ALIASES and len(arguments) == _ALIASES[name] + 1:
        return arguments[-1]
    if name in ("conditional_t", "conditional") and len(arguments) == 3:
        return arguments[2 if arguments[0].name in ("false", "0") else 1]
    if name in ("tuple_element_t", "tuple_element") and len(arguments) == 2:
        index, entries = arguments[0].name, arguments[1].arguments
        if arguments[1].name in TUPLES and index in map(str, range(len(entries))):
            return entries[int(index)]
    if name == "tuple_cat_static" and all(part.name in TUPLES for part in arguments):
        return Type("tuple", tuple(entry for part in arguments for entry in part.arguments))
    return found


class _Reader:
    def __init__(self, text: str, start: int) -> None:
        self.text, self.end = text, start

    def peek(self) -> re.Match[str]:
        token = _TOKEN.match(self.text, self.end)
        assert token
        return token

    def take(self, *tokens: str) -> str:
        if (token := self.peek())[1] not in tokens:
            return ""
        self.end = token.end()
        return token[1]

    def refusal(self, expected: str) -> ValueError:
        rest = self.text[self.end :].strip()
        place = f"before {rest[:40]!r}" if rest else "at its end"
        return ValueError(
            f"expected {expected} in the C++ type, {place}; paste all of it, with nothing elided"
        )

    def word(self) -> str:
        token = self.peek()
        if not re.fullmatch(r"-?\w+", token[1]):
            raise self.refusal("a name")
        self.end = token.end()
        if token[1] in _ARITHMETIC:  # in g++'s order or any other
            return " ".join(sorted([token[1], *iter(lambda: self.take(*_ARITHMETIC), "")]))
        number = _INTEGER.fullmatch(token[1])
        return number[1] if number else token[1]

    def type(self, depth: int = 0) -> Type:
        if depth >= _DEEPEST:
            raise ValueError(f"a C++ type nests at most {_DEEPEST} deep")
        while self.take(*_QUALIFIERS, "::"):
            pass
        if self.take("("):
            cast = self.type(depth + 1)
            if not self.take(")"):
                raise self.refusal("')'")
            return Type(self.word(), scope=cast.name)
        found = Type("")
        while not found.name or self.take("::"):
            if (name := self.word()) != "type" or not found.name:
                found = _resolved(Type(name, self.arguments(depth), found.name))
        while self.take(*_QUALIFIERS):
            pass
        return found

    def arguments(self, depth: int) -> tuple[Type, ...]:
        if not self.take("<") or self.take(">"):
            return ()
        found = [self.type(depth + 1)]
        while self.take(","):
            found.append(self.type(depth + 1))
        if not self.take(">"):
            raise self.refusal("',' or '>'")
        return tuple(found)


def check_length(text: str) -> None:
    if len(text) > _LONGEST:
        raise ValueError(f"pasted text has at most {_LONGEST} characters")


def without_sugar(text: str) -> str:
    """Of each `"A" (aka "B")` in a compiler's message, only B, which has fewer aliases."""
    *sugared, last = re.split(f"[{QUOTES}] [({{]aka ", text)
    return "".join(part[: max(map(part.rfind, QUOTES)) + 1] for part in sugared) + last


def find_types(text: str, names: str) -> Iterator[tuple[int, int, Type]]:
    """Where each outermost type that starts with the pattern `names` begins and ends, and it."""
    pattern = re.compile(rf"(?<![\w:])(?:const )?(?:::)?(?:\w+::){{0,8}}(?:{names})")
    end = 0
    while match := pattern.search(text, end):
        reader = _Reader(text, match.start())
        found = reader.type()
        end = reader.end
        yield match.start(), end, found


# The element types of C++ and then of the DSL, by the names that PTX gives them.
_ELEMENTS = {
    "f16": ("half_t", "half", "__half"),
    "bf16": ("bfloat16_t", "__nv_bfloat16"),
    "tf32": ("tfloat32_t",),
    "f32": ("float",),
    "f64": ("double",),
    "e2m1": ("float_e2m1_t", "float_e2m1_unpacksmem_t", "f4E2M1FN"),
    "e2m3": ("float_e2m3_t", "float_e2m3_unpacksmem_t", "f6E2M3FN"),
    "e3m2": ("float_e3m2_t", "float_e3m2_unpacksmem_t", "f6E3M2FN"),
    "e4m3": ("float_e4m3_t", "__nv_fp8_e4m3", "f8E4M3FN"),
    "e5m2": ("float_e5m2_t", "__nv_fp8_e5m2", "f8E5M2"),
    "ue4m3": ("float_ue4m3_t",),
    "ue8m0": ("float_ue8m0_t", "f8E8M0FNU"),
    "s8": ("int8_t", "char", "char signed", "si8"),
    "u8": ("uint8_t", "char unsigned", "ui8"),
    "s32": ("int32_t", "int", "int signed", "si32"),
}


def element(name: str) -> str:
    """PTX's name for an element type. One that it lacks keeps its own."""
    return next((ours for ours, theirs in _ELEMENTS.items() if name in theirs), name)


def element_bits(found: Type) -> int:
    name = element(found.name)
    if found.name.endswith("unpacksmem_t"):
        return 8
    if found.name in ("integer_subbyte", "uint_bit_t") and found.arguments:
        return found.arguments[0].integer()
    if narrow := re.fullmatch(r"(u?)e(\d)m(\d)", name):
        return 8 if narrow[1] else 1 + int(narrow[2]) + int(narrow[3])
    if sized := re.fullmatch(r"(?:[bt]?f|[su]?i|[su]|u?int)([1-9]\d{0,2})(?:b?_t)?", name):
        return int(sized[1])
    if (words := set(name.split())) <= set(_ARITHMETIC):
        return 64 if "long" in words else 16 if "short" in words else 32
    raise ValueError(
        f"{found.name:.80} is not a known element type; write what it stands for, or a type of "
        "its size such as uint16_t"
    )
