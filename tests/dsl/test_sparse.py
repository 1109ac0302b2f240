"""Sparse MMAs in Python kernels, against the product with the whole matrix."""

import pytest
import torch
from dsl.support import integers, product, run

import tilewright.dsl as td

BF16, FP8, SLOW = torch.bfloat16, torch.float8_e4m3fn, pytest.mark.slow
AMPERE = td.Mma("sm80_sp_m16n8k32_f32_bf16_bf16", (64, 32, 128), atoms=(2, 2, 1))


def pruned(rows, columns, dtype):
    """Chunks keep half their elements in random places, and some of those are zero too."""
    chunk = 2 if dtype == torch.float32 else 4
    noise = torch.rand(rows, columns // chunk, chunk, generator=torch.Generator().manual_seed(0))
    kept = (noise.argsort() < chunk // 2).flatten(1)
    return (integers(rows, columns, dtype=torch.float32) * kept).to(dtype)


@td.kernel(warps=4)
def with_mma_sp(a, metadata, b, c, *, mma):
    acc = td.full(mma.c, 0, c.dtype)
    for k in range(td.cdiv(b.shape[1], mma.shape[2])):
        inputs = td.load(mma.a, a.tile(0, k)), td.load(mma.b, b.tile(0, k))
        td.mma(mma, acc, *inputs, td.load(mma.metadata, metadata.tile(0, k)))
    td.store(c.tile(0, 0), acc)


@td.kernel(warps=8)
def with_wgmma_sp(a, metadata, b, c, *, mma):
    ring, steps = td.ring(2, *mma.tiles, consumers=128), td.cdiv(b.shape[1], mma.shape[2])
    with td.warps(4, 5, one_thread=True):
        for k in range(steps):
            ring.fill(a.tile(0, k), b.tile(0, k), metadata.tile(0, k))
    with td.warps(0, 4):
        acc = td.full(mma.c, 0, c.dtype)
        for _ in range(steps):
            td.mma(mma, acc, *ring.wait())
            td.wait_mma(0, acc)
            ring.release()
        td.store(c.tile(0, 0), acc)


@td.kernel(warps=6)
def with_tcgen05_sp(a, metadata, b, c, *, mma):
    ring, steps = td.ring(2, *mma.tiles, consumers=1), td.cdiv(b.shape[1], mma.shape[2])
    acc, done = td.tensor_memory(mma), td.barrier()
    with td.warps(4, 5, one_thread=True):
        for k in range(steps):
            ring.fill(a.tile(0, k), b.tile(0, k), metadata.tile(0, k))
    with td.warps(5, 6, one_thread=True):
        for k in range(steps):
            td.mma(mma, acc, *ring.wait(), add=k > 0)
            td.commit(ring)
        td.commit(done)
    with td.warps(0, 4):
        done.wait()
        td.store(c.tile(0, 0), acc.load())


@pytest.mark.parametrize(
    ("atom", "shape", "dtype"),
    [
        ("sm80_sp_m16n8k32_f32_bf16_bf16", (64, 32, 128), BF16),
        ("sm90_wgmma_sp_ss_m64n32k64_f32_e4m3_e4m3", (128, 32, 128), FP8),
        ("sm100_f16_sp_1cta_m128n32k32_bf16", (128, 32, 128), BF16),
        pytest.param("sm80_sp_m16n8k16_f32_tf32_tf32", (64, 32, 64), torch.float32, marks=SLOW),
        pytest.param("sm80_sp_m16n8k64_s32_s8_s8", (64, 32, 128), torch.int8, marks=SLOW),
        pytest.param("sm90_wgmma_sp_rs_m64n16k32_f32_bf16_bf16", (64, 32, 256), BF16, marks=SLOW),
        pytest.param("sm90_wgmma_sp_ss_m64n32k32_f32_bf16_bf16", (64, 32, 128), BF16, marks=SLOW),
        pytest.param("sm100_f8f6f4_sp_1cta_m128n32k64_e4m3", (128, 32, 256), FP8, marks=SLOW),
        pytest.param(
            "sm100_tf32_sp_1cta_m128n32k16_tf32", (128, 32, 192), torch.float32, marks=SLOW
        ),
    ],
)
def test_the_product_on_a_shape_that_no_tile_divides(atom, shape, dtype, device):
    kernel = {"sm80": with_mma_sp, "sm90": with_wgmma_sp}.get(atom[:4], with_tcgen05_sp)
    mma = td.Mma(atom, shape, (2, 2, 1) if kernel is with_mma_sp else 1)
    a, b = pruned(shape[0] - 3, 336, dtype), integers(27, 336, dtype=dtype)
    sums = torch.int32 if dtype == torch.int8 else torch.float32
    c = torch.zeros(len(a), len(b), dtype=sums)
    c = run(kernel, 1, *mma.compress(a), b, c, device=device, mma=mma)
    assert torch.equal(c, product(a, b, sums))


def test_metadata_that_stops_short_of_a_tile_is_a_finding():
    kept, metadata = AMPERE.compress(pruned(64, 128, BF16))
    with pytest.raises(td.SimulationError, match="is 0x0, but must be 0x4, 0x8") as error:
        with_mma_sp[1](kept, metadata[:60], integers(32, 128), torch.zeros(64, 32), mma=AMPERE)
    assert {finding.kind for finding in error.value.findings} == {"undefined metadata"}


def test_compress_keeps_order_and_nans_and_pads_with_defined_nibbles():
    a = torch.zeros(9, 20, dtype=BF16)
    a[0, :8] = torch.tensor([0, 5, 0, -6, 0, 0, torch.nan, 0])
    a[8, 16:] = torch.tensor([0, 7, 8, 0])
    kept, metadata = AMPERE.compress(a)
    assert (kept.shape, metadata.shape) == ((64, 64), (64, 4))
    assert kept[0, :4].nan_to_num(9).tolist() == [5, -6, 0, 9]
    expected = torch.full((64, 4), 0x44444444, dtype=torch.int32)
    expected[0, 0], expected[8, 0] = 0x4444448D, 0x44494444
    assert torch.equal(metadata, expected)


def test_refusals():
    a = pruned(8, 32, BF16)
    a[5, 12:16] = torch.tensor([1, 1, 1, 0])
    with pytest.raises(ValueError, match="row 5 has 3 non-zeros in columns 12 to 15"):
        AMPERE.compress(a)
    for wrong in (a.float(), a[0], a[:0], [[1]]):
        with pytest.raises(TypeError, match=r"a matrix of torch\.bfloat16"):
            AMPERE.compress(wrong)
    with pytest.raises(TypeError, match="is dense"):
        td.Mma("sm80_m16n8k16_f32_bf16_bf16", (16, 8, 16)).compress(a)
    with pytest.raises(ValueError, match="K in multiples of 128"):
        td.Mma("sm80_sp_m16n8k32_f32_bf16_bf16", (16, 8, 64))
    for atom in ("sm100_f16_sp_2cta_m256n128k32_bf16", "sm120_mxf8f6f4_sp_m16n8k64_e4m3"):
        with pytest.raises(ValueError, match="one block and no block scales"):
            td.Mma(atom, (256, 128, 256))
