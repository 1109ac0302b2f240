"""ldmatrix, stmatrix, mma.sync and wgmma, dense and sparse, on exact and rounded sums."""

import functools
import itertools
import random
import struct

from sim.probes.harness import SHARED_BYTES, THREADS, dump, execute, load, registers, store

# Exponent bits, fraction bits, and the width in memory.
FORMATS = {
    "f16": (5, 10, 16),
    "bf16": (8, 7, 16),
    "tf32": (8, 23, 32),
    "e4m3": (4, 3, 8),
    "e5m2": (5, 2, 8),
    "f32": (8, 23, 32),
    "f64": (11, 52, 64),
}
METADATA, ACCUMULATORS = 22528, 24576  # where they start in the tile
ROUNDED = ("exact", "rounded", "special")
RISING = (0x4, 0x8, 0x9, 0xC, 0xD, 0xE)


@functools.cache
def values(kind: str, size: int, style: str) -> bytes:
    generator = random.Random(kind + style)
    if kind not in FORMATS:
        return generator.randbytes(size)
    exponent_bits, fraction_bits, width = FORMATS[kind]
    bias = (1 << exponent_bits - 1) - 1

    def code() -> int:
        exponent, fraction = bias + generator.randint(-1, 1), generator.getrandbits(fraction_bits)
        if style == "exact":
            fraction &= 1 << fraction_bits - 1
        else:
            exponent = generator.choice([0, *range(bias - 6, bias + 5)])
        if style == "special" and generator.randrange(150) == 0:
            exponent = generator.choice([2 * bias + 1, 2 * bias])
            fraction &= generator.choice([0, -1])
        if generator.randrange(8) == 0:
            exponent = fraction = 0
        return (generator.getrandbits(1) << exponent_bits | exponent) << fraction_bits | fraction

    count = size * 8 // width
    letter = {8: "B", 16: "H", 32: "I", 64: "Q"}[width]
    return struct.pack(f"{count}{letter}", *(code() for _ in range(count)))


def tile(element: str, accumulator: str, style: str) -> bytes:
    return values(element, ACCUMULATORS, style) + values(
        accumulator, SHARED_BYTES - ACCUMULATORS, style
    )


def with_metadata(data: bytes, element: str, nibbles=RISING) -> bytes:
    """The tile, with a word of metadata for each thread."""
    chosen = random.Random(element).choices(
        (4, 14) if element == "tf32" else nibbles, k=8 * THREADS
    )
    words = bytes(low | high << 4 for low, high in zip(chosen[::2], chosen[1::2], strict=True))
    return data[:METADATA] + words + data[METADATA + len(words) :]


def moves(cuda):
    data = values("bytes", SHARED_BYTES, "")
    for count, transposed in itertools.product((1, 2, 4), ("", ".trans")):
        form = f"sync.aligned.m8n8.x{count}{transposed}.shared.b16"
        scatter = "mul.lo.u32 r15, tid, 37;  and.b32 r15, r15, 127;  mad.lo.u32 r15, r15, 16, tile;"
        body = f"{scatter} ldmatrix.{form} {registers('d', count)}, [r15];" + store(count)
        yield f"ldmatrix.{form}", execute(cuda, body, data, 4 * THREADS * count)
        body = load("d", 4, 4096) + f"{scatter} stmatrix.{form} [r15], {registers('d', count)};"
        yield f"stmatrix.{form}", execute(cuda, body + dump(2048), data, 2048)


def mma(cuda):
    for shape, d, a, b, a_count, b_count, d_count, styles in [
        ("m16n8k16", "f32", "f16", "f16", 4, 2, 4, ROUNDED),
        ("m16n8k16", "f32", "bf16", "bf16", 4, 2, 4, ROUNDED),
        ("m16n8k16", "f16", "f16", "f16", 4, 2, 2, ROUNDED),
        ("m16n8k8", "f32", "bf16", "bf16", 2, 1, 4, ROUNDED),
        ("m16n8k8", "f32", "tf32", "tf32", 4, 2, 4, ROUNDED),
        ("m16n8k4", "f32", "tf32", "tf32", 2, 1, 4, ROUNDED),
        ("m16n8k32", "f32", "e4m3", "e4m3", 4, 2, 4, ["exact"]),
        ("m16n8k32", "s32", "s8", "u8", 4, 2, 4, ["exact"]),
        ("m16n8k16", "satfinite.s32", "u8", "s8", 2, 1, 4, ["exact"]),
        ("m8n8k16", "s32", "s8", "s8", 1, 1, 2, ["exact"]),
        ("m16n8k64", "s32", "s4", "u4", 4, 2, 4, ["exact"]),
        ("m16n8k32", "s32", "s8", "s8", 4, 2, 4, ["exact"]),
    ]:
        c = d.split(".")[-1]
        name = f"mma.sync.aligned.{shape}.row.col.{d}.{a}.{b}.{c}"
        operands = [registers("d", d_count), registers("r", a_count), registers("r", b_count, 4)]
        body = load("r", 6) + load("d", d_count, ACCUMULATORS)
        body += f"{name} {', '.join(operands)}, {operands[0]};" + store(d_count)
        for style in styles:
            yield f"{name} {style}", execute(cuda, body, tile(a, c, style), 4 * THREADS * d_count)


