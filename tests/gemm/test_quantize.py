"""The quantizers, against their recipes in numpy, torchao, and each other."""

import ml_dtypes
import numpy as np
import pytest
import torch

import tilewright as tw
from gemm import oracle
from gemm.oracle import FP8, MX, SPECS, all_formats, as_bytes, each_dtype, randn

each_mx = pytest.mark.parametrize("format", MX)
each_rounding = pytest.mark.parametrize("rounding", ["floor", "rceil", "even", "ceil"])


def roundings(format):
    if format in MX:
        return ["floor", "rceil", "even", "ceil", "search"]
    return ["nearest", "search"] if format.startswith(("nvfp4", "int4")) else [None]


def varied_weights(dtype=torch.bfloat16):
    """Gaussian blocks over many binades, some of them zero."""
    w = randn(96, 512, dtype=torch.float32) * 2 ** -torch.arange(96.0)[:, None].div(4)
    w[3, :64] = 0
    return w.to(dtype)


def awkward_weights(dtype):
    """Also rows of ones, of one sign, with outliers, and with both extremes equally large."""
    w = varied_weights(torch.float32)
    w[0], w[1], w[2] = 1, w[1].abs(), -w[2].abs()
    w[4, ::37] *= 30
    w[5, ::4], w[5, 1::4] = 2, -2
    return w.to(dtype)


def rounded(values, dtype):
    limit = float(ml_dtypes.finfo(dtype).max)
    return np.clip(values, -limit, limit).astype(dtype)


def assert_codes(q, quotients):
    element = SPECS[q.format].element
    expected = rounded(quotients, element).view(np.uint8).reshape(q.shape)
    assert np.array_equal(oracle.code_numbers(q), expected)


def every_value(dtype, below=torch.inf):
    """Each finite 16-bit value in order, and then shuffled, in rows of 256."""
    values = torch.arange(2**16).to(torch.int16).view(dtype)
    values = values.where(values.abs() < below, 0)
    order = torch.randperm(2**16, generator=torch.Generator().manual_seed(0))
    return torch.cat([values, values[order]]).reshape(-1, 256)


def every_maximum():
    """Blocks led by each bf16 mantissa, in low, middle and high binades."""
    leaders = (1 + torch.arange(128.0) / 128) * 2 ** torch.tensor([-100.0, -1, 0, 9, 100])[:, None]
    rest = torch.rand(640, 31, generator=torch.Generator().manual_seed(0)) * 2 - 1
    return (leaders.reshape(-1, 1) * torch.cat([torch.ones(640, 1), rest**3], 1)).bfloat16()


@pytest.mark.parametrize("given", [None, 3e-4, 0.37])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32, torch.float64])
def test_nvfp4_follows_its_recipe(device, dtype, given):
    w = varied_weights(dtype)
    blocks = w.float().numpy().reshape(96, -1, 16)
    largest = np.abs(blocks).max(axis=-1, keepdims=True)
    g = np.float32(given or largest.max() / np.float32(6 * 448))
    wanted = np.where(largest == 0, np.float32(1), np.maximum(largest / (6 * g), 2.0**-9))
    scales = rounded(wanted, ml_dtypes.float8_e4m3fn)

    q = tw.quantize(w.to(device), "nvfp4", global_scale=given).to("cpu")
    assert q.global_scale.item() == g
    assert np.array_equal(as_bytes(q.scales), scales.view(np.uint8).reshape(96, -1))
    assert_codes(q, blocks / (scales.astype(np.float32) * g))


@each_mx
@each_rounding
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_mx_follows_its_recipes(device, format, rounding, dtype):
    spec, varied = SPECS[format], varied_weights(torch.float32)
    varied[5] *= 1e-37
    varied[6] *= 1e37
    # The thresholds of every mode, and their neighbours in fp32.
    edges = (1 + torch.arange(16.0) / 16).view(torch.int32)[:, None] + torch.tensor([-1, 0, 1])
    edges = edges.int().view(torch.float32).reshape(-1, 1).expand(-1, 32)
    w = torch.cat([varied.reshape(-1, 32), every_maximum(), edges]).to(dtype)

    blocks = w.double().numpy()
    largest = np.maximum(np.abs(blocks).max(axis=-1, keepdims=True), 2.0**-200)
    top = np.floor(np.log2(spec.largest))
    step = 2 ** (np.floor(np.log2(largest)) - ml_dtypes.finfo(spec.element).nmant)
    exponents = {
        "floor": np.floor(np.log2(largest)) - top,
        "rceil": np.ceil(np.log2(largest / spec.largest)),
        "even": np.floor(np.log2(np.floor(largest / step + 0.5) * step)) - top,
        "ceil": np.ceil(np.log2(largest)) - top,
    }[rounding].clip(min=-127)

    q = tw.quantize(w.to(device), format, rounding=rounding).to("cpu")
    assert q.global_scale.item() == 1
    assert np.array_equal(q.scales, exponents + 127)
    assert_codes(q, blocks / 2**exponents)


