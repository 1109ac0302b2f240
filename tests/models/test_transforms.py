"""Changes in place, derivatives of every kind and traces: as with torch's own ops."""

from types import SimpleNamespace

import pytest
import torch
import torch.autograd.forward_ad as forward_ad
from models import support
from models.support import activate, assert_near, values, weights
from torch import func
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing._internal.two_tensor import TwoTensor

import tilewright as tw
from gemm.oracle import randn

GATE = tw.SwiGLU(interleaved=True, alpha=1.702, offset=1.0, limit=1.0)
NAMES = ["plain", "gelu", "halves", "interleaved", "normed", "grouped", "masked", "moe", "weighed"]
each_layer = pytest.mark.parametrize("name", NAMES)


def layer(name, device="cpu", dtype=torch.float32):
    """A call, the same in torch's ops and float64, and its inputs."""
    q, stack = weights(16, 32, device=device), weights(3, 32, 32, device=device, seed=1)
    p, experts, w, ws = tw.pack(q), tw.pack(stack), values(q), values(stack)
    if name == "grouped":
        offsets = torch.tensor([1, 3, 3, 4], dtype=torch.int32, device=device)
        owners = torch.tensor([-1, 0, 0, 2, -1], device=device)
        shapes = [(5, 32), (3, 32)]

        def ours(x, bias, **options):
            return tw.grouped_linear(x, experts, offsets, bias, activation="silu", **options)

        def exact(x, bias):
            sums = torch.einsum("mk,mnk->mn", x, ws[owners]) + bias[owners]
            return activate(sums, "silu") * (owners >= 0)[:, None]
    elif name == "masked":
        counts = torch.tensor([0, 2, 1], dtype=torch.int32, device=device)
        shapes = [(3, 2, 32), (3, 32)]

        def ours(x, bias, **options):
            return tw.grouped_linear(
                x, experts, None, bias, counts=counts, activation="silu", **options
            )

        def exact(x, bias):
            is_used = torch.arange(2, device=device) < counts[:, None]
            return activate(x @ ws.mT + bias[:, None], "silu") * is_used[..., None]
    elif name == "normed":
        shapes = [(5, 32), (16,), (32,)]

        def ours(x, bias, weight, **options):
            norm = tw.RMSNorm(weight, eps=0.1)
            return tw.linear(x, p, bias, norm=norm, activation="gelu", **options)

        def exact(x, bias, weight):
            unit = x / (x.square().mean(-1, keepdim=True) + 0.1).sqrt()
            return activate((unit * weight) @ w.T + bias, "gelu")
    elif name in ("moe", "weighed"):
        second = weights(3, 32, 16, device=device, seed=2)
        down, ws2 = tw.pack(second), values(second)
        ids = support.routing(5, experts=3, device=device)[0]
        shapes = [(5, 32), (5, 2), (3, 32), (32,)]

        def ours(x, shares, a, b, **options):
            options |= {"gate_up_bias": a, "down_bias": b, "weights_on_input": name == "weighed"}
            return tw.moe(x, experts, down, ids, shares, **options)

        def exact(x, shares, a, b):
            if name == "moe":
                return support.moe(x, ws, ws2, ids, shares, "swiglu", a, b)
            pairs = zip(ids.split(1, 1), shares.split(1, 1), strict=True)
            return sum(
                support.moe(x * s, ws, ws2, own, torch.ones_like(s), "swiglu", a, b)
                for own, s in pairs
            )
    else:
        kind = {"plain": None, "gelu": "gelu", "halves": "swiglu", "interleaved": GATE}[name]
        shapes = [(5, 32), (16,), (5, 16 if name in ("plain", "gelu") else 8)]

        def ours(x, bias, residual, **options):
            return tw.linear(x, p, bias, activation=kind, residual=residual, **options)

        def exact(x, bias, residual):
            return activate(x @ w.T + bias, kind) + residual

    inputs = [randn(*s, device=device, dtype=dtype, seed=i) for i, s in enumerate(shapes)]
    return SimpleNamespace(ours=ours, exact=exact, inputs=inputs)


