"""A float32 x keeps its precision."""

import pytest
import torch
from models import support
from models.support import activate, assert_near, values, weights

import tilewright as tw
from gemm import oracle
from gemm.oracle import randn

# Of the norm, in units of bf16's 2^-8.
FP32 = 2**-11


def floats(*shape, device="cpu", seed=0):
    return randn(*shape, device=device, dtype=torch.float32, seed=seed)


@oracle.all_formats
def test_every_format(device, format):
    q, bias = oracle.random_weights(format, 40, 256, device), floats(40, device=device)
    for x in (floats(2, 3, 256, device=device), floats(256, 5, device=device).T.abs() + 100):
        oracle.assert_product(tw.nn.Linear(q, bias)(x), x, values(q), bias)


def test_every_bit_of_x_arrives(device):
    p = tw.pack(tw.quantize(torch.eye(64, device=device), "mxfp4"))
    x = floats(60, 64, device=device) * torch.logspace(-15, 15, 60, device=device)[:, None]
    assert torch.equal(tw.linear(x, p), x)


def test_close_values_cancel(device):
    layer = tw.nn.Linear(tw.quantize(torch.tensor([[1.0, -1] * 16], device=device), "mxfp4"))
    assert layer(torch.tensor([[1001.0, 1000] * 16], device=device)).item() == 16


def test_infinities_and_nans_stay_in_their_rows(device):
    w = torch.tensor([[1.0], [-1], [0]], device=device).expand(3, 32)
    x = torch.ones(5, 32, device=device)
    x[:4, 7] = torch.tensor([torch.inf, -torch.inf, torch.nan, torch.finfo().max])
    found = tw.linear(x, tw.pack(tw.quantize(w, "bf16")))
    torch.testing.assert_close(found, x @ w.T, equal_nan=True)


@pytest.mark.parametrize("activation", ["gelu_tanh", "silu", tw.SwiGLU.gpt_oss()])
def test_epilogues_and_outputs(device, activation):
    q, x, bias = (
        weights(32, 64, device=device),
        floats(2, 3, 64, device=device),
        randn(32).to(device),
    )
    exact = activate(4 * x.double() @ values(q).T + bias, activation)
    y = floats(*exact.shape, device=device, seed=1)
    exact, options = exact + y, {"activation": activation, "residual": y}
    narrow = tw.linear(4 * x, tw.pack(q), bias, **options, out_dtype=torch.float16)
    assert tw.linear(4 * x, tw.pack(q), bias, **options, out=y) is y
    assert_near(y, exact, FP32)
    assert torch.equal(narrow, y.half())


def test_wild_offsets_and_rows_of_no_expert(device):
    q, x, bias = (
        weights(4, 32, 64, device=device),
        floats(9, 64, device=device),
        randn(32).to(device),
    )
    offsets = torch.tensor([1, 4, -2, 6, 2**30], dtype=torch.int32, device=device)
    exact = torch.einsum("mk,mnk->mn", x.double(), values(q)[[0, 0, 0, 0, 2, 2, 3, 3, 3]]) + bias
    x[0], exact[0] = torch.nan, 0
    assert_near(tw.grouped_linear(x, tw.pack(q), offsets, bias), exact, FP32)


@pytest.mark.parametrize(("tokens", "top_k"), [(7, 3), (0, 2), (4, 0)])
def test_moe(device, tokens, top_k):
    first, second = weights(4, 64, 32, device=device), weights(4, 48, 32, device=device, seed=1)
    x, bias = floats(2, tokens, 32, device=device), floats(4, 48, device=device)
    ids, shares = support.routing(2, tokens, experts=4, top_k=top_k, device=device)
    shares[ids < 0] = torch.nan
    y = tw.nn.MoE(first, second, down_bias=bias)(x, ids, shares)
    exact = support.moe(x.double(), values(first), values(second), ids, shares, second_bias=bias)
    torch.testing.assert_close(y, exact.float(), rtol=0, atol=2**-17)


def test_a_rows_bits_can_be_its_own(device):
    layer = tw.nn.Linear(weights(70, 64, device=device), activation="swiglu", batch_invariant=True)
    x = floats(50, 64, device=device)
    assert torch.equal(layer(x), torch.stack([layer(row) for row in x]))


def test_weights_that_quantize_x_take_it_as_bf16(device):
    q, x = weights(3, 32, 32, device=device), floats(2, 5, 32, device=device)
    p, experts = tw.pack(q[0], activations="fp8"), tw.pack(q, activations="fp8")
    assert torch.equal(tw.linear(x, p), tw.linear(x.bfloat16(), p, out_dtype=torch.float32))
    others = (experts, experts, *support.routing(2, 5, experts=3, device=device))
    expected = tw.moe(x.bfloat16(), *others, activation="silu", out_dtype=torch.float32)
    assert torch.equal(tw.moe(x, *others, activation="silu"), expected)


def test_autocast_rounds_it(device):
    layer, x = tw.nn.Linear(weights(32, 64, device=device)), floats(5, 64, device=device)
    expected = layer(x.half())
    with torch.autocast(device, torch.float16):
        results = [layer(x), tw.linear(x.requires_grad_(), layer.weight)]
    assert all(y.dtype == torch.float16 and torch.equal(y, expected) for y in results)
    assert torch.autograd.grad(results[1].sum(), x)[0].dtype == torch.float32


@pytest.mark.gpu
def test_a_graph_captures_it():
    q, x = weights(4, 32, 32, device="cuda"), floats(9, 32, device="cuda")
    layer, routing = (
        tw.nn.MoE(q, q, activation="gelu"),
        support.routing(9, experts=4, device="cuda"),
    )
    layer(x, *routing)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = layer(x, *routing)
    routing[0].copy_(routing[0].flip(0))
    graph.replay()
    assert torch.equal(y, layer(x, *routing))


@pytest.mark.parametrize(
    ("n", "options", "words"),
    [
        (32, {"out_format": "mxfp8"}, "float32.*quantized result.*cast x"),
        (32, {"residual": torch.ones(32)}, r"residual has shape \[32\].*\[4, 32\]"),
        (32, {"residual": [1.0]}, "residual is a list"),
        (32, {"bias": torch.ones(1)}, r"bias has shape \[1\]"),
        (33, {"activation": "swiglu"}, "33.*multiple of 2"),
        (32, {"activation": tw.SwiGLU(limit=-1)}, "limit -1"),
    ],
)
def test_bad_arguments(n, options, words):
    with pytest.raises((TypeError, ValueError), match=words):
        tw.linear(floats(4, 64), tw.pack(weights(n, 64)), **options)
