"""INT4 weights whose columns are stored in another order (act-order)."""

import copy
import pickle

import pytest
import torch
import torch.nn.functional as F
from models import support
from models.support import assert_gradients, assert_near, leaves, values

import tilewright as tw
from gemm import oracle
from gemm.oracle import randn
from tilewright._quantized import stack


def shuffled(n, k, device="cpu", seed=0, order=None):
    q = oracle.random_weights("int4_g32", n, k, device, seed)
    if order is None:
        order = torch.randperm(k, generator=torch.Generator().manual_seed(seed))
    return tw.Quantized(
        "int4",
        q.codes,
        q.scales,
        q.global_scale,
        zero_points=q.zero_points,
        column_order=order.to(device),
    )


def experts(n, k, device="cpu", seed=0):
    """Each has its own order, and one has none."""
    own = [shuffled(n, k, device, seed + e) for e in range(3)]
    return [*own, oracle.random_weights("int4_g32", n, k, device, seed)]


def all_values(qs):
    return torch.stack([values(q) for q in qs])


def test_the_values_are_those_of_gptq():
    groups = (torch.randperm(96, generator=torch.Generator().manual_seed(0)) // 32).int()
    numbers, zeros = torch.arange(4 * 96).view(4, 96) % 13, torch.arange(12).view(4, 3).byte()
    scales, order = randn(4, 3).float(), groups.argsort(stable=True)
    codes = oracle.from_nibbles(numbers[:, order])
    q = tw.Quantized("int4", codes, scales, zero_points=zeros, column_order=order)
    expected = (numbers - zeros[:, groups]) * scales[:, groups]
    assert torch.equal(q.dequantize(), expected)
    assert torch.equal(values(q).float(), expected)
    assert torch.equal(tw.linear(torch.eye(96), tw.pack(q)), expected.T)


@oracle.each_dtype
def test_linear_with_a_norm_and_its_gradients(device, dtype):
    q, x = shuffled(40, 96, device), randn(2, 3, 96, device=device, dtype=dtype)
    p = tw.pack(q)
    oracle.assert_same_bits(p.unpack(), q)
    oracle.assert_product(tw.linear(x, p), x, oracle.multiplied(q, dtype))
    inputs, exact = leaves(x, randn(96, device=device, dtype=dtype, seed=1))
    expected = F.rms_norm(exact[0], [96], exact[1], 1e-6) @ values(q).T
    y = tw.linear(inputs[0], p, norm=tw.RMSNorm(inputs[1]))
    assert_near(y, expected, 2)
    assert torch.equal(tw.linear(x, p, norm=tw.RMSNorm(inputs[1].detach())), y)
    assert_gradients(y, inputs, expected, exact, 3)


def test_each_expert_has_its_own_order(device):
    qs, x = experts(40, 96, device), randn(12, 96, device=device)
    offsets = torch.tensor([1, 4, 4, 8, 11], device=device).int()
    for given in (qs, stack(qs)):
        p = tw.pack(given)
        assert torch.equal(all_values(p.unpack()), all_values(qs))
        y = tw.grouped_linear(x, p, offsets)
        assert not y[[0, 11]].any()
        for q, start, stop in zip(qs, offsets, offsets[1:], strict=False):
            oracle.assert_product(y[start:stop], x[start:stop], oracle.multiplied(q, x.dtype))
    assert torch.equal(stack(qs).dequantize(), all_values(qs).float())
    x, counts = x.view(4, 3, 96), offsets.new_tensor([3, 1, 2, 1])
    y = tw.grouped_linear(x, p, counts=counts)
    for q, own, rows, count in zip(qs, y, x, counts, strict=True):
        oracle.assert_product(own[:count], rows[:count], oracle.multiplied(q, x.dtype))
        assert not own[count:].any()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
def test_moe_and_its_gradients(device, dtype):
    first, second = experts(128, 96, device), experts(40, 64, device, seed=5)
    ids, shares = support.routing(2, 5, experts=4, device=device)
    x, bias = randn(2, 5, 96, device=device, dtype=dtype), randn(4, 40, device=device)
    inputs, exact = leaves(x, shares, bias)
    packed = tw.pack(first), tw.pack(second)
    y = tw.moe(inputs[0], *packed, ids, inputs[1], down_bias=inputs[2])
    expected = support.moe(
        exact[0], all_values(first), all_values(second), ids, exact[1], second_bias=exact[2]
    )
    assert y.dtype == dtype
    assert_near(y, expected, 3)
    assert torch.equal(tw.moe(x, *packed, ids, shares, down_bias=bias), y)
    assert_gradients(y, inputs, expected, exact, 4)


def test_matmul(device):
    qs, x = experts(40, 96, device), randn(4, 5, 96, device=device)
    exact, one = all_values(qs), values(qs[0])
    for a, b, expected in [
        (x, qs[0], x.double() @ one.T),
        (qs[0], x[0], one @ x[0].double().T),
        (x, qs, x.double() @ exact.mT),
        (stack(qs), x[0], exact @ x[0].double().T),
    ]:
        assert_near(tw.matmul(a, b, out_dtype=torch.float32), expected, 2**-10)


def test_compiled_calls_give_the_same_bits(device):
    q, x = shuffled(96, 96, device), randn(10, 96, device=device)
    dense, norm = tw.pack(q), tw.RMSNorm(randn(96, device=device))
    layer = tw.nn.MoE(experts(128, 96, device), experts(96, 64, device))
    routing = support.routing(10, experts=4, device=device)

    def call(x):
        plain = tw.quantize(x, "int4", group_size=32)
        products = tw.linear(x, dense, norm=norm), tw.matmul(x, q), tw.matmul(x, plain)
        return *products, layer(x, *routing), q.dequantize()

    compiled = torch.compile(call, backend="aot_eager", fullgraph=True)
    for found, expected in zip(compiled(x), call(x), strict=True):
        assert torch.equal(found, expected)


def test_states_and_copies_keep_the_order(device):
    q, x = shuffled(40, 96, device), randn(5, 96, device=device)
    layer, other = tw.nn.Linear(q), tw.nn.Linear(shuffled(40, 96, device, seed=1))
    plain, expected = tw.nn.Linear(oracle.random_weights("int4_g32", 40, 96, device)), layer(x)
    with pytest.raises(RuntimeError, match=r"only q has a column_order.*assign=True"):
        plain.load_state_dict(layer.state_dict())
    plain.load_state_dict(layer.state_dict(), assign=True)
    other.load_state_dict(layer.state_dict())
    copies = [copy.deepcopy(layer), pickle.loads(pickle.dumps(layer)), plain, other]
    packed = copy.deepcopy(layer.weight)
    q.column_order.zero_()
    tw.pack(shuffled(40, 96, device, seed=2), out=layer.weight)
    assert not torch.equal(layer(x), expected)
    assert torch.equal(tw.linear(x, packed), expected)
    assert all(torch.equal(each(x), expected) for each in copies)


@pytest.mark.gpu
def test_a_graph_follows_a_refill():
    def stacks(seed):
        return experts(128, 96, "cuda", seed), experts(40, 64, "cuda", seed)

    packed, x = [tw.pack(qs) for qs in stacks(0)], randn(9, 96, device="cuda")
    routing, graph = support.routing(9, experts=4, device="cuda"), torch.cuda.CUDAGraph()
    tw.moe(x, *packed, *routing)
    with torch.cuda.graph(graph):
        y = tw.moe(x, *packed, *routing)
    for qs, p in zip(stacks(7), packed, strict=True):
        tw.pack(qs, out=p)
    graph.replay()
    assert torch.equal(y, tw.moe(x, *map(tw.pack, stacks(7)), *routing))


def test_joining_and_cutting(device):
    halves = torch.cat([torch.arange(64).flip(0), 64 + torch.arange(32).roll(5)])
    parts = [shuffled(n, 96, device, n, halves) for n in (7, 33)]
    whole = tw.concat(parts)
    assert torch.equal(values(whole), torch.cat([values(q) for q in parts]))
    both = stack([whole, whole])
    for q, dim, start, stop in [
        (whole, 0, 3, 20),
        (whole, 1, 64, 96),
        (both, 0, 1, 2),
        (both, 1, 1, 2),
        (both, 2, 0, 64),
    ]:
        assert torch.equal(
            values(q._narrow(dim, start, stop)), values(q).narrow(dim, start, stop - start)
        )


def linear(x):
    return tw.linear(x, tw.pack(shuffled(4, 64)))


def spoiled():
    q = shuffled(4, 64)
    q.column_order[0] = 64
    return q


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: shuffled(4, 64, order=torch.arange(64) // 32), "each of 0 to 63 once.*g_idx"),
        (lambda: shuffled(4, 64, order=torch.arange(32)), r"column_order has shape \[32\]"),
        (lambda: shuffled(4, 64, order=torch.ones(64)), "column_order has dtype"),
        (lambda: tw.pack(spoiled()), "each of 0 to 63 once"),
        (lambda: tw.pack([shuffled(4, 64), shuffled(4, 96)]), r"q\[1\] is int4_g32 \[4, 96\]"),
        (lambda: tw.concat([shuffled(4, 64), shuffled(4, 64, seed=1)]), "differ in column_order"),
        (lambda: shuffled(4, 64)._narrow(1, 0, 32), "column_order.*keep K whole"),
        (lambda: linear(randn(2, 96)), "x has K = 96"),
        (lambda: linear(randn(2, 32).requires_grad_()), "x has K = 32"),
        (lambda: linear(tw.quantize(randn(2, 64), "fp8")), "pass the plain x"),
        (lambda: tw.linear(randn(2, 64), tw.pack(experts(4, 64))), "offsets are missing"),
        (lambda: tw.matmul(randn(2, 96), shuffled(4, 64)), "K = 96"),
        (lambda: tw.matmul(randn(2, 2, 64), experts(4, 64)), "batch of 2"),
        (lambda: tw.matmul(tw.quantize(randn(2, 64), "fp8"), shuffled(4, 64)), "a must be a plain"),
    ],
)
def test_what_is_refused(call, words):
    with pytest.raises((TypeError, ValueError), match=words):
        call()
