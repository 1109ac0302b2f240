"""Every format's values and shapes, and the forms in which its data arrives."""

import json

import numpy as np
import pytest
import torch

import tilewright as tw
from gemm import oracle
from gemm.oracle import BLOCK, SPECS, all_formats, as_bytes, each_dtype, randn, random_weights
from tilewright._formats import FORMATS

each_fp6 = pytest.mark.parametrize("format", ["mxfp6_e2m3", "mxfp6_e3m2"])


def configs(x, p):
    """Every vector width on the CPU; the planner's choice on a GPU."""
    return [None] if x.is_cuda else [c.config for c in tw.explain(x, p).candidates]


def test_the_oracle_knows_every_format():
    assert [format.name for format in FORMATS] == list(SPECS)


@oracle.float_formats
@each_dtype
@pytest.mark.parametrize("global_scale", [1.0, -0.3])
def test_every_code_and_scale(device, format, dtype, global_scale):
    q = oracle.every_code_and_scale(format, global_scale).to(device)
    expected, p = oracle.values(q).float(), tw.pack(q)
    assert torch.equal(q.dequantize().view(torch.int32), oracle.dequantized(q).view(torch.int32))
    oracle.assert_same_bits(p.unpack(), q)
    identity = torch.eye(q.shape[1], dtype=dtype, device=device)
    for config in configs(identity, p):
        assert torch.equal(tw.linear(identity, p, config=config), expected.T.to(dtype)), config


@all_formats
@pytest.mark.parametrize(("n", "k"), [(1, 1), (17, 7), (70, 129), (129, 256), (300, 1001)])
def test_ragged_shapes(device, format, n, k):
    k += -k % BLOCK[format]
    q = random_weights(format, n, k, device)
    p = tw.pack(q)
    assert torch.equal(q.dequantize(), oracle.dequantized(q))
    oracle.assert_same_bits(p.unpack(), q)
    for m, dtype in [(1, torch.bfloat16), (3, torch.float16), (29, torch.bfloat16)]:
        # What lies past K must not be read, even to be multiplied by zero.
        wide = torch.full((m, k + 8), torch.nan, dtype=dtype, device=device)
        x = wide[:, :k].copy_(randn(m, k, device=device))
        bias, weights = randn(n, device=device, dtype=dtype), oracle.multiplied(q, dtype)
        for config in configs(x, p):
            oracle.assert_product(tw.linear(x, p, bias, config=config), x, weights, bias, config)


@all_formats
@pytest.mark.parametrize(("n", "k"), [(0, 64), (5, 0), (0, 0)])
def test_empty_matrices(device, format, n, k):
    q = tw.quantize(randn(n, k, device=device), format)
    assert q.shape == q.dequantize().shape == (n, k)
    oracle.assert_same_bits(tw.Quantized(format, q.codes, q.scales, q.global_scale), q)
    p = tw.pack(q)
    oracle.assert_same_bits(p.unpack(), q)
    y = tw.linear(randn(2, k, device=device), p)
    assert torch.equal(y, torch.zeros_like(y).reshape(2, n))


@all_formats
def test_concat_changes_no_value(device, format):
    heights = (128, 0, 256, 33) if format == "fp8_block" else (70, 0, 1, 33)
    parts = [tw.quantize(randn(n, 160, device=device) * n, format) for n in heights]
    parts.insert(1, random_weights(format, heights[0], 160, device))
    whole, expected = tw.concat(parts), torch.cat([oracle.values(part) for part in parts])
    assert oracle.name_of(whole) == format
    assert torch.equal(oracle.values(whole), expected)
    assert torch.equal(whole.dequantize(), torch.cat([part.dequantize() for part in parts]))
    x = randn(4, 160, device=device)
    oracle.assert_product(tw.linear(x, tw.pack(whole)), x, oracle.multiplied(whole, x.dtype))


@all_formats
def test_packing_adds_little(device, format):
    q = random_weights(format, 1024, 4096, device)
    # A GPU repeats the scale of a longer INT4 group for every 64 of it.
    least = 1024 * 4096 * 4.5 / 8 if device == "cuda" and format in oracle.INT4 else 0
    assert tw.pack(q).nbytes <= 1.02 * max(q.nbytes, least)


