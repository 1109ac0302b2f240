"""Seeded random functions of three integers, in the part of Python that kernels have."""

import ast
import random

CONSTANTS = [0, 1, 2, 3, 5, 7, 16, 31, 33, 255, -1, -2, -9, 2**31 - 1, -(2**31), 2**32, 2**40 + 1]
VARIABLES = ["a", "b", "c", "u", "v"]


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.helpers = []
        self.counters = 0

    def number(self, depth, names):
        pick = self.random.choice
        if depth == 0 or self.random.random() < 0.15:
            return pick(names) if self.random.random() < 0.7 else f"({pick(CONSTANTS)})"
        x, y = (self.number(depth - 1, names) for _ in range(2))
        own, test = pick(names), self.test(depth - 1, names)
        forms = [
            *(f"({x} {sign} {y})" for sign in "++--&|^"),
            f"(({own} % 100 - 50) * {y})",
            f"(({own} | td.block()) * {y})",  # a product of constants could be refused as too wide
            *(f"({own} {sign} {y})" for sign in ("and", "or")),
            *(f"({x} {sign} ({own} or 3))" for sign in ("//", "%")),
            *(f"({own} {sign} {pick([3, 8, -5, -1, 2**33])})" for sign in ("//", "%")),
            f"(({own} % 1000) << ({y} & 31))",
            f"({own} >> ({y} & {pick([7, 31, 127])}))",
            f"{pick(['min', 'max'])}({x}, {y})",
            f"{pick(['abs', '-', '~', '+'])}({own} + {y})",
            f"({x} if {test} else {y})",
            f"({x} + ({test}))",
            f"(({own} % 100) ** {pick([0, 1, 2, 3])})",
            f"divmod({x}, {own} | 1)[{pick([0, 1])}]",
            f"td.cdiv({own}, {pick([4, -3, f'({y} | 1)'])})",
            f"sum([{x} % 9 * i for i in (1, 2, 3) if i != 2])",
        ]
        if self.helpers:
            forms += [f"{pick(self.helpers)}({x}, {y}, c={own})"]
        return pick(forms)

    def test(self, depth, names):
        pick = self.random.choice
        x, y = (self.number(depth, names) for _ in range(2))
        own = pick(names)
        forms = [f"{own} {pick(['<', '<=', '>', '>=', '==', '!='])} {y}"] * 3
        forms += [f"{x} <= {own} < {y}", f"{own} % 4 in (0, {y})", f"not {own} & 1"]
        if depth:
            first, second = (self.test(depth - 1, names) for _ in range(2))
            forms += [f"({first}) {pick(['and', 'or'])} ({second})"] * 2
        return pick(forms)

    def block(self, depth, names, in_loop):
        count = self.random.randint(1, 3)
        return [f"    {x}" for _ in range(count) for x in self.statement(depth, names, in_loop)]

    def statement(self, depth, names, in_loop):
        pick = self.random.choice
        first, second = self.random.sample(VARIABLES, 2)
        value, test, own = self.number(2, names), self.test(1, names), pick(names)
        kinds = ["assign", "update", "swap", "leave", *["if", "range", "while", "unrolled"] * depth]
        match pick(kinds):
            case "assign":
                return [f"{first} = {value}"]
            case "update":
                return [f"{first} {pick('+-^')}= {value}"]
            case "swap":
                return [f"{first}, {second} = {pick([second, value])}, {first}"]
            case "leave":
                jumps = [f"return {value}", *["break", "continue"] * (2 * in_loop)]
                return [f"if {test}:", f"    {pick(jumps)}"]
            case "if":
                lines = [f"if {test}:", *self.block(depth - 1, names, in_loop)]
                if self.random.random() < 0.3:
                    lines += [
                        f"elif {self.test(0, names)}:",
                        *self.block(depth - 1, names, in_loop),
                    ]
                if self.random.random() < 0.6:
                    lines += ["else:", *self.block(depth - 1, names, in_loop)]
                return lines
            case "while":
                self.counters += 1
                n = f"n{self.counters}"
                head = [f"{n} = 0", f"while {n} < 4 and ({test} or {n} == 0):", f"    {n} += 1"]
                return [*head, *self.block(depth - 1, [*names, n], True)]
            case kind:
                step = f"({own} % 3 - 1 or 2)"
                ranges = [
                    f"{own} % 4",
                    "3",
                    f"{own} % 5, -2, -2",
                    f"{own}, {own} + 2 * {step}, {step}",
                ]
                items = f"range({pick(ranges)})" if kind == "range" else f"(1, {own})"
                target = pick([f"i{depth}", first])
                return [f"for {target} in {items}:", *self.block(depth - 1, [*names, target], True)]

    def function(self, name, depth):
        lines = [f"def {name}(a, b, c):", f"    u, v = 1, {self.number(1, VARIABLES[:3])}"]
        lines += self.block(depth, VARIABLES, False) + self.block(depth, VARIABLES, False)
        return "\n".join([*lines, "    return a ^ b >> 1 ^ c >> 2 ^ u >> 3 ^ v >> 4", ""])


def programs(seed, count):
    """The text of functions f0, f1 and so on."""
    writer = Writer(seed)
    texts = [writer.function("helper", 0)]
    writer.helpers.append("helper")
    return "\n".join(texts + [writer.function(f"f{i}", 2) for i in range(count)])


def fit(value):
    if not -(2**63) < value < 2**63 - 2**34:  # with room for what cdiv adds
        raise OverflowError
    return value


class Checked(ast.NodeTransformer):
    """Makes CPython raise where an integer needs more than 64 bits."""

    def _wrapped(self, node):
        return ast.Call(ast.Name("fit", ast.Load()), [self.generic_visit(node)], [])

    visit_BinOp = visit_UnaryOp = _wrapped

    def visit_AugAssign(self, node):
        value = ast.BinOp(ast.Name(node.target.id, ast.Load()), node.op, node.value)
        return ast.Assign([node.target], self._wrapped(value))


def in_cpython(text):
    class Stand:
        block = staticmethod(lambda: 0)
        cdiv = staticmethod(lambda a, b: a // b + (a % b != 0))

    names = {"fit": fit, "td": Stand}
    exec(compile(ast.fix_missing_locations(Checked().visit(ast.parse(text))), "", "exec"), names)
    return names
