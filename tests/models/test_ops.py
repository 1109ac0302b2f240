"""The registered ops, and plain calls under torch.compile."""

import copy

import pytest
import torch
from models.support import routing, weights
from torch.utils._python_dispatch import TorchDispatchMode

import tilewright as tw
from gemm import oracle
from gemm.oracle import randn


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def compiled(function, backend="aot_eager", **options):
    return torch.compile(function, fullgraph=True, backend=backend, **options)


def tensors(result):
    if isinstance(result, tw.Quantized):
        return [result.codes.view(torch.uint8), result.dequantize()]
    return [t for part in result for t in tensors(part)] if isinstance(result, tuple) else [result]


def assert_same(a, b):
    for first, second in zip(tensors(a), tensors(b), strict=True):
        assert first.dtype == second.dtype and torch.equal(first, second)


class Layers:
    """Calls of an x of shape [M, 64], between them with every kind of argument."""

    def __init__(self, device):
        self.q = weights(96, 64, device=device)
        self.p, self.bias = tw.pack(self.q), randn(96, device=device)
        self.q.input_scale = torch.tensor(0.01, device=device)
        self.calibrated = tw.pack(self.q, activations="nvfp4")
        self.down = tw.pack(weights(64, 96, format="mxfp4", device=device))
        self.stack = weights(3, 128, 64, format="mxfp4", device=device)
        self.experts, self.biases = tw.pack(self.stack), randn(3, 128, device=device)
        self.expert_down = tw.pack(weights(3, 64, 64, device=device), activations="fp8")
        self.offsets = torch.tensor([0, 2, 2, 5], dtype=torch.int32, device=device)
        self.routing = routing(40, experts=3, device=device)

    def plain(self, x):
        return tw.linear(x, self.p)

    def epilogue(self, x):
        gated = tw.linear(x[None], self.p, self.bias, activation=tw.SwiGLU(alpha=1.5))
        return gated, tw.linear(
            tw.linear(x, self.calibrated, activation="GELU"), self.down, residual=x
        )

    def wide(self, x):
        return tw.linear(x.float() / 3, self.p, self.bias, activation="silu")

    def quantized(self, x):
        hidden = tw.linear(x, self.p, out_format="MXFP8", batch_invariant=True)
        return hidden, tw.linear(hidden, self.down, out_dtype=torch.float32)

    def grouped(self, x):
        return tw.grouped_linear(x, self.experts, self.offsets, self.biases, activation="swiglu")

    def moe(self, x):
        ids, shares = (t[: x.shape[0]] for t in self.routing)
        return tw.moe(x, self.experts, self.expert_down, ids, shares, gate_up_bias=self.biases)

    def matmul(self, x):
        x, alpha = x.detach(), self.q.input_scale
        return (
            tw.matmul(x, self.q, alpha=alpha, beta=2, c=self.bias),
            tw.matmul([self.q, self.q], x, alpha=0.5, out_dtype=torch.float32),
            tw.matmul(x, self.stack),
            tw.matmul(x.T, x.T),
        )

    def quantize(self, x):
        return tw.matmul(tw.quantize(x.detach(), "mxfp4", rounding="rceil"), self.q)


CALLS = [name for name in vars(Layers) if not name.startswith("_")]


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, op, types, arguments=(), options=None):
        if op.namespace == "tilewright":
            self.calls.append((op, arguments))
        return op(*arguments, **(options or {}))


@pytest.mark.parametrize("name", CALLS)
def test_compiled_calls_give_the_same_bits_for_any_m(device, name):
    call = getattr(Layers(device), name)
    fast = compiled(call, dynamic=True)
    for m, stance in [(5, "default"), (17, "fail_on_recompile"), (33, "fail_on_recompile")]:
        x = randn(m, 64, device=device, seed=m)
        with torch.compiler.set_stance(stance):
            assert_same(fast(x), call(x))


def test_a_plain_eager_call_is_no_op():
    layers, x = Layers("cpu"), randn(7, 64)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        for name in CALLS:
            getattr(layers, name)(x)
        layers.plain(x.requires_grad_())
    names = [event.name for event in profile.events() if event.cpu_parent is None]
    # With a gradient it is a node of autograd, whose name has no "::".
    assert [name for name in names if "tilewright" in name] == ["tilewright_linear"]


