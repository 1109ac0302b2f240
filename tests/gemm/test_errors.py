"""Each message names the argument, what it is, and what it should be."""

import pickle

import pytest
import torch

import tilewright as tw
from gemm.oracle import FP8, MX, all_formats, as_bytes, randn, random_weights

Q = random_weights("nvfp4", 24, 64, "cpu")
P = tw.pack(Q)
X = randn(4, 64)
BYTES = torch.zeros(4, 96, dtype=torch.uint8)
SQUARE = tw.pack(random_weights("nvfp4", 64, 64, "cpu"))


def stored(codes=Q.codes, scales=Q.scales, format="nvfp4", **options):
    return tw.Quantized(format, codes, scales, **options)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: tw.linear(X.double(), P), "x.*float64.*bfloat16"),
        (lambda: tw.linear([1.0], P), "x.*list.*Tensor"),
        (lambda: tw.linear(X.to_sparse(), P), "x.*sparse.*dense"),
        (lambda: tw.linear(X, Q), "w.*Quantized.*Packed"),
        (lambda: tw.linear(X, P, randn(24).double()), "bias.*float64.*bfloat16"),
        (lambda: tw.linear(X, P, out=torch.empty(4, 24).double()), "out.*float64.*bfloat16"),
        (lambda: tw.linear(X, P, config=3), "config.*3.*name"),
        (lambda: tw.quantize(X.int(), "nvfp4"), "w.*int32.*bfloat16"),
        (lambda: tw.quantize(X, None), "format.*None.*nvfp4"),
        (lambda: tw.pack(X), "q.*Tensor.*Quantized"),
        (lambda: tw.concat([Q, X]), r"parts\[1\].*Tensor.*Quantized"),
        (lambda: stored(codes=Q.codes.float()), "codes.*float32.*uint8"),
        (lambda: stored(scales=Q.scales.view(torch.float8_e8m0fnu)), "scales.*e8m0.*e4m3"),
        (lambda: stored(global_scale="1"), "global_scale.*str.*Tensor"),
        (lambda: stored(scales=None), "scales.*NoneType.*Tensor"),
        (lambda: tw.Quantized("fp8", X.to(torch.int8), 1.0), "codes.*int8.*e4m3fn"),
        (lambda: tw.Quantized("fp8", X.to(torch.float8_e5m2), 1.0), "codes.*e5m2.*e4m3fn"),
        (lambda: tw.Quantized("fp8", BYTES), "scales.*NoneType.*Tensor"),
        (lambda: tw.Quantized("fp8_row", BYTES, BYTES[:, 0]), "scales.*uint8.*float32"),
        (lambda: tw.Quantized("fp16", X), "codes.*bfloat16.*float16"),
        (lambda: tw.quantize(X, "mxfp4", rounding=1), "rounding.*1.*rceil"),
        (lambda: tw.quantize(X, "fp8", global_scale="1"), "global_scale.*str"),
        (lambda: tw.concat(Q), "parts.*Quantized.*list"),
        (lambda: Q.to(torch.float16), "device.*float16"),
        (lambda: pickle.dumps(P), "unpack"),
    ],
)
def test_wrong_types(call, words):
    with pytest.raises(TypeError, match=words):
        call()


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: tw.linear(X[:, :48], P), "x.*48.*w.*64"),
        (lambda: tw.linear(X[0, 0], P), r"x.*\[\].*64"),
        (lambda: tw.linear(X.to("meta"), P), "x.*meta.*cpu"),
        (lambda: tw.linear(X, P, randn(23)), "bias.*23.*24"),
        (lambda: tw.linear(X, P, out=randn(4, 25)), "out.*25.*24"),
        (lambda: tw.linear(X, P, out=randn(1, 24).expand(4, 24)), "out.*strides.*overlap"),
        (lambda: tw.linear(X, SQUARE, out=X), "out.*overlaps x"),
        (lambda: tw.linear(X, P, config="fastest"), "config.*fastest.*explain"),
        (lambda: tw.quantize(X, "int3"), "format.*int3.*nvfp4, mxfp4"),
        (lambda: tw.quantize(X, "MXFP6"), "format.*ambiguous.*mxfp6_e2m3, mxfp6_e3m2"),
        (lambda: tw.quantize(X, "fp4"), "format.*ambiguous.*nvfp4, mxfp4"),
        (lambda: tw.quantize(X, "mxfp8", rounding="up"), "rounding.*up.*floor, rceil"),
        (lambda: tw.quantize(X, "mxfp8", rounding=""), "rounding.*floor, rceil"),
        (lambda: tw.quantize(X, "nvfp4", rounding="floor"), "rounding.*nvfp4.*mxfp4"),
        (lambda: tw.quantize(X, "fp8_row", global_scale=2), "global_scale.*2.*nvfp4, fp8:"),
        (lambda: tw.quantize(X, "mxfp4", global_scale=1), "global_scale.*1.*nvfp4, fp8:"),
        (lambda: tw.quantize(X, "fp8", global_scale=0), "global_scale is 0.*from"),
        (lambda: tw.quantize(X, "fp8", global_scale=-1), "global_scale is -1.*from"),
        (lambda: tw.quantize(X, "nvfp4", global_scale=1e36), r"global_scale is 1e\+36.*e\+35"),
        (lambda: tw.quantize(X, "fp8", global_scale=X[0, 0] * torch.nan), "global_scale is NaN"),
        (lambda: tw.quantize(X, "fp8", global_scale=X[0]), r"global_scale.*\[64\].*one value"),
        (lambda: tw.Quantized("bf16", X, 0.5), "scales.*bf16 has none.*global_scale"),
        (lambda: tw.Quantized("fp8", BYTES, torch.ones(4)), r"scales.*\[4\].*one value.*fp8_row"),
        (lambda: tw.Quantized("fp8_row", BYTES, torch.ones(96)), r"scales.*\[96\].*\[4, 1\]"),
        (lambda: tw.Quantized("fp8_block", BYTES, torch.ones(3, 1)), r"\[3, 1\].*\[1, 1\]"),
        (lambda: tw.Quantized("fp8", BYTES, 1, scale_layout="128x4"), "scale_layout.*fp8"),
        (lambda: tw.Quantized("mxfp6_e2m3", BYTES, BYTES[:, :5]), r"scales.*\[4, 5\].*24.*32"),
        (lambda: tw.Quantized("mxfp6_e2m3", BYTES + 64, BYTES[:, :3]), r"codes\[0, 0\] is 64"),
        (lambda: tw.concat([tw.quantize(X, "fp8_block")] * 2), r"parts\[1\].*row 4.*128"),
        (lambda: tw.quantize(X[0], "nvfp4"), r"w.*\[64\].*2 dimensions"),
        (lambda: tw.quantize(X[:, :48], "mxfp4"), "w.*48.*32"),
        (lambda: tw.quantize(X[:, :7], "nvfp4"), "w.*7.*16"),
        (lambda: tw.pack(Q, activations="int7"), "activations.*int7"),
        (lambda: tw.pack(Q, out=SQUARE), r"q.*\[24, 64\].*out.*\[64, 64\]"),
        (lambda: tw.concat([]), "parts.*0.*1"),
        (lambda: tw.concat([Q, tw.quantize(X, "mxfp4")]), r"parts\[1\].*mxfp4.*nvfp4"),
        (lambda: tw.concat([Q, tw.quantize(X[:, :32], "nvfp4")]), r"parts\[1\].*32.*64"),
        (lambda: stored(scales=Q.scales.T), r"scales.*\[4, 24\].*\[24, 4\]"),
        (lambda: stored(scale_layout="128x4"), "scales.*96.*512"),
        (lambda: stored(scale_layout="8x4"), "scale_layout.*8x4.*128x4"),
        (lambda: stored(global_scale=torch.ones(5)), "global_scale.*5.*24"),
        (lambda: stored(global_scale=torch.nan), "global_scale.*nan.*finite"),
        (lambda: stored(global_scale=1e39), r"global_scale.*1e\+39.*finite"),
        (lambda: stored(global_divisor=0), "global_divisor.*0.*finite"),
        (lambda: stored(global_scale=1, global_divisor=1), "global_scale and global_divisor"),
        (lambda: setattr(tw.pack(Q), "data", P.data[1:]), "data.*bytes"),
    ],
)
def test_wrong_values(call, words):
    with pytest.raises(ValueError, match=words):
        call()


