"""Evaluates expressions. What is static is Python's own work, and the rest becomes C++."""

import ast
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from . import _numbers
from ._builtins import contains, operate, unrolled
from ._code import clause
from ._escapes import Text
from ._fragments import Fragment, elementwise
from ._functions import assigned_names, nested
from ._merge import Names, choose, resolve
from ._program import current
from ._values import Scalar, Value, describe, is_dynamic, is_number, scalar

_SIGNS: dict[type[ast.AST], str] = {
    **{ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.FloorDiv: "//", ast.Mod: "%"},
    **{ast.Pow: "**", ast.LShift: "<<", ast.RShift: ">>", ast.MatMult: "@"},
    **{ast.BitAnd: "&", ast.BitOr: "|", ast.BitXor: "^"},
    **{ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!="},
    **{ast.UAdd: "+", ast.USub: "-", ast.Invert: "~"},
}
_STATIC_UNARY: dict[str, Callable[[Any], object]] = {
    "+": lambda x: +x,
    "-": lambda x: -x,
    "~": lambda x: ~x,
}
Condition = bool | Scalar


def evaluated(value: Any, hint: str) -> Any:
    """The value with each of its expressions in a C++ constant."""
    if isinstance(value, Value):
        return value.named(hint)
    if isinstance(value, dict) and is_dynamic(value):
        return {key: evaluated(item, hint) for key, item in value.items()}
    if isinstance(value, tuple | list) and is_dynamic(value):
        items = [evaluated(item, hint) for item in value]
        return value._make(items) if hasattr(value, "_make") else type(value)(items)
    return value


def condition(value: object) -> Condition:
    return _numbers.truth(value) if isinstance(value, Value) else bool(value)


def negated(test: Condition) -> Condition:
    return Scalar(f"(!{test})", "bool") if isinstance(test, Scalar) else not test


def either(test: Condition, first: Callable[[], object], second: Callable[[], object]) -> Any:
    """`first() if test else second()`, of which only one runs."""
    if not isinstance(test, Scalar):
        return first() if test else second()
    program, sources = current(), []
    home, arms = program.slot(), [program.slot(clause("if", test)), program.slot("")]
    arms[1].after = arms[0]
    for arm, evaluate in zip(arms, (first, second), strict=True):
        with program.inside(arm):
            sources.append((evaluate(), arm))
    values = [value for value, _ in sources]
    if not all(arm.is_empty() for arm in arms) or not all(map(is_number, values)):
        return choose(program.hint, home, sources)
    arms[0].head = None
    if len({scalar(value).is_real for value in values if isinstance(value, Scalar)}) > 1 or (
        any(isinstance(x, Scalar) and not x.is_real for x in values) and float in map(type, values)
    ):
        raise TypeError(
            f"the result is {describe(values[0])} or {describe(values[1])}, but must have one "
            "type: convert with float()"
        )
    return _numbers.select(test, *values)


class Scope:
    """One call's names. `outer` reads those that it does not assign."""

    def __init__(self, file: str, own: set[str], outer: Callable[[str], object]) -> None:
        self.file, self._own, self._outer = file, own, outer
        self.names: Names = {}

    def lookup(self, name: str) -> object:
        return resolve(name, self.names) if name in self._own else self._outer(name)

    def assign(self, target: ast.expr, value: Any) -> None:
        match target:
            case ast.Name(id=name):
                self.names[name] = evaluated(value, name)
            case ast.Tuple(elts=targets) | ast.List(elts=targets):
                self._unpack(targets, value)
            case ast.Subscript():
                self.store(self.evaluate(target.value), self.evaluate(target.slice), value)
            case _:
                raise SyntaxError("a kernel can assign only to names, and to elements of memory")

    def store(self, container: Any, index: object, value: object) -> None:
        if not (isinstance(container, Value) and hasattr(container, "__setitem__")):
            raise TypeError(f"a kernel cannot change the items of {describe(container)}")
        container[index] = value

    def _unpack(self, targets: list[ast.expr], value: object) -> None:
        items = unrolled(value)
        for index, target in enumerate(targets):
            if isinstance(target, ast.Starred) and len(items) >= len(targets) - 1:
                stop = len(items) - (len(targets) - 1 - index)
                items[index:stop] = [items[index:stop]]
        if len(items) != len(targets):
            raise ValueError(f"cannot unpack {describe(value)} into {len(targets)} names")
        for target, item in zip(targets, items, strict=True):
            self.assign(target.value if isinstance(target, ast.Starred) else target, item)

    def test(self, node: ast.expr) -> Condition:
        """The truth of an expression, so that `and` and `or` may join numbers of any types."""
        if isinstance(node, ast.BoolOp):
            return condition(self._short_circuit(node.op, node.values, self.test))
        return condition(self.evaluate(node))

    def evaluate(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant():
                return node.value
            case ast.Name():
                return self.lookup(node.id)
            case ast.Tuple():
                return tuple(self._spread(node.elts))
            case ast.List():
                return self._spread(node.elts)
            case ast.Attribute():
                return self._attribute(self.evaluate(node.value), node.attr)
            case ast.Subscript():
                return self.item(self.evaluate(node.value), self.evaluate(node.slice))
            case ast.Slice():
                return slice(*(x and self.evaluate(x) for x in (node.lower, node.upper, node.step)))
            case ast.BinOp():
                return self.operate(node.op, self.evaluate(node.left), self.evaluate(node.right))
            case ast.UnaryOp(op=ast.Not()):
                return negated(self.test(node.operand))
            case ast.UnaryOp():
                return self._unary(_SIGNS[type(node.op)], self.evaluate(node.operand))
            case ast.BoolOp():
                return self._short_circuit(node.op, node.values, self.evaluate)
            case ast.Compare():
                return self._compare(self.evaluate(node.left), node.ops, node.comparators)
            case ast.IfExp():
                arms = (partial(self.evaluate, arm) for arm in (node.body, node.orelse))
                return either(self.test(node.test), *arms)
            case ast.Call():
                return self._call(node)
            case ast.Lambda():
                return self.define(node)
            case ast.ListComp() | ast.GeneratorExp():
                own = assigned_names([loop.target for loop in node.generators])
                scope = Scope(self.file, own, self.lookup)
                return unrolled(scope._comprehend(node.elt, node.generators, self))
            case ast.JoinedStr():
                pieces = [self.evaluate(piece) for piece in node.values]
                return Text(pieces) if is_dynamic(pieces) else "".join(pieces)
            case ast.FormattedValue():
                return self._formatted(node)
        raise SyntaxError(f"a kernel cannot contain `{ast.unparse(node):.60}`")

    def define(self, node: ast.FunctionDef | ast.Lambda) -> object:
        return nested(node, self.file, lambda x: evaluated(self.evaluate(x), "t"), self.lookup)

    def operate(self, op: ast.AST, left: object, right: object) -> object:
        return operate(_SIGNS[type(op)], left, right)

    def item(self, container: Any, index: object) -> object:
        if isinstance(container, Value) and not hasattr(container, "__getitem__"):
            raise TypeError(f"cannot index {describe(container)}")
        if is_dynamic(index) and not isinstance(container, Value):
            raise TypeError(
                f"{describe(container)} is known only when compiling, so its index must be too: "
                "pass a tensor as an argument, or unroll the loop with tuple(range(...))"
            )
        return container[index]

    def _attribute(self, owner: object, name: str) -> object:
        is_ours = isinstance(owner, Scalar) or name in ("code", *dir(Value)) or name.startswith("_")
        if isinstance(owner, Value) and (is_ours or not hasattr(owner, name)):
            raise AttributeError(f"{describe(owner)} has no attribute `{name}`")
        return getattr(owner, name)

    def _unary(self, sign: str, value: object) -> object:
        if isinstance(value, Fragment) and sign == "~" and value._element.number == "bool":
            return elementwise(negated, value)  # as for a torch tensor
        if isinstance(value, Value):
            return elementwise(partial(_numbers.unary, sign), value)
        return _STATIC_UNARY[sign](value)

    def _spread(self, nodes: list[ast.expr]) -> list[Any]:
        values = []
        for node in nodes:
            is_starred = isinstance(node, ast.Starred)
            value = self.evaluate(node.value if isinstance(node, ast.Starred) else node)
            values += unrolled(value) if is_starred else [value]
        return values

    def _call(self, node: ast.Call) -> object:
        function, arguments = self.evaluate(node.func), self._spread(node.args)
        keywords: dict[str, Any] = {}
        for keyword in node.keywords:
            value = self.evaluate(keyword.value)
            keywords = dict(**keywords, **({keyword.arg: value} if keyword.arg else value))
        return current().call(function, arguments, keywords)

    def _short_circuit(
        self, op: ast.boolop, nodes: list[ast.expr], evaluate: Callable[[ast.expr], object]
    ) -> object:
        first = evaluate(nodes[0])
        if len(nodes) == 1:
            return first
        is_or = isinstance(op, ast.Or)
        if isinstance(first, Scalar) and first.type == "bool":
            kept: object = is_or
        else:
            kept = first = evaluated(first, "t")
        rest = partial(self._short_circuit, op, nodes[1:], evaluate)
        if is_or:
            return either(condition(first), lambda: kept, rest)
        return either(condition(first), rest, lambda: kept)

    def _compare(self, left: object, ops: list[ast.cmpop], nodes: list[ast.expr]) -> object:
        op, right = ops[0], self.evaluate(nodes[0])
        right = evaluated(right, "t") if ops[1:] else right
        if isinstance(op, ast.Is | ast.IsNot):
            if is_number(left) and is_number(right) and is_dynamic((left, right)):
                raise TypeError("compare run-time numbers with ==, not with `is`")
            result: object = (left is right) == isinstance(op, ast.Is)
        elif isinstance(op, ast.In | ast.NotIn):
            found = condition(contains(left, right))
            result = found if isinstance(op, ast.In) else negated(found)
        else:
            result = self.operate(op, left, right)
        if len(ops) == 1:
            return result
        return either(condition(result), partial(self._compare, right, ops[1:], nodes[1:]), bool)

    def _comprehend(
        self, element: ast.expr, loops: list[ast.comprehension], reader: "Scope"
    ) -> Iterator[object]:
        if not loops:
            yield self.evaluate(element)
            return
        for item in unrolled(reader.evaluate(loops[0].iter)):
            current().step()
            self.assign(loops[0].target, item)
            if all(self.evaluate(test) for test in loops[0].ifs):
                yield from self._comprehend(element, loops[1:], self)

    def _formatted(self, node: ast.FormattedValue) -> object:
        value = self.evaluate(node.value)
        if is_dynamic(value):
            if node.format_spec:
                raise SyntaxError("a run-time number is printed in full, and takes no format")
            return evaluated(value, "t")
        if node.conversion != -1:
            value = {"r": repr, "s": str, "a": ascii}[chr(node.conversion)](value)
        return format(value, self.evaluate(node.format_spec) if node.format_spec else "")