def squares(f):
    return lambda *inputs: f(*inputs).square().sum()


def every(inputs):
    return tuple(range(len(inputs)))


def dual(f, *inputs):
    with forward_ad.dual_level():
        y = f(*(forward_ad.make_dual(t, t.flip(0)) for t in inputs))
        return tuple(forward_ad.unpack_dual(y))


def one_tangent_at_a_time(f, *inputs):
    def along(i):
        return func.jvp(lambda t: f(*inputs[:i], t, *inputs[i + 1 :]), (inputs[i],), (inputs[i],))

    return [along(i)[1] for i in every(inputs)]


def double_backward(f, *inputs):
    inputs = [t.clone().requires_grad_() for t in inputs]
    first = torch.autograd.grad(squares(f)(*inputs), inputs, create_graph=True)
    return torch.autograd.grad(sum(g.square().sum() for g in first), inputs)


def batched(f, *inputs, count):
    """Over the last axis of the first `count` inputs."""
    stacked = [torch.stack([t, t.flip(0), 2 * t], -1) for t in inputs[:count]]
    axes = (-1,) * count + (None,) * (len(inputs) - count)
    return func.vmap(f, axes)(*stacked, *inputs[count:])


TRANSFORMS = {
    "dual": dual,
    "jvp": one_tangent_at_a_time,
    "double backward": double_backward,
    "grad": lambda f, *xs: func.grad(squares(f), every(xs))(*xs),
    "vmap of x": lambda f, *xs: batched(f, *xs, count=1),
    "vmap of all": lambda f, *xs: batched(f, *xs, count=len(xs)),
    "vmap of grad": lambda f, *xs: batched(func.grad(squares(f), 1), *xs, count=1),
    "jacrev": lambda f, *xs: func.jacrev(lambda *xs: f(*xs)[1, :3], every(xs))(*xs),
    "forward over reverse": lambda f, *xs: func.jvp(func.grad(squares(f)), xs, xs),
    "forward over forward": lambda f, *xs: func.jvp(
        lambda *ys: func.jvp(f, ys, ys)[1], xs, tuple(t.flip(0) for t in xs)
    ),
    "reverse over forward": lambda f, *xs: func.grad(squares(lambda *ys: func.jvp(f, ys, ys)[1]))(
        *xs
    ),
    "functionalize": lambda f, *xs: func.functionalize(f)(*xs),
}


def assert_all_near(found, expected, error):
    found, expected = ([r] if isinstance(r, torch.Tensor) else r for r in (found, expected))
    for a, b in zip(found, expected, strict=True):
        assert_near(a, b, error * 2**8)


@each_layer
@pytest.mark.parametrize("transform", TRANSFORMS)
def test_transforms_in_float32(device, name, transform):
    call, apply = layer(name, device), TRANSFORMS[transform]
    expected = apply(call.exact, *(t.double() for t in call.inputs))
    assert_all_near(apply(call.ours, *call.inputs), expected, 2**-17)


@each_layer
def test_tangents_in_bf16(device, name):
    call = layer(name, device, torch.bfloat16)
    found = dual(call.ours, *call.inputs)
    assert found[1].dtype == torch.bfloat16
    assert_all_near(found, dual(call.exact, *(t.double() for t in call.inputs)), 2**-6)


def test_vmap_shares_no_scale_between_members():
    x = randn(2, 3, 32) * torch.tensor([1, 1e6]).bfloat16()[:, None, None]
    for activations in (None, "nvfp4"):
        call = tw.nn.Linear(weights(16, 32), randn(16), activations=activations)
        assert torch.equal(func.vmap(call)(x), torch.stack([call(member) for member in x]))


def jit(f, inputs):
    if not hasattr(torch.jit, "trace"):
        pytest.skip("this torch has no jit.trace")
    return torch.jit.trace(f, tuple(inputs))


