"""Stacks of experts, cuts, and global scales that divide."""

import copy

import pytest
import torch

import tilewright as tw
from gemm import oracle
from gemm.oracle import all_formats, as_bytes, assert_same_bits, randn, random_weights
from tilewright._quantized import stack


def random_experts(format, device, n=130, k=160):
    return [random_weights(format, n, k, device, seed) for seed in range(3)]


def stacked(experts, **options):
    tensors = ([q.codes, q.scales, q.global_scale] for q in experts)
    if experts[0].zero_points is not None:
        options["zero_points"] = torch.stack([q.zero_points for q in experts])
    return tw.Quantized(
        oracle.name_of(experts[0]), *map(torch.stack, zip(*tensors, strict=True)), **options
    )


@all_formats
def test_each_expert_is_quantized_alone(device, format):
    w = (
        randn(3, 130, 160, device=device)
        * torch.tensor([1, 40, 0.01], device=device)[:, None, None]
    )
    q = tw.quantize(w, format)
    assert (q.shape, q.global_scale.shape) == (w.shape, (3,))
    for expert, weights in zip(q, w, strict=True):
        assert_same_bits(expert, tw.quantize(weights, format))
    assert torch.equal(q.dequantize(), torch.stack([oracle.dequantized(e) for e in q]))


def test_experts_may_have_calibrated_scales():
    w = randn(2, 4, 32)
    for given, expected in [(0.5, [0.5, 0.5]), (torch.tensor([0.5, 2]), [0.5, 2])]:
        assert tw.quantize(w, "nvfp4", global_scale=given).global_scale.tolist() == expected


@all_formats
def test_a_stack_packs_as_its_list_does(device, format):
    experts = random_experts(format, device)
    whole = stacked(experts, input_scale=torch.tensor([1.0, 2, 3]))
    p, from_list = tw.pack(whole), tw.pack(experts)
    assert_same_bits(copy.deepcopy(p).unpack(), whole)
    assert p.unpack().input_scale.tolist() == [1, 2, 3]
    assert isinstance(from_list.unpack(), list)

    x, offsets = randn(9, 160, device=device), torch.tensor([0, 2, 2, 9]).int().to(device)
    y = tw.grouped_linear(x, p, offsets)
    oracle.assert_product(y[:2], x[:2], oracle.multiplied(experts[0], x.dtype))
    oracle.assert_product(y[2:], x[2:], oracle.multiplied(experts[2], x.dtype))

    address, other = from_list.data.data_ptr(), stacked(experts[::-1])
    assert tw.pack(other, out=from_list).data.data_ptr() == address
    assert_same_bits(from_list.unpack(), other)
    assert isinstance(tw.pack(experts, out=p).unpack(), list)


@all_formats
def test_stacks_join_along_n(device, format):
    gate, up = (random_experts(format, device, n) for n in (128, 33))
    expected = [oracle.dequantized(q) for pair in zip(gate, up, strict=True) for q in pair]
    whole = tw.concat([stacked(gate), stack(up)])
    assert torch.equal(whole.dequantize(), torch.cat(expected).reshape(3, 161, 160))


@all_formats
def test_cuts_keep_every_value(device, format):
    whole = stacked(random_experts(format, device, 300, 288))
    for q in (whole, whole[-1], tw.quantize(randn(300, 288, device=device), format)):
        values = q.dequantize()
        cuts = [(-2, 128, 300), (-2, 128, 256), (-1, 128, 288), (-1, 0, 256), (-1, 128, 128)]
        for dim, start, stop in cuts + [(0, 1, 3)] * (q is whole):
            part = q._narrow(dim, start, stop).dequantize()
            assert torch.equal(part, values.narrow(dim, start, stop - start))


def test_indexing_shares_memory():
    whole = stacked(random_experts("nvfp4", "cpu"))
    assert whole[1].codes.data_ptr() == whole[1:].codes.data_ptr() == whole.codes[1].data_ptr()
    assert whole[1:].shape == (2, 130, 160)


