"""Every format of weights with every kind of activations."""

import ml_dtypes
import numpy as np
import pytest
import torch

import tilewright as tw
from gemm import oracle
from gemm.oracle import randn, random_weights

FORMATS = list(oracle.SPECS)
each_format = pytest.mark.parametrize("format", FORMATS)


def to_e4m3(values):
    rounded = values.cpu().clamp(-448, 448).numpy().astype(ml_dtypes.float8_e4m3fn)
    return torch.from_numpy(rounded.astype(np.float64)).to(values.device)


def fp8_values(x, span=None):
    """x after quantizing each token, or each `span` of it, to e4m3."""
    parts = []
    for part in x.float().split(span or x.shape[1], dim=1):
        largest = part.abs().amax(dim=1, keepdim=True)
        scale = torch.where(largest == 0, 1, (largest.double() / 448).float())
        parts.append(to_e4m3((part.double() / scale).float()) * scale)
    return torch.cat(parts, dim=1)


def multiplied_x(x, p):
    if p.activations in ("fp8_row", "fp8_block"):
        return fp8_values(x, 128 if p.activations == "fp8_block" else None)
    return (
        oracle.values(oracle.as_activations(x.cpu(), p.activations)).to(x.device)
        if p.activations
        else x.double()
    )


def multiplied_weights(q, plan):
    """Folding NVFP4 rounds each weight over 6 to e4m3, with the row raised to its top binade."""
    if q.format == "int4":
        types = {"e4m3": torch.float8_e4m3fn, "bf16": torch.bfloat16, "f16": torch.float16}
        found = (dtype for name, dtype in types.items() if name in plan.instruction)
        return oracle.multiplied(q, next(found, torch.float32))
    weights = oracle.values(q)
    if "rounds them" not in plan.reason:
        return weights
    units = 6 * q.global_scale.double().reshape(-1, 1)
    highest = q.scales.double().amax(dim=1, keepdim=True).clamp(min=2**-9)
    binades = (highest[..., None] * 2 ** torch.arange(1, 19, device=q.device) <= 448).sum(dim=-1)
    units = units / 2**binades
    return to_e4m3((weights / units).float()) * units


def assert_close(y, x, weights, plan, bias=0):
    """Hopper's FP8 sums keep 13 bits below the largest, and lose some at each of K / 32 steps."""
    exact, terms = x @ weights.T + bias, x.abs() @ weights.abs().T + abs(bias)
    sums = 2**-11 if "e4m3" in plan.instruction else 2**-20
    limits = torch.finfo(y.dtype)
    allowed = exact.abs().clamp(min=limits.tiny) * limits.eps / 2 + terms * sums
    wrong = ~((y.double() - exact).abs() <= allowed)
    assert not wrong.any(), (
        f"{plan.config}: {int(wrong.sum())} wrong, first at {wrong.nonzero()[0]}"
    )


def configs(x, p, **options):
    """All that the planner lists for this M and for others, which bring in the other tiles."""
    sizes = (len(x), 8, 40, 100, 600) if x.is_cuda else (len(x),)
    inputs = [x[:1].expand(m, -1) for m in sizes]
    return sorted({c.config for rows in inputs for c in tw.explain(rows, p, **options).candidates})


@each_format
@pytest.mark.parametrize("activations", [torch.bfloat16, torch.float16, "fp8"], ids=str)
def test_every_kernel_of_every_pairing(device, format, activations):
    n, k = (1100, 1184) if device == "cuda" else (130, 160)
    k += {1: 3, 2: 6}.get(oracle.BLOCK[format], 0)
    q = random_weights(format, n, k, device)
    p = tw.pack(q, activations=activations if activations == "fp8" else None)
    oracle.assert_same_bits(p.unpack(), q)
    x = randn(141, k, device=device, dtype=torch.bfloat16 if activations == "fp8" else activations)
    bias, plan = randn(n, device=device), tw.explain(x, p)
    rows, weights = multiplied_x(x, p), multiplied_weights(q, plan)
    for config in configs(x, p):
        y = tw.linear(x, p, bias, config=config)
        assert_close(y, rows, weights, tw.explain(x, p, config=config), bias.double())
        assert torch.equal(tw.linear(x, p, bias, config=config), y)


