"""The norm that `linear` applies to x."""

from dataclasses import KW_ONLY, dataclass

import torch

from . import _views


@dataclass(frozen=True, eq=False)
class RMSNorm:
    """x * weight / sqrt(mean(x * x) + eps) along K, in fp32, and then rounded to x's dtype."""

    weight: torch.Tensor
    _: KW_ONLY
    eps: float = 1e-6


def norm_weight(norm: RMSNorm | None) -> torch.Tensor | None:
    if norm is None:
        return None
    if not isinstance(norm, RMSNorm):
        raise TypeError(
            f"norm is a {type(norm).__name__}, but must be a tilewright.RMSNorm(weight, eps=...)"
        )
    if not isinstance(norm.eps, float | int):
        raise TypeError(f"norm's eps is {norm.eps!r}, but must be a number")
    if not isinstance(norm.weight, torch.Tensor):
        raise TypeError(
            f"norm's weight is a {type(norm.weight).__name__}, but must be a torch.Tensor"
        )
    return norm.weight


def checked_weight(norm: RMSNorm, k: int) -> torch.Tensor:
    _views.check_tensor("norm's weight", norm.weight, _views.RESULT_TYPES)
    if norm.weight.shape != (k,):
        raise ValueError(f"norm's weight has shape {list(norm.weight.shape)}, but must have [{k}]")
    return _views.aligned(norm.weight)
