"""CuTe's layouts, tilers and tensors as expressions. A tensor stands for its elements' offsets."""

import re

from tilewright._core import tile as _native

from .cpp_types import QUOTES, TUPLES, Type, check_length, element_bits, find_types, without_sugar

_SHARED_ATOM = r"Layout_(K|MN)_(?:INTER|SW(32|64|128))_Atom(_Bits)?"
_WHOLES = rf"(?:Tensor|ComposedLayout|Layout|TiledCopy|TiledMMA)\s*<|{_SHARED_ATOM}\b"
_PARTS = rf"(?:Swizzle|C|Int|{'|'.join(TUPLES)})\s*<|Underscore\b"
_SWIZZLE = r"Sw?<(?P<b>\d{1,9}), ?(?P<m>\d{1,9}), ?(?P<s>-?\d{1,9})>"
_LAYOUT = r"(?P<layout>(?:S<[-\d,]+> o \d+ o )?[\d(),: ]+)"
_DSL_POINTER = rf"(?P<type>\w+), ?\w+(?:, align<\d+>)?(?:, {_SWIZZLE})?"

# What print() puts before the layout of a tensor, or of a swizzled tile with no pointer yet.
_POINTER = re.compile(
    rf"(?:{_SWIZZLE}(?:_|\so\s))?(?:[gsr]mem_|tmem_)?(?:ptr|subptr)?"
    r"\[(?P<bits>\d{1,4})b\]\((?:0x(?P<address>[\da-f]{1,16})|unset|\(nil\))"
    r"(?:\.(?P<bit>[\da-f]{1,4}))?\)\s+o\s"
)
_DSL_TENSORS = [
    re.compile(pattern)
    for pattern in (
        rf"tensor<ptr<{_DSL_POINTER}> o {_LAYOUT}>",
        rf'!cute\.memref<{_DSL_POINTER}, ?"{_LAYOUT}">',
        rf"(?s)^(?:tensor\(|Memref )?raw_ptr\(0x(?P<address>[\da-f]{{1,16}}): {_DSL_POINTER}\)"
        rf" o {_LAYOUT}(?:(?:data)?=.*)?",
        rf"Tensor<0x[\da-f]+@\w+ o {_LAYOUT}>",
        rf"tensor_value<vector<\w+> o {_LAYOUT}>",
    )
]
_SPELLINGS = [
    (re.compile(pattern), ours)
    for pattern, ours in (
        (r'!cute\.\w+<"([^"]*)">', r"\1"),
        (r"\bS<", "Sw<"),
        (r"\b[GU]MMA::DescriptorIterator o ", ""),
        (r"\bcounting_iter\(_?(\d+)\) o ", r"\1 o "),
    )
]
_SOURCE_SPELLINGS = re.compile(r"\bcute::|\{\}|\bmake_(?:shape|stride|step|coord|tile)(?=\()")

_BASIS = (
    "a stride such as 1@0 is a basis: it steps along a coordinate, not through memory. To see "
    "offsets, replace each n@i by n times the stride of the matrix's mode i"
)
_RUN_TIME = "is known only at run time; put its value in its place"


def _swizzle(bits: int, base: int, shift: int) -> str:
    return f"Sw<{bits},{base},{shift}>"


def _swizzled_pointer(bits: int, base: int, shift: int, element: int, start: int = 0) -> str:
    """A pointer's swizzle acts on addresses in bytes. This is the same one on elements.

    `element` is their size and `start` the address of the first, both in bits.
    """
    if bits == 0:
        return ""
    scaled = base + 4 - element.bit_length()
    if element.bit_count() != 1 or scaled < 0:
        raise ValueError(
            f"{_swizzle(bits, base, shift)} on bytes would split elements of {element} bits"
        )
    period = 8 << min(max(bits + base + abs(shift), 0), 64)
    return f"{_swizzle(bits, scaled, shift)} o {start % period // element} o "


def _printed_pointer(match: re.Match[str]) -> str:
    found = match.groupdict()
    if not found.get("b"):
        return ""
    element = int(found["bits"]) if "bits" in found else element_bits(Type(found["type"]))
    start = 8 * int(found.get("address") or "0", 16) + int(found.get("bit") or "0", 16)
    return _swizzled_pointer(int(found["b"]), int(found["m"]), int(found["s"]), element, start)


def _swizzle_numbers(found: Type) -> tuple[int, int, int]:
    if found.name != "Swizzle":
        raise ValueError(f"only a Swizzle can come before a layout, not {found.name:.80}")
    bits, base, *shift = (number.integer() for number in found.given(2, 3))
    return bits, base, shift[0] if shift else bits


def _engine(found: Type) -> str:
    """What a tensor's engine adds to its layout: a swizzle or nothing."""
    while found.name != "swizzle_ptr":
        if found.name not in ("ViewEngine", "ConstViewEngine"):
            if not found.arguments:
                element_bits(found)  # refuses an alias, which could hide a swizzle
            return ""
        (found,) = found.given(1, 1)
    swizzle, pointer = found.given(2, 2)
    while pointer.name in ("smem_ptr", "subbyte_iterator"):
        (pointer,) = pointer.given(1, 1)
    return _swizzled_pointer(*_swizzle_numbers(swizzle), element_bits(pointer))


def _layout(shape: Type, stride: Type | None = None) -> str:
    if stride and stride.name != "Apply":
        return f"{expression(shape)}:{expression(stride)}"
    order = "row_major" if stride and stride.scope == "LayoutRight" else "column_major"
    return str(_native.evaluate(f"{order}({expression(shape)})")["result"])


