"""From a function and the kinds of its arguments to a whole CUDA source file."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from ._arguments import (
    Kind,
    Parameter,
    QuantizedKind,
    TensorKind,
    number_parameter,
    tensor_parameter,
)
from ._code import file_label, identifier
from ._elements import element_of
from ._errors import CompileError, Line
from ._functions import Function
from ._program import ACTIVE, WARP, Program
from ._shared import ALIGNMENT
from ._statements import Frame, call_function
from ._tensors import Argument, QuantizedArgument
from ._threads import check_registers
from ._tiles import round_up
from ._values import Scalar, describe

T = TypeVar("T")
_BARRIER_PAIR_BYTES = 16


@dataclass
class Lowered:
    name: str
    line: Line
    head: list[str]
    body: list[tuple[str, Line]]
    kinds: dict[str, Kind]
    parameters: list[Parameter]
    written: dict[str, int]  # the labels of tensors, and their places among the leaves
    threads: int
    cluster: int
    shared_bytes: int
    features: dict[str, tuple[str, list[Line]]]
    captured: list[tuple[Mapping[str, Any], str, object]]
    calls_out: bool

    def source(self, *, with_lines: bool) -> str:
        """With lines, compilers and the simulator speak of the Python lines."""
        body = (
            f'#line {line.number} "{file_label(line.file)}"\n{text}' if with_lines else text
            for text, line in self.body
        )
        return "\n".join([*self.head, *body, ""])

    def python_line(self, file: str, number: int) -> Line | None:
        """The line that a tool means. It may have put a folder before a relative name."""
        files = sorted({line.file for _, line in self.body}, key=len, reverse=True)
        return next((Line(own, number) for own in files if file.endswith(file_label(own))), None)


def _bind(program: Program, label: str, kind: Kind, leaves: list[tuple[str, Any]]) -> object:
    def leaf(label: str, value: T) -> T:
        leaves.append((label, value))
        return value

    if isinstance(kind, TensorKind):
        return leaf(label, Argument(label, element_of(kind.dtype), kind.rank, None))
    if isinstance(kind, QuantizedKind):
        tensors = {}
        for part, (dtype, rank) in kind.tensors:
            format = kind.format if part == "scales" else None
            name = f"{label}.{part}"
            tensors[part] = leaf(name, Argument(name, element_of(dtype), rank, format))
        return QuantizedArgument(kind.format, tensors)
    return kind and leaf(label, Scalar(program.name(label), kind, is_named=True))


def _parameters(leaves: list[tuple[str, Any]]) -> dict[str, Parameter]:
    """By their declarations."""
    found = {}
    for index, (label, value) in enumerate(leaves):
        if isinstance(value, Scalar):
            found[f"const {value.type} {value}"] = number_parameter(index, label, value.type)
            continue
        for use, name in value._uses.items():
            found[f"{value._parameter_type(use)} {name}"] = tensor_parameter(index, value, use)
    return found


def _surroundings(program: Program) -> tuple[list[str], list[str], int]:
    """What comes before and after the user's statements, and the bytes of shared memory."""
    before = ["const int warp = warp_index();"] * program.uses_warp
    after, size = [*program.epilogue], 0
    is_pair = program.tensor_columns and program.cta_group == 2  # `allocate` and `free` then sync
    start = ["cluster_sync();"] * (program.cluster > 1 and not is_pair)
    after += start  # no block reaches into one that has not started, or has exited
    if program.tensor_columns:
        program.hint = "columns"
        count = max(32, 1 << (program.tensor_columns - 1).bit_length())
        columns = program.place("", f"dsl::TensorColumns<{count}, {program.cta_group}>", 4)
        start.append(f"const uint32_t tensor_address = {columns}.allocate();")
        after.append(f"{columns}.free(tensor_address);")
    if parts := program.parts:
        plan = program.define("Plan", f"SharedPlan<{', '.join(part.type for part in parts)}>")
        size = ALIGNMENT + sum(round_up(part.bytes, ALIGNMENT) for part in parts)
        size += _BARRIER_PAIR_BYTES * sum(part.barriers for part in parts)
        before += [f"static_assert({plan}::bytes == {size});", f"const {plan} plan;"]
        before += [f"auto {part.name} = plan.part<{index}>();" for index, part in enumerate(parts)]
    return [*before, *start, *program.prologue], after, size


def _lower(
    program: Program, function: Function, kinds: dict[str, Kind], static: dict[str, Any]
) -> Lowered:
    line, leaves = program.calls[0], list[tuple[str, Any]]()
    arguments = {name: _bind(program, name, kind, leaves) for name, kind in kinds.items()}
    if program.cluster > 1:
        program.require("clusters", "a cluster")
    if (result := Frame(function, arguments | static).run()) is not None:
        raise TypeError(f"a kernel returns nothing, but this one returns {describe(result)}")
    check_registers()
    before, after, shared_bytes = _surroundings(program)
    parameters = _parameters(leaves)

    name, threads = f"{identifier(function.code)}_kernel", WARP * program.warps
    cluster = f" __cluster_dims__({program.cluster})" * (program.cluster > 1)
    head = [
        f"// Launch it with {threads} threads and {shared_bytes} bytes of dynamic shared memory.",
        "#include <tilewright/dsl.cuh>",
        "using namespace tilewright;",
        *filter(None, program.externs),
        "",
        *(text.replace("@", name, 1) for text, name in program.definitions.items()),
        "",
    ]
    opening = f'extern "C" __global__ void __launch_bounds__({threads}, 1){cluster} {name}('
    declarations = ",\n".join(f"        {declaration}" for declaration in parameters)
    body = [(opening, line), (f"{declarations}) {{", line)]
    body += [(f"    {text}", line) for text in before] + program.body.render(1)
    body += [*((f"    {text}", line) for text in after), ("}", line)]
    return Lowered(
        name=name,
        line=line,
        head=head,
        body=body,
        kinds=kinds,
        parameters=list(parameters.values()),
        written={
            label: index
            for index, (label, x) in enumerate(leaves)
            if isinstance(x, Argument) and x._is_written
        },
        threads=threads,
        cluster=program.cluster,
        shared_bytes=shared_bytes,
        features=program.features,
        captured=[(scope, name, x) for (_, name), (scope, x) in program.captured.items()],
        calls_out=program.calls_out,
    )


def lower(
    function: Function, warps: int, cluster: int, kinds: dict[str, Kind], static: dict[str, Any]
) -> Lowered:
    line = Line(function.file, function.node.lineno)
    program = Program(warps, cluster, line)
    program.call = call_function
    token = ACTIVE.set(program)
    try:
        return _lower(program, function, kinds, static)
    except (TypeError, ValueError, NameError) as error:  # of the kernel as a whole
        raise CompileError(str(error), [line]) from error
    finally:
        ACTIVE.reset(token)
