"""Plain torch versions of our layers, in float64, on the oracle's weights."""

import torch
import torch.nn.functional as F

import tilewright as tw
from gemm import oracle
from gemm.oracle import randn


def weights(*shape, format="nvfp4", device="cpu", seed=0):
    """Of a size that keeps sums near 1."""
    return tw.quantize(randn(*shape, device=device, seed=seed) / shape[-1] ** 0.5, format)


def values(q):
    return torch.stack([oracle.values(e) for e in q]) if len(q.shape) == 3 else oracle.values(q)


def activate(y, activation):
    if activation == "swiglu":
        activation = tw.SwiGLU()
    if isinstance(activation, tw.SwiGLU):
        gate, up = (y[..., ::2], y[..., 1::2]) if activation.interleaved else y.chunk(2, -1)
        limit = activation.limit
        gate, up = (
            gate if activation.limits_output else gate.clamp(max=limit),
            up.clamp(-limit, limit),
        )
        opened = gate * torch.sigmoid(activation.alpha * gate)
        return opened.clamp(max=limit) * (up + activation.offset)
    if isinstance(activation, tw.GeGLU):
        gate, up = (y[..., ::2], y[..., 1::2]) if activation.interleaved else y.chunk(2, -1)
        return activate(gate, "gelu_tanh" if activation.approximate else "gelu") * up
    if activation == "relu2":
        return y.relu().square()
    if activation == "gelu_tanh":
        return F.gelu(y, approximate="tanh")
    return y if activation is None else getattr(F, activation)(y)


def moe(x, gate_up, down, ids, shares, activation="swiglu", first_bias=0, second_bias=0):
    """Every expert on every token."""
    hidden = activate(torch.einsum("...k,enk->...en", x, gate_up) + first_bias, activation)
    results = torch.einsum("...ek,enk->...en", hidden, down) + second_bias
    chosen = ids[..., None] == torch.arange(len(down), device=x.device)
    return (torch.where(chosen, shares[..., None], 0).sum(-2)[..., None] * results).sum(-2)


def routing(*tokens, experts, top_k=2, device="cpu", seed=0):
    """Some ids are -1."""
    draw = torch.Generator().manual_seed(seed)
    ids = torch.randint(-1, experts, (*tokens, top_k), generator=draw)
    return ids.to(device), torch.rand(ids.shape, generator=draw).to(device)


def assert_near(actual, expected, roundings=1):
    """Within so many of bf16's roundings, in norm. One is at most 2^-8, and typically 2^-9."""
    assert actual.shape == expected.shape
    error = (actual.double() - expected.double()).norm() / expected.double().norm()
    assert error <= roundings * 2**-8, float(error)


def leaves(*tensors):
    """Two copies of each that want gradients: as it is, and in float64."""
    return (
        [t.detach().clone().requires_grad_() for t in tensors],
        [t.detach().double().requires_grad_() for t in tensors],
    )


def assert_gradients(y, inputs, exact, exact_inputs, roundings):
    grad = randn(*y.shape, device=y.device, dtype=y.dtype, seed=9)
    found = torch.autograd.grad(y, inputs, grad)
    for a, b in zip(found, torch.autograd.grad(exact, exact_inputs, grad.double()), strict=True):
        assert_near(a, b, roundings)
