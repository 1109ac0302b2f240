"""Kernels mean what the same Python means."""

import math
import random
from typing import NamedTuple

import pytest
import torch
from dsl import random_programs
from dsl.support import run

import tilewright.dsl as td

EDGES = [0, 1, -1, 2, -2, 7, -7, 64, 2**15, 2**31 - 1, -(2**31)]


def compare_with_cpython(module_of, seed, dtype, device):
    count, lanes = 6, 32
    text = random_programs.programs(seed, count)
    calls = "".join(
        f"    if valid[{i}, t]:\n        out[{i}, t] = f{i}(x[0, t], x[1, t], x[2, t])\n"
        for i in range(count)
    )
    kernel = f"\n@td.kernel(warps=1)\ndef kernel(x, valid, out):\n    t = td.thread()\n{calls}"
    draw = random.Random(seed)
    edges = EDGES + [2**31, -(2**40), 2**61 + 5] * (dtype == torch.int64)
    x = [
        [draw.choice([draw.randint(-9, 9), draw.choice(edges)]) for _ in range(lanes)]
        for _ in "abc"
    ]

    functions = random_programs.in_cpython(text)
    expected, valid = torch.zeros(count, lanes, dtype=torch.int64), torch.zeros(count, lanes).bool()
    for i in range(count):
        for lane, arguments in enumerate(zip(*x, strict=True)):
            try:
                expected[i, lane], valid[i, lane] = functions[f"f{i}"](*arguments), True
            except OverflowError:
                continue
    assert valid.float().mean() > 0.2
    arguments = torch.tensor(x, dtype=dtype), valid, torch.zeros_like(expected)
    out = run(module_of(text + kernel).kernel, 1, *arguments, device=device)
    assert out.tolist() == expected.tolist()


@pytest.mark.parametrize(
    "seed", [0, 1, 2, 3, 4, *(pytest.param(x, marks=pytest.mark.slow) for x in range(5, 60))]
)
def test_random_programs_agree_with_cpython(module_of, seed, device):
    compare_with_cpython(module_of, seed, (torch.int32, torch.int64)[seed % 2], device)


def each_thread(function, *columns, dtype, device="cpu"):
    """`function` of each row of the columns, by one thread each."""

    @td.kernel(warps=1)
    def kernel(x, out):
        if td.thread() < len(out):
            for i, value in enumerate(function(*[x[i, td.thread()] for i in range(len(columns))])):
                out[td.thread(), i] = value

    x = torch.stack(columns)
    width = len(function(*x[:, 0].tolist()))
    return run(kernel, 1, x, torch.zeros(x.shape[1], width, dtype=dtype), device=device).tolist()


def at_the_limits(a, b):
    steps = last = 0
    for i in range(a, b, 2**62 + 1):
        steps, last = steps + 1, i
    return (
        a // 3,
        a % -3,
        b % a,
        a >> 70,
        a & b,
        ~a,
        (a >> 2) * 4,
        (a >> 63) << 63,
        steps,
        math.floor(last),
    )


def test_integers_at_the_limits_of_64_bits(device):
    a, b = [-(2**63), 2**63 - 1, -1, 2**63 - 2], [2**63 - 1, -(2**63), -(2**63), 2**63 - 1]
    out = each_thread(
        at_the_limits, torch.tensor(a), torch.tensor(b), dtype=torch.int64, device=device
    )
    assert out == [list(at_the_limits(*pair)) for pair in zip(a, b, strict=True)]


def of_floats(x, y):
    total = 0.0
    for i in range(int(abs(y)) % 4):
        total += x * i
    picked = x if x < y else 0
    rounded = int(y), math.floor(y), math.ceil(y), int(y) / 4
    return min(x, y), max(x, y), -x, x**2, y / 8, total, picked, x or y, not x, x != x, *rounded


def test_floats_agree_with_cpython_where_they_are_exact(device):
    x, y = [0.0, -0.0, 1.5, math.nan, -math.inf, 3.25], [-0.0, 2.5, -2.5, 1.0, 7.75, -0.25]
    out = each_thread(
        of_floats, torch.tensor(x), torch.tensor(y), dtype=torch.float32, device=device
    )
    expected = [[float(v) for v in of_floats(*pair)] for pair in zip(x, y, strict=True)]
    assert repr(out) == repr(expected)


def of_math(x):
    names = (
        math.exp,
        math.exp2,
        math.log,
        math.log2,
        math.sqrt,
        math.tanh,
        math.erf,
        math.sin,
        math.cos,
    )
    return [f(x) for f in names] + [x**0.3, 2**x, x * 0.1]


@pytest.mark.parametrize(("dtype", "within"), [(torch.float32, 1e-6), (torch.float64, 1e-14)])
def test_math_has_the_precision_of_its_argument(dtype, within, device):
    x = [0.125, 1.5, 9.0]
    out = each_thread(of_math, torch.tensor(x, dtype=dtype), dtype=dtype, device=device)
    assert out == [pytest.approx(of_math(each), rel=within) for each in x]


