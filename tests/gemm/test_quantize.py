"""The quantizers, and the forms in which canonical data arrives."""

import ml_dtypes
import numpy as np
import pytest
import torch

import tilewright as tw
from gemm import oracle
from gemm.oracle import as_bytes, each_format, randn, random_weights


def varied_weights(dtype=torch.bfloat16):
    """Gaussian blocks over many binades, some of them zero."""
    w = randn(96, 512, dtype=torch.float32) * 2 ** -torch.arange(96.0)[:, None].div(4)
    w[3, :64] = 0
    return w.to(dtype)


def rounded(values, dtype):
    limit = float(ml_dtypes.finfo(dtype).max)
    return np.clip(values, -limit, limit).astype(dtype)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32, torch.float64])
def test_nvfp4_follows_its_recipe(device, dtype):
    w = varied_weights(dtype)
    blocks = w.float().numpy().reshape(96, -1, 16)
    largest = np.abs(blocks).max(axis=-1, keepdims=True)
    g = largest.max() / np.float32(6 * 448)
    wanted = np.where(largest == 0, np.float32(1), np.maximum(largest / (6 * g), 2.0**-9))
    scales = rounded(wanted, ml_dtypes.float8_e4m3fn)
    codes = rounded(blocks / (scales.astype(np.float32) * g), ml_dtypes.float4_e2m1fn)

    q = tw.quantize(w.to(device), "nvfp4").to("cpu")
    assert q.global_scale.item() == g
    assert np.array_equal(as_bytes(q.scales), scales.view(np.uint8).reshape(96, -1))
    assert np.array_equal(oracle.nibbles(q.codes), codes.view(np.uint8).reshape(96, -1))


def test_mxfp4_follows_the_ocp_recipe(device):
    w = varied_weights(torch.float32)
    w[5] *= 1e-37
    w[6] *= 1e37
    blocks = w.double().numpy().reshape(96, -1, 32)
    largest = np.maximum(np.abs(blocks).max(axis=-1, keepdims=True), 2.0**-200)
    exponents = np.maximum(np.floor(np.log2(largest)) - 2, -127)
    codes = rounded(blocks / 2**exponents, ml_dtypes.float4_e2m1fn)

    q = tw.quantize(w.to(device), "mxfp4").to("cpu")
    assert q.global_scale.item() == 1
    assert np.array_equal(q.scales, exponents.reshape(96, -1) + 127)
    assert np.array_equal(oracle.nibbles(q.codes), codes.view(np.uint8).reshape(96, -1))


def test_ties_go_to_the_even_code(device):
    w = torch.tensor([[6, 0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5] * 4], device=device)
    assert tw.quantize(w, "mxfp4").dequantize()[0, :8].tolist() == [6, 0, 1, 1, 2, 2, 4, 4]


def test_mxfp4_equals_torchao():
    mx = pytest.importorskip("torchao.prototype.mx_formats.mx_tensor")
    w = varied_weights()
    scales, codes = mx.to_mx(w, torch.float4_e2m1fn_x2, 32)
    theirs = tw.Quantized("mxfp4", codes, scales)
    oracle.assert_same_bits(tw.quantize(w, "mxfp4"), theirs)
    decoded = mx.to_dtype(codes, scales, torch.float4_e2m1fn_x2, 32, torch.float32)
    assert torch.equal(theirs.dequantize(), decoded)


@pytest.mark.parametrize("swizzled", [False, True])
def test_torchao_nvfp4_decodes_to_its_own_values(swizzled):
    nv = pytest.importorskip("torchao.prototype.mx_formats.nvfp4_tensor")
    w = randn(200, 96, dtype=torch.float32)
    g = nv.per_tensor_amax_to_scale(w.abs().max())
    theirs = nv.NVFP4Tensor.to_nvfp4(w, per_tensor_scale=g, is_swizzled_scales=swizzled)
    layout = "128X4" if swizzled else "Row-Major"
    q = tw.Quantized("nvfp4", theirs.qdata, theirs.scale, g, scale_layout=layout)
    # torchao multiplies the two scales first, which rounds once more.
    torch.testing.assert_close(
        q.dequantize(), theirs.dequantize(torch.float32), rtol=2**-22, atol=0
    )


@each_format
@pytest.mark.parametrize("value", [0.0, 1e-44, 1e-36, 3.4028234e38])
def test_extreme_tensors_stay_finite(device, format, value):
    w = torch.full((2, 64), value, device=device)
    torch.testing.assert_close(tw.quantize(w, format).dequantize(), w, rtol=0.26, atol=1e-40)


@each_format
def test_strided_data_gives_the_same_bits(device, format):
    w = randn(131, 70, device=device)[1:129, 3:].T
    q = tw.quantize(w, format)
    oracle.assert_same_bits(q, tw.quantize(w.contiguous().cpu(), format))
    strided = tw.Quantized(
        format, q.codes.T.contiguous().T, q.scales.T.contiguous().T, q.global_scale
    )
    assert torch.equal(strided.dequantize(), q.dequantize())
    oracle.assert_same_bits(tw.pack(strided).unpack(), q)


@each_format
def test_concat_keeps_each_global_scale(device, format):
    parts = [tw.quantize(randn(n, 64, device=device) * n, format) for n in (70, 1, 33)]
    parts.append(random_weights(format, 5, 64, device))
    whole, expected = tw.concat(parts), torch.cat([oracle.values(part) for part in parts])
    assert torch.equal(oracle.values(whole), expected)
    x = randn(4, 64, device=device)
    oracle.assert_product(tw.linear(x, tw.pack(whole)), x, expected)


def test_stored_forms_agree():
    q = random_weights("nvfp4", 4, 32, "cpu")
    plain = tw.Quantized("nvfp4", q.codes, as_bytes(q.scales), 0.5)
    for other in [
        tw.Quantized("NVFP4", q.codes.view(torch.float4_e2m1fn_x2), q.scales, torch.tensor([0.5])),
        tw.Quantized(" nv-fp4", q.codes.view(torch.int8), q.scales, global_divisor=2),
        tw.Quantized("nv_fp4", q.codes, q.scales, np.float32(0.5)),
    ]:
        oracle.assert_same_bits(other, plain)


def test_input_scale_survives_packing():
    q = random_weights("nvfp4", 4, 32, "cpu")
    q = tw.Quantized("nvfp4", q.codes, q.scales, input_scale=0.25)
    assert tw.pack(tw.concat([q, q])).unpack().input_scale.item() == 0.25