@all_formats
@pytest.mark.parametrize(("value", "word"), [(torch.nan, "NaN"), (-torch.inf, "-inf")])
def test_weights_must_be_finite(device, format, value, word):
    w = randn(300, 640, device=device)
    w[17, 45] = w[250, 3] = value
    with pytest.raises(ValueError, match=rf"w\[17, 45\] is {word}.*finite"):
        tw.quantize(w, format)


@pytest.mark.parametrize("format", ["nvfp4", "fp8"])
def test_weights_must_be_finite_with_a_given_scale_too(device, format):
    w = randn(30, 64, device=device)
    w[17, 45] = torch.inf
    with pytest.raises(ValueError, match=r"w\[17, 45\] is inf"):
        tw.quantize(w, format, global_scale=0.01)


@pytest.mark.parametrize(
    ("format", "dtype", "value", "words"),
    [
        ("fp16", torch.bfloat16, 65536, "65536.*65504"),
        ("fp16", torch.float32, -65520, "-65520.*65504"),
        ("bf16", torch.float32, 3.4e38, r"3.4e\+38.*3.389"),
    ],
)
def test_weights_must_fit_a_format_without_scales(device, format, dtype, value, words):
    w = randn(30, 64, device=device, dtype=dtype)
    w[17, 45] = value
    with pytest.raises(ValueError, match=rf"w\[17, 45\] is {words}"):
        tw.quantize(w, format)