def _composed(outer: Type, offset: Type, layout: Type) -> str:
    swizzle = _swizzle_numbers(outer)
    if offset.name == "smem_ptr_flag":
        return _swizzled_pointer(*swizzle, 1) + expression(layout)
    if offset.name == "smem_ptr_flag_bits":
        return _swizzled_pointer(*swizzle, offset.given(1, 1)[0].integer()) + expression(layout)
    return f"{_swizzle(*swizzle)} o {expression(offset)} o {expression(layout)}"


def _shared_atom(major: str, width: int, element: int) -> str:
    """Eight rows of `width` bytes."""
    across = 8 * width // max(element, 1)
    layout = f"(8,{across}):({across},1)" if major == "K" else f"({across},8):(1,{across})"
    return _swizzled_pointer(width.bit_length() - 5, 4, 3, element) + layout


def expression(found: Type) -> str:
    name = found.name
    if re.fullmatch(r"-?\d+", name):
        return name
    if name in TUPLES:
        entries = ",".join(map(expression, found.arguments))
        return f"<{entries}>" if ":" in entries else f"({entries})"
    if atom := re.fullmatch(_SHARED_ATOM, name):
        bits = 1 if atom[3] else element_bits(*found.given(1, 1))
        return _shared_atom(atom[1], int(atom[2] or 16), bits)
    match name:
        case "Underscore" | "X":
            return "_"
        case "Layout":
            return _layout(*found.given(1, 2))
        case "Swizzle":
            return _swizzle(*_swizzle_numbers(found))
        case "ComposedLayout":
            return _composed(*found.given(3, 3))
        case "Tensor":
            engine, layout = found.given(2, 2)
            return _engine(engine) + expression(layout)
        case "TiledCopy":
            return expression(found.given(3, 3)[1])
        case "TiledMMA":
            raise ValueError("a TiledMMA is not a layout; `tilewright mma` explains it")
        case "ScaledBasis" | "E":
            raise ValueError(_BASIS)
    if re.search(r"\b(u?int\d*|long|short|unsigned|size)(_t)?\b", name):
        raise ValueError(f"the {name:.40} in CuTe's type {_RUN_TIME}")
    raise ValueError(
        f"{name:.80} is not an integer, tuple, layout or tensor of CuTe's; if it is an alias, "
        "paste what it stands for, which a compiler shows after 'aka'"
    )


def _without_types(text: str) -> str:
    if re.search(rf"[{QUOTES}]|\[(with )?\w+ ?=", text):  # a compiler's message
        wholes = {expression(found) for *_, found in find_types(without_sugar(text), _WHOLES)}
        if len(wholes) > 1:
            raise ValueError(f"the message has {len(wholes)} different layouts; paste one of them")
        if wholes:
            return wholes.pop()
    parts, position = [], 0
    for start, end, found in find_types(text, f"{_WHOLES}|{_PARTS}"):
        parts += [text[position:start], expression(found)]
        position = end
    text = _SOURCE_SPELLINGS.sub("", "".join(parts) + text[position:])
    return inner[1] if (inner := re.fullmatch(r"(?s)\s*decltype\((.*)\)\s*", text)) else text


def _without_surroundings(text: str) -> str:
    """Less a label or `using Name =` before it, and the table that CuTe prints under it."""
    first, _, rest = text.strip().partition("\n")
    is_table = rest.startswith("  ") and not re.search(r"[^-+|.\s\deinfa]", rest)
    if is_table and ":" in first[:-1]:
        text = first.rstrip().removesuffix(":")
    label = re.match(r"\s*[A-Za-z][\w ]{0,80}(?::\s|=)\s*", text)
    if label and re.search(r"[(<:]", text[label.end() :]):
        text = text[label.end() :]
    return text.rstrip().removesuffix(";") if text.rstrip().endswith(";") else text


def _with_tilers(text: str) -> str:
    """CuTe prints a tiler as a tuple that holds layouts, and the DSL's types as [a;b]."""
    letters = list(text)
    calls = {call.end() - 1 for call in re.finditer(r"\w\w\s*\(", text)}
    opened: list[int] = []
    has_layouts: set[int] = set()
    for i, letter in enumerate(text):
        if letter in "([":
            opened.append(i)
        elif letter == ":" and opened:
            has_layouts.add(opened[-1])
        elif letter == ";" and opened:
            letters[i] = ","
        elif letter in ")]" and opened:
            start = opened.pop()
            if start in has_layouts and start not in calls:
                letters[start], letters[i] = "<", ">"
                has_layouts.update(opened[-1:])
    return "".join(letters)


def notation(text: str) -> str:
    """The expression that the text stands for. tilewright's own notation passes unchanged."""
    check_length(text)
    text = _without_surroundings(text)
    if re.search(r"\d@\d", text) and "Tensor<0x" not in text:
        raise ValueError(_BASIS)
    if re.search(r"\B\?", text):
        raise ValueError(f"each ? in the layout {_RUN_TIME}")
    if re.search(r"sparse(<\d+>)?_ptr", text):
        raise ValueError("a sparse pointer's offsets are not addresses; paste only the layout")
    for pattern in _DSL_TENSORS:
        text = pattern.sub(lambda m: _printed_pointer(m) + m["layout"].rstrip(", "), text)
    text = _POINTER.sub(_printed_pointer, text)
    for pattern, ours in _SPELLINGS:
        text = pattern.sub(ours, text)
    return _with_tilers(_without_types(text))
