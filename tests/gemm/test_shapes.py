"""Any shape and any strides, with nothing written outside y."""

import pytest
import torch

import tilewright as tw
from gemm import oracle
from gemm.oracle import BLOCK, each_dtype, each_format, randn, random_weights
from tilewright._explain import explain_shape

GUARD = 0x5A5A


def checked_linear(x, p, weights, bias=None, *, config=None, margin=8):
    """Runs into a poisoned y that is framed by guard values."""
    m, n = len(x), p.shape[0]
    frame = torch.full((m + 2, n + 2 * margin), GUARD, dtype=torch.int16, device=x.device)
    y = frame.view(x.dtype)[1 : m + 1, margin : margin + n].fill_(torch.nan)
    assert tw.linear(x, p, bias, out=y, config=config) is y
    oracle.assert_product(y, x, weights, bias, f"M = {m}, {config}")
    y.view(torch.int16).fill_(GUARD)
    assert (frame == GUARD).all(), f"M = {m}, {config} wrote outside y"


@each_format
def test_every_small_m_and_tile_edge(device, format):
    q = random_weights(format, 200, 576, device)
    p, weights, bias = tw.pack(q), oracle.values(q), randn(200, device=device)
    edges = [edge + step for edge in (192, 256, 384, 512, 768, 1024, 1280) for step in (-1, 0, 1)]
    for m in [*range(131), *edges]:
        checked_linear(randn(m, 576, device=device, seed=m), p, weights, bias)


@each_dtype
@each_format
@pytest.mark.parametrize("n", [1, 129, 50257])
@pytest.mark.parametrize("k", ["block", 576, 2880])
def test_ragged_n_and_k(device, format, dtype, n, k):
    k = BLOCK[format] if k == "block" else k
    q = random_weights(format, n, k, device)
    p, weights = tw.pack(q), oracle.values(q)
    oracle.assert_same_bits(p.unpack(), q)
    for m in (1, 17, 300) if device == "cuda" or n * k < 10**7 else (5,):
        x = randn(m, k, device=device, dtype=dtype)
        checked_linear(x, p, weights, randn(n, device=device, dtype=torch.float32))


@pytest.mark.parametrize(
    ("format", "dtype", "m", "n", "k"),
    [
        ("nvfp4", torch.bfloat16, 13, 1000, 2896),
        ("mxfp4", torch.float16, 263, 2600, 1184),
        ("nvfp4", torch.float16, 70, 129, 16),
        ("mxfp4", torch.bfloat16, 530, 1031, 576),
    ],
)
def test_every_config(device, format, dtype, m, n, k):
    q = random_weights(format, n, k, device)
    p, weights, x = tw.pack(q), oracle.values(q), randn(m, k, device=device, dtype=dtype)
    for config in oracle.all_configs(device, format, dtype):
        checked_linear(x, p, weights, randn(n, device=device, dtype=dtype), config=config)


@pytest.mark.parametrize("format", ["nvfp4", "mxfp4"])
@pytest.mark.parametrize("activations", ["bf16", "fp16", "fp8"])
def test_fp4_has_the_most_hopper_tiles(format, activations):
    def tiles(format, activations):
        options = {"activations": activations, "target": "sm_90a"}
        plans = (explain_shape(2**i, 5120, 8192, format, **options) for i in range(3, 11))
        return {c.config.split("-")[0] for plan in plans for c in plan.candidates}

    assert tiles(format, activations) > tiles("mxfp8", "bf16") | {"48x128w2", "208x128w2"}


@pytest.mark.gpu
def test_blocks_that_take_many_short_tiles():
    q = random_weights("nvfp4", 20000, 144, "cuda")
    p, weights, x = tw.pack(q), oracle.values(q), randn(1100, 144, device="cuda")
    for candidate in tw.explain(x, p).candidates:
        checked_linear(x, p, weights, config=candidate.config)


@pytest.mark.parametrize("leading", [(), (2, 3), (2, 1, 5), (0, 4), (3, 0)])
def test_leading_dimensions(device, leading):
    q = random_weights("nvfp4", 70, 64, device)
    x = randn(*leading, 64, device=device)
    oracle.assert_product(tw.linear(x, tw.pack(q)), x, oracle.values(q))


