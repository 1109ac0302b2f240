"""FP6 and FP8 codes through the tensor cores: the identity must give back each weight."""

import math

import pytest
import torch

import tilewright as tw
from gemm import oracle
from gemm.oracle import FP8, SPECS, each_dtype

# The most that a row's scale bytes may differ by in the usual mainloop with fp16 x.
WIDEST = {"mxfp6_e2m3": 22, "mxfp6_e3m2": 23, "mxfp8": 22}
each_wide_mx = pytest.mark.parametrize("format", WIDEST)


def every_code(format, k):
    """Row r starts at code r, so that every finite code visits every column."""
    finite = oracle.table(SPECS[format].element).isfinite().nonzero().flatten()
    numbers = finite[(torch.arange(256)[:, None] + torch.arange(k)) % len(finite)]
    return oracle.stored_codes(format, numbers)


def mx_weights(format, row_scales, global_scale=1.0):
    scales = torch.as_tensor(row_scales).byte().expand(256, -1)
    return tw.Quantized(format, every_code(format, 32 * len(row_scales)), scales, global_scale)


def assert_exact(q, dtype):
    p, identity = tw.pack(q), torch.eye(q.shape[1], dtype=dtype, device=q.device)
    oracle.assert_same_bits(p.unpack(), q)
    if identity.is_cuda:
        assert "mma" in tw.explain(identity, p).instruction
    expected = oracle.values(q).float().T.to(dtype)
    # The planner takes other tiles for fewer tokens.
    for m in (8, 40, len(identity)):
        assert torch.equal(tw.linear(identity[-m:], p), expected[-m:]), m


@each_dtype
@each_wide_mx
@pytest.mark.parametrize("highest", ["least", 60, 127, 133, 200, "most"])
def test_every_code_under_every_scale_of_a_window(device, format, dtype, highest):
    widest, most = WIDEST[format], 254 - int(math.log2(SPECS[format].largest))
    highest = {"least": widest, "most": most}.get(highest, highest)
    q = mx_weights(format, highest - torch.arange(widest + 1))
    assert_exact(q.to(device), dtype)


@each_dtype
@each_wide_mx
def test_a_wider_window(device, format, dtype):
    q = mx_weights(format, [133, 133 - WIDEST[format] - 1, 49, 48, 20], global_scale=0.3)
    assert_exact(q.to(device), dtype)


@each_dtype
@each_wide_mx
def test_all_zero_blocks_may_have_any_scale(device, format, dtype):
    codes = every_code(format, 64)
    codes[:, codes.shape[1] // 2 :] = 0
    scales = torch.stack([torch.full((256,), 127), torch.arange(256) % 255], dim=1).byte()
    assert_exact(tw.Quantized(format, codes, scales).to(device), dtype)


@each_dtype
@pytest.mark.parametrize("format", FP8)
@pytest.mark.parametrize("scale", [1e-30, 3e-4, -1.7, 1e30])
def test_every_fp8_code_in_every_place(device, format, dtype, scale):
    shape = oracle.scale_shape(format, 256, 300)
    scales = scale * torch.linspace(1, 9, math.prod(shape)).reshape(shape)
    q = tw.Quantized(format, every_code(format, 300), scales, torch.linspace(0.3, 3, 256))
    assert_exact(q.to(device), dtype)
