"""A whole mixture-of-experts layer."""

import pytest
import torch
from torch.nn.functional import gelu, silu

import tilewright as tw
from gemm import oracle
from gemm.oracle import each_dtype, randn, random_weights


def gpt_oss(sums):
    gate, up = sums[..., 0::2].clamp(max=7), sums[..., 1::2].clamp(-7, 7)
    return gate * torch.sigmoid(1.702 * gate) * (up + 1)


def halves(sums):
    gate, up = sums.chunk(2, dim=-1)
    return silu(gate) * up


ACTIVATIONS = {
    "swiglu": ("swiglu", halves, 2),
    "gpt_oss": (tw.SwiGLU.gpt_oss(), gpt_oss, 2),
    "gelu": ("gelu", gelu, 1),
    "silu": ("silu", silu, 1),
    "relu2": ("relu2", lambda sums: sums.relu().square(), 1),
    "geglu": ("geglu", lambda sums: gelu(sums.chunk(2, dim=-1)[0]) * sums.chunk(2, dim=-1)[1], 2),
    "none": (None, lambda sums: sums, 1),
}


class Layer:
    def __init__(self, device, format="mxfp4", kind="gpt_oss", sizes=(5, 96, 64, 70), **packing):
        experts, width, inner, outer = sizes
        self.activation, self.function, parts = ACTIVATIONS[kind]
        self.stacks = [
            [random_weights(format, n, k, device, seed=e + n) for e in range(experts)]
            for n, k in ((parts * inner, width), (outer, inner))
        ]
        self.packs = [tw.pack(stack, **packing) for stack in self.stacks]
        self.biases = [randn(*p.shape[:2], device=device, seed=1) / 4 for p in self.packs]

    def __call__(self, x, ids, weights, **options):
        biases = dict(zip(("gate_up_bias", "down_bias"), self.biases, strict=True))
        return tw.moe(x, *self.packs, ids, weights, activation=self.activation, **biases, **options)

    def exact(self, x, ids, weights):
        """float64, with no sorting: every expert sees every token."""
        y = 0
        for e, (first, second) in enumerate(zip(*self.stacks, strict=True)):
            hidden = self.function(x.double() @ oracle.values(first).T + self.biases[0][e])
            result = hidden @ oracle.values(second).T + self.biases[1][e]
            y += result * torch.where(ids == e, weights.double(), 0).sum(-1, keepdim=True)
        return y

    def by_steps(self, x, ids, weights):
        """The same products, between torch's own sort and sum."""
        experts, top = len(self.stacks[0]), ids.shape[1]
        valid = (ids >= 0) & (ids < experts)
        buckets, order = torch.where(valid, ids, experts).flatten().long().sort(stable=True)
        offsets = torch.searchsorted(buckets, torch.arange(experts + 1, device=x.device)).int()
        rows = x[order // top] * (buckets < experts)[:, None]
        for p, bias, kind in zip(self.packs, self.biases, (self.activation, None), strict=True):
            rows = tw.grouped_linear(rows, p, offsets, bias, activation=kind)
        results = rows[order.argsort()].view(*ids.shape, -1).double()
        y = torch.zeros_like(results[:, 0], dtype=torch.float32)
        for j in range(top):  # float64 holds a product exactly, as a fused multiply-add does
            y = (y + torch.where(valid, weights, 0)[:, j, None].double() * results[:, j]).float()
        return y


def routing(tokens, top, experts, device, seed=0):
    """Uneven, with repeats and -1, and nothing for expert 1."""
    draw = torch.Generator().manual_seed(seed)
    ids = (torch.rand(tokens, top, generator=draw) ** 2 * (experts + 1)).long()
    ids[(ids == experts) | (ids == 1)] = -1
    return ids.to(device), torch.rand(tokens, top, generator=draw).to(device)


def assert_near(y, exact, roundings):
    assert y.shape == exact.shape
    assert ((y - exact).norm(dim=-1) <= roundings * exact.norm(dim=-1)).all()


@each_dtype
@pytest.mark.parametrize("kind", ACTIVATIONS)
def test_each_activation_against_float64(device, kind, dtype):
    layer, x = Layer(device, kind=kind), randn(37, 96, device=device, dtype=dtype) * 8
    ids, weights = routing(37, 3, 5, device)
    y = layer(x, ids, weights)
    assert y.dtype == dtype
    # The hidden values, each expert's result and the sum are each rounded.
    assert_near(y, layer.exact(x, ids, weights), 3 * torch.finfo(dtype).eps / 2)


@pytest.mark.parametrize(
    ("format", "activations"),
    [(format, activations) for format in oracle.SPECS for activations in (None, "fp8")]
    + [("nvfp4", "nvfp4"), ("mxfp4", "mxfp4"), ("mxfp4", "mxfp8"), ("int8_row", "int8")],
)
def test_each_format_gives_the_bits_of_its_steps(device, format, activations):
    layer, x = Layer(device, format, activations=activations), randn(50, 96, device=device)
    ids, weights = routing(50, 6, 5, device)
    y = layer(x, ids, weights, out_dtype=torch.float32)
    assert torch.equal(y, layer.by_steps(x, ids, weights))


@pytest.mark.parametrize(
    ("tokens", "top", "experts"), [(1, 1, 1), (3, 9, 40), (700, 8, 1024), (40000, 4, 33)]
)
def test_many_tokens_and_experts(device, tokens, top, experts):
    layer = Layer(device, sizes=(experts, 32, 32, 8))
    x, (ids, weights) = randn(tokens, 32, device=device), routing(tokens, top, experts, device)
    y = layer(x, ids.int(), weights.bfloat16())
    assert torch.equal(y, layer.by_steps(x, ids, weights.bfloat16()).bfloat16())


def test_ids_out_of_range_are_skipped_whatever_their_weight(device):
    layer, x = Layer(device), randn(4, 96, device=device)
    bad = [[-1, 2, 5], [-(2**63), 2**63 - 1, -2], [2**32 + 1, 0, 1024], [4, 4, -(2**32)]]
    ids = torch.tensor(bad, device=device)
    weights = torch.where((ids >= 0) & (ids < 5), 0.5, torch.nan)
    x[1] = torch.nan
    y = layer(x, ids, weights)
    assert not y[1].any()
    assert_near(y, layer.exact(x.nan_to_num(), ids, weights), 3 * 2**-8)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32], ids=str)
