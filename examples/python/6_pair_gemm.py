"""Step 6: tcgen05 on sm_100. A pair of blocks multiplies a 256 x 128 tile into tensor memory.

Each block loads half of A and half of B, and one thread of the even block multiplies for both.
"""

import torch
from harness import check_product, integers, launch

import tilewright.dsl as td

MMA = td.Mma("sm100_f16_2cta_m256n128k16_bf16", (256, 128, 64))
OUT = td.Tile(torch.bfloat16, (128, 128))


@td.kernel(warps=6, cluster=2)
def gemm(a, b, c):
    ring, out = td.ring(4, *MMA.tiles, consumers=1, pair=True), td.shared(OUT)
    acc, done = td.tensor_memory(MMA), td.barrier()
    i, j, half = td.block(0), td.block(1), td.cluster_rank()
    steps = td.cdiv(a.shape[1], 64)
    with td.warps(4, 5, one_thread=True):
        for k in range(steps):
            ring.fill(a.tile(i, k), b.tile(2 * j + half, k))
    with td.warps(5, 6, one_thread=True):
        if half == 0:
            for k in range(steps):
                td.mma(MMA, acc, *ring.wait(), add=k > 0)
                td.commit(ring)
            td.commit(done)
    with td.warps(0, 4):
        done.wait()
        td.store(c.tile(i, j), acc.load(), via=out)


def main():
    a, b = integers(300, 328), integers(136, 328)
    grid = 2 * td.cdiv(300, 256), td.cdiv(136, 128)
    check_product(launch(gemm, grid, a, b, torch.empty(300, 136, dtype=torch.bfloat16)), a, b)


if __name__ == "__main__":
    main()
