"""Step 5: NVFP4 on the block-scaled mma.sync of sm_120 and sm_121, from two tw.Quantized."""

import torch
from harness import check_product, launch

import tilewright as tw
import tilewright.dsl as td

MMA = td.Mma("sm120_mxf4nvf4_m16n8k64_ue4m3_vs16", (128, 128, 128), atoms=(4, 2, 1))


@td.kernel(warps=9)
def gemm(a, b, c):
    ring = td.ring(3, *MMA.tiles, consumers=MMA.threads)
    i, j, steps = td.block(0), td.block(1), td.cdiv(a.shape[1], 128)
    with td.warps(8, 9, one_thread=True):
        for k in range(steps):
            codes = a.codes.tile(i, k), b.codes.tile(j, k)
            ring.fill(*codes, a.scales.tile(i, k), b.scales.tile(j, k))
    with td.warps(0, 8):
        acc = td.full(MMA.c, 0)
        for _ in range(steps):
            td.mma(MMA, acc, *ring.wait())
            ring.release()
        of_rows = td.load(MMA.c.reduced(axis=1), a.global_scale.tile(i))
        of_columns = td.load(MMA.c.reduced(axis=0), b.global_scale.tile(j))
        td.store(c.tile(i, j), acc * of_rows * of_columns)


def operand(rows, k):
    """Any codes, with scales that are small powers of two, so that every sum is exact."""
    generator = torch.Generator().manual_seed(rows)
    codes = torch.randint(256, (rows, k // 2), dtype=torch.uint8, generator=generator)
    scales = 2.0 ** torch.randint(3, (rows, k // 16), generator=generator)
    of_rows = 2.0 ** -torch.randint(4, (rows,), generator=generator)
    return tw.Quantized("nvfp4", codes, scales.to(torch.float8_e4m3fn), of_rows)


def main():
    a, b = operand(200, 416), operand(141, 416)
    c = launch(gemm, (td.cdiv(200, 128), td.cdiv(141, 128)), a, b, torch.empty(200, 141))
    check_product(c, a.dequantize(), b.dequantize())


if __name__ == "__main__":
    main()
