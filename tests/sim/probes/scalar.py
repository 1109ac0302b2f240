"""Instructions on registers. a, b, c and d have 32 bits, A to D have 64, and ha to hd have 16."""

import itertools
import random
import struct

THREADS = 512
FLOATS = {"f16": (5, 10), "bf16": (8, 7), "f32": (8, 23), "f64": (11, 52)}


def spell(*patterns: str) -> list[str]:
    """Expands every <one|other> choice."""
    forms = []
    for pattern in patterns:
        parts = [part.split("|") for part in pattern.replace(">", "<").split("<")]
        forms += ["".join(choice).replace("/", "|") for choice in itertools.product(*parts)]
    return forms


def atomics(space: str, operations: str, d: str = "d", a: str = "a", b: str = "b") -> str:
    bits = 64 if d == "D" else 32
    cell = f"[{space}_cell]"
    atom = f"atom.{space}.{operations} {d}, {cell}, {b}"
    return f"st.{space}.b{bits} {cell}, {a}; {atom}; ld.{space}.b{bits} {d}, {cell}"


ROUND = "<rn|rz|rm|rp>"
ORDERED = "eq|ne|lt|le|gt|ge"
COMPARE = f"<{ORDERED}|equ|neu|ltu|leu|gtu|geu|num|nan>"
INSTRUCTIONS = {
    "int": spell(
        "<add|sub|mul.lo|mul.hi|min|max>.<u16|s16> hd, ha, hb",
        "<add|sub|mul.lo|mul.hi|min|max|mul24.lo|mul24.hi>.<u32|s32> d, a, b",
        "<add|sub|mul.lo|mul.hi|min|max>.<u64|s64> D, A, B",
        "<add.sat.s32|sub.sat.s32|add.u16x2|min.s16x2|max.u16x2|max.relu.s32> d, a, b",
        "<mad.lo|mad.hi|mad24.lo|sad>.<u32|s32> d, a, b, c",
        "mul.wide.<u16|s16> d, ha, hb",
        "mad.wide.<u32|s32> D, a, b, C",
        "or.b32 d, b, 2; <div|rem>.<u32|s32> d, a, d",
        "or.b64 D, B, 2; <div|rem>.<u64|s64> D, A, D",
        "<add.cc|sub.cc>.u32 d, a, b; cvt.u64.u32 D, d",
        "add.cc.u32 d, a, b; addc.u32 d, b, c",
        "sub.cc.u64 D, A, B; subc.u64 D, B, C",
        "mad.lo.cc.u32 d, a, b, c; madc.hi.u32 d, a, b, c",
        "<abs.s32|neg.s32|not.b32|cnot.b32|popc.b32|clz.b32|brev.b32> d, a",
        "bfind<|.shiftamt>.<u32|s32> d, a",
        "<popc.b64|clz.b64|bfind.s64> d, A",
        "<and|or|xor|shl>.b32 d, a, b",
        "<shr.u32|shr.s32|bmsk.clamp.b32|bmsk.wrap.b32> d, a, b",
        "szext.<clamp|wrap>.<u32|s32> d, a, b",
        "<shl.b16|shr.u16|shr.s16> hd, ha, b",
        "<shl.b64|shr.u64|shr.s64> D, A, b",
        "shf.<l|r>.<wrap|clamp>.b32 d, a, b, c",
        "bfe.<u32|s32> d, a, b, c",
        "and.b32 b, b, 127; and.b32 c, c, 127; bfe.<u64|s64> D, A, b, c",
        "bfi.b32 d, a, 0x5a5a5a5a, b, c",
        "and.b32 b, b, 31; rem.s32 c, c, 9; fns.b32 d, a, b, c",
        "lop3.b32 d, a, b, c, <0x1b|0x96|0xe8|0xea>",
        "prmt.b32<|.f4e|.b4e|.rc8|.ecl|.ecr|.rc16> d, a, b, c",
        "<dp4a|dp2a.lo|dp2a.hi>.<u32|s32>.<u32|s32> d, a, b, c",
        f"setp.<{ORDERED}>.<u32|s32> p, a, b",
        "setp.<lo|hs>.u64 p, A, B",
        "setp.lt.<and|or|xor>.s16 q/p, ha, hb, !q",
        "set.lt.<u32|f32>.s32 d, a, b",
        "<selp.b32 d, a, b, q|slct.b32.s32 d, a, b, c>",
        "cvt<|.sat>.<u8|s8|u16|s16>.s32 d, a",
        "cvt.<u64|s64>.<u8|s8|u16|s16|u32|s32> D, a",
        "cvt.sat.<u32|s32>.<u64|s64> d, A",
        f"cvt.{ROUND}.f32.<u64|s64|u32|s32> d, A",
        f"cvt.{ROUND}.f64.<u64|s64> D, A",
        "cvt.<rn|rz>.<f16|bf16>.s32 hd, a",
        "cvt.pack.sat.<u8|s8|u4|s4>.s32.b32 d, a, b, c",
        "cvt.pack.sat.<u16|s16>.s32 d, a, b",
        "cvt.rn<|.relu>.f16x2.<e4m3x2|e5m2x2> d, ha",
        "<mov.b32 d, {hb, ha}|mov.b64 {_, d}, A|mov.b64 D, {ha, hb, hc, ha}>",
        "shfl.sync.<up|down|bfly|idx>.b32 d/p, a, b, <0x1f|0|0x1807|0x1000>, -1",
        "vote.sync.<all|any|uni>.pred p, q, -1",
        "vote.sync.ballot.b32 d, !q, -1",
        "match.any.sync.b32 d, b, -1",
        "and.b32 a, a, 0; match.all.sync.b32 d/p, a, -1",
        "redux.sync.<add.s32|min.s32|max.u32|and.b32|or.b32|xor.b32> d, a, -1",
        "elect.sync d/p, -1",
        "movmatrix.sync.aligned.m8n8.trans.b16 d, a",
        "mov.u32 d, <%laneid|%lanemask_lt|%lanemask_ge|%ntid.x>",
        atomics("global", "<add.u32|min.s32|max.u32|inc.u32|dec.u32|xor.b32|exch.b32>"),
        atomics("global", "cas.b32", b="b, c"),
        atomics("shared", "<add.u64|max.s64|exch.b64>", "D", "A", "B"),
    ),
    "f32": spell(
        f"<add|sub|mul|div>.{ROUND}<|.ftz>.f32 d, a, b",
        f"fma.{ROUND}<|.ftz|.sat>.f32 d, a, b, c",
        f"<rcp|sqrt>.{ROUND}.f32 d, a",
        "<min|max><|.ftz|.NaN|.xorsign.abs>.f32 d, a, b",
        "<abs|neg><|.ftz>.f32 d, a",
        "copysign.f32 d, a, b",
        f"setp.{COMPARE}.f32 p, a, b",
        "setp.eq.ftz.f32 p, a, b",
        "testp.<finite|infinite|number|notanumber|normal|subnormal>.f32 p, a",
        "cvt.<rni|rzi|rmi|rpi>.<s32|u32|s8|u16|f32>.f32 d, a",
        "cvt.rzi.<s64|u64>.f32 D, a",
        "cvt<.sat|.ftz>.f32.f32 d, a",
        "cvt.f64.f32 D, a",
        f"cvt.{ROUND}.<f16|bf16>.f32 hd, a",
        "cvt.<rn|rz><|.relu|.satfinite>.<f16x2|bf16x2>.f32 d, a, b",
        "cvt.<rna|rn|rz>.tf32.f32 d, a",
        "cvt.rn.satfinite<|.relu>.<e4m3x2|e5m2x2>.f32 hd, a, b",
        atomics("global", "add.f32"),
        atomics("shared", "add.f32"),
    ),
    "f64": spell(
        f"<add|mul|div>.{ROUND}.f64 D, A, B",
        f"fma.{ROUND}.f64 D, A, B, C",
        "<sqrt.rn|rcp.rn|abs|neg|cvt.rni.f64>.f64 D, A",
        "<min|max>.f64 D, A, B",
        "setp.<lt|geu>.f64 p, A, B",
        f"cvt.<{ROUND[1:-1].replace('|', '.f32|')}.f32|rzi.s32|rni.u32>.f64 d, A",
        "cvt.rn.<f16|bf16>.f64 hd, A",
        "cvt.rzi.s64.f64 D, A",
    ),
}
for half, options in (("f16", "<|.ftz|.sat>"), ("bf16", "")):
    INSTRUCTIONS[half] = spell(
        f"<add|sub|mul>.rn{options}.{half}x2 d, a, b",
        f"fma.rn<|.relu>.{half}x2 d, a, b, c",
        f"fma.rn{options}.{half} hd, ha, hb, hc",
        f"<min|max><|.NaN|.xorsign.abs>.{half}x2 d, a, b",
        f"<abs|neg>.{half}x2 d, a",
        f"setp.<lt|neu>.{half}x2 q/p, a, b",
        f"set.ge.<u32|{half}x2>.{half}x2 d, a, b",
        f"cvt.<f32|rzi.s32>.{half} d, ha",
        f"cvt.rni.{half}.{half} hd, ha",
        atomics("global", f"add.noftz.{half}x2"),
    )