@pytest.mark.parametrize("is_traced", [False, True])
def test_unsigned_ids(device, dtype, is_traced):
    layer, x = Layer(device), randn(2, 96, device=device, dtype=dtype).requires_grad_(is_traced)
    ids = torch.tensor([[4, 2**32 - 1, 0], [2**31, 5, 2**31 + 2]], device=device)
    weights = torch.full(ids.shape, 0.5, device=device)
    y = layer(x, ids.to(torch.uint32), weights)
    assert y[0].any() and torch.equal(y, layer(x, ids, weights))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32], ids=str)
@pytest.mark.parametrize("width", [96, 77])
def test_weights_on_the_input(device, dtype, width):
    layer = Layer(device, "bf16", sizes=(5, width, 64, 70))
    x, (ids, weights) = randn(37, width, device=device, dtype=dtype), routing(37, 3, 5, device)
    weights = torch.where(ids < 0, torch.nan, 4 * weights - 2).T.contiguous().T
    y = layer(x, ids, weights, weights_on_input=True, out_dtype=torch.float32)
    ones, exact, by_steps = torch.ones(37, 1, device=device), 0, 0
    for own, weight in zip(ids.split(1, 1), weights.nan_to_num().split(1, 1), strict=True):
        exact += layer.exact(x.double() * weight, own, ones)
        by_steps += layer((x * weight).to(dtype), own, ones, out_dtype=torch.float32)
    assert_near(y, exact, 3 * max(torch.finfo(dtype).eps / 2, 2**-20))
    torch.testing.assert_close(y, by_steps)


@pytest.mark.parametrize("tokens", [(0,), (2, 0), (), (2, 3)])
@pytest.mark.parametrize("top", [0, 2])
def test_leading_dimensions_and_nothing_to_do(device, tokens, top):
    layer, x = Layer(device), randn(*tokens, 96, device=device)
    ids = torch.full((*tokens, top), 3, device=device)
    weights = torch.ones_like(ids, dtype=torch.float16)
    assert_near(layer(x, ids, weights), layer.exact(x, ids, weights), 3 * 2**-8)


def test_any_strides_and_ragged_widths(device):
    layer = Layer(device, "bf16", "swiglu", (3, 77, 21, 77))
    x, (ids, weights) = randn(20, 77, device=device), routing(20, 2, 3, device)
    expected = layer(x, ids, weights)
    assert_near(expected, layer.exact(x, ids, weights), 3 * 2**-8)

    def framed(t):
        frame = t.new_full((len(t) + 2, t.shape[1] + 3), 7)
        frame[1:-1, 1:-2] = t
        return frame

    for change in (lambda t: t.T.contiguous().T, lambda t: framed(t)[1:-1, 1:-2]):
        assert torch.equal(layer(*map(change, (x, ids, weights))), expected)
    frame = framed(x)
    assert layer(frame[1:-1, 1:-2], ids, weights, out=frame[1:-1, 1:-2])._base is frame
    assert torch.equal(frame, framed(expected))