@pytest.mark.parametrize(
    ("format", "codes", "scales"),
    [
        ("nvfp4", (torch.uint8, 200, 80), (torch.float8_e4m3fn, 200, 10)),
        ("mxfp6_e3m2", (torch.uint8, 200, 120), (torch.uint8, 200, 5)),
        ("mxfp8", (torch.float8_e4m3fn, 200, 160), (torch.uint8, 200, 5)),
        ("fp8", (torch.float8_e4m3fn, 200, 160), (torch.float32,)),
        ("fp8_row", (torch.float8_e4m3fn, 200, 160), (torch.float32, 200, 1)),
        ("fp8_block", (torch.float8_e4m3fn, 200, 160), (torch.float32, 2, 2)),
        ("int4", (torch.uint8, 200, 80), (torch.float32, 200, 2)),
        ("fp16", (torch.float16, 200, 160), (torch.float32, 200, 0)),
    ],
)
def test_canonical_tensors(format, codes, scales):
    q = tw.quantize(randn(200, 160), format)
    assert [(t.dtype, *t.shape) for t in (q.codes, q.scales)] == [codes, scales]


def test_stored_forms_of_nvfp4_agree():
    q = random_weights("nvfp4", 4, 32, "cpu")
    plain = tw.Quantized("nvfp4", q.codes, as_bytes(q.scales), 0.5)
    for other in [
        tw.Quantized("NVFP4", q.codes.view(torch.float4_e2m1fn_x2), q.scales, torch.tensor([0.5])),
        tw.Quantized(" nv-fp4", q.codes.view(torch.int8), q.scales, global_divisor=2),
        tw.Quantized("nv_fp4", q.codes, q.scales, np.float32(0.5)),
    ]:
        oracle.assert_same_bits(other, plain)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float8_e8m0fnu])
@pytest.mark.parametrize(
    ("format", "shape"),
    [
        ("fp8", (1,)),
        ("fp8", (1, 1)),
        ("fp8_row", (200,)),
        ("fp8_row", (1, 200)),
        ("fp8_block", (2, 3)),
        ("fp8_block", (2, 1, 3, 1)),
    ],
)
def test_stored_forms_of_fp8_agree(format, shape, dtype):
    q = random_weights(format, 200, 300, "cpu")
    narrow = q.scales.to(dtype)
    stored = tw.Quantized(format, as_bytes(q.codes), narrow.reshape(shape))
    oracle.assert_same_bits(stored, tw.Quantized(format, q.codes, narrow.float()))


def test_the_fp8_scale_may_be_a_number():
    codes = torch.tensor([[1.5, -448.0]]).to(torch.float8_e4m3fn)
    assert tw.Quantized("fp8", codes, 0.25, 2).dequantize().tolist() == [[0.75, -224]]


@each_fp6
def test_fp6_is_a_little_endian_bit_stream(device, format):
    spread = torch.tensor([[1, 2, 3, 0x3F] * 8], dtype=torch.uint8, device=device)
    q = tw.Quantized(format, spread, spread.new_full((1, 1), 127))
    assert q.codes.tolist() == [[0x81, 0x30, 0xFC] * 8]
    assert (
        q.dequantize().tolist() == oracle.table(SPECS[format].element)[spread.cpu().int()].tolist()
    )


@each_fp6
def test_fp6_forms_with_swizzled_scales(format):
    def from_swizzled(codes):
        scales = torch.full((512,), 127, dtype=torch.uint8)
        return tw.Quantized(format, codes, scales, scale_layout="128x4")

    dense = random_weights(format, 5, 128, "cpu")
    spread = oracle.code_numbers(dense).byte()
    assert torch.equal(from_swizzled(dense.codes).codes, dense.codes)
    assert torch.equal(from_swizzled(spread).codes, dense.codes)
    with pytest.raises(ValueError, match=r"ambiguous.*K = 128.*K = 96.*row-major"):
        from_swizzled(spread[:, :96])


@pytest.mark.parametrize(
    ("typed", "name"),
    [
        ("MXFP6-E2M3", "mxfp6_e2m3"),
        ("mxfp8_e4m3", "mxfp8"),
        ("FP8 Block", "fp8_block"),
        ("fp8-rowwise", "fp8_row"),
        ("bfloat16", "bf16"),
        ("Float16", "fp16"),
    ],
)
def test_other_spellings(typed, name):
    assert tw.quantize(randn(1, 32), typed).format == name


def test_input_scale_survives_packing():
    q = random_weights("nvfp4", 4, 32, "cpu")
    q = tw.Quantized("nvfp4", q.codes, q.scales, input_scale=0.25)
    assert tw.pack(tw.concat([q, q])).unpack().input_scale.item() == 0.25


@all_formats
def test_the_run_command(cli, tmp_path, device, format):
    from safetensors.torch import save_file

    path = tmp_path / "model.safetensors"
    save_file({"even.weight": randn(130, 96), "odd.weight": randn(130, 77)}, path)
    code, out, err = cli("run", path, "--format", format, "--device", device, "--json")
    assert code == 0, err
    report = json.loads(out)
    assert (len(report["layers"]), len(report["skipped"])) == (
        (1, 1) if BLOCK[format] > 1 else (2, 0)
    )
