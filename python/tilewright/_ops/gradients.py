"""Gradients through frozen packed weights. Quantizing x counts as the identity."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor

from .._epilogue import GELU, GELU_TANH, SILU, RawActivation
from .._packed import Packed
from .arguments import join_packed

# Weights dequantized at a time: 64 MiB in fp32.
SLAB_ELEMENTS = 2**24


def _multiply(grad: Tensor, w: Packed, out: Tensor) -> None:
    """out = grad @ w. Slabs run along K, so each element is still one sum with one rounding."""
    q = w.unpack()
    (n, k), multiple = q.shape, q._format.cut_multiples[1]
    width = max(SLAB_ELEMENTS // max(n, 1) // multiple, 1) * multiple
    for start in range(0, k, width):
        slab = q._narrow(-1, start, min(start + width, k)).dequantize()
        out[:, start : start + width] = grad @ slab.to(grad.dtype)


def _expert(w: Packed, index: int) -> Packed:
    format, n, k, activations, experts, *rest = w._facts
    return join_packed(w.data.view(experts, -1)[index], (format, n, k, activations, 0, *rest))


def settled(offsets: Tensor, rows: int) -> Tensor:
    """As the kernels read them."""
    return offsets.clamp(0, rows).cummax(0).values


@torch.library.custom_op(
    "tilewright::linear_backward", mutates_args=(), tags=(torch.Tag.cudagraph_unsafe,)
)
def input_gradient(
    grad: Tensor, data: Tensor, facts: Sequence[int], offsets: Tensor | None
) -> Tensor:
    w = join_packed(data, facts)
    out = grad.new_zeros((len(grad), w.shape[-1]))
    if offsets is None:
        _multiply(grad, w, out)
        return out
    for expert, (start, stop) in enumerate(
        itertools.pairwise(settled(offsets, len(grad)).tolist())
    ):
        if stop > start:
            _multiply(grad[start:stop], _expert(w, expert), out[start:stop])
    return out


@input_gradient.register_fake
def _(grad: Tensor, data: Tensor, facts: Sequence[int], offsets: Tensor | None) -> Tensor:
    return grad.new_empty((grad.shape[0], facts[2]))


def bias_gradient(grad: Tensor, bias: Tensor, offsets: Tensor | None) -> Tensor:
    grad = grad.float()
    if offsets is None:
        return grad.sum(0).to(bias.dtype)
    bounds = settled(offsets, grad.shape[0])[:, None]
    rows = torch.arange(grad.shape[0], device=grad.device)
    sums = ((bounds[:-1] <= rows) & (rows < bounds[1:])).float() @ grad
    return (sums if bias.dim() == 2 else sums.sum(0)).to(bias.dtype)


def activation_gradient(grad: Tensor, sums: Tensor, activation: RawActivation) -> Tensor:
    """With respect to the activation's fp32 input, `sums`."""
    kind, interleaved, alpha, offset, limit = activation
    grad = grad.float()
    if kind in (GELU, GELU_TANH):
        approximate = "none" if kind == GELU else "tanh"
        result: Tensor = torch.ops.aten.gelu_backward(grad, sums, approximate=approximate)
        return result
    if kind == SILU:
        return grad * _swish_slope(sums, 1.0)
    axis = -1 if interleaved else -2
    half = sums.shape[-1] // 2
    gate, up = sums.unflatten(-1, (half, 2) if interleaved else (2, half)).unbind(axis)
    g, u = gate.clamp(max=limit), up.clamp(-limit, limit) + offset
    by_gate = grad * u * _swish_slope(g, alpha) * (gate <= limit)
    by_up = grad * g * torch.sigmoid(alpha * g) * (up.abs() <= limit)
    return torch.stack([by_gate, by_up], axis).flatten(-2)


def _swish_slope(x: Tensor, alpha: float) -> Tensor:
    s = torch.sigmoid(alpha * x)
    return s * (1 + alpha * x * (1 - s))