@pytest.mark.gpu
@each_format
def test_hopper_has_tensor_cores_for_every_format(format):
    dtype = torch.float16 if format == "fp16" else torch.bfloat16
    q, x = random_weights(format, 128, 256, "cuda"), randn(4, 256, device="cuda", dtype=dtype)
    assert "wgmma" in tw.explain(x, tw.pack(q)).instruction
    at_fp8_rate = format in ("nvfp4", "mxfp4", *oracle.FP8, "int4", "int4_g64", "int4_row")
    assert ("e4m3" in tw.explain(x, tw.pack(q, activations="fp8")).instruction) == at_fp8_rate


@pytest.mark.parametrize("format", ["nvfp4", "mxfp4"])
def test_folding_every_code_and_scale(device, format):
    steps = torch.arange(127)[:, None] + 37 * torch.arange(8)
    scales = (
        (steps % 127) % (steps[:, :1] + 1) if format == "nvfp4" else 50 + steps[:, :1] + steps % 15
    )
    scales = scales.byte().repeat_interleave(16, dim=0)
    codes = (torch.arange(len(scales))[:, None] + torch.arange(8 * oracle.BLOCK[format])) % 16
    q = tw.Quantized(format, oracle.from_nibbles(codes), scales).to(device)
    p, x = tw.pack(q, activations="fp8"), 448 * torch.eye(q.shape[1], device=device).bfloat16()
    oracle.assert_same_bits(p.unpack(), q)
    plan = tw.explain(x, p)
    assert ("folded" in plan.reason) == (device == "cuda")
    y = tw.linear(x, p, out_dtype=torch.float32)
    assert torch.equal(y.double(), 448 * multiplied_weights(q, plan).T)


@pytest.mark.parametrize(
    ("spread", "words"), [(28, "exactly"), (29, "block by block"), (120, "block by block")]
)
def test_mxfp4_is_always_folded_exactly(device, spread, words):
    q, x = random_weights("mxfp4", 70, 128, device), randn(9, 128, device=device)
    q.scales[3] = torch.tensor([128, 128 - spread, 127, 127])
    x[0, :32] = x[0, 64:] = 0  # this token sees only the small block
    p = tw.pack(q, activations="fp8")
    plan = tw.explain(x, p)
    assert device == "cpu" or plan.reason.endswith(words)
    assert_close(tw.linear(x, p), fp8_values(x), oracle.values(q), plan)
    oracle.assert_same_bits(p.unpack(), q)


@pytest.mark.parametrize("low", range(1, 0x7F, 5))
def test_folding_keeps_the_small_blocks_of_an_nvfp4_row(device, low):
    """Each weight is within e4m3's rounding of its own value, however small its block's scale."""
    codes = oracle.from_nibbles(torch.arange(32).expand(4, -1) % 16)
    q = tw.Quantized("nvfp4", codes, torch.tensor([[0x7E, low]] * 4).byte()).to(device)
    x = 448 * torch.eye(32, device=device).bfloat16()
    y = tw.linear(x, tw.pack(q, activations="fp8"), out_dtype=torch.float32)
    torch.testing.assert_close(y.double(), 448 * oracle.values(q).T, rtol=2**-4, atol=0)


@pytest.mark.parametrize("format", ["nvfp4", "mxfp4"])
@pytest.mark.parametrize("batch_invariant", [False, True])
def test_long_folded_sums_of_one_sign(device, format, batch_invariant):
    n, k, options = 128, 28672, {"batch_invariant": batch_invariant, "out_dtype": torch.float32}
    ones = tw.pack(tw.quantize(torch.ones(n, k, device=device), format), activations="fp8")
    q = tw.quantize(randn(n, k, device=device).abs(), format)
    p, x = tw.pack(q, activations="fp8"), randn(16, k, device=device, seed=1).abs()
    exact = fp8_values(x) @ multiplied_weights(q, tw.explain(x, p)).T
    for config in configs(x, p, batch_invariant=batch_invariant):
        y = tw.linear(torch.ones_like(x), ones, config=config, **options)
        torch.testing.assert_close(y, torch.full_like(y, k), rtol=2**-21, atol=0)
        y = tw.linear(x, p, config=config, **options)
        assert (y - exact).norm() <= 0.003 * exact.norm(), config


