"""A refusal names the Python line, what was expected and what was given."""

import re
import textwrap

import pytest
import torch
from dsl.support import example

import tilewright as tw
import tilewright.dsl as td

HEAD = """
WARP = td.Mma("sm80_m16n8k16_f32_bf16_bf16", (64, 64, 16), atoms=(2, 2, 1))
GROUP = td.Mma("sm90_wgmma_ss_m64n64k16_bf16", (64, 64, 64))
BLOCK = td.Mma("sm100_f16_1cta_m128n256k16_bf16", (128, 256, 64))
PAIR = td.Mma("sm100_f16_2cta_m256n128k16_bf16", (256, 128, 64))
MXFP4 = td.Mma("sm120_mxf4_m16n8k64_ue8m0_vs32", (128, 128, 128), atoms=(2, 2, 1))
ROWS, TILE = td.Partition((64, 64), threads=(64, 2)), GROUP.tiles[0]
TABLE = [1, 2, 3]

def halve(value):
    return value // 2

def forever(value):
    return forever(value)

@td.kernel(warps=4)
def kernel(x, q, n, real):
"""
# The body of a kernel, and what the error says. It is about the line marked #, or else the last.
CASES = [
    (
        "total = 0\nfor i in range(n):  #\n    total += real",
        r"`total` is a run-time int on one path and a run-time float.*0\.0",
    ),
    ("if n:\n    y = 1\nx[0, 0] = y", "`y` is not assigned on every path"),
    ("for i in range(n):\n    pass\nx[0, 0] = i", "`i` is first assigned in a run-time loop"),
    ("y = TILE if n else WARP", "would be chosen at run time"),
    ("y = n if n else real", "must have one type"),
    ("y = (1, 2)\nif n:\n    y = (1, 2, 3)\nprint(y)", "a tuple of 3 on one path and a tuple of 2"),
    ("y = missing", "`missing` is not defined"),
    ("TABLE = TABLE", "`TABLE` is not assigned"),
    ("y = TABLE[n]", "its index must be too"),
    ("TABLE.append(1)", "cannot change a list of 3"),
    ("TABLE[0] = 1", "cannot change the items of a list"),
    ("y = [1]\ny += [2]", "cannot change a list of 1"),
    ("y = real % 2", "% is not defined for a run-time float and 2"),
    ("y = n // 0", "divisor or a range's step is zero"),
    ("y = 2**n", "exponent must be a constant"),
    ("y = n + 2**64", "at most 64 bits"),
    ("y = x + 1", r"\+ needs numbers, but got `x`, a 2-dimensional tensor of float32 and 1"),
    ("y = x[n]", "takes 2 indices, not 1"),
    ("y = x[n, 1:]", "an index must be an integer, but is slice"),
    ("y = x[real, 0]", "an index must be an integer, but is a run-time float"),
    ("y = x.sum()", "has no attribute `sum`"),
    ("y = q.codes[0, 0]", "4-bit elements have no address"),
    (
        "td.shared_array(torch.int32, 4)[0] = real",
        r"cannot be stored as int32: convert it with int\(\)",
    ),
    ("y = round(real)", "`round` is not available"),
    ("y = list(range(n))", "only a `for` statement takes"),
    ("y = [i for i in (1, 2) if n]", "known when compiling, but got a run-time int"),
    ("y = tuple(zip(range(10**9)))", "at most 4096 items"),
    ("for i in tuple(range(4000)):\n    y = [j for j in range(4000)]", "at most 50000 statements"),
    ("try:  #\n    pass\nfinally:\n    pass", "cannot contain `try"),
    ("y = (z := n)", "cannot contain `.*z := n"),
    ("for i in range(n):  #\n    pass\nelse:\n    pass", "cannot have an `else`"),
    ("with torch.no_grad():  #\n    pass", r"takes one td\.warps"),
    ("assert x.ndim == 3, 'x is a batch'", "the assert fails: x is a batch"),
    ("y = halve(n, n)", "`halve`: too many positional arguments"),
    ("td.shared_array(torch.float32, n)", "known when compiling, but is a run-time int"),
    ("if n:\n    td.shared(TILE)", "move it out of every run-time loop"),
    ("with td.warps(2, 5):  #\n    pass", "`stop` is 5, but must be from 3 to 4"),
    (
        "with td.warps(0, 2):\n    with td.warps(1, 3):  #\n        pass",
        "must be among those that run this line: warps 0 to 1",
    ),
    ("with td.warps(0, 2, registers=40):  #\n    pass", "whole groups of 4 warps"),
    ("with td.warps(0, 1, one_thread=True):\n    return", "cannot jump out"),
    ("td.sync(n, 64)", "must be from 1 to 7"),
    ("with td.warps(0, 2):\n    td.sync_cluster()", "all warps must reach"),
    ("with td.warps(0, 2):\n    td.full(WARP.c, 0)", "for 128 threads, but 64 run this line"),
    (
        "td.full(WARP.c, 0) + td.full(ROWS, 0)",
        r"one is +64 x 64 as \(\(2,64\).*\n.*other is 64 x 64 as \(\(4,8",
    ),
    ("td.full(WARP.c, 0).sum(axis=1)", "must be lanes of one warp"),
    ("td.full(GROUP.b, 0)", "4096 values in each thread"),
    (
        "if td.full(ROWS, 0) > 0:  #\n    pass",
        "a condition must be a number, but is a fragment of bool",
    ),
    ("f = td.full(ROWS, 0)\nwhile n:  #\n    f = f.to(torch.float16)", "a variable keeps its type"),
    ("td.load(WARP.a, td.shared(TILE))", "the shapes differ"),
    ("td.copy_async(td.shared(TILE), x.tile(0, 0))", "needs a tensor of bfloat16.*`x`.*float32"),
    ("td.store(x, td.full(ROWS, 0))", r"expected `tensor\.tile"),
    ("td.store(x.tile(0, 0), td.full(ROWS, 0), add=True)", "only TMA adds"),
    (
        "td.store(x.tile(0, 0), td.full(ROWS, 0), via=td.shared(td.Tile(x.dtype, (32, 64))))",
        "with 64 rows",
    ),
    ("td.ring(2, TILE, consumers=128).fill(x.tile(0, 0))", "fill is for one thread"),
    (
        "r = td.ring(2, MXFP4.tiles[2], consumers=1)\nwith td.warps(0, 1, one_thread=True):\n"
        "    r.fill(q.scales.tile(0, 0))",
        "ue8m0 scales for blocks of 32.*the scales of nvfp4",
    ),
    ("td.ring(2, TILE, consumers=1, pair=True)", r"needs td\.kernel\(cluster=2\)"),
    (
        "s = td.shared(TILE)\ntd.mma(GROUP, td.full(GROUP.c, 0), s, s)",
        "assign the fragment to a name",
    ),
    (
        "s, c = td.shared(TILE), td.full(ROWS, 0)\ntd.mma(GROUP, c, s, s)",
        "the accumulator must be float32, 64 x 64",
    ),
    (
        "s, c = td.shared(TILE), td.full(GROUP.c, 0)\ntd.mma(GROUP, c, s)",
        "takes 2 operands, but got 1",
    ),
    (
        "s, c = td.shared(td.Tile(torch.bfloat16, (64, 64), 'mn')), td.full(GROUP.c, 0)\n"
        "td.mma(GROUP, c, s, s)",
        "A of .* must be a 64 x 64 K-major tile of bfloat16, but is a 64 x 64 MN-major",
    ),
    (
        "a, c = td.full(WARP.a, 0), td.full(WARP.c, 0)\ntd.mma(WARP, c, a, a)",
        "A must be bfloat16.*but is a fragment of float32",
    ),
    (
        "s = td.shared(TILE)\nc = d = td.full(GROUP.c, 0)\nwhile n:\n"
        "    td.mma(GROUP, c, s, s)  #\n    c = c * 2",
        "also called `d`",
    ),
    ("[td.tensor_memory(BLOCK) for _ in range(3)]", "768 columns of tensor memory"),
    ("td.tensor_memory(BLOCK)\ntd.tensor_memory(PAIR)", "not both"),
    ("td.tensor_memory(GROUP)", "accumulates in registers"),
    ("td.asm('mov.b32 %0, %1;', 'r,=r', n)", "the outputs and then the inputs"),
    ("td.extern('f(); g')", "the name of a C\\+\\+ function"),
    ("td.extern('f', source='#include \"own.h\"')", "only tilewright's headers"),
]


