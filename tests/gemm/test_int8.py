"""int8_row's recipe, and its products with INT8 activations."""

import pytest
import torch

import tilewright as tw
from gemm import oracle
from gemm.oracle import assert_product, each_dtype, randn
from tilewright._explain import explain_shape


def by_rows(x):
    """The codes and scales of the recipe, from torch's arithmetic."""
    x = x.cpu().float()
    scales = x.abs().amax(-1, keepdim=True) / 127
    scales[scales == 0] = 1
    return (x / scales).round(), scales


def rounded(x):
    codes, scales = by_rows(x)
    return (codes.double() * scales).to(x.device)


def assert_near(y, x, weights):
    exact = rounded(x) @ weights.T
    allowed = (
        exact.abs() * torch.finfo(y.dtype).eps / 2 + 2**-20 * x.double().abs() @ weights.abs().T
    )
    assert ((y - exact).abs() <= allowed + 2**-25).all()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32], ids=str)
@pytest.mark.parametrize("k", [37, 256, 40000])
def test_the_recipe(dtype, k, device):
    w = randn(9, k, device=device, dtype=dtype)
    w[1], w[2, :5] = 0, torch.tensor([-127, 0.5, 1.5, -2.5, 126.5])
    q, (codes, scales) = tw.quantize(w, "int8"), by_rows(w)
    assert (q.format, q.codes.dtype) == ("int8_row", torch.int8)
    assert q.codes[2, :5].tolist() == [-127, 0, 2, -2, 126]
    assert torch.equal(q.codes.cpu().float(), codes)
    assert torch.equal(q.scales.cpu().reshape(-1, 1), scales)


@each_dtype
def test_a_row_of_the_lowest_code_and_rows_of_any_size(dtype, device):
    codes = torch.full((4, 64), -128, dtype=torch.int8, device=device)
    for scales in ([1.0, 2**-20, 3.0, 0.0], [2**-100, 2**100, 2**-130, 1.0]):
        q = tw.Quantized("int8_row", codes, torch.tensor(scales, device=device))
        x = torch.eye(64, dtype=dtype, device=device)
        y = tw.linear(x, tw.pack(q), out_dtype=torch.float32)
        assert torch.equal(y.double(), oracle.values(q).T)


def test_the_largest_x_beside_small_weights(device):
    q = tw.quantize(randn(8, 512, device=device).abs() / 2**12, "int8_row")
    x = torch.full((3, 512), 3e38, dtype=torch.bfloat16, device=device)
    assert_product(tw.linear(x, tw.pack(q)), x, oracle.values(q))


@each_dtype
@pytest.mark.parametrize("shape", [(1, 200, 4096), (17, 75, 101), (300, 520, 272)])
def test_int8_activations_under_every_config(dtype, shape, device):
    m, n, k = shape
    q = oracle.random_weights("int8_row", n, k, device)
    p, x = tw.pack(q, activations="int8"), randn(m, k, device=device, dtype=dtype)
    oracle.assert_same_bits(p.unpack(), q)
    for candidate in tw.explain(x, p).candidates:
        assert_near(tw.linear(x, p, config=candidate.config), x, oracle.values(q))
    assert_near(tw.linear(tw.quantize(x, "int8"), p, out_dtype=dtype), x, oracle.values(q))


def test_a_token_that_is_not_finite_spoils_only_itself(device):
    p = tw.pack(oracle.random_weights("int8_row", 24, 64, device), activations="int8")
    x = randn(4, 64, device=device)
    x[1, 3], x[2, 9] = torch.nan, torch.inf
    assert tw.linear(x, p).isnan().sum(1).tolist() == [0, 24, 24, 0]


def test_sums_that_would_leave_int32(device):
    x = torch.ones(1, 140000, dtype=torch.bfloat16, device=device)
    q = tw.quantize(x, "int8")
    for y in (tw.linear(x, tw.pack(q, activations="int8")), tw.matmul(q, q)):
        assert y.item() == pytest.approx(140000, rel=2**-8)


@pytest.mark.parametrize("counts", [[5, 0, 1], [300, 0, 129, 64, 7]])
def test_experts(counts, device):
    qs = [oracle.random_weights("int8_row", 264, 160, device, s) for s in range(len(counts))]
    x = randn(sum(counts) + 3, 160, device=device)
    offsets = torch.tensor([0, *counts], device=device).cumsum(0).int()
    y = tw.grouped_linear(x, tw.pack(qs, activations="int8"), offsets)
    for q, rows, own in zip(qs, x[:-3].split(counts), y[:-3].split(counts), strict=True):
        assert_near(own, rows, oracle.values(q))
    assert not y[-3:].any()


@pytest.mark.parametrize("target", ["80", "89", "90a", "100f", "120f"])
def test_every_gpu_multiplies_integers(target):
    for m in (1, 4096):
        plan = explain_shape(m, 4096, 4096, "int8_row", activations="int8", target=target)
        assert "s32.s8.s8" in plan.instruction