each_use = pytest.mark.parametrize("use", [tw.pack, tw.Quantized.dequantize])


@each_use
@pytest.mark.parametrize(
    ("format", "value", "word"),
    [
        *((name, torch.nan, "NaN") for name in ("mxfp8", *FP8, "bf16", "fp16")),
        ("bf16", torch.inf, "inf"),
        ("fp16", -torch.inf, "-inf"),
    ],
)
def test_codes_must_be_finite(device, use, format, value, word):
    q = random_weights(format, 200, 160, "cpu")
    q.codes[131, 77] = q.codes[150, 3] = value
    with pytest.raises(ValueError, match=rf"codes\[131, 77\] is {word}.*finite"):
        use(q.to(device))


@each_use
@pytest.mark.parametrize(("value", "words"), [(torch.nan, "NaN"), (3e38, r"3e\+38.*overflows")])
@pytest.mark.parametrize(
    ("format", "index", "name"),
    [("fp8", (), ""), ("fp8_row", (131, 0), r"\[131, 0\]"), ("fp8_block", (1, 2), r"\[1, 2\]")],
)
def test_float_scales_must_give_finite_weights(device, use, format, index, name, value, words):
    q = random_weights(format, 200, 300, device)
    q.scales[index] = value
    with pytest.raises(ValueError, match=f"scales{name} is {words}"):
        use(q)


@each_use
def test_a_global_scale_must_not_overflow_16_bit_codes(device, use):
    codes = randn(9, 64, device=device)
    codes[5, 40] = 2.0**100
    with pytest.raises(ValueError, match=r"codes\[5, 40\].*1e\+10.*overflows"):
        use(tw.Quantized("bf16", codes, global_scale=1e10))


@each_use
@pytest.mark.parametrize(
    ("format", "byte", "global_scale", "words"),
    [
        ("nvfp4", 0x7F, 1.0, r"scales\[5, 1\] is NaN.*0x7f"),
        ("nvfp4", 0xFF, 1.0, r"scales\[5, 1\] is NaN.*0xff"),
        ("nvfp4", 0xB8, 1.0, r"scales\[5, 1\] is negative.*0xb8"),
        ("nvfp4", 0x7E, 1e36, r"scales\[5, 1\] is 448.*1e\+36.*overflows"),
        ("nvfp4", 0x38, torch.inf, r"global_scale\[5\] is inf"),
        *((name, 0xFF, 1.0, r"scales\[5, 1\] is NaN.*0xff") for name in MX),
        *((name, 0xFE, 1.0, r"scales\[5, 1\].*0xfe.*overflows") for name in MX),
    ],
)
def test_scales_must_give_finite_weights(device, use, format, byte, global_scale, words):
    q = random_weights(format, 9, 64, device)
    as_bytes(q.scales)[5, 1] = byte
    q.global_scale[5] = global_scale
    with pytest.raises(ValueError, match=words):
        use(q)


@pytest.mark.gpu
def test_devices_must_agree():
    on_gpu = tw.pack(Q.to("cuda"))
    for call, words in [
        (lambda: tw.linear(X.cuda(), P), "x.*cuda:0.*w.*cpu"),
        (lambda: tw.linear(X, on_gpu), "x.*cpu.*w.*cuda:0"),
        (lambda: tw.linear(X.cuda(), on_gpu, randn(24)), "bias.*cpu.*x.*cuda:0"),
        (lambda: stored(codes=Q.codes.cuda()), "scales.*cpu.*codes.*cuda:0"),
        (lambda: tw.pack(Q, out=on_gpu), "q.*cpu.*out.*cuda:0"),
        (lambda: tw.linear(X.cuda(), on_gpu, config="fastest"), "config.*fastest.*explain"),
    ]:
        with pytest.raises(ValueError, match=words):
            call()