@pytest.mark.parametrize(("n", "k"), [(0, 64), (5, 0), (0, 0)])
def test_empty_weights(device, n, k):
    q = tw.quantize(randn(n, k, device=device), "nvfp4")
    p, bias = tw.pack(q), randn(n, device=device)
    oracle.assert_same_bits(p.unpack(), q)
    assert torch.equal(tw.linear(randn(3, k, device=device), p, bias), bias.expand(3, n))


@pytest.mark.parametrize(
    "cut",
    [
        pytest.param(lambda t: t[:40, 8:88], id="aligned slice"),
        pytest.param(lambda t: t[:40, 1:81], id="odd offset"),
        pytest.param(lambda t: t.flatten()[: 40 * 83].view(40, 83)[:, :80], id="odd row stride"),
        pytest.param(lambda t: t[::3, :160:2], id="steps"),
        pytest.param(lambda t: t[:80, :40].T, id="transposed"),
        pytest.param(lambda t: t[:1, :80].expand(9, 80), id="broadcast"),
        pytest.param(lambda t: t[5:6, 3:83], id="one row"),
    ],
)
def test_sliced_and_misaligned_inputs(device, cut):
    q = random_weights("nvfp4", 130, 80, device)
    around = torch.full((100, 168), torch.nan, dtype=torch.bfloat16, device=device)
    x = cut(around)
    (x[:1] if x.stride(0) == 0 else x).normal_()
    bias = randn(391, device=device)[1::3]
    for margin in (8, 3):
        checked_linear(x, tw.pack(q), oracle.values(q), bias, margin=margin)


def test_transposed_output(device):
    q, x = random_weights("nvfp4", 130, 64, device), randn(20, 64, device=device)
    y = tw.linear(x, tw.pack(q), out=x.new_empty(130, 20).T)
    oracle.assert_product(y, x, oracle.values(q))


def test_output_beside_the_input_in_one_buffer(device):
    q, both = random_weights("nvfp4", 64, 64, device), randn(20, 128, device=device)
    x, y = both[:, :64], both[:, 64:]
    oracle.assert_product(tw.linear(x, tw.pack(q), out=y), x, oracle.values(q))


@each_dtype
@pytest.mark.parametrize("poison", [torch.nan, torch.inf])
def test_a_nan_stays_in_its_row(device, dtype, poison):
    q = random_weights("nvfp4", 300, 592, device)
    p, x = tw.pack(q), randn(45, 592, device=device, dtype=dtype)
    x[7, 0] = x[44, 591] = poison
    clean = x.isfinite().all(dim=1)
    for config in oracle.one_config_per_kernel(device, "nvfp4", dtype):
        y = tw.linear(x, p, config=config)
        assert not y[~clean].isfinite().any()
        oracle.assert_product(y[clean], x[clean], oracle.values(q), note=config)


@pytest.mark.parametrize("n", [50257, 50264])
def test_over_two_billion_outputs(device, n):
    m, k = 43000, 16
    assert m * n > 2**31
    if device == "cpu" and n % 2 == 0:
        pytest.skip("the CPU stores even and odd rows alike")
    q, period = random_weights("nvfp4", n, k, device), randn(43, k, device=device)
    y = torch.full((m, n), torch.nan, dtype=torch.bfloat16, device=device)
    tw.linear(period.repeat(m // 43, 1), tw.pack(q), out=y)
    oracle.assert_product(y[:43], period, oracle.values(q))
    assert all(torch.equal(rows, y[:43]) for rows in y.split(43))


def test_tensors_that_start_within_an_element():
    """safetensors maps them from the file, at any byte."""

    def shifted(t):
        data = bytearray(b"\0" + t.flatten().view(torch.uint8).numpy().tobytes())
        return torch.frombuffer(data, dtype=t.dtype, offset=1).view(t.shape)

    w, x, bias = randn(24, 64, dtype=torch.float32), randn(3, 64), randn(24)
    q = tw.quantize(w, "fp8_row")
    oracle.assert_same_bits(tw.quantize(shifted(w), "fp8_row"), q)
    stored = tw.Quantized("fp8_row", q.codes, shifted(q.scales), shifted(torch.ones(24)))
    y = tw.linear(shifted(x), tw.pack(stored), shifted(bias))
    assert torch.equal(y, tw.linear(x, tw.pack(q), bias))
    assert torch.equal(tw.matmul(shifted(x), q), tw.matmul(x, q))
