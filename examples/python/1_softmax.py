"""Step 1: the softmax of rows of any length. Each warp takes a row, and reads it twice."""

import math

import torch
from harness import launch

import tilewright.dsl as td

# 8 rows by 128 columns, for 8 x 32 threads.
CHUNK = td.Partition((8, 128), threads=(8, 32))
LOWEST = torch.finfo(torch.float32).min


@td.kernel(warps=8)
def softmax(x, y):
    rows, chunks = td.block(), td.cdiv(x.shape[1], 128)
    top, total = td.full(CHUNK.reduced(axis=1), LOWEST), td.full(CHUNK.reduced(axis=1), 0)
    for chunk in range(chunks):
        values = td.load(CHUNK, x.tile(rows, chunk), other=-math.inf)
        new_top = td.maximum(top, values.max(axis=1))
        total = total * math.exp(top - new_top) + math.exp(values - new_top).sum(axis=1)
        top = new_top
    for chunk in range(chunks):
        values = td.load(CHUNK, x.tile(rows, chunk))
        td.store(y.tile(rows, chunk), math.exp(values - top) / total)


def main():
    x = 20 * torch.randn(13, 300, generator=torch.Generator().manual_seed(0))
    x[0, :200] = -math.inf  # a masked start
    y = launch(softmax, td.cdiv(len(x), 8), x, torch.empty_like(x))
    torch.testing.assert_close(y, x.double().softmax(1).float(), rtol=1e-5, atol=1e-30)
    print("13 x 300: right")


if __name__ == "__main__":
    main()
