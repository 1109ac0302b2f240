"""C++ statements in nested blocks, which can still grow after later ones have been written."""

import re
from collections.abc import Iterator

from ._errors import Line


class Block:
    """Statements under a `head` such as `if (x)`. Without one, they belong to the outer block."""

    def __init__(self, parent: "Block | None", line: Line, head: str | None = None) -> None:
        self.parent, self.line, self.head = parent, line, head
        self.tail = ""  # follows the closing brace
        self.ending = ""  # a jump, which stays the last statement
        # A block whose condition excludes this one's. If nothing parts them, `else` joins them.
        self.after: Block | None = None
        self.items: list[tuple[str, Line] | Block] = []

    def add(self, statement: str, line: Line | None = None) -> None:
        self.items.append((statement, line or self.line))

    def is_empty(self) -> bool:
        return next(self._visible(), None) is None

    def is_in_scope_of(self, outer: "Block") -> bool:
        """Whether no braces lie between the two."""
        if self is outer:
            return True
        return self.head is None and self.parent is not None and self.parent.is_in_scope_of(outer)

    def _visible(self) -> Iterator["tuple[str, Line] | Block"]:
        for item in self.items:
            if isinstance(item, Block) and item.head is None:
                yield from item._visible()
            elif not (isinstance(item, Block) and item.head == "" and item.is_empty()):
                yield item
        if self.ending:
            yield self.ending, self.line

    def render(self, depth: int) -> list[tuple[str, Line]]:
        indent, previous = "    " * depth, None
        lines: list[tuple[str, Line]] = []
        for item in self._visible():
            if isinstance(item, Block):
                opening = f"{item.head} {{".lstrip()
                if item.after is not None and item.after is previous:
                    lines.pop()
                    opening = "} else " + opening
                lines += [(indent + opening, item.line), *item.render(depth + 1)]
                lines.append((indent + "}" + item.tail, item.line))
            else:
                lines.append((indent + item[0], item[1]))
            previous = item
        return lines


def bare(expression: str) -> str:
    """Without the parentheses around all of it."""
    depth = 0
    for index, character in enumerate(expression):
        depth += (character == "(") - (character == ")")
        if depth == 0:
            return expression[1:-1] if 0 < index == len(expression) - 1 else expression
    return expression


def call(function: str, *arguments: object) -> str:
    return f"{function}({', '.join(bare(str(argument)) for argument in arguments)})"


def clause(keyword: str, condition: object) -> str:
    return f"{keyword} ({bare(str(condition))})"


def string(text: str) -> str:
    """A C++ literal, in which no character of the text has a meaning."""
    escaped = re.sub(rb'[^ -~]|["\\?]', lambda byte: b"\\%03o" % ord(byte[0]), text.encode())
    return '"' + escaped.decode().replace("\\012", "\\n") + '"'


def identifier(name: str) -> str:
    return re.sub(r"^(?=\d|$)", "x", "_".join(re.findall(r"[A-Za-z0-9]+", name)))


def file_label(path: str) -> str:
    """What `#line` calls a file. Every tool passes these characters on as they are."""
    return re.sub(r"[^A-Za-z0-9_./<>+-]", "_", path)
