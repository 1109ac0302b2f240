"""Statements and calls. `if`, `while` and `for` over a range run on the GPU; calls are inlined."""

import ast
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from types import FunctionType, MethodType
from typing import Any

from . import _numbers
from ._builtins import RUN_TIME, Range, unrolled
from ._code import Block, bare, call, clause
from ._errors import CompileError, Line
from ._escapes import print_
from ._expressions import Scope, evaluated, negated
from ._functions import Function, assigned_names, is_primitive, parse, uses_language
from ._merge import Loop, Names, Path, merge, resolve
from ._program import Role, current
from ._threads import Warps
from ._values import INT64, Scalar, Value, describe, fits, integer_type, is_dynamic

_DEEPEST_CALLS = 32
_RESULT = "the result"  # among a call's names, where no Python name can be
_MUTABLE = (list, dict, set, bytearray)
_READERS = ("copy", "count", "get", "index", "items", "keys", "values")


class Exit:
    """The end of a function or of an unrolled loop or round, which some paths jump to."""

    def __init__(self) -> None:
        self.role, self.home = current().role, current().slot()
        self.paths: list[Path] = []


class Frame(Scope):
    """One inlined call."""

    is_live = True  # whether any path reaches the current statement

    def __init__(self, function: Function, arguments: Names) -> None:
        node = function.node
        self._body: list[ast.stmt] = (
            [ast.copy_location(ast.Return(node.body), node.body)]
            if isinstance(node, ast.Lambda)
            else node.body
        )
        super().__init__(function.file, assigned_names(self._body) | set(arguments), function.outer)
        self.names = {name: evaluated(value, name) for name, value in arguments.items()}
        # For each open loop: where `break` and `continue` lead, and who runs it.
        self._loops: list[tuple[Loop | Exit, Loop | Exit, Role]] = []

    def run(self) -> object:
        with self._exit("done") as self._return:
            self._run(self._body)
            self.names[_RESULT] = None
        return resolve(_RESULT, self.names) if self.is_live else None

    def _run(self, statements: list[ast.stmt]) -> None:
        program = current()
        for node in statements:
            if not self.is_live:
                return
            program.calls[-1] = Line(self.file, node.lineno)
            program.hint = "t"
            try:
                program.step()
                self._statement(node)
            except CompileError:
                raise
            except Exception as error:
                raise CompileError(str(error) or repr(error), program.lines) from error

    def _statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Expr():
                self.evaluate(node.value)
            case ast.Assign():
                self._assign(node.targets, node.value)
            case ast.AnnAssign():
                if node.value:
                    self._assign([node.target], node.value)
            case ast.AugAssign():
                self._update(node)
            case ast.If():
                self._if(node)
            case ast.For(orelse=[]):
                self._for(node)
            case ast.While(orelse=[]):
                self._while(node)
            case ast.With():
                self._with(node.items, node.body)
            case ast.Break() | ast.Continue():
                self._leave_round(isinstance(node, ast.Break))
            case ast.Return():
                self.names[_RESULT] = node.value and self.evaluate(node.value)
                self._jump(self._return)
            case ast.Assert():
                self._assert(node)
            case ast.FunctionDef(decorator_list=[]):
                self.names[node.name] = self.define(node)
            case ast.For() | ast.While():
                raise SyntaxError("a kernel's loop cannot have an `else`")
            case ast.Pass():
                pass
            case _:
                raise SyntaxError(f"a kernel cannot contain `{ast.unparse(node).split()[0]}`")

    def _assign(self, targets: list[ast.expr], node: ast.expr) -> None:
        value = self._evaluate_for(targets[0], node)
        value = evaluated(value, "t") if targets[1:] else value
        for target in targets:
            self.assign(target, value)

    def _evaluate_for(self, target: ast.expr, node: ast.expr) -> object:
        """Evaluates the node, and calls what it declares after the names that will hold it."""
        if isinstance(target, ast.Tuple) and isinstance(node, ast.Tuple):
            is_spread = any(isinstance(x, ast.Starred) for x in node.elts)
            if len(target.elts) == len(node.elts) and not is_spread:
                return tuple(map(self._evaluate_for, target.elts, node.elts))
        current().hint = getattr(target, "id", "t")
        return self.evaluate(node)

    def _update(self, node: ast.AugAssign) -> None:
        target = node.target
        if isinstance(target, ast.Subscript):
            container = self.evaluate(target.value)
            index = evaluated(self.evaluate(target.slice), "index")
            old = self.item(container, index)
            self.store(container, index, self.operate(node.op, old, self.evaluate(node.value)))
        elif isinstance(old := self.evaluate(target), _MUTABLE):
            raise TypeError(f"a kernel cannot change {describe(old)}: use a tuple")
        else:
            self.assign(target, self.operate(node.op, old, self.evaluate(node.value)))

    def _assert(self, node: ast.Assert) -> None:
        test = self.test(node.test)
        if test is False and not current().branches:
            reason = f": {self.evaluate(node.msg)}" if node.msg else ""
            raise AssertionError(f"the assert fails{reason}")
        if test is not True:
            current().emit(f"{call('dsl::check', _numbers.truth(test))};")

    def _path(self) -> list[Path]:
        return [Path(dict(self.names), current().slot())] if self.is_live else []

    def _meet(self, before: Names, home: Block, paths: list[Path]) -> None:
        self.names, self.is_live = merge(before, home, paths), bool(paths)

    def _if(self, node: ast.If) -> None:
        test = self.test(node.test)
        if not isinstance(test, Scalar):
            return self._run(node.body if test else node.orelse)
        program, before, paths = current(), self.names, []
        home, arms = program.slot(), [program.slot(clause("if", test)), program.slot("")]
        arms[1].after = arms[0]
        for arm, body in zip(arms, (node.body, node.orelse), strict=True):
            self.names, self.is_live = dict(before), True
            with program.inside(arm):
                self._run(body)
                paths += self._path()
        self._meet(before, home, paths)

    def _with(self, items: list[ast.withitem], body: list[ast.stmt]) -> None:
        warps = self.evaluate(items[0].context_expr)
        if not isinstance(warps, Warps) or items[0].optional_vars or items[1:]:
            raise TypeError("a kernel's `with` takes one td.warps(...), and no `as`")
        before, home, paths = dict(self.names), current().slot(), self._path()
        with warps.entered():
            self._run(body)
            paths += self._path()
        self._meet(before, home, paths)

    @contextmanager
    def _exit(self, label: str) -> Iterator[Exit]:
        program, before, exit = current(), dict(self.names), Exit()
        with program.inside(program.slot(), is_branch=False) as block:
            yield exit
            exit.paths += self._path()
        jumps = [path.end for path in exit.paths if not path.end.is_in_scope_of(block)]
        if exit.paths and not jumps:
            self.names, self.is_live = exit.paths[0].names, True
            return
        self._meet(before, exit.home, exit.paths)
        if not jumps:
            return
        is_kernels = exit is self._return and len(program.calls) == 1
        statement = "return;"
        if not is_kernels or program.has_epilogue:
            block.head, label = "", program.name(label)  # no jump may pass a declaration
            statement = f"goto {label};"
            program.emit(f"{label}:;")
        for end in jumps:
            end.ending = statement

    def _jump(self, target: Exit) -> None:
        self._check_leaving(target.role)
        target.paths += self._path()
        self.is_live = False

    def _check_leaving(self, role: Role) -> None:
        if current().role.one_thread and not role.one_thread:
            raise SyntaxError("one thread cannot jump out of its td.warps, where its warp waits")

    def _leave_round(self, is_break: bool) -> None:
        broken, continued, role = self._loops[-1]
        target = broken if is_break else continued
        if isinstance(target, Exit):
            return self._jump(target)
        self._check_leaving(role)
        target.arrive(self.names)
        target.has_break |= is_break
        current().emit("break;" if is_break else "continue;")
        self.is_live = False

    def _round(self, body: list[ast.stmt], broken: Loop | Exit, continued: Loop | Exit) -> None:
        line = current().calls[-1]
        self._loops.append((broken, continued, current().role))
        self._run(body)
        self._loops.pop()
        current().calls[-1] = line

    def _for(self, node: ast.For) -> None:
        items = self.evaluate(node.iter)
        if isinstance(items, range):
            items = Range(items.start, items.stop, items.step)
        if isinstance(items, Range):
            return self._count(node, items)
        rounds = unrolled(evaluated(items, "item"))
        with self._exit("after") as broken:
            for item in rounds:
                if self.is_live:
                    with self._exit("next") as continued:
                        self.assign(node.target, item)
                        self._round(node.body, broken, continued)

    @contextmanager
    def _loop(self, nodes: list[Any], head: str) -> Iterator[tuple[Loop, Block]]:
        loop = Loop(self.names, assigned_names(nodes))
        self.names = dict(loop.names)
        with current().inside(current().slot(head)) as block:
            yield loop, block
            if self.is_live:
                loop.arrive(self.names)
        self.names, self.is_live = dict(loop.names), True

    def _count(self, node: ast.For, items: Range) -> None:
        start, stop, step = items.start, items.stop, items.step
        name = current().name(node.target.id if isinstance(node.target, ast.Name) else "i")
        if step.low > 0:
            test, bounds = f"{name} < {stop}", (start.low, max(start.low, stop.high - 1))
        elif step.high < 0:
            test, bounds = f"{name} > {stop}", (min(start.high, stop.low + 1), start.high)
        else:
            test = f"{step} > 0 ? {name} < {stop} : {name} > {stop}"
            bounds = _numbers.span(start, stop)
        reach = bounds[0] + min(step.low, 0), bounds[1] + max(step.high, 0)
        type = integer_type(reach, start.bounds)
        advance = f"++{name}" if step.bounds == (1, 1) else f"{name} += {bare(step.code)}"
        if not fits(reach, INT64):
            advance = f"{name} = dsl::next({name}, {step}, {stop})"
        head = f"for ({type} {name} = {bare(start.code)}; {test}; {advance})"
        with self._loop([node.target, *node.body], head) as (loop, _):
            self.assign(node.target, Scalar(name, type, bounds, is_named=True))
            self._round(node.body, loop, loop)

    def _while(self, node: ast.While) -> None:
        with self._loop(node.body, "while (true)") as (loop, block):
            test = self.test(node.test)
            if block.is_empty():
                block.head = clause("while", _numbers.truth(test))
            else:
                current().emit(f"{clause('if', _numbers.truth(negated(test)))} break;")
            if test is not False:
                self._round(node.body, loop, loop)
        self.is_live = test is not True or loop.has_break