INSTRUCTIONS["f16"] += spell("cvt.rn.satfinite.<e4m3x2|e5m2x2>.f16x2 hd, a")


def float_bits(generator: random.Random, kind: str) -> int:
    """Often a special value, often near 1 so that sums interact, and often a tie when narrowed."""
    exponent_bits, fraction_bits = FLOATS[kind]
    top = (1 << exponent_bits) - 1
    spread = generator.choice([1, 4, 12, 30])
    near = min(max(top // 2 + generator.randint(-spread, spread), 0), top)
    exponent = generator.choice([0, 1, top, top - 1, generator.randrange(top), *[near] * 7])
    fraction = generator.getrandbits(fraction_bits)
    kept = generator.choice([0, 3, 4, 8, 11, *[fraction_bits] * 3])
    fraction &= -1 << max(fraction_bits - kept, 0)
    if kind == "f64" and exponent == top:
        fraction = 0  # how the payload of an f64 NaN travels is not modelled
    return (generator.getrandbits(1) << exponent_bits | exponent) << fraction_bits | fraction


def operand(generator: random.Random, kind: str) -> int:
    if kind == "int":
        edge = (1 << generator.choice([7, 8, 15, 16, 31, 32, 63])) - generator.randint(0, 1)
        value = generator.choice([generator.randint(0, 70), edge, generator.getrandbits(64)])
        return generator.choice([value, value, -value]) % 2**64
    if kind.endswith("16"):
        return float_bits(generator, kind) << 16 | float_bits(generator, kind)
    return float_bits(generator, kind)


def inputs(kind: str) -> list[int]:
    generator = random.Random(kind)
    return [operand(generator, kind) for _ in range(3 * THREADS)]


def program(instructions: list[str]) -> str:
    steps = "".join(
        f"""
    cvt.u32.u64 a, A;  cvt.u32.u64 b, B;  cvt.u32.u64 c, C;
    cvt.u16.u64 ha, A;  cvt.u16.u64 hb, B;  cvt.u16.u64 hc, C;  setp.gt.s32 q, c, 40;
    mov.b64 D, 0;  mov.b32 d, 0;  mov.b16 hd, 0;  mov.pred p, 0;
    {instruction};
    cvt.u64.u32 x, d;  xor.b64 D, D, x;  cvt.u64.u16 x, hd;  xor.b64 D, D, x;
    selp.b64 x, 0x100000000, 0, p;  xor.b64 D, D, x;  st.global.b64 [out + {8 * THREADS * i}], D;"""
        for i, instruction in enumerate(instructions)
    )
    return f""".version 8.8
.target sm_90a
.address_size 64
.visible .entry probe(.param .u64 from, .param .u64 to) .maxntid {THREADS}
{{
    .shared .align 8 .b8 cells[{8 * THREADS}];
    .reg .b16 ha, hb, hc, hd;  .reg .b32 a, b, c, d, shared_cell;  .reg .pred p, q;
    .reg .b64 A, B, C, D, x, out, global_cell;
    mov.u32 a, %tid.x;  mov.u32 shared_cell, cells;  mad.lo.u32 shared_cell, a, 8, shared_cell;
    ld.param.u64 x, [from];  mad.wide.u32 global_cell, a, 24, x;
    ld.param.u64 x, [to];  mad.wide.u32 out, a, 8, x;
    ld.global.b64 A, [global_cell];  ld.global.b64 B, [global_cell + 8];
    ld.global.b64 C, [global_cell + 16];
    {steps}
}}
"""


def run(cuda):
    size = 8 * THREADS
    for kind, instructions in INSTRUCTIONS.items():
        source = cuda.upload(struct.pack(f"{3 * THREADS}Q", *inputs(kind)))
        result = cuda.upload(bytes(size * len(instructions)))
        cuda.launch(cuda.kernel(program(instructions), "probe"), [1], THREADS, [source, result])
        data = cuda.download(result, size * len(instructions))
        for i, instruction in enumerate(instructions):
            yield instruction, data[size * i : size * (i + 1)]
