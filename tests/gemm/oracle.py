"""Expected values, from ml_dtypes and float64 rather than from tilewright."""

import ml_dtypes
import numpy as np
import pytest
import torch

import tilewright as tw

BLOCK = {"nvfp4": 16, "mxfp4": 32}
each_format = pytest.mark.parametrize("format", BLOCK)
each_dtype = pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=["bf16", "f16"])


def _table(count, dtype):
    return torch.from_numpy(np.arange(count, dtype=np.uint8).view(dtype).astype(np.float64))


CODES = _table(16, ml_dtypes.float4_e2m1fn)
SCALES = {
    "nvfp4": _table(256, ml_dtypes.float8_e4m3fn),
    "mxfp4": _table(256, ml_dtypes.float8_e8m0fnu),
}


def as_bytes(tensor):
    return tensor.view(torch.uint8)


def nibbles(codes):
    return torch.stack([codes & 15, codes >> 4], dim=-1).flatten(1)


def from_nibbles(values):
    return (values[:, 0::2] | values[:, 1::2] << 4).to(torch.uint8)


def values(q):
    """float64, exactly."""
    codes = CODES.to(q.device)[nibbles(q.codes).long()]
    scales = SCALES[q.format].to(q.device)[as_bytes(q.scales).long()]
    scales = scales.repeat_interleave(BLOCK[q.format], dim=1)
    return codes * scales * q.global_scale.double().reshape(-1, 1)


def randn(*shape, device="cpu", dtype=torch.bfloat16, seed=0):
    return torch.randn(
        shape, generator=torch.Generator(device).manual_seed(seed), device=device
    ).to(dtype)


def random_weights(format, n, k, device, seed=0):
    """Every code, scales over four binades, and a global scale for each row."""
    draw = {"generator": torch.Generator(device).manual_seed(seed), "device": device}
    low, high = (0x28, 0x48) if format == "nvfp4" else (125, 129)
    codes = torch.randint(0, 256, (n, k // 2), dtype=torch.uint8, **draw)
    scales = torch.randint(low, high, (n, k // BLOCK[format]), dtype=torch.uint8, **draw)
    return tw.Quantized(format, codes, scales, (torch.rand(n, **draw) + 0.5) / 64)


def assert_product(y, x, weights, bias=None, note=""):
    """Each element is within its own rounding, and that of fp32 sums, of the float64 product."""
    assert y.dtype == x.dtype
    exact = x.double() @ weights.T
    terms = x.double().abs() @ weights.abs().T
    if bias is not None:
        exact, terms = exact + bias.double(), terms + bias.double().abs()
    assert y.shape == exact.shape
    limits = torch.finfo(y.dtype)
    allowed = exact.abs().clamp(min=limits.tiny) * limits.eps / 2 + terms * 2**-20
    wrong = ~((y.double() - exact).abs() <= allowed)
    assert not wrong.any(), f"{note}: {int(wrong.sum())} wrong, first at {wrong.nonzero()[0]}"


def assert_same_bits(a, b):
    assert (a.format, a.shape) == (b.format, b.shape)
    assert torch.equal(a.codes.cpu(), b.codes.cpu())
    assert torch.equal(as_bytes(a.scales).cpu(), as_bytes(b.scales).cpu())
    assert torch.equal(a.global_scale.cpu(), b.global_scale.cpu())


def all_configs(device):
    """Every config that the planner lists for some problem."""
    if device == "cpu":
        x, w = randn(1, 32), tw.pack(random_weights("nvfp4", 1, 32, device))
        return [c.config for c in tw.explain(x, w).candidates]
    from tilewright._explain import explain_shape

    problems = [(2**i, n, 8192) for i in range(3, 11) for n in (256, 5120, 70000)]
    return sorted({c.config for p in problems for c in explain_shape(*p, "nvfp4").candidates})


def one_config_per_kernel(device):
    kernels = {(name.split("-")[0], "cluster" in name): name for name in all_configs(device)}
    return list(kernels.values())