def test_stored_forms_of_a_stack_agree():
    whole = stacked(random_experts("mxfp6_e2m3", "cpu", 5, 64))
    spread = torch.stack([oracle.code_numbers(q).byte() for q in whole])
    swizzled = torch.zeros(3, 512, dtype=torch.uint8)
    swizzled[:, torch.arange(5)[:, None] * 16 + torch.arange(2)] = whole.scales
    per_row = whole.global_scale[..., None]
    for other in [
        tw.Quantized(whole.format, spread, whole.scales, per_row),
        tw.Quantized(whole.format, whole.codes, swizzled, per_row, scale_layout="128x4"),
    ]:
        assert_same_bits(other, whole)
    ones = torch.ones(2, 1, 1).to(torch.float8_e4m3fn)
    q = tw.Quantized("fp8", ones, torch.tensor([[[2.0]], [[3.0]]]), 0.5)
    assert q.dequantize().flatten().tolist() == [1, 1.5]


def test_a_divisor_divides_wherever_the_weights_go(device):
    plain = oracle.every_code_and_scale("nvfp4", 0.3).to(device)
    q = tw.Quantized("nvfp4", plain.codes, plain.scales, global_divisor=1234.5)
    joint = oracle.SCALES["nvfp4"][as_bytes(q.scales).cpu().int()].float() / torch.tensor([1234.5])
    codes = oracle.CODES[oracle.code_numbers(q).cpu()].float()
    expected = (codes * joint.repeat_interleave(16, 1)).to(device)
    assert not torch.equal(expected, oracle.dequantized(q))

    mixed = tw.concat([plain, q])
    assert torch.equal(mixed.dequantize()[:127], oracle.dequantized(plain))
    for moved in [
        q,
        q.to("cpu").to(device),
        tw.pack(q).unpack(),
        tw.pack(q, out=tw.pack(plain)).unpack(),
        tw.pack([plain, q]).unpack()[1],
        tw.pack(stack([plain, q])).unpack()[1],
        tw.Quantized._from_tensors("nvfp4", tw.pack(mixed).unpack()._tensors())._narrow(
            0, 127, 254
        ),
    ]:
        assert torch.equal(moved.dequantize(), expected)
    q.global_scale.fill_(0.3)
    assert torch.equal(q.dequantize(), oracle.dequantized(plain))


STACK = tw.quantize(randn(3, 4, 32), "nvfp4")
NAN_IN_ONE = torch.stack([randn(4, 32), randn(4, 32) * torch.nan])


@pytest.mark.parametrize(
    ("call", "kind", "words"),
    [
        (lambda: STACK[3], IndexError, "expert is 3.*has 3"),
        (lambda: STACK[0][0], TypeError, "one matrix"),
        (lambda: STACK._narrow(-1, 8, 32), ValueError, "8:32.*16 columns"),
        (lambda: STACK._narrow(0, 0, 4), ValueError, r"0:4.*\[3, 4, 32\]"),
        (lambda: tw.quantize(NAN_IN_ONE, "nvfp4"), ValueError, r"expert 1: w\[0, 0\] is NaN"),
        (lambda: tw.quantize(NAN_IN_ONE[None], "nvfp4"), ValueError, "3 for experts"),
        (lambda: tw.concat([STACK, STACK[:2]]), ValueError, "as many experts"),
        (lambda: tw.pack([STACK]), ValueError, "is a stack"),
        (lambda: tw.pack(STACK[:0]), ValueError, "0 experts"),
        (lambda: tw.pack(STACK[:2], out=tw.pack(STACK)), ValueError, "2 experts.*3"),
        (lambda: tw.linear(STACK, tw.pack(STACK[0])), ValueError, "is a stack"),
        (lambda: tw.Quantized("nvfp4", STACK.codes, STACK.scales[0]), ValueError, r"\[3, 4, 2\]"),
        (
            lambda: tw.Quantized("nvfp4", STACK.codes, STACK.scales, torch.ones(4)),
            ValueError,
            r"global_scale.*\[4\].*\[3\] or \[3, 4\]",
        ),
    ],
)
def test_mistakes_are_named(call, kind, words):
    with pytest.raises(kind, match=words):
        call()