@pytest.mark.parametrize("format", ["nvfp4", "mxfp4"])
def test_every_folded_kernel_with_fast_accumulation(device, format):
    q, x = random_weights(format, 300, 1184, device), randn(141, 1184, device=device)
    p = tw.pack(q, activations="fp8")
    plan = tw.explain(x, p, fast_accumulation=True)
    for config in configs(x, p, fast_accumulation=True):
        y = tw.linear(x, p, fast_accumulation=True, config=config)
        assert_close(y, fp8_values(x), multiplied_weights(q, plan), plan)


@pytest.mark.parametrize(("format", "dtype"), [("bf16", torch.float16), ("fp16", torch.bfloat16)])
def test_16_bit_operands_of_different_types_keep_every_bit(device, format, dtype):
    every = torch.arange(2**16, device=device).short().view(256, 256)
    x, w = (every.view(t).nan_to_num(0, 0, 0) for t in (dtype, oracle.PLAIN[format]))
    x[x.abs() < 2**-100] = w[w.abs() < 2**-100] = 0
    identity = torch.eye(256, device=device)
    y = tw.linear(x, tw.pack(tw.quantize(identity, format)), out_dtype=torch.float32)
    assert torch.equal(y, x.float())
    y = tw.linear(identity.to(dtype), tw.pack(tw.quantize(w, format)), out_dtype=torch.float32)
    assert torch.equal(y, w.float().T)
    x[3, 5] = -torch.inf
    assert (tw.linear(x[3:4], tw.pack(tw.quantize(identity + 1, format))) == -torch.inf).all()


@pytest.mark.parametrize("k", [64, 4096])
@pytest.mark.parametrize("junk", [torch.nan, torch.inf, 1e30])
def test_nvfp4_tokens_do_not_spoil_each_other(device, k, junk):
    q = tw.quantize(torch.ones(128, k, device=device), "nvfp4")
    x = torch.full((40, k), junk, dtype=torch.bfloat16, device=device)
    x[2:5], offsets = 1, torch.tensor([2, 3, 5], device=device).int()
    y = tw.grouped_linear(x, tw.pack([q, q], activations="nvfp4"), offsets)
    assert y[:, 0].tolist() == [0] * 2 + [k] * 3 + [0] * 35
    if junk != 1e30:
        y = tw.linear(x, tw.pack(q, activations="nvfp4"))
        assert (y[2:5] == k).all()
        assert y[5:].isnan().all()