TRACERS = {
    "make_fx": lambda f, inputs: make_fx(f)(*inputs),
    "pre_dispatch": lambda f, inputs: make_fx(f, pre_dispatch=True)(*inputs),
    "jit": jit,
}
each_tracer = pytest.mark.parametrize("tracer", TRACERS)


@each_layer
@each_tracer
def test_traces_compute_and_differentiate(device, name, tracer):
    call = layer(name, device)
    positional = {2: lambda a, b: call.ours(a, b), 3: lambda a, b, c: call.ours(a, b, c)}
    f = positional.get(len(call.inputs), lambda a, b, c, d: call.ours(a, b, c, d))
    traced = TRACERS[tracer](f, [torch.zeros_like(t) for t in call.inputs])
    assert torch.equal(traced(*call.inputs), call.ours(*call.inputs))
    for apply in (dual, double_backward):
        expected = apply(call.exact, *(t.double() for t in call.inputs))
        assert_all_near(apply(traced, *call.inputs), expected, 2**-17)


@each_tracer
def test_traces_of_modules_quantized_tensors_and_out(tracer):
    q, stack = weights(32, 32), weights(2, 32, 32, format="fp8_row")
    module = torch.nn.Sequential(tw.nn.Linear(q, randn(32)))

    def call(x):
        out = torch.empty_like(x)
        tw.linear(tw.linear(x, module[0].weight, out_format="mxfp8"), module[0].weight, out=out)
        again = tw.quantize(out, "nvfp4")
        return tw.matmul(again, [q, q]) + tw.matmul(x, stack) + again.dequantize()

    for f in (module, call):
        traced, x = TRACERS[tracer](f, [randn(4, 32, seed=1)]), randn(4, 32)
        assert torch.equal(traced(x), f(x))


@pytest.mark.parametrize("name", ["pack", "unpack", "concat"])
@pytest.mark.parametrize("tracer", [*TRACERS, "grad"])
def test_what_cannot_be_traced_says_so(tracer, name):
    q = weights(32, 32)
    step = {
        "pack": lambda: tw.pack(q),
        "unpack": tw.pack(q).unpack,
        "concat": lambda: tw.concat([q]),
    }
    trace = TRACERS.get(tracer, lambda f, inputs: func.grad(f)(*inputs))
    with pytest.raises(RuntimeError, match=f"{name} cannot be traced"):
        trace(lambda x: (step[name](), x.sum())[1], [randn(4, 32)])


def test_quantizing_under_torch_func():
    w = randn(3, 8, 32)
    found = func.vmap(lambda w: tw.quantize(w, "nvfp4").dequantize())(w)
    assert torch.equal(found, tw.quantize(w, "nvfp4").dequantize())
    # Like torch.round's, its slope is 0.
    slope = func.grad(lambda w: (w * tw.quantize(w, "nvfp4").dequantize()).sum())(w.float())
    assert torch.equal(slope, found)


def test_a_tensor_subclass_sees_the_call():
    p, a, b = tw.pack(weights(16, 32)), randn(4, 32), randn(4, 32, seed=1)
    y = tw.linear(TwoTensor(a, b), p)
    assert torch.equal(y.a, tw.linear(a, p)) and torch.equal(y.b, tw.linear(b, p))


@pytest.mark.parametrize("backend", [None, "aot_eager"])
@pytest.mark.parametrize("name", ["matmul", "matmul to out", "out_format", "dequantized"])
def test_a_missing_derivative_raises_only_when_it_is_asked_for(name, backend):
    q = weights(32, 32)
    p = tw.pack(q)
    step = {
        "matmul": lambda x: tw.matmul(x, q),
        "matmul to out": lambda x: tw.matmul(x, q, out=torch.empty_like(x)),
        "out_format": lambda x: tw.linear(tw.linear(x, p, out_format="mxfp8"), p),
        "dequantized": lambda x: tw.linear(x, p, out_format="mxfp8").dequantize(),
    }[name]

    def call(x):
        return step(x) + x

    torch.compiler.reset()
    run = torch.compile(call, fullgraph=True, backend=backend) if backend else call
    y = run(randn(4, 32).requires_grad_())
    assert torch.equal(y, call(randn(4, 32)))
    with pytest.raises(NotImplementedError, match="no gradient"):
        y.sum().backward()
    with pytest.raises(NotImplementedError, match="no gradient"):
        dual(call, randn(4, 32))