class Span(NamedTuple):
    low: int
    high: int

    def length(self):
        return self.high - self.low


def first_divisor(n):
    d = 2
    while True:
        if n % d == 0:
            return d, n // d
        d += 1


def structured(a, b):
    def scaled(x, *more, by=2):
        return (x + sum(more) + offset) * by  # sees the latest `offset`

    offset = 1
    before = scaled(a)
    offset = b
    span = Span(a, b) if a < b else Span(b, a)
    pair = (0, 1)
    for _ in reversed(range(a)):
        pair = pair[1], pair[0] + pair[1]
    last = 0
    for _ in range(b):
        for last in range(a):  # noqa: B007, as it is first read after both loops
            pass
    if a > 4:
        chosen = last
    elif b > 4:
        chosen = b
    else:
        chosen = -a
    head, *rest = first_divisor(a + 2)
    twice, thrice = (lambda x: 2 * x), (lambda x: 3 * x)
    flags = any(x > 5 for x in (a, b)), all([a, b]), (a, 1) == (b, 1)
    calls = before, scaled(a, 1, b, by=3), twice(a), thrice(b), HALF(a), THIRD(b)
    return span.length(), pair[0], chosen, head, rest[0], *flags, *calls


HALF, THIRD = (lambda x: x // 2), (lambda x: x // 3)


def test_functions_closures_and_tuples(device):
    a, b = [0, 3, 7, 4, 13], [5, 3, -2, 0, 20]
    out = each_thread(
        structured, torch.tensor(a), torch.tensor(b), dtype=torch.int64, device=device
    )
    assert out == [list(structured(*pair)) for pair in zip(a, b, strict=True)]


def test_elements_are_indexed_as_in_torch(device):
    @td.kernel(warps=1)
    def kernel(x, scale, absent, flag, out):
        for i in range(td.thread(), x.shape[0], 32):
            for j in range(x.shape[1]):
                out[-1 - i, j] += x[i, -1 - j] * scale[()] * (flag if absent is None else 0)

    x = torch.arange(400, dtype=torch.int16).view(10, 40)[1::2, 3:].T
    out = torch.ones(5, 37, dtype=torch.float16).T
    out = run(kernel, 1, x, torch.tensor(0.5), None, True, out, device=device)
    assert torch.equal(out, (1 + x.flip(0, 1) * 0.5).half())


def test_offsets_have_64_bits(tmp_path):
    @td.kernel(warps=1)
    def kernel(x, n):
        if td.thread() == 0:
            x[2, 1] = n >> 32

    # A sparse file, so that the memory is never touched.
    size = 2**32 + 8
    with (tmp_path / "big").open("wb") as file:
        file.truncate(size)
    flat = torch.from_file(str(tmp_path / "big"), shared=True, size=size, dtype=torch.uint8)
    kernel[1](flat.as_strided((3, 2), (2**31, 1)), 7 << 32)
    assert flat[2**32 + 1] == 7 and flat[1] == 0


def test_names_and_text_mean_nothing_to_the_compiler(module_of, capsys):
    module = module_of(
        r"""
        @td.kernel(warps=1)
        def main(template, größe, _, plan):
            warp = threadIdx = NULL = td.warp() + größe
            if td.thread() == 3:
                print('"); %s %d \\ ??/ é', warp, f"{NULL}|{_ > 1}|{2.5:.2f}", (_, 1), sep="%")
                plan[0] = template[0] + threadIdx
        """,
        name='a "b" \\ é.py',
    )
    assert run(module.main, 1, torch.tensor([1]), 40, 0.5, torch.tensor([0])).item() == 41
    assert capsys.readouterr().out == '"); %s %d \\ ??/ é%40%40|False|2.50%(0.5, 1)\n'


def test_ways_out_shuffles_and_atomics(device):
    source = "template <class T> __device__ float last(T t, float by) { return t(-1) * by; }"

    @td.kernel(warps=2)
    def kernel(x, out):
        t = td.thread()
        counts = td.shared_array(torch.int32, (1, 2))
        if t < 2:
            counts[0, t] = 0
        td.sync()
        td.atomic_add(counts, (0, t % 2), t)
        td.sync()
        low, high = td.asm("mov.b64 {%0, %1}, %2;", "=r, =r, l", (t << 32) - 1)
        out[0, t] = low + 2 * high
        out[1, t] = td.extern("__popcll", t, returns=torch.int32)
        out[2, t] = int(td.extern("last", x, 2.0, returns=torch.float32, source=source))
        out[3, t] = td.shuffle(t, t + 1)
        out[4, t] = counts[0, t % 2]
        td.atomic_add(out, (5, 0), -t)

    out = run(
        kernel, 1, torch.tensor([1.0, 4.5]), torch.zeros(6, 64, dtype=torch.int64), device=device
    )
    assert out[:5].T.tolist() == [
        [2 * t - 3, t.bit_count(), 9, t // 32 * 32 + (t + 1) % 32, sum(range(t % 2, 64, 2))]
        for t in range(64)
    ]
    assert out[5, 0] == -sum(range(64))