def double_mma(cuda):
    for (m, k), style in itertools.product([(16, 8), (8, 4), (16, 4), (16, 16)], ROUNDED[1:]):
        name = f"mma.sync.aligned.m{m}n8k{k}.row.col.f64.f64.f64.f64"
        d, a, b = m // 4, m * k // 32, k // 4
        sums = registers("x", d)
        body = "".join(f"ld.shared.b64 x{i}, [mine + {2048 * i}];" for i in range(d + a + b))
        body += f"{name} {sums}, {registers('x', a, d)}, {registers('x', b, d + a)}, {sums};"
        body += "".join(f"mov.b64 {{d{2 * i}, d{2 * i + 1}}}, x{i};" for i in range(d))
        data = values("f64", SHARED_BYTES, style)
        yield f"{name} {style}", execute(cuda, body + store(2 * d), data, 8 * THREADS * d)


def sparse_mma(cuda):
    ordered = "sp::ordered_metadata"
    for sp, shape, c, a, count, selectors, styles in [
        (ordered, "m16n8k32", "f32", "bf16", 4, (0, 1), ROUNDED),
        (ordered, "m16n8k32", "f32", "f16", 4, (1,), ROUNDED),
        (ordered, "m16n8k32", "f16", "f16", 4, (0,), ROUNDED),
        (ordered, "m16n8k16", "f32", "bf16", 2, (0, 3), ROUNDED),
        (ordered, "m16n8k16", "f32", "tf32", 4, (0, 1), ROUNDED),
        (ordered, "m16n8k8", "f32", "tf32", 2, (2,), ROUNDED),
        (ordered, "m16n8k64", "f32", "e4m3", 4, (0,), ["exact"]),
        (ordered, "m16n8k64", "s32", "s8", 4, (0,), ["exact"]),
        (ordered, "m16n8k32", "s32", "u8", 2, (0, 1), ["exact"]),
        (ordered, "m16n8k128", "s32", "s4", 4, (0,), ["exact"]),
        ("sp", "m16n8k32", "f32", "f16", 4, (0,), ["exact"]),
    ]:
        name = f"mma.{sp}.sync.aligned.{shape}.row.col.{c}.{a}.{a}.{c}"
        nibbles = RISING if sp == ordered else [n for n in range(16) if n % 4 != n // 4]
        d_count = 2 if c == "f16" else 4
        sums, inputs = (
            registers("d", d_count),
            f"{registers('r', count)}, {registers('r', count, 4)}",
        )
        for selector, style in itertools.product(selectors, styles):
            body = load("r", 9, METADATA - 32 * THREADS) + load("d", d_count, ACCUMULATORS)
            body += f"{name} {sums}, {inputs}, {sums}, r8, {selector};" + store(d_count)
            data = with_metadata(tile(a, c, style), a, nibbles)
            yield f"{name} {selector} {style}", execute(cuda, body, data, 4 * THREADS * d_count)


def descriptor(register: str, offset: int, leading: int, stride: int, swizzle: int) -> str:
    mode = {0: 0, 128: 1, 64: 2, 32: 3}[swizzle]
    fields = leading >> 4 << 16 | stride >> 4 << 32 | mode << 62
    start = f"add.u32 i, tile, {offset};  bfe.u32 i, i, 4, 14;  cvt.u64.u32 {register}, i;"
    return f"{start} or.b64 {register}, {register}, {fields:#x};\n"


def wgmma_body(sp: str, form: str, count: int, swizzle: int, operands: str) -> str:
    step = 32 if swizzle > 32 and operands.endswith("0") else 0
    body = descriptor("x0", step, 2048, 1024, swizzle) + descriptor("x1", 8192, 2048, 1024, swizzle)
    body += load("r", 5, METADATA - 16 * THREADS)  # A, and then the metadata
    body += load("d", count, ACCUMULATORS) + "wgmma.fence.sync.aligned;"
    body += f"wgmma.mma_async{sp}.sync.aligned.{form} {registers('d', count)}, {operands};"
    return body + "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" + store(count)


def wgmma_cases(cuda, sp: str, cases):
    for form, count, swizzle, operands, styles in cases:
        _, accumulator, element, _ = form.split(".")
        body = wgmma_body(sp, form, count, swizzle, operands)
        for style in styles:
            data = with_metadata(tile(element, accumulator, style), element)
            result = execute(cuda, body, data, 4 * THREADS * count)
            yield f"wgmma{sp}.{form} {operands} swizzle {swizzle} {style}", result


def wgmma(cuda):
    fragment = registers("r", 4)
    cases = [
        (f"m64n32k16.f32.{kind}.{kind}", 16, swizzle, f"x0, x1, 1, 1, 1, {majors}", ["exact"])
        for kind, majors in (("bf16", "0, 0"), ("f16", "1, 1"))
        for swizzle in (0, 32, 64, 128)
    ]
    cases += [
        ("m64n24k16.f32.bf16.bf16", 12, 128, f"{fragment}, x1, 1, -1, 1, 0", ROUNDED),
        ("m64n8k16.f32.f16.f16", 4, 128, f"{fragment}, x1, 0, 1, -1, 1", ROUNDED),
        ("m64n16k16.f16.f16.f16", 4, 64, "x0, x1, 1, 1, 1, 0, 1", ROUNDED),
        ("m64n16k8.f32.tf32.tf32", 8, 128, "x0, x1, 1, 1, 1", ROUNDED),
        ("m64n16k32.f32.e4m3.e4m3", 8, 128, f"{fragment}, x1, 1, 1, 1", ROUNDED),
        ("m64n16k32.f32.e5m2.e5m2", 8, 32, "x0, x1, 1, 1, 1", ROUNDED),
        ("m64n16k32.s32.s8.u8", 8, 0, "x0, x1, 1", ["exact"]),
        ("m64n32k32.s32.s8.s8", 16, 128, f"{fragment}, x1, 1", ["exact"]),
        ("m64n16k8.f32.tf32.tf32", 8, 128, f"{fragment}, x1, 1, 1, 1", ROUNDED),
    ]
    yield from wgmma_cases(cuda, "", cases)


def sparse_wgmma(cuda):
    fragment = registers("r", 4)
    cases = [
        (
            f"m64n32k32.f32.{kind}.{kind}",
            16,
            swizzle,
            f"x0, x1, r4, 0, 1, 1, 1, {majors}",
            ["exact"],
        )
        for kind, majors, swizzles in (
            ("bf16", "0, 0", (0, 64, 128)),
            ("f16", "1, 1", (0, 32, 64, 128)),
        )
        for swizzle in swizzles
    ]
    cases += [
        ("m64n24k32.f32.bf16.bf16", 12, 128, f"{fragment}, x1, r4, 1, 1, -1, 1, 0", ROUNDED),
        ("m64n8k32.f32.f16.f16", 4, 128, f"{fragment}, x1, r4, 0, 0, 1, -1, 1", ROUNDED),
        ("m64n16k32.f16.f16.f16", 4, 64, "x0, x1, r4, 1, 1, 1, 1, 0, 1", ROUNDED),
        ("m64n16k16.f32.tf32.tf32", 8, 128, "x0, x1, r4, 0, 1, 1, 1", ROUNDED),
        ("m64n16k16.f32.tf32.tf32", 8, 64, f"{fragment}, x1, r4, 1, 1, 1, 1", ROUNDED),
        ("m64n16k64.f32.e4m3.e4m3", 8, 128, f"{fragment}, x1, r4, 0, 1, 1, 1", ROUNDED),
        ("m64n16k64.f32.e5m2.e5m2", 8, 64, "x0, x1, r4, 0, 1, 1, 1", ROUNDED),
        ("m64n16k64.s32.s8.u8", 8, 0, "x0, x1, r4, 0, 1", ["exact"]),
        ("m64n32k32.f32.bf16.bf16", 16, 32, f"{fragment}, x1, r4, 0, 1, 1, 1, 0", ["exact"]),
    ]
    yield from wgmma_cases(cuda, ".sp", cases)


def run(cuda):
    yield from moves(cuda)
    yield from mma(cuda)
    yield from double_mma(cuda)
    yield from wgmma(cuda)
    yield from sparse_mma(cuda)
    yield from sparse_wgmma(cuda)
