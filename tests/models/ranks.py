"""What each rank checks: split layers against whole ones, forward and backward."""

import os
import sys

import pytest
import torch
import torch.autograd.forward_ad as forward_ad
import torch.distributed as dist
import torch.nn.functional as F
from models.support import assert_near, routing, weights

import tilewright as tw
from gemm.oracle import randn
from tilewright.distributed import ColumnParallelLinear, ExpertParallelMoE, RowParallelLinear

HIDDEN, WIDTH, EXPERTS = 64, 112, 5  # seven blocks and five experts, which no group divides


def whole_weights():
    shapes = {"gate": (WIDTH, HIDDEN), "up": (WIDTH, HIDDEN), "down": (HIDDEN, WIDTH)}
    shapes |= {f"{name}{e}": shape for name, shape in shapes.items() for e in range(EXPERTS)}
    found = {f"{name}.weight": weights(*s, seed=i) for i, (name, s) in enumerate(shapes.items())}
    return found | {f"{n}.bias": randn(shapes[n][0], seed=len(n)) for n in ("gate", "up", "down")}


def assert_match(split, whole, *inputs):
    """In values and gradients."""
    results = []
    for layer in (split, whole):
        own = [t.clone().requires_grad_(t.is_floating_point()) for t in inputs]
        y = layer(*own)
        y.backward(randn(*y.shape, dtype=y.dtype).to(y.device))
        results.append([y, *(t.grad for t in own if t.requires_grad)])
    for index, (a, b) in enumerate(zip(*results, strict=True)):
        assert_near(a, b, 2 if index else 1)


def gated(first, second):
    def layer(x):
        gate, up = first(x).chunk(2, -1)
        return second(F.silu(gate) * up)

    return layer


def check_checkpoint(folder, device):
    whole, x = whole_weights(), randn(2, 5, HIDDEN).to(device)
    stored = {"checkpoint": tw.load(folder), "device": device}
    names, biases = ["gate.weight", "up.weight"], ["gate.bias", "up.bias"]
    first = tw.nn.Linear(
        *(join([whole[n] for n in ns]) for join, ns in [(tw.concat, names), (torch.cat, biases)])
    )
    second = tw.nn.Linear(whole["down.weight"], whole["down.bias"])

    read, reader = [], stored["checkpoint"]._read
    stored["checkpoint"]._read = lambda *part: read.append(reader(*part)) or read[-1]
    column = ColumnParallelLinear(names, biases, **stored)
    row = RowParallelLinear("down.weight", "down.bias", **stored)
    assert column.shards == [row.shard] * 2
    sizes = [q.shape.numel() for q in read if isinstance(q, tw.Quantized)]
    assert sizes == [len(row.shard) * HIDDEN] * 3
    expected = gated(first.to(device), second.to(device))
    assert_match(gated(column, row), expected, x)
    assert_match(ColumnParallelLinear(names, biases, gather_output=True, **stored), first, x)
    if dist.get_world_size() < 3:
        fast = torch.compile(gated(column, row), fullgraph=True, backend="aot_eager")
        assert_match(fast, expected, x)

    pairs = [(f"gate{e}.weight", f"up{e}.weight") for e in range(EXPERTS)]
    downs = [f"down{e}.weight" for e in range(EXPERTS)]
    read.clear()
    split = ExpertParallelMoE(pairs, downs, **stored)
    assert len(read) == 3 * len(split.shard)
    layer = tw.nn.MoE([tw.concat(map(whole.get, pair)) for pair in pairs], [*map(whole.get, downs)])
    assert_match(split, layer.to(device), x, *routing(2, 5, experts=EXPERTS, device=device))


def check_formats(device):
    # The last leaves ranks with nothing.
    for format, n, k in [
        ("mxfp4", 70, 160),
        ("fp8_block", 300, 400),
        ("fp8", 7, 50),
        ("int4_g64", 70, 166),
        ("int4_row", 7, 50),
        ("mxfp8", 9, 32),
    ]:
        q, bias = weights(n, k, format=format).to(device), randn(n).to(device)
        whole, x = tw.nn.Linear(q, bias), randn(6, k).to(device)
        assert_match(ColumnParallelLinear(q, bias, gather_output=True), whole, x)
        assert_match(RowParallelLinear(q, bias, input_is_parallel=False), whole, x)

    stacks = [weights(4, n, 32, format="mxfp4", seed=n).to(device) for n in (64, 32)]
    options = {"gate_up_bias": randn(4, 64), "down_bias": randn(4, 32, seed=1)}
    options["activation"] = tw.SwiGLU.gpt_oss()
    inputs = randn(9, 32).to(device), *routing(9, experts=4, device=device)
    assert_match(ExpertParallelMoE(*stacks, **options), tw.nn.MoE(*stacks, **options), *inputs)


def check_float32_and_second_derivatives(device):
    q, stack = weights(48, 64).to(device), weights(4, 64, 64).to(device)
    gelu, ids = {"activation": "gelu"}, routing(6, experts=4, device=device)
    for split, whole, others in [
        (ColumnParallelLinear(q, gather_output=True), tw.nn.Linear(q), ()),
        (RowParallelLinear(q, input_is_parallel=False), tw.nn.Linear(q), ()),
        (ExpertParallelMoE(stack, stack, **gelu), tw.nn.MoE(stack, stack, **gelu), ids),
    ]:
        results = []
        for layer in (split, whole):
            x = randn(6, 64, dtype=torch.float32).to(device).requires_grad_()
            y = layer(x, *others)
            (first,) = torch.autograd.grad(y.square().sum(), x, create_graph=True)
            results.append([y, first, *torch.autograd.grad(first.square().sum(), x)])
        for a, b in zip(*results, strict=True):
            assert_near(a, b, 2**-9)
        with pytest.raises(NotImplementedError, match="forward-mode"), forward_ad.dual_level():
            split(forward_ad.make_dual(x.detach(), x.detach()), *others)


def check_refusals(folder):
    q, checkpoint = weights(64, 64, format="mxfp4"), tw.load(folder)
    for call, words in [
        (lambda: ColumnParallelLinear(q, multiple=48), "multiple is 48.*32"),
        (lambda: ColumnParallelLinear([q, q], randn(128)), "bias has 1 items.*2"),
        (lambda: RowParallelLinear(q, randn(65)), r"bias.*\[65\].*\[64\]"),
        (lambda: RowParallelLinear("down.weight"), "checkpoint must be"),
        (lambda: RowParallelLinear("dwn.weight", checkpoint=checkpoint), "dwn.weight.*no such"),
        (lambda: RowParallelLinear("down.bias", checkpoint=checkpoint), "not quantized"),
        (lambda: ExpertParallelMoE([q] * 3, [q] * 4), "3 experts.*4"),
    ]:
        with pytest.raises((TypeError, ValueError), match=words):
            call()


if __name__ == "__main__":
    folder, device = sys.argv[1:]
    if device == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group("nccl" if device == "cuda" else "gloo")
    check_checkpoint(folder, device)
    check_formats(device)
    check_float32_and_second_derivatives(device)
    check_refusals(folder)
    dist.destroy_process_group()
    print("matched")
