"""Lines of Python, and the errors that name them."""

import linecache
from collections.abc import Sequence
from typing import NamedTuple


class Line(NamedTuple):
    file: str
    number: int

    def __str__(self) -> str:
        return f"{self.file}:{self.number}"

    def quoted(self, indent: str = "    ") -> str:
        return indent + linecache.getline(self.file, self.number).strip()


class CompileError(Exception):
    """A kernel was refused. `lines` has the statement at fault, and then its callers."""

    lines: tuple[Line, ...]

    def __init__(self, reason: str, lines: Sequence[Line] = ()) -> None:
        self.lines = tuple(lines)
        text = [f"{lines[0]}: {reason}", lines[0].quoted()] if lines else [reason]
        text += [f"  called from {line}\n{line.quoted()}" for line in lines[1:6]]
        super().__init__("\n".join(text))


class Finding(NamedTuple):
    """A kind of fault, the line of each access that takes part, and the simulator's account."""

    kind: str
    lines: tuple[Line, ...]
    text: str

    def __str__(self) -> str:
        lines = [f"  {line}\n{line.quoted(' ' * 6)}" for line in dict.fromkeys(self.lines)]
        return "\n".join([self.kind, *lines, *(f"  {x}" for x in self.text.splitlines()[1:])])


class SimulationError(RuntimeError):
    """The simulator found a race or another fault, or could not run the kernel."""

    findings: tuple[Finding, ...]

    def __init__(self, message: str, findings: Sequence[Finding] = ()) -> None:
        self.findings = tuple(findings)
        more = [f"and {len(findings) - 4} more in this error's `findings`"] if findings[4:] else []
        super().__init__("\n".join([message, *map(str, findings[:4]), *more]))