@pytest.mark.parametrize("format", ["nvfp4", *MX])
def test_the_default_errs_least_of_the_modes_that_do_not_search(device, format):
    w = randn(64, 4096, dtype=torch.float32, device=device)
    default = {"nvfp4": "nearest", "mxfp8": "rceil"}.get(format, "even")
    made = {mode: tw.quantize(w, format, rounding=mode) for mode in roundings(format)[:-1]}
    oracle.assert_same_bits(tw.quantize(w, format), made[default])
    errors = {mode: (q.dequantize() - w).double().norm() for mode, q in made.items()}
    assert errors[default] == min(errors.values())


def test_rounding_takes_any_spelling():
    w = torch.tensor([4, 5, 6, 6.5, 7])[:, None].expand(-1, 32)
    for rounding, expected in [
        ("Floor", [127, 127, 127, 127, 127]),
        ("R-Ceil", [127, 127, 127, 128, 128]),
        ("EVEN ", [127, 127, 127, 127, 128]),
        ("ceil", [127, 128, 128, 128, 128]),
    ]:
        assert tw.quantize(w, "mxfp4", rounding=rounding).scales.flatten().tolist() == expected


@pytest.mark.parametrize(
    ("format", "rounding", "words"),
    [
        ("fp8_row", "search", "search.*fp8_row.*only to nvfp4, mxfp4.*int4.*leave it out"),
        ("bf16", "nearest", "nearest.*bf16.*leave it out"),
        ("mxfp4", "nearest", "mxfp4.*one of: floor, rceil, even, ceil, search"),
        ("int4", "even", "int4.*one of: nearest, search"),
    ],
)
def test_a_format_refuses_a_mode_that_it_lacks(format, rounding, words):
    with pytest.raises(ValueError, match=words):
        tw.quantize(randn(2, 128), format, rounding=rounding)


def assert_least_error(blocks, chosen, candidates, nearest):
    """Each block's scale is one of its candidates, and no other errs less."""

    def error(scales):
        return np.square(blocks - nearest(blocks / scales) * scales).sum(axis=-1)

    assert np.any([chosen == scales for scales in candidates], axis=0).all()
    least = np.min([error(scales) for scales in candidates], axis=0)
    # The search sees weights to float32's precision.
    slack = 2.0**-22 * np.linalg.norm(blocks, axis=-1)
    assert (np.sqrt(error(chosen)) <= np.sqrt(least) + slack).all()


def nearest_in(element):
    return lambda quotients: rounded(quotients, element).astype(np.float64)


@pytest.mark.parametrize("given", [None, 3e-4, 0.37])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
def test_nvfp4_search_keeps_the_best_of_nine_scales(device, dtype, given):
    w, e4m3 = awkward_weights(dtype), ml_dtypes.float8_e4m3fn
    blocks = w.float().numpy().reshape(96, -1, 16)
    largest = np.abs(blocks).max(axis=-1, keepdims=True)
    g = np.float32(given or largest.max() / np.float32(1536))
    usual = rounded(np.where(largest == 0, 1, np.maximum(largest / (6 * g), 2.0**-9)), e4m3)
    codes = [(usual.view(np.uint8) + np.int16(step)).clip(1, 0x7E) for step in range(-2, 7)]

    q = tw.quantize(w.to(device), "nvfp4", rounding="search", global_scale=given).to("cpu")
    assert q.global_scale.item() == g
    chosen = q.scales.float().numpy()[..., None]
    candidates = [code.astype(np.uint8).view(e4m3).astype(np.float64) for code in codes]
    assert_least_error(
        blocks / np.float64(g), chosen, candidates, nearest_in(SPECS["nvfp4"].element)
    )
    assert_codes(q, blocks / (chosen * g))


