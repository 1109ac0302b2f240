"""Step 3: a persistent Hopper GEMM. One thread fills a ring by TMA, and two warpgroups multiply."""

import torch
from harness import check_product, integers, launch

import tilewright.dsl as td

MMA = td.Mma("sm90_wgmma_ss_m64n256k16_f32_bf16_bf16", (128, 256, 64), atoms=(2, 1, 1))
OUT = td.Tile(torch.bfloat16, (128, 128))


def place(t, down, across):  # bands of 16 rows of tiles, for L2
    band, within = divmod(t, 16 * across)
    column, row = divmod(within, min(16, down - 16 * band))
    return 16 * band + row, column


@td.kernel(warps=12)
def gemm(a, b, c):
    ring, out = td.ring(4, *MMA.tiles, consumers=MMA.threads), td.shared(OUT)
    down, across = td.cdiv(c.shape[0], 128), td.cdiv(c.shape[1], 256)
    steps = td.cdiv(a.shape[1], 64)
    with td.warps(8, 12, registers=40, one_thread=True):
        for t in range(td.block(), down * across, td.blocks()):
            i, j = place(t, down, across)
            for k in range(steps):
                ring.fill(a.tile(i, k), b.tile(j, k))
    with td.warps(0, 8, registers=232):
        acc = td.full(MMA.c, 0)
        for t in range(td.block(), down * across, td.blocks()):
            i, j = place(t, down, across)
            for k in range(steps):
                td.mma(MMA, acc, *ring.wait(), add=k > 0)
                td.wait_mma(1)
                if k > 0:
                    ring.release()
            td.wait_mma(0, acc)
            ring.release()
            td.store(c.tile(i, j), acc, via=out)


def main():
    a, b = integers(150, 328), integers(264, 328)
    c = launch(gemm, 3, a, b, torch.empty(150, 264, dtype=torch.bfloat16))
    check_product(c, a, b)


if __name__ == "__main__":
    main()