@each_layer
def test_out_carries_derivatives_and_forgets_its_old_ones(device, name):
    call = layer(name, device)

    def into_out(*inputs):
        out = inputs[0].sum() * torch.ones_like(call.ours(*call.inputs))
        call.ours(*inputs, out=out)
        return out

    for apply in (dual, double_backward):
        expected = apply(call.exact, *(t.double() for t in call.inputs))
        assert_all_near(apply(into_out, *call.inputs), expected, 2**-17)


def test_out_may_be_the_residual_or_a_mixtures_x():
    p, x = tw.pack(tw.quantize(torch.ones(32, 32), "mxfp4")), torch.ones(1, 32).bfloat16()
    hidden = x.requires_grad_() * 1
    tw.linear(x, p, residual=hidden, out=hidden)
    assert torch.autograd.grad(hidden.sum(), x)[0].unique().tolist() == [33]

    call = layer("moe")
    (x, *others), (exact, *exact_others) = support.leaves(*call.inputs)
    hidden = x * 1
    call.ours(hidden, *others, out=hidden)
    support.assert_gradients(hidden, [x], call.exact(exact, *exact_others), [exact], 2**-9)


@pytest.mark.parametrize("name", [*NAMES, "matmul", "quantized"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_out_over_a_saved_tensor_fails_the_backward_pass(name, dtype):
    if name == "matmul":
        saved = randn(4, 4, dtype=dtype)
        write = lambda: tw.matmul(randn(4, 32), randn(4, 32), out=saved)  # noqa: E731
    elif name == "quantized":
        q = weights(4, 32, format="fp8_row")
        saved = q.scales
        write = lambda: tw.linear(randn(4, 32), tw.pack(weights(32, 32)), out=q)  # noqa: E731
    else:
        call = layer(name, dtype=dtype)
        saved = call.ours(*call.inputs)
        write = lambda: call.ours(*call.inputs, out=saved)  # noqa: E731
    loss = (torch.ones_like(saved).requires_grad_() * saved).sum()
    write()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_out_may_not_be_a_leaf_that_wants_a_gradient():
    call = layer("plain", dtype=torch.bfloat16)
    out = torch.zeros(5, 16, requires_grad=True)
    with pytest.raises(RuntimeError, match=r"leaf.*in-place"):
        call.ours(*call.inputs, out=out)
    with torch.inference_mode():
        own = torch.zeros(5, 16)
        assert call.ours(*call.inputs, out=own) is own
    with torch.no_grad():
        assert torch.equal(call.ours(*call.inputs, out=out), own)


@pytest.mark.parametrize("backend", [None, "aot_eager"])
@pytest.mark.parametrize("change", ["reload", "pack", "data", "assign", "bias"])
def test_weights_that_change_before_the_backward_pass(device, change, backend):
    ones, twos = (tw.quantize(torch.full((32, 32), v, device=device), "mxfp4") for v in (1.0, 2.0))
    module, other = (tw.nn.Linear(q, torch.zeros(32)) for q in (ones, twos))
    x = torch.ones(1, 32, dtype=torch.bfloat16, device=device, requires_grad=True)
    torch.compiler.reset()
    loss = (torch.compile(module, backend=backend) if backend else module)(x).sum()
    {
        "reload": lambda: module.load_state_dict(other.state_dict()),
        "pack": lambda: tw.pack(twos, out=module.weight),
        "data": lambda: module.weight.data.copy_(other.weight.data),
        "assign": lambda: module.load_state_dict(other.state_dict(), assign=True),
        "bias": lambda: module.bias.detach().add_(1),
    }[change]()
    if change in ("assign", "bias"):
        assert torch.autograd.grad(loss, x)[0].unique().tolist() == [32]
    else:
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()
