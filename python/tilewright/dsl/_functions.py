"""Python functions as syntax trees, with the names that they can see."""

import ast
import builtins
import inspect
import linecache
import sys
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from types import CodeType, FunctionType, ModuleType
from typing import Any

from ._program import current
from ._values import Value

Definition = ast.FunctionDef | ast.Lambda
MISSING = object()
_COMPREHENSIONS = ast.ListComp | ast.GeneratorExp
# The files that define kernels, whose helpers are read later, when the file may have been edited.
_TEXTS: dict[str, str] = {}


def is_primitive(value: object) -> bool:
    """Whether it is the language's own function, class or method."""
    return str(getattr(value, "__module__", "")).startswith(f"{__package__}.")


def assigned_names(nodes: list[Any]) -> set[str]:
    """The names that the statements bind in their own scope."""
    names: set[str] = set()
    for node in nodes:
        if isinstance(node, ast.FunctionDef):
            names.add(node.name)
        elif isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif not isinstance(node, ast.Lambda | _COMPREHENSIONS):
            names |= assigned_names(list(ast.iter_child_nodes(node)))
    return names


class Cells(Mapping[str, Any]):
    """The variables that a function shares with the one that defined it."""

    def __init__(self, function: FunctionType) -> None:
        names, cells = function.__code__.co_freevars, function.__closure__ or ()
        self._cells = dict(zip(names, cells, strict=True))

    def __getitem__(self, name: str) -> Any:
        try:
            return self._cells[name].cell_contents
        except ValueError:
            raise KeyError(name) from None

    def __iter__(self) -> Iterator[str]:
        return iter(self._cells)

    def __len__(self) -> int:
        return len(self._cells)


class Function(Value):
    """A function to inline. `outer` reads the names that are not its own."""

    def __init__(
        self,
        node: Definition,
        file: str,
        signature: inspect.Signature,
        outer: Callable[[str], object],
    ) -> None:
        self.code = getattr(node, "name", "lambda")
        self.node, self.file, self.signature, self.outer = node, file, signature, outer

    def description(self) -> str:
        return f"the function `{self.code}`"


def nested(
    node: Definition,
    file: str,
    evaluate: Callable[[ast.expr], object],
    outer: Callable[[str], object],
) -> Function:
    """A function that kernel code defines."""
    kind, given = inspect.Parameter, node.args
    positional: list[Any] = [(x, kind.POSITIONAL_ONLY) for x in given.posonlyargs]
    positional += [(x, kind.POSITIONAL_OR_KEYWORD) for x in given.args]
    defaults = [None] * (len(positional) - len(given.defaults)) + given.defaults
    rows: list[Any] = [(*each, x) for each, x in zip(positional, defaults, strict=True)]
    rows.append((given.vararg, kind.VAR_POSITIONAL, None))
    keywords = zip(given.kwonlyargs, given.kw_defaults, strict=True)
    rows += [(x, kind.KEYWORD_ONLY, default) for x, default in keywords]
    rows.append((given.kwarg, kind.VAR_KEYWORD, None))
    parameters = [
        kind(x.arg, how, default=kind.empty if default is None else evaluate(default))
        for x, how, default in rows
        if x is not None
    ]
    return Function(node, file, inspect.Signature(parameters), outer)


@lru_cache(maxsize=32)
def _definitions(text: str) -> list[Definition]:
    return [node for node in ast.walk(ast.parse(text)) if isinstance(node, Definition)]


def _is_source_of(node: Definition, code: CodeType) -> bool:
    if isinstance(node, ast.FunctionDef):
        first = min([node.lineno, *(each.lineno for each in node.decorator_list)])
        return (node.name, first) == (code.co_name, code.co_firstlineno)
    # A line may have several lambdas.
    if (
        tuple(x.arg for x in (*node.args.posonlyargs, *node.args.args))
        != code.co_varnames[: code.co_argcount]
    ):
        return False
    start, end = (node.lineno, node.col_offset), (node.end_lineno, node.end_col_offset)
    spans: list[Any] = [((a, c), (b, d)) for a, b, c, d in code.co_positions() if d]
    return (code.co_name, code.co_firstlineno) == ("<lambda>", node.lineno) and all(
        first >= start and last <= end for first, last in spans
    )


def parse(function: FunctionType, *, is_new: bool = False) -> Function:
    """`is_new` says that the function has just been defined, so its file holds what was run."""
    code = function.__code__
    if (text := None if is_new else _TEXTS.get(code.co_filename)) is None:
        linecache.checkcache(code.co_filename)
        text = "".join(linecache.getlines(code.co_filename, function.__globals__))
    if is_new:
        _TEXTS[code.co_filename] = text
    found = [node for node in _definitions(text) if _is_source_of(node, code)]
    if not found or code.co_flags & inspect.CO_GENERATOR:
        raise TypeError(
            f"cannot read `{function.__name__}` as kernel code: it must be a plain function, "
            "with no `yield`, whose source is in a file or a notebook's cell"
        )
    cells = Cells(function)

    def outer(name: str) -> object:
        scope = cells if name in code.co_freevars else function.__globals__
        value = scope.get(name, MISSING)
        current().captured[id(scope), name] = scope, value
        value = vars(builtins).get(name, MISSING) if value is MISSING else value
        if value is MISSING:
            raise NameError(f"`{name}` is not defined")
        return value

    signature = inspect.signature(function, follow_wrapped=False)
    return Function(found[-1], code.co_filename, signature, outer)


def _mentioned(code: CodeType) -> set[str]:
    inner = (_mentioned(each) for each in code.co_consts if isinstance(each, CodeType))
    return set(code.co_names).union(*inner)


def uses_language(function: FunctionType, seen: set[object]) -> bool:
    """Whether it can reach a primitive. If not, Python itself can run it on static arguments."""
    home = str(function.__module__).partition(".")[0]
    if function in seen or home in ("torch", "numpy", *sys.stdlib_module_names):
        return False
    seen.add(function)
    names = _mentioned(function.__code__)
    values = [*map(function.__globals__.get, names), *map(Cells(function).get, Cells(function))]
    modules = [value for value in values if isinstance(value, ModuleType)]
    values += [vars(module).get(name) for module in modules for name in names]
    return any(
        (isinstance(value, ModuleType) and value.__name__ == __package__)
        or (callable(value) and is_primitive(value))
        or (isinstance(value, FunctionType) and uses_language(value, seen))
        for value in values
    )
