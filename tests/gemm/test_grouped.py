"""Mixtures of experts."""

import pytest
import torch

import tilewright as tw
from gemm import oracle
from gemm.oracle import randn, random_weights
from gemm.test_pairings import FORMATS, assert_close, configs, multiplied_weights, multiplied_x


def offsets_of(counts, device):
    return torch.tensor([0, *counts], device=device).cumsum(0).int()


def assert_grouped(y, x, p, experts, bounds, bias=None, config=None):
    plan, rows = tw.explain(x, p, config=config), multiplied_x(x, p)
    assert not y[: bounds[0]].any()
    assert not y[bounds[-1] :].any()
    for e, (q, begin, end) in enumerate(zip(experts, bounds, bounds[1:], strict=False)):
        if begin < end:
            own = 0 if bias is None else bias[e].double()
            assert_close(y[begin:end], rows[begin:end], multiplied_weights(q, plan), plan, own)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("activations", [None, "fp8"])
def test_uneven_and_empty_experts(device, format, activations):
    counts = [0, 1, 270, 0, 0, 17, 2, 64, 0]
    experts = [random_weights(format, 136, 288, device, seed=e) for e in range(len(counts))]
    experts[2].global_scale /= 1000
    p, offsets = tw.pack(experts, activations=activations), offsets_of(counts, device)
    for back, q in zip(p.unpack(), experts, strict=True):
        oracle.assert_same_bits(back, q)
    x, bias = randn(sum(counts), 288, device=device), randn(len(counts), 136, device=device) / 64
    for config in configs(x, p):
        y = x.new_full((len(x), 136), torch.nan)
        tw.grouped_linear(x, p, offsets, bias, out=y, config=config)
        assert_grouped(y, x, p, experts, offsets.tolist(), bias, config)


@pytest.mark.parametrize("format", ["mxfp4", "fp16"])
@pytest.mark.parametrize(
    "offsets",
    [[5, 9, 9, 20], [-7, 12, 3, 2**31 - 1], [50, 0, 0, 0], [0, 0, 0, 0], [-(2**31), 30, 10, 35]],
)
def test_bad_offsets_stay_inside(device, format, offsets):
    experts = [random_weights(format, 70, 64, device, seed=e) for e in range(3)]
    p, x = tw.pack(experts), randn(40, 64, device=device)
    frame = x.new_full((42, 70), torch.nan)
    offsets = torch.tensor(offsets, dtype=torch.int32, device=device)
    tw.grouped_linear(x, p, offsets, out=frame[1:41])
    assert_grouped(frame[1:41], x, p, experts, offsets.clamp(0, 40).cummax(0).values.tolist())
    assert frame[[0, 41]].isnan().all()


def test_many_experts_with_a_gate(device):
    counts = torch.randint(0, 4, (200,), generator=torch.Generator().manual_seed(0)).tolist()
    experts = [random_weights("mxfp4", 64, 64, device, seed=e) for e in range(200)]
    x, bias, gate = (
        randn(sum(counts), 64, device=device),
        randn(64, device=device),
        tw.SwiGLU.gpt_oss(),
    )
    y = tw.grouped_linear(x, tw.pack(experts), offsets_of(counts, device), bias, activation=gate)
    alone = [
        tw.linear(rows, tw.pack(q), bias, activation=gate)
        for rows, q in zip(x.split(counts), experts, strict=True)
    ]
    torch.testing.assert_close(y, torch.cat(alone))


def masked(counts, capacity, k, device, dtype=torch.bfloat16):
    """x with NaN in its gaps, the counts, and which rows they leave in use."""
    counts = torch.tensor(counts, dtype=torch.int32, device=device)
    is_used = torch.arange(capacity, device=device) < counts[:, None]
    x = randn(len(counts), capacity, k, device=device, dtype=dtype)
    return x.masked_fill(~is_used[..., None], torch.nan), counts, is_used


@pytest.mark.parametrize(
    ("format", "activations"),
    [*((f, None) for f in ("mxfp4", "int4", "fp16")), ("nvfp4", "fp8"), ("nvfp4", "nvfp4")],
)
@pytest.mark.parametrize("counts", [[0, 19, 1, 7], [20, -1, 2**31 - 1, -(2**31)], [0] * 4])
def test_masked_rows_hold_nan_and_become_zeros(device, format, activations, counts):
    experts = [random_weights(format, 72, 128, device, seed=e) for e in range(4)]
    p, bias = tw.pack(experts, activations=activations), randn(4, 72, device=device) / 64
    x, counts, is_used = masked(counts, 19, 128, device)
    y = x.new_full((4, 19, 72), torch.nan)
    assert tw.grouped_linear(x, p, bias=bias, counts=counts, out=y) is y
    assert not y[~is_used].any()
    if is_used.any():
        bounds = offsets_of(is_used.sum(1).tolist(), device).tolist()
        assert_grouped(y[is_used], x[is_used], p, experts, bounds, bias)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32], ids=str)
