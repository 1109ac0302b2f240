"""Tensor memory's addresses, and weights that are decoded in registers and multiplied from it."""

import ml_dtypes
import numpy as np
import pytest
from sim.embedded import DONE, kernel, launch

HAND_OVER = """tcgen05.fence::before_thread_sync; barrier.cluster.arrive; barrier.cluster.wait;
    tcgen05.fence::after_thread_sync;"""


def run(body: str, *buffers: np.ndarray, blocks: int = 1):
    """`base` has 32 columns, `lanes` is that with the warp's first lane, and q is set in warp 0."""
    group = f"cta_group::{blocks}.sync.aligned"
    text = f""".shared .b32 slot; .reg .b32 base, lanes; setp.lt.u32 q, thread, 32; {HAND_OVER}
        @q tcgen05.alloc.{group}.shared::cta.b32 [slot], 32; {HAND_OVER}
        ld.shared.b32 base, [slot]; shr.u32 lanes, thread, 5; mad.lo.u32 lanes, lanes, 1 << 21, base;
        {body} {HAND_OVER} @q tcgen05.dealloc.{group}.b32 base, 32;"""
    ptx = kernel(text, "sm_100a", len(buffers))
    status, report = launch(ptx, *buffers, blocks=blocks, threads=128, cluster=(blocks, 1, 1))
    assert status == DONE, report


def test_the_first_allocation_starts_at_column_0():
    out = np.ones(128, np.uint32)
    run("st.global.u32 [own], base;", out)
    assert not out.any()


@pytest.mark.parametrize("address", ["base", "lanes"])
def test_the_warp_chooses_the_32_lanes_and_the_address_the_half(address):
    out = np.zeros(128, np.uint32)
    body = f"""
        tcgen05.st.sync.aligned.32x32b.x4.b32 [{address}], {{thread, thread, thread, thread}};
        tcgen05.wait::st.sync.aligned;
        tcgen05.ld.sync.aligned.16x128b.x1.b32 {{r0, r1}}, [{address} + 0x100000];
        tcgen05.wait::ld.sync.aligned; st.global.u32 [own], r0;"""
    run(body, out)
    assert out.tolist() == [t // 32 * 32 + 16 + t % 32 // 4 for t in range(128)]


# For 32 lanes of 8 columns: the axes of the cells, and their order as (thread, register).
# The 16-lane shapes take two instructions of four registers.
SHAPES = {
    "32x32b.x8": ((32, 8), (0, 1)),
    "16x256b.x1": ((2, 2, 8, 4, 2), (2, 3, 0, 1, 4)),
    "16x128b.x2": ((2, 2, 8, 2, 4), (2, 4, 0, 3, 1)),
}


def in_registers(cells: np.ndarray, shape: str) -> np.ndarray:
    axes, order = SHAPES[shape]
    return np.stack([part.transpose(order) for part in cells.reshape(-1, *axes)]).reshape(-1, 8)


def transfer(operation: str, shape: str, column: int) -> str:
    parts = [range(8)] if shape.startswith("32") else [range(4), range(4, 8)]
    text = ""
    for half, part in enumerate(parts):
        operands = [
            "{" + ", ".join(f"r{i}" for i in part) + "}",
            f"[lanes + {half << 20 | column}]",
        ]
        first, second = operands if operation == "ld" else operands[::-1]
        text += f"tcgen05.{operation}.sync.aligned.{shape}.b32 {first}, {second};"
    return text + f"tcgen05.wait::{operation}.sync.aligned;"


@pytest.mark.parametrize("blocks", [1, 2])
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    ("kind", "code", "dtype"),
    [
        ("f16", 0, np.float16),
        ("f16", 1, ml_dtypes.bfloat16),
        ("f8f6f4", 0, ml_dtypes.float8_e4m3fn),
    ],
)
def test_a_comes_from_tensor_memory(kind, code, dtype, shape, blocks):
    m, n, k = 128 * blocks, 8 * blocks, 32 // np.dtype(dtype).itemsize
    generator = np.random.default_rng(0)
    a, b = (generator.integers(-8, 9, (rows, k)).astype(dtype) for rows in (m, n))
    tiles = b.view(np.uint32).reshape(blocks, 8, 2, 4).transpose(0, 2, 1, 3).copy()
    out = np.zeros((m, 8), np.float32)
    description = 1 << 4 | code << 7 | code << 10 | n // 8 << 17 | m // 16 << 24
    low, high = "{r0, r1, r2, r3}", "{r4, r5, r6, r7}"
    body = f""".shared .align 128 .b32 tile[64]; .shared .b64 done;
        and.b32 r8, thread, 63; mad.lo.u32 r9, block, 64, r8; mad.wide.u32 x2, r9, 4, x2;
        mov.u32 r10, tile; mad.lo.u32 r8, r8, 4, r10; ld.global.u32 r9, [x2];
        st.shared.u32 [r8], r9; fence.proxy.async;
        mad.lo.u32 r9, block, 128, thread; mad.wide.u32 x0, r9, 32, x0; mad.wide.u32 x1, r9, 32, x1;
        ld.global.v4.b32 {low}, [x1]; ld.global.v4.b32 {high}, [x1 + 16];
        {transfer("st", shape, 16)}
        setp.eq.u32 p, thread, 0; @p mbarrier.init.shared.b64 [done], 1; {HAND_OVER}
        bfe.u32 r10, r10, 4, 14; cvt.u64.u32 x3, r10; or.b64 x3, x3, {8 << 16 | 16 << 32 | 1 << 46};
        setp.eq.u32 p, r9, 0;
        @p tcgen05.mma.cta_group::{blocks}.kind::{kind} [base], [base + 16], x3, {description}, 0;
        @p tcgen05.commit.cta_group::{blocks}.mbarrier::arrive::one.shared::cluster
            .multicast::cluster.b64 [done], {2**blocks - 1};
        again: mbarrier.try_wait.parity.shared.b64 p, [done], 0; @!p bra again;
        tcgen05.fence::after_thread_sync;
        {transfer("ld", shape, n - 8)}
        st.global.v4.b32 [x0], {low}; st.global.v4.b32 [x0 + 16], {high};"""
    run(body, out, in_registers(a.view(np.uint32), shape), tiles, blocks=blocks)
    product = a.astype(np.float32) @ b.astype(np.float32).T
    assert np.array_equal(out, in_registers(product[:, -8:], shape))