def test_opcheck(device):
    layers, x = Layers(device), randn(7, 64, device=device).requires_grad_()
    with Recorder() as recorder:
        results = [getattr(layers, name)(x) for name in CALLS]
        results[0].sum().backward()
        layers.q.dequantize()
    names = {op._opname for op, _ in recorder.calls}
    products = {"linear", "linear_quantized", "dequantized_product", "matmul", "moe"}
    assert names == {*products, "quantize", "dequantize"}
    for op, arguments in recorder.calls:
        arguments = [a.detach() if isinstance(a, torch.Tensor) else a for a in arguments]
        if op._opname in ("linear", "moe") and arguments[0].dtype == x.dtype:
            arguments[0].requires_grad_()
        torch.library.opcheck(op, tuple(arguments))


@oracle.float_formats
def test_quantized_results_have_the_shapes_that_the_compiler_expects(format):
    p, x = tw.pack(weights(160, 32)), randn(130, 32)

    def call(x):
        q = tw.linear(x, p, out_format=format)
        return q, [t.shape for t in (q.codes, q.scales, q.global_scale)]

    (q, shapes), (expected, real) = compiled(call, "eager")(x), call(x)
    oracle.assert_same_bits(q, expected)
    assert shapes == real


def test_out_is_filled():
    layers, x = Layers("cpu"), randn(5, 64)

    def call(x, y, q, z):
        tw.linear(x, layers.p, residual=y, out=y)
        tw.linear(x, layers.p, out=q)
        tw.matmul(x, layers.q, beta=1.0, c=z, out=z)

    first, second = (
        (randn(5, 96), weights(5, 96, format="mxfp4"), randn(5, 96).float()) for _ in range(2)
    )
    compiled(call)(x, *first)
    call(x, *second)
    assert_same(first, second)


def test_compiled_code_follows_its_weights():
    x, call = randn(4, 64), compiled(lambda x, p: tw.linear(x, p))
    for q in (weights(32, 64), weights(48, 64, format="mxfp4"), weights(32, 64, format="fp8")):
        p = tw.pack(q)
        oracle.assert_product(call(x, p), x, oracle.values(q))
    q = weights(32, 64, format="fp8", seed=1)
    oracle.assert_product(call(x, tw.pack(q, out=p)), x, oracle.values(q))


def test_errors_keep_their_words():
    p = tw.pack(weights(32, 64))
    with pytest.raises(ValueError, match=r"x has K = 48.*64"):
        compiled(lambda x: tw.linear(x, p))(randn(4, 48))
    with pytest.raises(TypeError, match=r"bias is a list"):
        tw.linear(randn(4, 64).requires_grad_(), p, [1.0])


def test_export():
    layer, x = tw.nn.Linear(weights(32, 64), randn(32)), randn(4, 64)
    program = torch.export.export(layer, (x,), dynamic_shapes=({0: torch.export.Dim("m")},))
    assert torch.equal(program.module()(randn(9, 64)), layer(randn(9, 64)))


def test_inductor(device):
    layers = Layers(device)

    def call(x):
        return layers.epilogue(x), layers.quantized(x), layers.moe(x), layers.matmul(x)

    fast = compiled(call, "inductor", mode="reduce-overhead" if device == "cuda" else None)
    for seed in range(4):
        x = randn(6, 64, device=device, seed=seed)
        assert_same(fast(x), call(x))


@pytest.mark.parametrize("origin", ["pack", "deepcopy", "data"])
def test_cuda_graphs_would_copy_only_x_before_a_replay(origin):
    from torch._dynamo.backends.common import aot_autograd

    p, copied = tw.pack(weights(96, 64)), []
    if origin == "deepcopy":
        p = copy.deepcopy(p)
    elif origin == "data":
        p.data = p.data.clone()

    def note(graph, inputs):
        static = torch._guards.TracingContext.get().fw_metadata.static_input_indices
        copied.extend(t.shape for index, t in enumerate(inputs) if index not in static)
        return graph

    compiled(lambda x: tw.linear(x, p), aot_autograd(fw_compiler=note))(randn(5, 64))
    assert copied == [(5, 64)]
