"""`linear(norm=...)`, against torch's RMSNorm in float64."""

import pytest
import torch
from torch.nn import functional

import tilewright as tw
from gemm import oracle
from gemm.oracle import randn, random_weights


def rows_of_every_kind(k, dtype, device):
    x = randn(9, k, device=device, dtype=dtype)
    x[1], x[2], x[3] = 1, 0, x[3].abs()
    x[4, k // 2] = 3e4
    x[5] *= 1e-3  # so that eps counts
    return x


def normed(x, norm):
    """The values that are multiplied: ones on a diagonal pass them through, 2048 at a time."""
    k, parts = x.shape[-1], []
    for start in range(0, k, 2048):
        rows = torch.arange(start, min(start + 2048, k), device=x.device)
        w = (rows[:, None] == torch.arange(k, device=x.device)).bfloat16()
        parts.append(tw.linear(x, tw.pack(tw.Quantized("bf16", w)), norm=norm))
    return torch.cat(parts, -1)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32], ids=str)
@pytest.mark.parametrize("weight_dtype", [None, torch.float32], ids=str)
@pytest.mark.parametrize("k", [1, 8, 100, 1032, 4104])
def test_values_are_rounded_once(device, dtype, weight_dtype, k):
    x = rows_of_every_kind(k, dtype, device)
    weight = randn(k, device=device, dtype=weight_dtype or dtype, seed=1)
    exact = functional.rms_norm(x.double(), [k], weight.double(), 1e-5)
    limits = torch.finfo(dtype)
    allowed = exact.abs().clamp(min=limits.tiny) * (limits.eps / 2 + 2**-20)
    assert ((normed(x, tw.RMSNorm(weight, eps=1e-5)) - exact).abs() <= allowed).all()


@oracle.each_dtype
@pytest.mark.parametrize("k", [352, 4128])
@pytest.mark.parametrize(
    ("format", "activations"),
    [("nvfp4", None), ("nvfp4", "fp8"), ("fp8", "fp8"), ("fp8_block", "fp8"), ("mxfp4", "mxfp8")],
)
def test_it_is_the_product_of_the_normed_x(device, format, activations, k, dtype):
    p = tw.pack(random_weights(format, 70, k, device), activations=activations)
    x = rows_of_every_kind(k, dtype, device).repeat(17, 1)
    norm = tw.RMSNorm(randn(k, device=device, dtype=dtype, seed=1))
    options = {"activation": "silu", "residual": x[:, :70]}
    expected = tw.linear(normed(x, norm), p, **options)
    assert torch.equal(tw.linear(x, p, norm=norm, **options), expected)


@pytest.mark.parametrize("k", [16384, 32768, 32800])
@pytest.mark.parametrize("activations", [None, "fp8"])
def test_long_rows_of_ones(device, k, activations):
    p = tw.pack(tw.quantize(torch.ones(8, k, device=device), "mxfp4"), activations=activations)
    x = torch.full((3, k), 5.0, device=device).bfloat16()
    y = tw.linear(x, p, norm=tw.RMSNorm(x[0] / 5, eps=0), out_dtype=torch.float32)
    torch.testing.assert_close(y, torch.full_like(y, k))


@pytest.mark.parametrize("activations", [None, "fp8"])
def test_a_row_depends_on_no_other(device, activations):
    p = tw.pack(random_weights("nvfp4", 64, 4096, device), activations=activations)
    x, norm = randn(700, 4096, device=device), tw.RMSNorm(randn(4096, device=device))
    x[3, 5], x[4, 9] = torch.nan, torch.inf
    y = tw.linear(x, p, norm=norm, batch_invariant=True)
    assert y.isnan().any(1).nonzero().flatten().tolist() == [3, 4]
    for rows in (slice(1), slice(5, 70)):
        assert torch.equal(tw.linear(x[rows], p, norm=norm, batch_invariant=True), y[rows])


def test_any_strides_and_empty_shapes(device):
    p, x = tw.pack(random_weights("nvfp4", 8, 64, device)), randn(64, 6, device=device).T
    norm = tw.RMSNorm(randn(128, device=device)[::2])
    assert torch.equal(tw.linear(x, p, norm=norm), tw.linear(normed(x, norm), p))
    assert tw.linear(x[:0], p, norm=norm).shape == (0, 8)
    flat = tw.pack(random_weights("nvfp4", 8, 0, device))
    assert not tw.linear(x[:, :0], flat, norm=tw.RMSNorm(norm.weight[:0])).any()


@pytest.mark.gpu
@pytest.mark.parametrize("activations", [None, "fp8"])
def test_the_kernel_before_may_write_the_weight(activations):
    first = tw.pack(random_weights("nvfp4", 4096, 8192, "cuda"))
    second = tw.pack(random_weights("nvfp4", 256, 4096, "cuda"), activations=activations)
    seed, x = randn(1, 8192, device="cuda"), randn(4, 4096, device="cuda")
    weight = tw.linear(seed, first)
    expected = tw.linear(x, second, norm=tw.RMSNorm(weight[0]))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        tw.linear(seed, first, out=weight.zero_())
        y = tw.linear(x, second, norm=tw.RMSNorm(weight[0]))
    for _ in range(20):
        graph.replay()
        assert torch.equal(y, expected)


@pytest.mark.parametrize("wants_gradient", [False, True])
def test_norms_that_are_refused(wants_gradient):
    p, x, weight = tw.pack(random_weights("nvfp4", 32, 32, "cpu")), randn(2, 32), randn(32)
    weight.requires_grad_(wants_gradient)
    for norm, error, words in [
        (torch.nn.RMSNorm(32), TypeError, r"must be a tilewright.RMSNorm\(weight"),
        (tw.RMSNorm([1.0] * 32), TypeError, "weight is a list"),
        (tw.RMSNorm(weight.double()), TypeError, "weight has dtype torch.float64"),
        (tw.RMSNorm(weight[:16]), ValueError, r"shape \[16\], but must have \[32\]"),
        (tw.RMSNorm(weight, eps=None), TypeError, "eps is None"),
        (tw.RMSNorm(weight, eps=-1), ValueError, "eps is -1"),
        (tw.RMSNorm(weight, eps=1e300), ValueError, "eps is inf"),
    ]:
        with pytest.raises(error, match=words):
            tw.linear(x, p, norm=norm)
    with pytest.raises(ValueError, match="x is quantized"):
        tw.linear(tw.quantize(x, "fp8_row"), p, norm=tw.RMSNorm(weight))