@each_mx
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_mx_search_beats_every_other_scale(device, format, dtype):
    w = awkward_weights(torch.float32)
    w[6] *= 1e-37
    w[7] *= 1e37
    w = torch.cat([w.reshape(-1, 32), every_maximum()]).to(dtype)
    blocks = w.double().numpy()

    q = tw.quantize(w.to(device), format, rounding="search").to("cpu")
    exponents = q.scales.numpy() - 127.0
    candidates = [2 ** (exponents + step).clip(-127, 127) for step in range(-3, 4)]
    assert_least_error(blocks, 2**exponents, candidates, nearest_in(SPECS[format].element))
    assert_codes(q, blocks / 2**exponents)


def test_nvfp4_search_reaches_its_gaussian_error(device):
    w = randn(256, 4096, dtype=torch.float32, device=device)
    assert (tw.quantize(w, "nvfp4", rounding="search").dequantize() - w).norm() <= 0.082 * w.norm()


def int4_groups(w, format):
    """Padded with zeros, and each group's weight of the largest magnitude. -a goes before a."""
    size = SPECS[format].shared[1] or w.shape[1]
    groups = np.pad(w.float().numpy(), [(0, 0), (0, -w.shape[1] % size)]).reshape(len(w), -1, size)
    low, high = groups.min(axis=-1, keepdims=True), groups.max(axis=-1, keepdims=True)
    return groups, np.where(high > -low, high, low)


def int4_scales(extremes, steps):
    scales = rounded(extremes / np.float32(-steps), ml_dtypes.bfloat16).astype(np.float32)
    return np.where(extremes == 0, np.float32(1), scales)


def nearest_int4(quotients):
    return np.rint(quotients).clip(-8, 7)