@pytest.fixture
def specialize(module_of):
    q = tw.quantize(torch.ones(4, 32), "nvfp4")

    def lower(body):
        kernel = module_of(HEAD + textwrap.indent(body, "    ")).kernel
        return kernel.specialize(torch.zeros(4, 4), q, 1, 1.0)

    return lower


@pytest.mark.parametrize(("body", "message"), CASES, ids=[message[:30] for _, message in CASES])
def test_refusals(specialize, body, message):
    with pytest.raises(td.CompileError, match=message) as caught:
        specialize(body)
    lines = body.splitlines()
    line = next((x for x in lines if x.endswith("#")), lines[-1])
    assert str(caught.value).startswith(f"{caught.value.lines[0]}: ")
    assert str(caught.value).endswith(line.strip())


def test_an_error_in_a_helper_names_its_caller(specialize):
    with pytest.raises(td.CompileError) as caught:
        specialize("y = halve(real)")
    assert re.search(
        r"return value // 2\n  called from .*\n    y = halve\(real\)$", str(caught.value)
    )
    with pytest.raises(td.CompileError, match="nest at most 32 deep"):
        specialize("forever(n)")
    with pytest.raises(td.CompileError, match="a kernel returns nothing"):
        specialize("return n")


def test_registers_that_nobody_gives_up():
    @td.kernel(warps=12)
    def kernel():
        with td.warps(0, 8, registers=232):
            pass

    with pytest.raises(td.CompileError, match="ask for 80896 registers of 64512"):
        kernel.specialize()


