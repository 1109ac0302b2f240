"""The main job."""

import math
from typing import Any, NoReturn

import torch

from . import _views
from ._core import gemm
from ._formats import config_name
from ._packed import Packed, check_packed


def linear(
    x: torch.Tensor,
    w: Packed,
    bias: torch.Tensor | None = None,
    *,
    out: torch.Tensor | None = None,
    config: str | None = None,
) -> torch.Tensor:
    """x @ w.T + bias, in x's dtype, with the exact weights and fp32 sums.

    x is [..., K], bf16 or fp16. bias is [N], in x's dtype or float32. `config` forces one of the
    candidates that `explain` lists.
    """
    rows = as_rows(x, w)
    shape = (*x.shape[:-1], w._facts[1])
    if bias is not None:
        _views.check_tensor("bias", bias, (x.dtype, torch.float32))
        if bias.shape != shape[-1:]:
            raise ValueError(f"bias has shape {list(bias.shape)}, but must have [{shape[-1]}]")
    y = x.new_empty(shape) if out is None else _checked_out(out, x, shape)

    call = (
        _views.matrix(rows),
        w._raw(),
        _views.matrix(y if len(shape) == 2 else _viewed_as_rows(y, len(rows))),
        None if bias is None else _views.vector(bias),
        config_name(config),
        0 if x.is_cuda else torch.get_num_threads(),
        _views.stream(x),
    )
    if needed := gemm.linear(*call, 0, 0):
        workspace = x.new_empty(needed, dtype=torch.uint8)
        gemm.linear(*call, workspace.data_ptr(), needed)
    if out is None and (x.requires_grad or (bias is not None and bias.requires_grad)):
        y = _NoGradient.apply(y, x, bias)  # type: ignore[no-untyped-call]
    return y


def as_rows(x: torch.Tensor, w: Packed) -> torch.Tensor:
    """x as [M, K]."""
    _views.check_tensor("x", x, _views.ACTIVATION_TYPES)
    check_packed("w", w)
    if x.dim() == 2:
        return x
    if x.dim() == 0:
        raise ValueError(f"x has shape [], but must have [..., {w.shape[1]}]")
    return x.reshape(math.prod(x.shape[:-1]), x.shape[-1])


def _checked_out(out: torch.Tensor, x: torch.Tensor, shape: tuple[int, ...]) -> torch.Tensor:
    _views.check_tensor("out", out, (x.dtype,))
    if out.shape != shape:
        raise ValueError(f"out has shape {list(out.shape)}, but must have {list(shape)}")
    return out


def _viewed_as_rows(y: torch.Tensor, rows: int) -> torch.Tensor:
    try:
        return y.view(rows, y.shape[-1])
    except RuntimeError:
        raise ValueError(
            f"out has strides {list(y.stride())}, but its rows must be evenly spaced: "
            "pass a contiguous tensor"
        ) from None


class _NoGradient(torch.autograd.Function):
    """Makes a backward pass fail, where it would otherwise skip this layer in silence."""

    @staticmethod
    def forward(context: Any, y: torch.Tensor, *inputs: torch.Tensor | None) -> torch.Tensor:
        context.mark_dirty(y)
        return y

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> NoReturn:
        raise NotImplementedError("tilewright.linear has no gradient: detach its inputs")
