"""Gradients, against torch's own on the oracle's weights in float64."""

import pytest
import torch
from models import support
from models.support import activate, assert_gradients, leaves, values, weights

import tilewright as tw
from gemm import oracle
from gemm.oracle import randn
from tilewright._ops import product_op

GATES = ["swiglu", tw.SwiGLU(interleaved=True, alpha=1.702, offset=1.0, limit=1.0)]
GATES += [
    tw.SwiGLU(limit=0.5, limits_output=True),
    tw.GeGLU(),
    tw.GeGLU(interleaved=True, approximate=True),
]


@oracle.all_formats
def test_every_format_in_several_slabs(device, format, monkeypatch):
    monkeypatch.setattr(product_op, "SLAB_ELEMENTS", 130 * 128)
    q = oracle.random_weights(format, 130, 288, device)
    (x,), (exact,) = leaves(randn(2, 3, 288, device=device))
    assert_gradients(tw.linear(x, tw.pack(q)), [x], exact @ values(q).T, [exact], 2)


@pytest.mark.parametrize("activation", [None, "gelu", "gelu_tanh", "silu", "relu", "relu2", *GATES])
@oracle.each_dtype
def test_epilogues(device, activation, dtype):
    q, n = weights(96, 64, device=device), 48 if activation in GATES else 96
    shapes = [(2, 5, 64), (96,), (2, 5, n)]
    inputs, exact = leaves(*(randn(*s, device=device, dtype=dtype, seed=s[-1]) for s in shapes))
    y = tw.linear(inputs[0], tw.pack(q), inputs[1], activation=activation, residual=inputs[2])
    expected = activate(exact[0] @ values(q).T + exact[1], activation) + exact[2]
    assert_gradients(y, inputs, expected, exact, 3)