def test_a_wrong_target_lists_the_right_ones():
    q, c = tw.quantize(torch.ones(4, 32), "nvfp4"), torch.zeros(4, 4)
    message = r"on sm_90a; the kernel needs one of sm_120a, sm_120f, sm_121a, sm_121f\n    td\.mma"
    with td.simulate("9.0a"), pytest.raises(td.CompileError, match=message):
        example(5).gemm[1](q, q, c)
    x = torch.zeros(8, 8, dtype=torch.bfloat16)
    with pytest.raises(
        td.CompileError, match=r"132096 bytes .* sm_89 allows 101376.* sm_80, sm_87"
    ):
        example(2).gemm.specialize(x, x, x, stages=8).compile("sm_89")
    with pytest.raises(td.CompileError, match="no target can run the kernel"):
        example(2).gemm[1](x, x, x, stages=20)


def test_errors_from_the_compiler_name_the_python_line(specialize):
    with pytest.raises(
        td.CompileError,
        match=r"(?s)its C\+\+ or PTX.*absent.*undefined.*td\.extern\('absent', n\)$",
    ):
        specialize("y = n + 1\ntd.extern('absent', n)\ny = 2").compile("sm_80")
    # The library alone knows that an atom of 24 rows would wrap around in this tile's swizzle.
    body = """
        mma = td.Mma("sm90_wgmma_ss_m64n24k16_bf16_bmn", (64, 48, 16))
        acc = td.full(mma.c, 0)
        td.mma(mma, acc, *[td.shared(tile) for tile in mma.tiles])
    """
    with pytest.raises(
        td.CompileError, match=r"^[^\n]*if it is MN-major[^\n]*\n    td\.mma[^\n]*$"
    ):
        specialize(textwrap.dedent(body)).compile("sm_90a")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: td.Tile(torch.bfloat16, (8, 4)), "multiple of 16 bytes"),
        (lambda: td.Tile("bf16", (8, 8)), "must be one of torch's"),
        (lambda: td.Tile(torch.bfloat16, 64), r"must be \(rows, columns\)"),
        (lambda: td.Partition((8, 100), (8, 32)), r"multiple of threads x block, \(8, 32\)"),
        (lambda: td.Partition((4, 4), tw.Layout("(32,1):(1,0)")).threads, "past the tile's last"),
        (lambda: td.Partition((8, 8), tw.Layout("Sw<1,0,3> o (32,2):(1,32)")), "no swizzle"),
        (lambda: td.Mma("sm80_m16n8k16_bf16", (20, 8, 16)), "multiple"),
        (lambda: td.Mma("sm80_m16n8k16_bf16", (16, 8, 32), (1, 1, 2)), "along M and N only"),
        (lambda: td.Mma("sm100_f16_1cta_m64n64k16_bf16", (64, 64, 16)), "128 rows for each block"),
        (lambda: td.kernel(warps=33)(lambda: None), "from 1 to 32"),
        (lambda: td.kernel(warps=1)(lambda *x: None), r"no \*args"),
        (lambda: td.kernel(warps=1)(eval("lambda: None")), "source is in a file"),
        (td.thread, "only in a function that has the decorator"),
    ],
)
def test_bad_static_values(make, message):
    with pytest.raises((TypeError, ValueError, RuntimeError), match=message):
        make()


