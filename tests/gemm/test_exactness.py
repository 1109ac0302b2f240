"""Multiplying by the identity must give back each weight, rounded once."""

import pytest
import torch

import tilewright as tw
from gemm import oracle
from gemm.oracle import BLOCK, each_dtype, each_format


def every_code(format, scale_bytes, device, global_scale=1.0):
    """Each row of `scale_bytes` 16 times over, so that every code visits every place."""
    scales = torch.as_tensor(scale_bytes, dtype=torch.uint8).repeat_interleave(16, dim=0)
    rows, cols = len(scales), scales.shape[1] * BLOCK[format]
    codes = (torch.arange(rows)[:, None] + torch.arange(cols)) % 16
    if format == "mxfp4":  # the top two scales hold only the codes that fp32 can
        size = oracle.CODES[codes].abs() * oracle.SCALES[format][scales.long()].repeat_interleave(
            32, 1
        )
        codes[size >= 2.0**128] = 1
    return tw.Quantized(format, oracle.from_nibbles(codes), scales, global_scale).to(device)


def assert_exact(q, dtype, *, configs=(None,)):
    expected = oracle.values(q).float()
    assert torch.equal(q.dequantize(), oracle.dequantized(q))
    p = tw.pack(q)
    oracle.assert_same_bits(p.unpack(), q)
    identity = torch.eye(q.shape[1], dtype=dtype, device=q.device)
    if q.device.type == "cuda":
        assert "mma" in tw.explain(identity, p).instruction
    for config in configs:
        assert torch.equal(tw.linear(identity, p, config=config), expected.T.to(dtype)), config


@each_dtype
@pytest.mark.parametrize("global_scale", [1.0, 0.3, -1.7, 2.0**-20, 1e-30, 1e30, 0.0])
def test_every_nvfp4_code_and_scale(device, dtype, global_scale):
    scales = (torch.arange(127)[:, None] + 37 * torch.arange(8)) % 127
    assert_exact(every_code("nvfp4", scales, device, global_scale), dtype)


@each_dtype
@each_format
def test_every_kernel_decodes_exactly(device, format, dtype):
    steps = torch.arange(25)[:, None] + 7 * torch.arange(8)
    scales = steps * 5 % 127 if format == "nvfp4" else 112 + steps % 25
    configs = oracle.one_config_per_kernel(device, format, dtype)
    assert_exact(every_code(format, scales, device), dtype, configs=configs)


@each_dtype
def test_every_mx_scale_in_one_row(device, dtype):
    scales = (torch.arange(255)[:, None] + 67 * torch.arange(4)) % 255
    configs = oracle.one_config_per_kernel(device, "mxfp4", dtype)
    assert_exact(every_code("mxfp4", scales, device), dtype, configs=configs)


@each_dtype
def test_every_mx_scale_in_rows_of_their_own(device, dtype):
    assert_exact(every_code("mxfp4", torch.arange(255)[:, None].expand(-1, 2), device), dtype)


@each_dtype
@pytest.mark.parametrize("lowest", [*range(0, 230, 23), 230])
def test_mx_rows_are_rebased(device, dtype, lowest):
    scales = lowest + (torch.arange(25)[:, None] + torch.tensor([0, 24, 12, 1])) % 25
    assert_exact(every_code("mxfp4", scales, device), dtype)


@each_dtype
@pytest.mark.parametrize("spread", [24, 25, 49, 50, 118, 127, 128, 135])
def test_mx_rows_at_the_edges_of_an_operand(device, dtype, spread):
    assert_exact(every_code("mxfp4", [[135, 135 - spread]], device), dtype)


@each_dtype
def test_all_zero_mx_blocks_may_have_any_scale(device, dtype):
    scales = torch.stack([torch.full((255,), 127), torch.arange(255)], dim=1).byte()
    codes = torch.tensor([0x72] * 16 + [0x80] * 16, dtype=torch.uint8).expand(255, -1)
    assert_exact(tw.Quantized("mxfp4", codes, scales).to(device), dtype)


@each_dtype
@each_format
def test_each_row_has_its_own_global_scale(device, format, dtype):
    assert_exact(oracle.random_weights(format, 200, 96, device), dtype)


@pytest.mark.parametrize(
    ("format", "scale_byte", "global_scale", "dtype", "x_value"),
    [
        ("nvfp4", 0x7E, 1e-9, torch.bfloat16, 3e38),
        ("nvfp4", 0x7E, 1e-30, torch.bfloat16, 3e38),
        ("nvfp4", 0x7E, 1e-9, torch.float16, 65504),
        ("nvfp4", 0x01, 1.0, torch.bfloat16, 1e-30),
        ("mxfp4", 3, 1.0, torch.bfloat16, 3e38),
        ("mxfp4", 100, 1.0, torch.bfloat16, 3e38),
        ("mxfp4", 100, 1.0, torch.float16, 65504),
        ("mxfp4", 250, 1.0, torch.bfloat16, 1e-30),
    ],
)
def test_nothing_overflows_or_vanishes_on_the_way(
    device, format, scale_byte, global_scale, dtype, x_value
):
    k = 4096
    codes = torch.full((64, k // 2), 0x77, dtype=torch.uint8)
    scales = torch.full((64, k // BLOCK[format]), scale_byte, dtype=torch.uint8)
    q = tw.Quantized(format, codes, scales, global_scale).to(device)
    x = torch.full((3, k), x_value, dtype=dtype, device=device)
    oracle.assert_product(tw.linear(x, tw.pack(q)), x, oracle.values(q))


@each_dtype
@each_format
def test_random_products_are_within_rounding_and_repeat(device, format, dtype):
    q = tw.quantize(oracle.randn(1000, 4096, device=device) / 64, format)
    p, weights = tw.pack(q), oracle.values(q)
    for m in (1, 16, 100, 300):
        x = oracle.randn(m, 4096, device=device, dtype=dtype, seed=m)
        y = tw.linear(x, p)
        oracle.assert_product(y, x, weights)
        assert all(torch.equal(tw.linear(x, p), y) for _ in range(5))


def test_cpu_bits_do_not_depend_on_threads_or_batch():
    p, x = tw.pack(oracle.random_weights("nvfp4", 300, 576, "cpu")), oracle.randn(40, 576)
    y, threads = tw.linear(x, p), torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        assert torch.equal(tw.linear(x, p), y)
        assert torch.equal(tw.linear(x[:2], p), y[:2])
    finally:
        torch.set_num_threads(threads)