@oracle.each_int4
@pytest.mark.parametrize("rounding", [None, "search"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
@pytest.mark.parametrize("k", [2, 330, 512])
def test_int4_follows_its_recipes(device, format, rounding, dtype, k):
    w = awkward_weights(dtype)[:, :k]
    groups, extremes = int4_groups(w, format)

    q = tw.quantize(w.to(device), format, rounding=rounding).to("cpu")
    assert q.global_scale.item() == 1 and q.zero_points is None
    chosen = q.scales.numpy()[..., None]
    if rounding is None:
        assert np.array_equal(chosen, int4_scales(extremes, 8))
    else:
        candidates = [int4_scales(extremes, steps) for steps in np.linspace(7.5, 8.5, 9)]
        assert_least_error(groups.astype(np.float64), chosen, candidates, nearest_int4)
    codes = nearest_int4(groups / chosen).reshape(len(w), -1)[:, :k] + 8
    assert np.array_equal(oracle.code_numbers(q), codes)


@pytest.mark.parametrize("format", ["nvfp4", *MX, *oracle.INT4])
def test_search_keeps_weights_that_the_format_holds(device, format):
    w = torch.tensor([[1, 0.5, -0.25, 0] * 32, [-1, -1, 0.5, 0.25] * 32], device=device)
    assert torch.equal(tw.quantize(w, format, rounding="search").dequantize(), w)


def test_int4_errs_less_than_the_recipe_of_compressed_tensors():
    quantization = pytest.importorskip("compressed_tensors.quantization")
    from compressed_tensors.quantization.lifecycle import fake_quantize
    from compressed_tensors.quantization.utils import calculate_qparams

    w, args = (
        randn(64, 1024, dtype=torch.float32),
        quantization.preset_name_to_scheme("W4A16", []).weights,
    )
    scales, zeros = calculate_qparams(*w.view(64, -1, 128).aminmax(dim=-1), args)
    theirs = (fake_quantize(w, scales, zeros, args) - w).norm()
    plain, searched = (
        (tw.quantize(w, "int4", rounding=mode).dequantize() - w).norm()
        for mode in roundings("int4")
    )
    assert searched < plain < theirs


@pytest.mark.parametrize("format", ["nvfp4", *MX, *oracle.INT4])
@pytest.mark.parametrize("value", [torch.nan, torch.inf])
def test_search_names_a_weight_that_is_not_finite(device, format, value):
    w = randn(3, 128, device=device)
    w[2, 70] = value
    with pytest.raises(ValueError, match=r"w\[2, 70\].*finite"):
        tw.quantize(w, format, rounding="search")


@pytest.mark.parametrize("format", FP8)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
@pytest.mark.parametrize(("n", "k"), [(1, 1), (130, 259), (300, 400)])
def test_fp8_follows_its_recipe(device, format, dtype, n, k):
    w = (randn(n, k, dtype=torch.float32) * torch.logspace(0, -3, n)[:, None]).to(dtype)
    w[128:256, :128] = w[3:4] = 0
    rows, cols = (shared or max(n, k) for shared in SPECS[format].shared)
    bands = w.float().abs().split(rows)
    largest = np.float32([[part.max() for part in band.split(cols, dim=1)] for band in bands])
    scales = torch.from_numpy(np.where(largest == 0, np.float32(1), largest / np.float32(448)))

    q = tw.quantize(w.to(device), format).to("cpu")
    assert q.global_scale.item() == 1
    assert torch.equal(q.scales.reshape(scales.shape), scales)
    assert_codes(q, w.float().numpy() / oracle.spread(format, scales, n, k).numpy())


@each_dtype
@pytest.mark.parametrize("given", [1.0, 3.0, 0.013, 1.9999999, 1e-30, 1.2e-38, 1e30])
def test_fp8_with_a_given_scale_rounds_and_clips_every_value(device, dtype, given):
    w = every_value(dtype)
    q = tw.quantize(w.to(device), "fp8", global_scale=torch.tensor([given])).to("cpu")
    assert (q.scales.item(), q.global_scale.item()) == (1, np.float32(given))
    with np.errstate(over="ignore"):
        assert_codes(q, w.float().numpy() / np.float32(given))


@pytest.mark.parametrize("format", oracle.PLAIN)
def test_16_bit_formats_round_as_torch_does(device, format):
    inputs = [every_value(dtype, below=65520) for dtype in oracle.PLAIN.values()]
    for w in [*inputs, varied_weights(torch.float32)[:, :77]]:
        expected = tw.Quantized(format, w.to(oracle.PLAIN[format]))
        oracle.assert_same_bits(tw.quantize(w.to(device), format), expected)


def test_ties_go_to_the_even_code(device):
    w = torch.tensor([[6, 0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5] * 4], device=device)
    assert tw.quantize(w, "mxfp4").dequantize()[0, :8].tolist() == [6, 0, 1, 1, 2, 2, 4, 4]


TORCHAO_ELEMENTS = {
    "mxfp4": torch.float4_e2m1fn_x2,
    "mxfp6_e2m3": "fp6_e2m3",
    "mxfp6_e3m2": "fp6_e3m2",
    "mxfp8": torch.float8_e4m3fn,
}


@each_mx
@each_rounding
def test_mx_quantization_equals_torchao(format, rounding):
    mx = pytest.importorskip("torchao.prototype.mx_formats.mx_tensor")
    mode = mx.ScaleCalculationMode[rounding.upper()]
    for w in (varied_weights(), varied_weights(torch.float32), every_maximum()):
        scales, codes = mx.to_mx(w, TORCHAO_ELEMENTS[format], 32, mode)
        ours = tw.quantize(w, format, rounding=rounding)
        oracle.assert_same_bits(ours, tw.Quantized(format, codes, scales))


@each_mx
def test_mx_dequantization_equals_torchao(format):
    mx = pytest.importorskip("torchao.prototype.mx_formats.mx_tensor")
    q = oracle.every_code_and_scale(format)
    codes = oracle.code_numbers(q).byte() if SPECS[format].bits == 6 else q.codes
    theirs = mx.to_dtype(codes, q.scales, TORCHAO_ELEMENTS[format], 32, torch.float32)
    assert torch.equal(q.dequantize().view(torch.int32), theirs.view(torch.int32))


@pytest.mark.parametrize("swizzled", [False, True])
@pytest.mark.parametrize("g", [None, 2.0**-9, 0.0017])
def test_nvfp4_dequantization_equals_torchao(swizzled, g):
    nv = pytest.importorskip("torchao.prototype.mx_formats.nvfp4_tensor")
    w, scale = randn(200, 96, dtype=torch.float32), g and torch.tensor(g)
    theirs = nv.NVFP4Tensor.to_nvfp4(w, per_tensor_scale=scale, is_swizzled_scales=swizzled)
    layout = "128X4" if swizzled else "Row-Major"
    q = tw.Quantized("nvfp4", theirs.qdata, theirs.scale, scale, scale_layout=layout)
    expected = theirs.dequantize(torch.float32)
    assert torch.equal(q.dequantize().view(torch.int32), expected.view(torch.int32))


@pytest.mark.parametrize("g", [0.0017, 1 / 3, 7.7e-38, 1e-42, 1.3e30])
def test_every_nvfp4_code_and_scale_against_torchao(g):
    nv = pytest.importorskip("torchao.prototype.mx_formats.nvfp4_tensor")
    q = oracle.every_code_and_scale("nvfp4", g)
    theirs = nv.NVFP4Tensor(q.codes, q.scales.contiguous(), 16, torch.float32, q.global_scale)
    expected = theirs.dequantize(torch.float32)
    assert torch.equal(q.dequantize().view(torch.int32), expected.view(torch.int32))


def test_nvfp4_weights_stay_finite_where_the_joint_scale_overflows(device):
    codes = torch.tensor([[0x10] * 8], dtype=torch.uint8, device=device)
    q = tw.Quantized("nvfp4", codes, codes.new_full((1, 1), 0x78), 2.0**120)
    assert q.dequantize().tolist() == [[0, 2.0**127] * 8]


@pytest.mark.parametrize("value", [0.0, 1e-44, 1e-36, 3.4028234e38])
@pytest.mark.parametrize("format", [name for name in SPECS if SPECS[name].scale])
def test_extreme_tensors_stay_finite(device, format, value):
    w = torch.full((2, 64), value, device=device)
    for rounding in roundings(format):
        values = tw.quantize(w, format, rounding=rounding).dequantize()
        torch.testing.assert_close(values, w, rtol=0.26, atol=1e-40)


@all_formats
def test_strided_data_gives_the_same_bits(device, format):
    w = randn(163, 140, device=device)[1:161, 3:].T
    for rounding in roundings(format):
        q = tw.quantize(w, format, rounding=rounding)
        oracle.assert_same_bits(q, tw.quantize(w.contiguous().cpu(), format, rounding=rounding))
    codes, scales = (part.t().contiguous().t() for part in (q.codes, q.scales))
    strided = tw.Quantized(format, codes, scales, q.global_scale)
    assert torch.equal(strided.dequantize(), q.dequantize())
    oracle.assert_same_bits(tw.pack(strided).unpack(), q)
    oracle.assert_same_bits(tw.concat([strided]), tw.concat([q]))


@pytest.mark.gpu
@all_formats
@each_dtype
def test_gpu_and_cpu_give_the_same_bits(format, dtype):
    every = every_value(dtype, below=65520 if format == "fp16" else torch.inf).cuda()
    shapes = [(1, 32), (129, 96), (515, 2880), (5, 32768), (3, 70016)]
    gaussian = [randn(n, k, device="cuda", dtype=dtype) for n, k in shapes]
    windows = [gaussian[2][1:, 8:2856], gaussian[2][:, 1:2849]]
    for w in [every, every.reshape(-1, 32), every * 1e-30, *gaussian, *windows]:
        for rounding in roundings(format):
            on_gpu, on_cpu = (tw.quantize(x, format, rounding=rounding) for x in (w, w.cpu()))
            oracle.assert_same_bits(on_gpu, on_cpu)


@pytest.mark.gpu
@each_dtype
@pytest.mark.parametrize("format", ["nvfp4", "fp8", "fp8_row"])
def test_dense_and_strided_gpu_quantizers_divide_alike(format, dtype):
    """The dense kernels multiply by a reciprocal and correct; the strided job divides."""
    w = every_value(dtype, below=60000).cuda()
    exponents = torch.rand(100, generator=torch.Generator().manual_seed(0)) * 24 - 16
    for scale in (2**exponents).tolist():
        given = None if format == "fp8_row" else scale
        x = w if given else w * (scale / 256)
        dense, strided = (
            tw.quantize(v, format, global_scale=given) for v in (x, x.T.contiguous().T)
        )
        oracle.assert_same_bits(dense, strided)


@pytest.mark.gpu
@pytest.mark.parametrize("format", ["nvfp4", "mxfp6_e2m3", "fp8_row", "fp8_block", "bf16"])
def test_quantizing_more_than_2_to_the_31_elements(format):
    band = randn(128, 8192, device="cuda")
    whole, part = tw.quantize(band.repeat(2049, 1), format), tw.quantize(band, format)
    scales = whole.scales[-len(part.scales) :]
    last = tw.Quantized(format, whole.codes[-128:], scales, whole.global_scale)
    oracle.assert_same_bits(last, part)
