"""What INT4 has beyond the other formats: zero points, sizes of groups, and its rounding."""

import pytest
import torch

import tilewright as tw
from gemm import oracle
from gemm.oracle import SPECS, each_int4, randn, random_weights
from gemm.test_formats import configs
from tilewright._core import gemm
from tilewright._views import matrix

CODES = torch.zeros(2, 128, dtype=torch.uint8)
SCALES = torch.ones(2, 2)
# How far a GPU's weights may be from their values, for each type of x. bf16 has eight bits and
# fp16 eleven, and each rounds the scale and then the product.
ROUNDING = {torch.bfloat16: 2**-7, torch.float16: 2**-10, torch.float32: 2**-15}


def every_code_and_zero_point(format, device):
    """Under scales of 20 bits and either sign, with rows that differ by 60 binades."""
    n, k = 256, 262
    shape = oracle.scale_shape(format, n, k)
    numbers = (torch.arange(n)[:, None] + torch.arange(k)) % 16
    zeros = (torch.arange(n)[:, None] // 16 + torch.arange(shape[1])) % 16
    noise = randn(*shape, dtype=torch.float32)
    scales = (noise + noise.sign() / 4) * torch.logspace(-9, 9, n)[:, None]
    q = tw.Quantized(format, oracle.from_nibbles(numbers), scales, -0.3, zero_points=zeros.byte())
    return q.to(device)


def test_a_weight_is_its_code_less_the_zero_point_times_the_scale():
    codes, scales = torch.tensor([[0xF0, 0x83]]).byte(), torch.tensor([[0.5]]).half()
    assert tw.Quantized("int4", codes, scales).dequantize().tolist() == [[-4, 3.5, -2.5, 0]]
    q = tw.Quantized("int4", codes, -scales, 2, zero_points=torch.tensor([[3]]).byte())
    assert q.dequantize().tolist() == [[3, -12, 0, -5]]


@each_int4
@pytest.mark.parametrize("dtype", ROUNDING, ids=str)
def test_every_code_and_zero_point(device, format, dtype):
    q = every_code_and_zero_point(format, device)
    exact, p = oracle.values(q), tw.pack(q)
    assert torch.equal(q.dequantize(), exact.float())
    oracle.assert_same_bits(p.unpack(), q)
    identity = torch.eye(q.shape[1], dtype=dtype, device=device)
    bound = 2**-24 if device == "cpu" else ROUNDING[dtype] + 2**-15
    for config in configs(identity, p):
        for x in (identity, identity[-3:]):
            y = tw.linear(x, p, out_dtype=torch.float32, config=config)
            torch.testing.assert_close(y.double(), exact.T[-len(x) :], rtol=bound, atol=0)


@each_int4
@pytest.mark.parametrize("other", ["bf16", "fp16", "fp8_block", "int4_g32"])
def test_matmul_keeps_every_bit(device, format, other):
    q = every_code_and_zero_point(format, device)
    a = tw.quantize(torch.eye(262, device=device) * 1.1, other)
    exact = oracle.values(a) @ oracle.values(q).T
    for y in (tw.matmul(a, q, out_dtype=torch.float32), tw.matmul(q, a, out_dtype=torch.float32).T):
        torch.testing.assert_close(y.double(), exact, rtol=2**-21, atol=0)


@each_int4
@oracle.each_dtype
@pytest.mark.parametrize("activations", [None, "fp8"])
@pytest.mark.parametrize("scale", [0, 1, 3e38, 1e-40])
def test_a_group_of_zeros_may_have_any_scale(device, format, dtype, activations, scale):
    """Row 1 is all zeros, and row 0 ends in a short group of them."""
    shape, numbers = oracle.scale_shape(format, 2, 134), torch.full((2, 134), 8)
    numbers[0, :128], scales = 9, torch.full(shape, float(scale))
    scales[0, : max(shape[1] - 1, 1)] = 2**-10
    q = tw.Quantized(format, oracle.from_nibbles(numbers), scales).to(device)
    p, x = tw.pack(q, activations=activations), torch.ones(1, 134, dtype=dtype, device=device)
    oracle.assert_same_bits(p.unpack(), q)
    assert tw.linear(x, p).tolist() == [[0.125, 0]]


@each_int4
def test_long_sums_of_one_sign(device, format):
    k = 28672
    codes, scales = CODES.new_full((3, k // 2), 0xFF), torch.ones(oracle.scale_shape(format, 3, k))
    q = tw.Quantized(format, codes, scales, zero_points=torch.zeros_like(scales).byte()).to(device)
    x = torch.ones(5, k, dtype=torch.bfloat16, device=device)
    assert (tw.linear(x, tw.pack(q), out_dtype=torch.float32) == 15 * k).all()


@pytest.mark.parametrize(
    ("k", "groups", "size"),
    [(256, 8, 32), (256, 4, 64), (256, 2, 128), (256, 1, None), (130, 2, 128), (64, 1, 128)],
)
def test_the_shapes_tell_the_group_size(k, groups, size):
    q = tw.Quantized("int4", CODES[:, : k // 2], torch.ones(2, groups))
    for each in (q, q.to("cpu"), p := tw.pack(q), p.unpack()):
        assert (each.format, each.group_size) == ("int4", size)


@each_int4
def test_a_group_size_may_be_asked_for(format):
    size, w = SPECS[format].shared[1], randn(2, 32)
    q = tw.quantize(w, "int4", group_size=size)
    assert (
        q.group_size == tw.Quantized("int4", q.codes, q.scales, group_size=size).group_size == size
    )
    oracle.assert_same_bits(q, tw.quantize(w, format))
    module = tw.nn.quantize(torch.nn.Sequential(torch.nn.Linear(32, 2)), "int4", group_size=size)
    assert module[0].weight.group_size == size


def test_scales_keep_twenty_bits():
    scales = torch.tensor([[1 + 7 * 2**-23, -1 - 9 * 2**-23], [1 + 2**-19, 2**-24]])
    rounded = tw.Quantized("int4", CODES, scales).scales
    assert rounded.tolist() == [[1, -1 - 2**-19], [1 + 2**-19, 2**-24]]
    assert tw.Quantized("int4", CODES, rounded).scales.data_ptr() == rounded.data_ptr()


def test_parts_without_zero_points_count_from_eight(device):
    own = random_weights("int4_g64", 5, 130, device)
    plain = tw.Quantized("int4", own.codes, own.scales, own.global_scale)
    exact = torch.stack([oracle.values(plain), oracle.values(own)])
    assert torch.equal(oracle.values(tw.concat([plain, own])), exact.flatten(0, 1))
    assert tw.concat([plain, plain]).zero_points is None

    p = tw.pack([plain, plain])
    assert [q.zero_points for q in p.unpack()] == [None, None]
    tw.pack([plain, own], out=p)
    assert torch.equal(torch.stack([oracle.values(q) for q in p.unpack()]), exact)
    state = tw.nn.MoE(
        [plain, own], [tw.quantize(randn(2, 5, device=device), "bf16")] * 2, activation=None
    )
    assert torch.equal(state.gate_up.unpack().dequantize(), exact.float())


def test_strided_zero_points(device):
    q = random_weights("int4_g32", 20, 96, device)
    strided = tw.Quantized(
        "int4", q.codes, q.scales, q.global_scale, zero_points=q.zero_points.T.contiguous().T
    )
    oracle.assert_same_bits(tw.pack(strided).unpack(), q)
    oracle.assert_same_bits(tw.concat([strided]), q)


def int4(*arguments, **options):
    return tw.Quantized("int4", CODES, *(arguments or [SCALES]), **options)


def with_scale(value):
    q = int4(SCALES.clone())
    q.scales[1, 1] = value
    return q


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: int4(torch.ones(2, 3)), r"\[2, 3\].*\[2, 2\] for group_size=128 or \[2, 4\]"),
        (lambda: int4(group_size=64), r"scales has shape \[2, 2\].*\[2, 4\]"),
        (lambda: int4(group_size=16), "group_size is 16.*128 or 64 or 32 or None"),
        (lambda: int4(group_size="128"), "group_size is '128'"),
        (lambda: int4(0.5), "scales is a float"),
        (lambda: tw.Quantized("int4", CODES.int(), SCALES), "codes has dtype torch.int32"),
        (lambda: int4(zero_points=SCALES), "zero_points has dtype torch.float32"),
        (lambda: int4(zero_points=CODES), r"zero_points has shape \[2, 128\].*\[2, 2\]"),
        (lambda: tw.pack(int4(zero_points=CODES[:, :2] + 16)), r"zero_points\[0, 0\] is 16.*15"),
        (lambda: tw.pack(with_scale(torch.nan)), r"scales\[1, 1\] is NaN"),
        (lambda: int4(SCALES * torch.inf).dequantize(), r"scales\[0, 0\] is inf"),
        (lambda: tw.pack(with_scale(2.0**125)), r"scales\[1, 1\].*overflows"),
        (lambda: tw.pack(with_scale(1 + 2**-23)), r"scales\[1, 1\].*four bits clear"),
        (lambda: tw.pack(with_scale(2**-130)), r"scales\[1, 1\].*normal number"),
        (lambda: tw.quantize(randn(2, 7), "int4"), "K = 7.*multiple of 2"),
        (lambda: tw.quantize(randn(2, 32), "nvfp4", group_size=32), "only to int4"),
        (lambda: tw.Quantized("fp8", CODES, 1.0, zero_points=CODES), "only to int4"),
        (lambda: tw.concat([int4(), int4(torch.ones(2, 4))]), "int4_g64.*int4 with"),
        (lambda: tw.pack([int4(), int4(torch.ones(2, 1))]), "int4_row.*is int4 "),
        (lambda: int4()._narrow(-1, 0, 64), "shares a scale among 128 columns"),
        (lambda: tw.pack(int4(), activations="int4"), "activations is int4.*only weights"),
        (lambda: tw.linear(int4(), tw.pack(int4())), "x is int4.*only weights"),
        (lambda: tw.linear(randn(1, 256), tw.pack(int4()), out_format="int4"), "only weights"),
        (
            lambda: tw.linear(
                randn(1, 256), tw.pack(int4(), activations="fp8"), fast_accumulation=True
            ),
            "fast_accumulation is set for int4",
        ),
    ],
)
def test_what_is_refused(call, words):
    with pytest.raises((TypeError, ValueError), match=words):
        call()


def test_a_window_of_packed_values_must_be_aligned():
    p = tw.pack(int4())
    with pytest.raises(ValueError, match=r"\[0, 64\].*multiples of 128"):
        gemm.dequantize_packed(p._view(), 0, 0, 64, matrix(out := torch.empty(2, 128)), 0)
    gemm.dequantize_packed(p._view(), 0, 0, 128, matrix(out), 0)
    assert (out == -8).all()