@oracle.each_dtype
@pytest.mark.parametrize("format", ["nvfp4", "fp8_row", "fp8_block", "int4"])
@pytest.mark.parametrize(
    ("m", "n", "k"),
    [
        (1, 1, 16),
        (3, 129, 2880),
        (200, 64, 576),
        (1101, 8, 1056),
        (300, 8, 8208),
        (2, 8, 40000),
        (2, 8, 70000),
    ],
)
def test_fp8_activations_of_any_shape(device, dtype, format, m, n, k):
    q = random_weights(format, n, k, device)
    p, x = tw.pack(q, activations="FP8"), randn(m, k + 1, device=device, dtype=dtype)[:, 1:]
    assert p.activations == ("fp8_block" if format == "fp8_block" else "fp8_row")
    x[m // 2] *= m == 1
    plan = tw.explain(x, p)
    assert_close(tw.linear(x, p), multiplied_x(x, p), multiplied_weights(q, plan), plan)
    x[0, k - 1] = torch.nan
    assert tw.linear(x, p).isnan().all(dim=1).tolist() == [True] + [False] * (m - 1)


@pytest.mark.parametrize("format", ["nvfp4", "mxfp8", "fp8_block", "bf16", "fp16", "int4"])
@pytest.mark.parametrize("activations", ["nvfp4", "mxfp4", "mxfp6_e3m2", "mxfp8"])
def test_block_scaled_activations(device, format, activations):
    q, x = random_weights(format, 130, 192, device), randn(21, 192, device=device)
    p = tw.pack(q, activations=activations)
    y = tw.linear(x, p)
    assert_close(y, multiplied_x(x, p), oracle.multiplied(q, torch.bfloat16), tw.explain(x, p))
    assert torch.equal(tw.linear(oracle.as_activations(x, activations), tw.pack(q)), y)


def test_a_calibrated_input_scale_is_used(device):
    q, x = random_weights("nvfp4", 64, 64, device), randn(5, 64, device=device)
    p = tw.pack(
        tw.Quantized("nvfp4", q.codes, q.scales, q.global_scale, input_scale=4e-4),
        activations="nvfp4",
    )
    clipped = oracle.values(tw.quantize(x, "nvfp4", global_scale=4e-4))
    assert clipped.max() < x.max() / 2
    assert_close(tw.linear(x, p), clipped, oracle.values(q), tw.explain(x, p))


@pytest.mark.parametrize("format", ["nvfp4", "fp8", "fp8_block", "mxfp8", "int4"])
@pytest.mark.parametrize("x_format", ["fp8", "fp8_row"])
@pytest.mark.parametrize("global_scale", [0.25, torch.arange(1.0, 38.0)], ids=["one", "each"])
def test_x_that_is_already_fp8(device, format, x_format, global_scale):
    q, x = (
        random_weights(format, 130, 288, device),
        tw.quantize(randn(37, 288, device=device), x_format),
    )
    x = tw.Quantized(x_format, x.codes, x.scales, global_scale)
    p = tw.pack(q, activations="fp8")
    plan = tw.explain(x, p)
    assert_close(tw.linear(x, p), oracle.values(x), multiplied_weights(q, plan), plan)


@pytest.mark.parametrize("m", [1, 37, 132, 600])
@pytest.mark.parametrize("order", ["by row", "by tile", "128x128"])
def test_x_that_is_already_fp8_block(device, m, order):
    q, k = random_weights("fp8_block", 300, 300, device), 300
    codes = randn(m, k, device=device).to(torch.float8_e4m3fn)
    shared = 128 if order == "128x128" else 1
    scales = 0.1 + randn(-(-m // shared), 3, device=device).float().abs()
    values = scales.repeat_interleave(shared, 0).repeat_interleave(128, 1)[:m, :k] * codes.double()
    x = tw.Quantized(
        "fp8_block", codes, scales.T.contiguous().T if order == "by tile" else scales, 4
    )
    assert torch.equal(x.dequantize(), 4 * values.float())
    p = tw.pack(q, activations="fp8")
    for config in [c.config for c in tw.explain(x, p).candidates]:
        y = tw.linear(x, p, config=config)
        assert_close(y, 4 * values, oracle.values(q), tw.explain(x, p, config=config))
    if m > 1 and shared == 1:
        with pytest.raises(ValueError, match="only linear's x"):
            tw.pack(x)


def test_fp8_sums_are_fp32_unless_asked(device):
    """One large product and then many small ones, which a 14-bit accumulator drops."""
    w = torch.full((64, 4096), 2.0**-6, device=device)
    w[:, :128] = 448
    p = tw.pack(tw.quantize(w, "fp8"), activations="fp8")
    x = torch.ones(8, 4096, dtype=torch.bfloat16, device=device)
    y = tw.linear(x, p, out_dtype=torch.float32)
    torch.testing.assert_close(y, x.float() @ w.T, rtol=2**-20, atol=0)
    for config in configs(x, p, fast_accumulation=True):
        fast = tw.linear(x, p, out_dtype=torch.float32, fast_accumulation=True, config=config)
        torch.testing.assert_close(fast, y, rtol=2**-9, atol=0)


def test_pairings_that_are_refused():
    q, x = random_weights("nvfp4", 8, 48, "cpu"), randn(2, 48)
    for call, words in [
        (lambda: tw.pack(q, activations="mxfp4"), "K = 48.*32"),
        (lambda: tw.pack(q, activations="fp8_block"), "fp8_block.*nvfp4"),
        (lambda: tw.pack(q, activations="fp8", out=tw.pack(q)), "activations is fp8.*None"),
        (
            lambda: tw.linear(tw.quantize(x, "nvfp4"), tw.pack(q, activations="fp8")),
            "nvfp4.*fp8_row",
        ),
        (lambda: tw.linear(tw.quantize(x, "fp8_block"), tw.pack(q)), "x is fp8_block"),
        (lambda: tw.linear(x, tw.pack(q), fast_accumulation=True), "fast_accumulation.*nvfp4"),
    ]:
        with pytest.raises(ValueError, match=words):
            call()