@oracle.all_formats
@pytest.mark.parametrize("activations", [None, "fp8"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
def test_the_gradient_of_each_output_is_its_row(device, format, activations, dtype, monkeypatch):
    monkeypatch.setattr(product_op, "SLAB_ELEMENTS", 130 * 128)
    q = oracle.random_weights(format, 130, 288 if oracle.BLOCK[format] > 1 else 291, device)
    x = torch.zeros(130, q.shape[1], device=device, dtype=dtype, requires_grad=True)
    y = tw.linear(x, tw.pack(q, activations=activations))
    y.backward(torch.eye(130, device=device, dtype=dtype))
    torch.testing.assert_close(x.grad, values(q).to(dtype))


@pytest.mark.parametrize("wanted", [0, 1])
def test_x_or_the_norms_weight_alone(device, wanted):
    q, given = (
        weights(96, 64, device=device),
        [randn(5, 64, device=device), randn(64, device=device)],
    )
    exact = [t.double() for t in given]
    inputs = [[tensors[wanted].requires_grad_()] for tensors in (given, exact)]
    y = tw.linear(given[0], tw.pack(q), norm=tw.RMSNorm(given[1]))
    expected = torch.nn.functional.rms_norm(exact[0], [64], exact[1], 1e-6) @ values(q).T
    assert_gradients(y, inputs[0], expected, inputs[1], 3)


@pytest.mark.gpu
def test_a_backward_pass_can_be_captured():
    q = weights(96, 64, device="cuda")
    p, x = tw.pack(q), randn(5, 64, device="cuda")

    def step():
        leaf = x.detach().requires_grad_()
        return torch.autograd.grad(tw.linear(leaf, p).float().square().sum() / 2, leaf)[0]

    step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        found = step()
    x.copy_(randn(5, 64, device="cuda", seed=1))
    graph.replay()
    support.assert_near(found, x.double() @ values(q).T @ values(q), 3)


@pytest.mark.parametrize("backend", [None, "aot_eager"])
@pytest.mark.parametrize("wanted", [(0,), (1,), (0, 1)])
def test_norm(device, backend, wanted):
    q = weights(96, 64, device=device)
    p, plain = tw.pack(q), [randn(2, 5, 64, device=device), randn(64, device=device, seed=1)]
    inputs, exact = leaves(*plain)

    def call(x, weight):
        return tw.linear(x, p, norm=tw.RMSNorm(weight, eps=0.5))

    given = [inputs[i] if i in wanted else plain[i] for i in range(2)]
    y = (torch.compile(call, fullgraph=True, backend=backend) if backend else call)(*given)
    expected = torch.nn.functional.rms_norm(exact[0], [64], exact[1], 0.5) @ values(q).T
    assert_gradients(y, [inputs[i] for i in wanted], expected, [exact[i] for i in wanted], 3)


def test_quantizing_x_counts_as_the_identity(device):
    q = weights(96, 64, device=device)
    (x,), (exact,) = leaves(randn(5, 64, device=device))
    y = tw.linear(x, tw.pack(q, activations="fp8"), out_dtype=torch.float32)
    assert_gradients(y, [x], exact @ values(q).T, [exact], 3)


@pytest.mark.parametrize("bias_shape", [(32,), (4, 32)])
def test_experts_with_wild_offsets(device, bias_shape):
    q = weights(4, 32, 64, device=device)
    offsets = torch.tensor([1, 4, 2, 6, 8], dtype=torch.int32, device=device)
    experts = torch.tensor([-1, 0, 0, 0, 2, 2, 3, 3, -1], device=device)
    inputs, exact = leaves(randn(9, 64, device=device), randn(*bias_shape, device=device))
    y = tw.grouped_linear(inputs[0], tw.pack(q), offsets, inputs[1], activation="silu")
    sums = (
        torch.einsum("mk,mnk->mn", exact[0], values(q)[experts]) + exact[1].expand(4, 32)[experts]
    )
    assert_gradients(y, inputs, activate(sums, "silu") * (experts >= 0)[:, None], exact, 3)


@pytest.mark.parametrize(("activation", "backend"), [(GATES[0], "aot_eager"), (GATES[1], None)])
def test_moe(device, activation, backend):
    first, second = weights(4, 64, 48, device=device), weights(4, 48, 32, device=device, seed=1)
    packed = tw.pack(first), tw.pack(second)
    ids, shares = support.routing(3, 5, experts=4, device=device)
    shares[ids < 0] = torch.nan
    plain = (randn(*s, device=device, seed=s[-1]) for s in [(3, 5, 48), (4, 64), (48,)])
    inputs, exact = leaves(shares, *plain)

    def call(shares, x, a, b):
        return tw.moe(x, *packed, ids, shares, activation=activation, gate_up_bias=a, down_bias=b)

    y = (torch.compile(call, fullgraph=True, backend=backend) if backend else call)(*inputs)
    expected = support.moe(
        exact[1], values(first), values(second), ids, exact[0], activation, *exact[2:]
    )
    assert_gradients(y, inputs, expected, exact, 4)


@pytest.mark.parametrize("backend", [None, "aot_eager"])
def test_lora_trains_below_frozen_layers(device, backend):
    first, second = (tw.nn.Linear(weights(64, 64, device=device, seed=s)) for s in range(2))
    x, before = randn(128, 64, device=device).float(), second.weight.data.clone()
    down, up = (randn(*s, device=device, seed=s[0]).float() / 8 for s in [(64, 2), (2, 64)])

    def model(down, up):
        return second(torch.tanh(first(x) + x @ down @ up))

    target = model(down, up)
    adapter = [(randn(64, 4, device=device, seed=5).float() / 8), x.new_zeros(4, 64)]
    optimizer = torch.optim.Adam([t.requires_grad_() for t in adapter], lr=0.02)
    step, losses = torch.compile(model, fullgraph=True, backend=backend) if backend else model, []
    for _ in range(100):
        optimizer.zero_grad()
        loss = (step(*adapter) - target).square().mean()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < losses[0] / 50
    assert torch.equal(second.weight.data, before)


@pytest.mark.gpu
def test_backward_holds_no_dequantized_copy():
    q = oracle.random_weights("nvfp4", 8192, 28672, "cuda")
    y = tw.linear(randn(16, 28672, device="cuda").requires_grad_(), tw.pack(q))
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    y.sum().backward()
    assert torch.cuda.max_memory_allocated() - before < 0.7 * q.shape.numel() * 2


@pytest.mark.gpu
def test_the_backward_pass_of_experts_can_be_captured(monkeypatch):
    if torch.cuda.get_device_capability()[0] not in (9, 10):
        pytest.skip("torch's grouped product waits for the stream on this GPU")
    monkeypatch.setattr(product_op, "SLAB_ELEMENTS", 3 * 96 * 128)
    parts = [oracle.random_weights("nvfp4", 96, 288, "cuda", seed=e) for e in range(3)]
    p, x, grad = tw.pack(parts), randn(40, 288, device="cuda"), randn(40, 96, device="cuda")
    offsets = torch.tensor([0, 10, 20, 40], device="cuda", dtype=torch.int32)

    def step():
        leaf = x.detach().requires_grad_()
        return torch.autograd.grad(tw.grouped_linear(leaf, p, offsets), leaf, grad)[0]

    step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        found = step()
    offsets.copy_(torch.tensor([2, 19, 19, 35]))
    graph.replay()
    expected = torch.zeros_like(x, dtype=torch.float64)
    for q, rows in ((parts[0], slice(2, 19)), (parts[2], slice(19, 35))):
        expected[rows] = grad[rows].double() @ values(q).bfloat16().double()
    torch.testing.assert_close(found, expected.bfloat16())