@pytest.mark.parametrize("width", [0, 5, 8, 1032])
def test_masked_rows_of_any_width_and_strides(device, dtype, width):
    """Expert e multiplies by e + 1, and x has small integers."""
    eye = torch.eye(width, device=device)
    p = tw.pack([tw.quantize(eye * (e + 1), "bf16") for e in range(3)])
    x, counts, is_used = masked([2, 0, 4], 4, width, device, dtype)
    x, scales = (8 * x).round(), torch.arange(1, 4, device=device)[:, None, None]
    expected = torch.where(is_used[..., None], x * scales, 0)
    spaced = torch.stack([counts, counts], 1)[:, 0]
    for given in (
        x,
        x.mT.contiguous().mT,
        torch.cat([x, x], 1)[:, :4],
        x.repeat(1, 1, 2)[..., :width],
    ):
        assert torch.equal(tw.grouped_linear(given, p, counts=spaced), expected)
    wide = tw.grouped_linear(x, p, counts=counts, out_dtype=torch.float32)
    assert wide.dtype == torch.float32 and torch.equal(wide, expected.float())
    assert tw.grouped_linear(x[:, :0], p, counts=counts).shape == (3, 0, width)
    assert torch.equal(tw.grouped_linear(x, p, counts=counts, out=x), expected)


@pytest.mark.parametrize("gate", ["swiglu", tw.SwiGLU.gpt_oss()], ids=["halves", "interleaved"])
def test_masked_and_traced_calls_give_the_bits_of_offsets(device, gate):
    p = tw.pack([random_weights("mxfp4", 64, 64, device, seed=e) for e in range(70)])
    x, counts, is_used = masked([e * e % 5 for e in range(70)], 4, 64, device)
    options = {"activation": gate, "batch_invariant": True}

    def call(x, counts):
        return tw.grouped_linear(x, p, counts=counts, **options)

    y, offsets = call(x, counts), offsets_of(counts.tolist(), device)
    assert torch.equal(y[is_used], tw.grouped_linear(x[is_used], p, offsets, **options))
    assert torch.equal(torch.compile(call, fullgraph=True, backend="eager")(x, counts), y)


@pytest.mark.gpu
def test_counts_change_between_replays():
    p = tw.pack([random_weights("nvfp4", 256, 512, "cuda", seed=e) for e in range(4)])
    (x, counts, _), graph = masked([40] * 4, 40, 512, "cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = tw.grouped_linear(x, p, counts=counts)
    for new in ([40, 0, 0, 1], [1, 2, 3, 39]):
        counts.copy_(torch.tensor(new))
        graph.replay()
        assert torch.equal(y, tw.grouped_linear(x, p, counts=counts))


@pytest.mark.gpu
@pytest.mark.parametrize("activations", [None, "fp8"])
def test_routing_and_weights_change_between_replays(activations):
    experts = [random_weights("nvfp4", 256, 512, "cuda", seed=e) for e in range(4)]
    p, x = tw.pack(experts, activations=activations), randn(100, 512, device="cuda")
    offsets, graph = offsets_of([25] * 4, "cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = tw.grouped_linear(x, p, offsets)
    for counts in ([100, 0, 0, 0], [1, 2, 3, 90]):
        experts.reverse()
        tw.pack(experts, out=p)
        offsets.copy_(offsets_of(counts, "cuda"))
        graph.replay()
        assert_grouped(y, x, p, experts, offsets.tolist())


def test_arguments_that_are_refused():
    q, x, offsets = random_weights("nvfp4", 8, 32, "cpu"), randn(4, 32), offsets_of([2, 2], "cpu")
    p = tw.pack([q, q])
    assert p.shape == (2, 8, 32)
    stack, counts = x.view(2, 2, 32), offsets[1:]
    for call, words in [
        (lambda: tw.grouped_linear(x, p), "offsets is a NoneType.*counts"),
        (lambda: tw.grouped_linear(stack, p, offsets, counts=counts), "only one"),
        (lambda: tw.grouped_linear(x, p, counts=counts), r"\[4, 32\].*\[2, capacity, K\]"),
        (lambda: tw.grouped_linear(q, p, counts=counts), "x is a Quantized"),
        (lambda: tw.grouped_linear(stack[..., :16], p, counts=counts), "K = 16.*K = 32"),
        (lambda: tw.grouped_linear(stack, tw.pack(q), counts=counts), "0 experts.*list"),
        (lambda: tw.grouped_linear(stack, p, counts=[2, 2]), "counts is a list"),
        (lambda: tw.grouped_linear(stack, p, counts=offsets), r"counts.*\[3\].*\[2\]"),
        (lambda: tw.grouped_linear(stack, p, counts=counts.long()), "counts.*int64.*int32"),
        (lambda: tw.grouped_linear(stack, p, counts=counts.to("meta")), "counts is on device meta"),
        (lambda: tw.grouped_linear(stack, p, counts=counts, out_format="fp8"), "needs offsets"),
        (lambda: tw.linear(x, p), "2 experts.*grouped_linear"),
        (lambda: tw.grouped_linear(x, tw.pack(q), offsets), "0 experts.*list"),
        (lambda: tw.grouped_linear(x, p, offsets[1:]), r"offsets.*2\].*3\]"),
        (lambda: tw.grouped_linear(x, p, offsets.long()), "offsets.*int64.*int32"),
        (lambda: tw.grouped_linear(x, p, offsets, randn(3, 8)), r"bias.*\[3, 8\].*\[2, 8\]"),
        (
            lambda: tw.pack([q, random_weights("nvfp4", 9, 32, "cpu")]),
            r"q\[1\].*\[9, 32\].*\[8, 32\]",
        ),
        (lambda: tw.pack([q], out=p), "1 experts.*2"),
        (lambda: tw.pack([q] * 1025), "1025.*1024"),
    ]:
        with pytest.raises((ValueError, TypeError), match=words):
            call()