@pytest.mark.parametrize("inner", [0, 8, 21, 4200])
def test_halves_are_rounded_and_then_gated(device, inner):
    """With down as the identity, y is the hidden values."""
    gate = tw.SwiGLU(alpha=1.5, offset=0.5, limit=2)
    gate_up = tw.pack([tw.quantize(randn(2 * inner, 32, device=device) / 4, "bf16")])
    down = tw.pack([tw.quantize(torch.eye(inner, device=device), "bf16")])
    x, ids = randn(9, 32, device=device), torch.zeros(9, 1, dtype=torch.int32, device=device)
    y = tw.moe(x, gate_up, down, ids, ids + 1.0, activation=gate)
    sums = tw.grouped_linear(x, gate_up, ids.new_tensor([0, 9])).double()
    g, u = sums[:, :inner].clamp(max=2), sums[:, inner:].clamp(-2, 2)
    torch.testing.assert_close(y.double(), g * (1.5 * g).sigmoid() * (u + 0.5), rtol=2**-8, atol=0)


@pytest.mark.parametrize("activations", [None, "fp8"])
def test_batch_invariant_rows_do_not_depend_on_the_others(device, activations):
    layer = Layer(device, "nvfp4", sizes=(4, 1024, 256, 128), activations=activations)
    x, (ids, weights) = randn(300, 1024, device=device), routing(300, 2, 4, device)
    y = layer(x, ids, weights, batch_invariant=True)
    for rows in (slice(7, 8), slice(100, 140)):
        assert torch.equal(layer(x[rows], ids[rows], weights[rows], batch_invariant=True), y[rows])


def test_calibrated_input_scales_are_used(device):
    layer, x = Layer(device, "nvfp4", activations="nvfp4"), randn(9, 96, device=device)
    ids, weights = routing(9, 2, 5, device)
    dynamic = layer(x, ids, weights)
    for stack, scale in zip(layer.stacks, (0.003, 0.0007), strict=True):
        for q in stack:
            q.input_scale = torch.tensor(scale, device=device)
    layer.packs = [tw.pack(stack, activations="nvfp4") for stack in layer.stacks]
    y = layer(x, ids, weights)
    assert torch.equal(y, layer.by_steps(x, ids, weights).bfloat16())
    assert not torch.equal(y, dynamic)


@pytest.mark.gpu
@pytest.mark.parametrize("activations", [None, "fp8"])
@pytest.mark.parametrize("tokens", [16, 3000])
def test_routing_changes_between_replays(activations, tokens):
    layer = Layer("cuda", "nvfp4", sizes=(16, 512, 256, 512), activations=activations)
    x, (ids, weights) = randn(tokens, 512, device="cuda"), routing(tokens, 4, 16, "cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = layer(layer(x, ids, weights), ids, weights)
    for seed in range(1, 6):
        ids.copy_(routing(tokens, 4, 16, "cuda", seed)[0])
        graph.replay()
        hidden = layer.by_steps(x, ids, weights).bfloat16()
        assert torch.equal(y, layer.by_steps(hidden, ids, weights).bfloat16())


def test_arguments_that_are_refused():
    (gate_up, down), x = Layer("cpu").packs, randn(4, 96)
    ids, weights = routing(4, 2, 5, "cpu")
    given = {"x": x, "gate_up": gate_up, "down": down, "expert_ids": ids, "expert_weights": weights}
    q = random_weights("mxfp4", 70, 64, "cpu")
    for change, words in [
        ({"x": x.double()}, "x has dtype torch.float64"),
        ({"x": x[:, :64]}, "K = 64.*gate_up has K = 96"),
        ({"down": q}, "down is a Quantized"),
        ({"down": tw.pack(q)}, "down has 0 experts.*pack a list"),
        ({"down": tw.pack([q, q])}, "down has 2 experts, but gate_up has 5"),
        ({"activation": "gelu"}, "N = 128.*K = 64.*needs N = K"),
        ({"activation": tw.SwiGLU(limit=0)}, "limit 0"),
        ({"expert_ids": weights, "expert_weights": ids}, "expert_ids has dtype torch.float32"),
        ({"expert_ids": ids[:3]}, r"\[3, 2\], but must have \[4, top_k\]"),
        ({"expert_weights": weights[:, :1]}, r"expert_weights.*\[4, 1\].*\[4, 2\]"),
        ({"down_bias": randn(5, 128)}, r"down_bias.*\[5, 128\].*\[5, 70\]"),
        ({"out": randn(4, 96)}, r"out.*\[4, 96\].*\[4, 70\]"),
        ({"out": randn(1, 70).expand(4, 70)}, "overlap"),
        ({"out": randn(4, 70), "out_dtype": torch.float32}, "only one"),
        ({"out_dtype": torch.float64}, "out_dtype is torch.float64"),
        ({"fast_accumulation": True}, "fast_accumulation"),
    ]:
        with pytest.raises((ValueError, TypeError), match=words):
            tw.moe(**{**given, **change})
