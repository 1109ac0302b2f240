"""Step 4: causal FlashAttention for Hopper, on bf16 tensors of (head, token, 128).

Each block takes many tiles of 128 queries, so one tile's loads overlap the end of the one before.
"""

import math

import torch
from harness import launch

import tilewright.dsl as td

QK = td.Mma("sm90_wgmma_ss_m64n128k16_bf16", (128, 128, 128), atoms=(2, 1, 1))
PV = td.Mma("sm90_wgmma_rs_m64n128k16_bf16_bmn", (128, 128, 128), atoms=(2, 1, 1))
SCALE = math.log2(math.e) / math.sqrt(128)


def for_own_tiles(q, work):
    """Pairs a late tile of a head's queries with an early one, so that all pairs cost the same."""
    tiles = td.cdiv(q.shape[1], 128)
    pairs = td.cdiv(tiles, 2)
    for t in range(td.block(), len(q) * pairs, td.blocks()):
        head, early = divmod(t, pairs)
        late = tiles - 1 - early
        for second in range(2 if early < late else 1):
            work(head, early if second else late)


@td.kernel(warps=12)
def attention(q, k, v, o):
    queries, staging = td.ring(1, QK.tiles[0], consumers=256), td.shared(QK.tiles[0])
    keys, values = td.ring(2, QK.tiles[1], consumers=256), td.ring(2, PV.tiles[1], consumers=256)

    def load(head, last):
        queries.fill(q.tile(head, last, 0))
        for j in range(last, -1, -1):
            keys.fill(k.tile(head, j, 0))
            values.fill(v.tile(head, j, 0))

    def attend(head, last):
        own, s, out = queries.wait(), td.full(QK.c, 0), td.full(PV.c, 0)
        td.mma(QK, s, own, keys.wait(), add=False)
        td.wait_mma(0, s)
        keys.release()
        s = td.where(s, lambda query, key: key <= query, -math.inf)  # only on the diagonal
        top = s.max(axis=1) * SCALE
        s = td.exp2(s * SCALE - top)
        total, p = s.sum(axis=1, across_threads=False), s.to(torch.bfloat16, PV.a)
        for _ in range(last):  # the scores of the next keys, and the product of the last weights
            td.mma(QK, s, own, keys.wait(), add=False)
            td.mma(PV, out, p, values.wait())
            td.wait_mma(1, s)
            keys.release()
            new_top = td.maximum(top, s.max(axis=1) * SCALE)
            shrink, top = td.exp2(top - new_top), new_top
            s = td.exp2(s * SCALE - top)
            total = total * shrink + s.sum(axis=1, across_threads=False)
            td.wait_mma(0, out)
            values.release()
            out, p = out * shrink, s.to(torch.bfloat16, PV.a)
        queries.release()
        td.mma(PV, out, p, values.wait())
        td.wait_mma(0, out)
        values.release()
        td.store(o.tile(head, last, 0), out * (1 / total.sum(axis=1)), via=staging)

    with td.warps(8, 12, registers=40, one_thread=True):
        for_own_tiles(q, load)
    with td.warps(0, 8, registers=232):
        for_own_tiles(q, attend)


def main():
    heads, tokens = 2, 300
    q, k, v = torch.randn(
        3, heads, tokens, 128, generator=torch.Generator().manual_seed(0)
    ).bfloat16()
    q[1] *= 16  # peaked weights
    o = launch(attention, 3, q, k, v, torch.empty_like(q))
    scores = q.double() @ k.double().mT / math.sqrt(128)
    weights = scores.masked_fill(torch.ones(tokens, tokens).triu(1).bool(), -math.inf).softmax(-1)
    # The weights and the result are each rounded to bf16.
    assert ((o - weights @ v.double()).abs() <= weights @ v.double().abs() / 128).all()
    print(f"{heads} heads of {tokens} tokens: right")


if __name__ == "__main__":
    main()
