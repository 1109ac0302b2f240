"""Fragments, copies and MMAs beyond those of the examples, against torch."""

import math

import pytest
import torch
from dsl.support import example, integers, product, run

import tilewright as tw
import tilewright.dsl as td

SLOW = pytest.mark.slow
ROWS = td.Partition((8, 64), threads=(8, 8), block=(1, 4))
ACCUMULATOR = td.Mma("sm80_m16n8k16_f32_bf16_bf16", (32, 16, 16), atoms=(2, 1, 1)).c
COLUMNS = td.Partition((32, 4), tw.Layout("((16,4),2):((1,32),16)"))


@pytest.mark.parametrize(
    ("partition", "axis"), [(ROWS, 1), (ACCUMULATOR, -1), (COLUMNS, 0)], ids=str
)
def test_arithmetic_masks_and_reductions(partition, axis, device):
    def clamp(value, limit):
        if value > limit:
            return limit
        return value

    @td.kernel(warps=2)
    def kernel(x, limit, out):
        f = td.load(partition, x.at(-1, 2), other=-3)
        partial = td.full(partition.reduced(axis, across_threads=False), 0)
        for i in range(3):
            partial += (f * i).sum(axis, across_threads=False)
        results = [
            f - f.max(axis),
            f + partial.sum(axis),
            f * f.reduce(min, axis),
            td.elementwise(clamp, float(f), limit),
            td.where(f, lambda row, column: row < column or column == 0, -math.inf),
            int(f) % 3 + (f > 0).sum(axis) - ~(f < 0),
            td.maximum(1 / f, abs(-f)),
        ]
        for i, result in enumerate(results):
            td.store(out.tile(i, 0, 0), result)

    rows, columns = partition.shape
    x = integers(rows - 2, columns)
    f = torch.nn.functional.pad(x[:, 2:].float(), (0, 2, 1, 1), value=-3)
    row, column = torch.arange(rows)[:, None], torch.arange(columns)
    expected = [
        f - f.amax(axis, True),
        f + 3 * f.sum(axis, True),
        f * f.amin(axis, True),
        f.clamp(max=1.5),
        f.where((row < column) | (column == 0), -math.inf),
        f % 3 + (f > 0).sum(axis, True) - (f >= 0).int(),
        torch.maximum(1 / f, f.abs()),
    ]
    out = run(kernel, 1, x, 1.5, torch.zeros(7, rows, columns - 1), device=device)
    assert torch.equal(out, torch.stack(expected)[..., :-1])


@pytest.mark.parametrize(
    ("source", "target"),
    [
        (torch.float32, torch.bfloat16),
        (torch.float32, torch.float8_e4m3fn),
        (torch.int64, torch.int8),
        pytest.param(torch.float64, torch.float16, marks=SLOW),
        pytest.param(torch.float8_e5m2, torch.float64, marks=SLOW),
        pytest.param(torch.uint8, torch.bfloat16, marks=SLOW),
        pytest.param(torch.bool, torch.int32, marks=SLOW),
        pytest.param(torch.int16, torch.bool, marks=SLOW),
    ],
)
def test_conversions_round_as_torch_does_through_tiles_and_elements(source, target, device):
    @td.kernel(warps=2)
    def kernel(x, out):
        tile = td.shared(td.Tile(out.dtype, (8, 64)))
        f = td.load(ROWS, x.tile(0, 0))
        td.store(out.tile(0, 0, 0), f)
        td.store(tile, f)
        td.sync()
        td.store(out.tile(1, 0, 0), td.load(ROWS, tile))
        for row in range(8):
            out[2, row, td.thread()] = tile[row, td.thread()]
            out[3, row, td.thread()] = x[row, td.thread()]

    ties = torch.arange(-256, 256).view(8, 64) * (1 + 2**-8)
    x = ties.to(source) if source.is_floating_point else ties.long().to(source)
    out = run(kernel, 1, x, torch.zeros(4, 8, 64).to(target), device=device)
    assert torch.equal(out.double(), x.to(target).double().expand(4, 8, 64))


@td.kernel(warps=4)
def one_tile(a, b, c, *, mma, a_in_registers=False):
    tiles = [td.shared(tile) for tile in mma.tiles]
    for tile, x in zip(tiles, (a, b), strict=True):
        td.copy_async(tile, x.tile(0, 0))
    td.commit_copies()
    td.wait_copies()
    if "wgmma" in repr(mma):
        td.fence_async_proxy()
    td.sync()
    acc = td.full(mma.c, 1, c.dtype)
    td.mma(mma, acc, td.load(mma.a, tiles[0]) if a_in_registers else tiles[0], tiles[1])
    if "wgmma" in repr(mma):
        td.wait_mma(0, acc)
    td.store(c.tile(0, 0), acc)