def test_fp4_is_decoded_and_encoded_through_byte_registers():
    codes = np.arange(256, dtype=np.uint8)
    values, sums, again = np.zeros(512, np.float16), np.zeros(512, np.float32), np.zeros_like(codes)
    each = "".join(
        f"""cvt.rn.f16x2.e2m1x2 r1, b{i}; st.global.b32 [x1 + {4 * i}], r1;
        mov.b32 {{h0, h1}}, r1; cvt.f32.f16 r2, h0; cvt.f32.f16 r3, h1;
        cvt.rn.satfinite.e2m1x2.f32 b{4 + i}, r3, r2;
        mov.b64 x4, {{r2, r3}}; fma.rn.f32x2 x4, x4, x4, x4; st.global.b64 [x2 + {8 * i}], x4;"""
        for i in range(4)
    )
    body = f""".reg .b8 b<8>; .reg .b16 h<2>; mad.wide.u32 x1, thread, 16, x1;
        mad.wide.u32 x2, thread, 32, x2; mad.wide.u32 x3, thread, 4, x3;
        ld.global.u32 r0, [own]; mov.b32 {{b0, b1, b2, b3}}, r0; {each}
        mov.b32 r0, {{b4, b5, b6, b7}}; st.global.u32 [x3], r0;"""
    status, report = launch(kernel(body, "sm_100a", 4), codes, values, sums, again, threads=64)
    assert status == DONE, report
    nibbles = np.stack([codes & 15, codes >> 4], 1).ravel()
    expected = nibbles.view(ml_dtypes.float4_e2m1fn).astype(np.float32)
    assert values.tobytes() == expected.astype(np.float16).tobytes()
    assert np.array_equal(sums, expected * expected + expected)
    assert np.array_equal(again, codes)
