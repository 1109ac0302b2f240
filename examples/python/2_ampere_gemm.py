"""Step 2: C = A B^T on every GPU from Ampere on. cp.async fills stages ahead of mma.sync."""

import torch
from harness import check_product, integers, launch

import tilewright.dsl as td

MMA = td.Mma("sm80_m16n8k16_f32_bf16_bf16", (128, 128, 32), atoms=(2, 2, 1))
A, B = MMA.tiles


@td.kernel(warps=4)
def gemm(a, b, c, *, stages=3):
    a_tiles, b_tiles = td.shared(A, stages), td.shared(B, stages)
    i, j = td.block(0), td.block(1)

    def start_copies(k):  # a tile past the end is all zeros
        td.copy_async(a_tiles[k % stages], a.tile(i, k))
        td.copy_async(b_tiles[k % stages], b.tile(j, k))
        td.commit_copies()

    for k in range(stages - 1):
        start_copies(k)
    acc = td.full(MMA.c, 0)
    for k in range(td.cdiv(a.shape[1], 32)):
        td.wait_copies(stages - 2)
        td.sync()  # this stage is full, and everyone has read the one before
        start_copies(k + stages - 1)
        td.mma(MMA, acc, a_tiles[k % stages], b_tiles[k % stages])
    td.wait_copies()
    td.store(c.tile(i, j), acc)


def main():
    a, b = integers(150, 104), integers(133, 104)
    c = launch(gemm, (td.cdiv(150, 128), td.cdiv(133, 128)), a, b, torch.empty(150, 133))
    check_product(c, a, b)


if __name__ == "__main__":
    main()