class Wrapper(torch.Tensor):
    """Like a DTensor, it has a shape and a dtype, but its elements are elsewhere."""

    @classmethod
    def __torch_dispatch__(cls, *arguments):
        return NotImplemented


def test_bad_launches():
    @td.kernel(warps=1)
    def first(x):
        x[(0,) * x.ndim] = 1

    x = torch.zeros(16, 64, dtype=torch.bfloat16)
    ampere, hopper, pair = (example(number).gemm for number in (2, 3, 6))
    launches = {
        "a launch needs a grid": lambda: hopper(x, x, x),
        "one to three integers": lambda: hopper[1.5](x, x, x),
        r"\(\), but must be one to three": lambda: hopper[()](x, x, x),
        "must be from 0 to": lambda: hopper[1, 70000](x, x, x),
        "multiple of the cluster, 2": lambda: pair[3](x, x, x),
        "missing a required argument: 'c'": lambda: hopper[1](x, x),
        "`c` is a list.*keyword-only": lambda: hopper[1](x, x, [1]),
        "`stages` is keyword-only": lambda: ampere[1](x, x, x, stages=[2]),
        "`a`: the dtype is torch.complex64": lambda: hopper[1](x.cfloat(), x, x),
        "`a` must be a plain strided": lambda: hopper[1](x.to_sparse(), x, x),
        "their devices are cpu and meta": lambda: hopper[1](x, x.to("meta"), x),
        r"`b` has shape \[64, 16\] and strides \[1, 64\].*last stride must be 1": lambda: hopper[1](
            x, x.T, x
        ),
        "`a` has.*address must be a multiple of 16": lambda: ampere[1](x[:, 1:], x, x.float()),
        "`b` has.*pad the rows": lambda: ampere[1](x, x[:, :60].contiguous(), x.float()),
        r"`c` has shape \[16, 10\].*TMA stores 16 bytes": lambda: hopper[1](x, x, x[:, :10]),
        r"`a` has shape \[16, 0\].*extents must be from 1": lambda: hopper[1](x[:, :0], x, x),
        "`c` has.*no memory of its own": lambda: hopper[1](
            x, x, Wrapper._make_wrapper_subclass(Wrapper, x.shape, dtype=x.dtype)
        ),
        "at most 16 dimensions": lambda: first[1](x.view(*[1] * 15, 16, 64)),
        r"below 2\^31": lambda: hopper[1](x[:1].expand(2**31, 64), x, x),
    }
    for message, launch in launches.items():
        with pytest.raises((TypeError, ValueError), match=message):
            launch()