@pytest.mark.parametrize(
    ("atom", "atoms", "dtype", "sums"),
    [
        ("sm80_m16n8k32_s32_s8_s8", (2, 2, 1), torch.int8, torch.int32),
        ("sm90_wgmma_ss_m64n64k16_f32_f16_f16_amn_bmn", 1, torch.float16, torch.float32),
        pytest.param(
            "sm80_m16n8k8_f32_tf32_tf32", (4, 1, 1), torch.float32, torch.float32, marks=SLOW
        ),
        pytest.param(
            "sm80_m16n8k16_f16_f16_f16", (1, 4, 1), torch.float16, torch.float16, marks=SLOW
        ),
        pytest.param(
            "sm80_m8n8k4_f64_f64_f64", (2, 2, 1), torch.float64, torch.float64, marks=SLOW
        ),
        pytest.param(
            "sm89_m16n8k32_f32_e4m3_e4m3", (2, 2, 1), torch.float8_e4m3fn, torch.float32, marks=SLOW
        ),
        pytest.param("sm90_wgmma_rs_m64n32k32_s32_s8_s8", 1, torch.int8, torch.int32, marks=SLOW),
    ],
)
def test_atoms_of_other_types_and_majors(atom, atoms, dtype, sums, device):
    mma = td.Mma(atom, (64, 64, 64), atoms)
    a, b = integers(56, 48, dtype=dtype), integers(40, 48, dtype=dtype)
    given = [x.T.contiguous() if "mn" in atom else x for x in (a, b)]
    static = {"mma": mma, "a_in_registers": "_ss_" not in atom}
    c = run(one_tile, 1, *given, torch.zeros(56, 40, dtype=sums), device=device, **static)
    assert torch.equal(c, product(a, b, sums) + 1)


def test_a_fragment_passes_between_roles_and_tiles_may_lie_far_outside(device):
    @td.kernel(warps=4)
    def kernel(x, far, out):
        f = td.load(ROWS, x.tile(0, 0, 0))
        for place in (x.tile(0, far, 0), x.at(0, 0, -far), x.tile(far, 0, 0), x.tile(1, 0, 0)):
            f += td.load(ROWS, place, other=1)
        with td.warps(1, 3):
            td.store(out.tile(0, 0), f)
            td.store(out.tile(far, 0), f * 2)

    x = integers(1, 8, 64, dtype=torch.float32)
    assert torch.equal(run(kernel, 1, x, 2**32, torch.zeros(8, 64), device=device), x[0] + 4)


def test_tiles_and_fragments_can_be_chosen_at_run_time(device):
    mma = td.Mma("sm80_m16n8k16_f32_bf16_bf16", (16, 16, 16))

    def start(n):
        acc = td.full(mma.c, 1)
        if n > 2:
            return acc
        return acc * 0

    @td.kernel(warps=1)
    def kernel(x, n, out):
        tile, other, acc = td.shared(mma.tiles[0]), td.shared(mma.tiles[0]), start(n)
        td.store(tile, td.load(mma.a, x.tile(0, 0)))
        for _ in range(n):
            td.sync()
            td.store(other, td.load(mma.a, tile) + 1)
            tile, other = other, tile
        td.sync()
        td.mma(mma, acc, tile, other)
        td.store(out.tile(0, 0), acc)

    x = integers(16, 16)
    for n in (2, 3):
        out = run(kernel, 1, x, n, torch.zeros(16, 16), device=device)
        assert torch.equal(out, product(x + n, x + n - 1) + (n > 2))


def test_cp_async_reads_only_the_columns_of_a_view():
    a, b = integers(20, 64)[:, :37], integers(9, 48)[:, :37]
    c = run(example(2).gemm, (1, 1), a, b, torch.zeros(9, 20).T)
    assert torch.equal(c, product(a, b))


HOPPER = td.Mma("sm90_wgmma_ss_m64n64k16_bf16", (64, 64, 64))


@td.kernel(warps=5, cluster=2)
def split_k(a, b, c):
    """The cluster's blocks share B. Each cluster adds its half of K to C."""
    ring = td.ring(2, HOPPER.tiles[0], td.multicast(HOPPER.tiles[1]), consumers=128)
    via = td.shared(td.Tile(torch.float32, (64, 32)))
    i, batch, steps = td.block(0), td.block(2), range(td.block(1), td.cdiv(a.shape[-1], 64), 2)
    with td.warps(4, 5, one_thread=True):
        for k in steps:
            ring.fill(a.tile(batch, i, k), b.tile(0, k))
    if td.warp() == 4:
        return
    with td.warps(0, 4):
        acc = td.full(HOPPER.c, 0)
        for _ in steps:
            td.mma(HOPPER, acc, *ring.wait())
            td.wait_mma(0, acc)
            ring.release()
        td.store(c.tile(batch, i, 0), acc, via=via, add=True)


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_multicast_in_a_cluster_and_stores_that_add(seed, device):
    a, b = integers(2, 70, 584), integers(60, 584)
    with td.simulate(seed=seed):
        c = run(split_k, (2, 2, 2), a, b, torch.ones(2, 70, 60), device=device)
    assert torch.equal(c, product(a, b) + 1)