def inline(function: Function, arguments: list[Any], keywords: dict[str, Any]) -> object:
    program = current()
    if len(program.calls) > _DEEPEST_CALLS:
        raise RecursionError(f"calls are inlined, and nest at most {_DEEPEST_CALLS} deep")
    try:
        bound = function.signature.bind(*arguments, **keywords)
    except TypeError as error:
        raise TypeError(f"{function.description()}: {error}") from None
    bound.apply_defaults()
    frame, hint = Frame(function, bound.arguments), program.hint
    program.calls.append(Line(function.file, function.node.lineno))
    result = frame.run()
    program.calls.pop()
    program.hint = hint
    return result


def call_function(function: Any, arguments: list[Any], keywords: dict[str, Any]) -> object:
    """A call in kernel code."""
    if isinstance(function, Function):
        return inline(function, arguments, keywords)
    if isinstance(function, Value) or not callable(function):
        raise TypeError(f"cannot call {describe(function)}")
    if isinstance(function, partial):
        joined = [*function.args, *arguments]
        return call_function(function.func, joined, function.keywords | keywords)
    function = print_ if function is print else function
    if is_primitive(function):
        return function(*arguments, **keywords)
    if isinstance(function, MethodType):
        return call_function(function.__func__, [function.__self__, *arguments], keywords)
    dynamic = is_dynamic([arguments, keywords])
    if isinstance(function, FunctionType) and (dynamic or uses_language(function, set())):
        return inline(parse(function), arguments, keywords)
    name, owner = getattr(function, "__name__", function), getattr(function, "__self__", None)
    if isinstance(owner, _MUTABLE) and name not in _READERS:
        raise TypeError(f"a kernel cannot change {describe(owner)}: build a tuple instead")
    if dynamic and not (isinstance(function, type) and issubclass(function, tuple)):
        if function not in RUN_TIME:
            raise TypeError(f"`{name}` is not available for values that are known only at run time")
        function = RUN_TIME[function]
    result = function(*arguments, **keywords)
    # An iterator would be used up while compiling, not once in each round of a run-time loop.
    return tuple(unrolled(result)) if isinstance(result, Iterator) else result
