"""The masked layout of `grouped_linear`: x is [E, capacity, K], with a count for each expert."""

import torch

from . import _views
from ._packed import Packed, check_packed
from ._quantized import Quantized


def check(
    x: object, w: Packed, offsets: object, counts: object, out: object, out_format: str | None
) -> None:
    """Reads only types and shapes, so it can be traced."""
    if offsets is not None:
        raise ValueError("offsets and counts are given, but only one may be")
    if out_format is not None or isinstance(out, Quantized):
        raise ValueError("counts is given, but a quantized result needs offsets")
    check_packed("w", w)
    if not (experts := w._facts.experts):
        raise ValueError("w has 0 experts, but counts are given: pack a list")
    if not isinstance(counts, torch.Tensor):
        raise TypeError(f"counts is a {type(counts).__name__}, but must be a torch.Tensor")
    if counts.dtype is not torch.int32:
        raise TypeError(f"counts has dtype {counts.dtype}, but must have torch.int32")
    if counts.shape != (experts,):
        raise ValueError(f"counts has shape {list(counts.shape)}, but must have [{experts}]")
    if not isinstance(x, torch.Tensor):
        raise TypeError(f"x is a {type(x).__name__}, but with counts must be a torch.Tensor")
    if x.dim() != 3 or x.shape[0] != experts:
        raise ValueError(
            f"x has shape {list(x.shape)}, but with counts must have [{experts}, capacity, K]"
        )
    _views.check_same_device("counts", counts, "x", x)