PAIR = td.Mma("sm100_f16_2cta_m256n32k16_bf16", (256, 32, 64))


@td.kernel(warps=8, cluster=2)
def persistent_pair(a, b, c):
    ring, acc = td.ring(2, *PAIR.tiles, consumers=1, pair=True), td.tensor_memory(PAIR)
    full, free, half = td.barrier(), td.barrier(256), td.cluster_rank()
    tiles, steps = range(td.cdiv(b.shape[0], 32)), range(td.cdiv(a.shape[1], 64))
    with td.warps(0, 1, one_thread=True):
        for j in tiles:
            for k in steps:
                ring.fill(a.tile(half, k), b.tile(2 * j + half, k))
    with td.warps(1, 2, one_thread=True):
        if half == 0:
            for _ in tiles:
                for k in steps:
                    td.mma(PAIR, acc, *ring.wait(), add=k > 0)
                    td.commit(ring)
                td.commit(full)
                free.wait()
    with td.warps(4, 8):
        for j in tiles:
            full.wait()
            sums = acc.load()
            free.arrive(block=0)
            td.store(c.tile(half, j), sums)


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_a_pair_reuses_its_accumulator(seed, device):
    a, b = integers(200, 136), integers(70, 136)
    with td.simulate("sm_100f", seed=seed):
        c = run(persistent_pair, 2, a, b, torch.zeros(200, 70), device=device)
    assert torch.equal(c, product(a, b))


@td.kernel(warps=4)
def scaled(a, b, b_scales, c, *, mma):
    """B's scales come arranged, and A's are arranged by the launch."""
    ring, done = td.ring(1, *mma.tiles, consumers=1), td.barrier()
    td.tensor_memory(mma)  # so that the accumulator does not start at column 0
    acc = td.tensor_memory(mma)
    with td.warps(0, 1, one_thread=True):
        for k in range(td.cdiv(a.shape[1], mma.shape[2])):
            codes = a.codes.tile(0, k), b.codes.tile(0, k)
            ring.fill(*codes, a.scales.tile(0, k), b_scales.tile(0, k))
            td.mma(mma, acc, *ring.wait(), add=k > 0)
            td.commit(ring)
        td.commit(done)
    done.wait()
    td.store(c.tile(0, 0), acc.load() * a.global_scale[0] * b.global_scale[0])


@pytest.mark.parametrize(
    ("format", "atom"),
    [
        ("nvfp4", "sm100_mxf4nvf4_1cta_m128n128k64_ue4m3"),
        pytest.param("mxfp4", "sm100_mxf4_1cta_m128n128k64", marks=SLOW),
        pytest.param("mxfp8", "sm100_mxf8f6f4_1cta_m128n128k32_e4m3", marks=SLOW),
    ],
)
def test_block_scales_on_tcgen05(format, atom, device):
    mma, generator = td.Mma(atom, (128, 128, 256)), torch.Generator().manual_seed(0)
    x, w = (torch.randn(rows, 352, generator=generator).pow(3) for rows in (100, 50))
    a, b = tw.quantize(x, format), tw.quantize(w, format)
    arranged = mma.tiles[3].arrange(b.scales)
    c = run(scaled, 1, a, b, arranged, torch.zeros(100, 50), device=device, mma=mma)
    x, w = a.dequantize(), b.dequantize()
    assert ((c - product(x, w)).abs() <= 1e-5 * product(x.abs(), w.abs())).all()


def test_a_quantized_shows_its_parts(device):
    @td.kernel(warps=1)
    def decode(q, out):
        for k in range(td.thread(), q.shape[1], 32):
            row = td.block()
            code = (q.codes[row, k // 2] >> k % 2 * 4 & 15) - q.zero_points[row, k // 32]
            out[row, k] = code * q.scales[row, k // 32] * q.global_scale[row]

    codes = torch.arange(3 * 32, dtype=torch.uint8).view(3, 32) * 5
    zeros = torch.tensor([[0, 15], [8, 7], [1, 2]], dtype=torch.uint8)
    q = tw.Quantized("int4", codes, integers(3, 2, dtype=torch.float32), 0.5, zero_points=zeros)
    assert torch.equal(run(decode, 3, q, torch.zeros(3, 64), device=device), q.dequantize())


def test_warps_take_turns_at_named_barriers(device):
    @td.kernel(warps=2)
    def turns(out):
        group = td.warp()
        if group == 1:
            td.arrive(1, 64)
        for _ in range(3):
            td.sync(1 + group, 64)
            if td.thread() % 32 == 0:
                out[0] = 10 * out[0] + 1 + group
            td.arrive(2 - group, 64)
        if group == 0:
            td.sync(1, 64)

    assert run(turns, 1, torch.zeros(1, dtype=torch.int32), device=device) == 121212
