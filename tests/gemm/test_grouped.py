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
    for call, words in [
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
