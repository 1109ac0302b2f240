"""Which rounding a model's weights get, and which its activations."""

import torch

from ._formats import Format, find_format
from ._quantized import Quantized, quantize


def best_rounding(format: Format) -> str | None:
    """The mode that keeps a model's outputs nearest, as bench/perplexity.py measures it."""
    return "search" if format.kind in ("nvfp4", "int4") else None


def chosen_rounding(format: Format, rounding: str | None) -> str | None:
    """The best unless one is given, which is checked now, before any weight is read."""
    if rounding is None:
        return best_rounding(format)
    quantize(torch.zeros(1, format.depth_multiple), format.name, rounding=rounding)
    return rounding


def quantize_activations(x: torch.Tensor, format: str, scale: float | None = None) -> Quantized:
    """The bits that `linear` makes of x, and `out_format` of y."""
    rounding = "floor" if find_format(format).scale_type == "ue8m0" else None
    return quantize(x, format, rounding=rounding, global_scale=scale)


def in_two_terms(x: torch.Tensor) -> torch.Tensor:
    """The values that nvfp4x2 makes of x [M, K], in fp32."""
    amax = x.abs().amax(1, keepdim=True).double()
    scale = torch.where(amax == 0, 1, amax / (6 * 448)).float()
    given = rest = (x.float() * scale.reciprocal()).unflatten(1, (-1, 16))
    for _ in range(2):
        block = (rest.abs().amax(2, keepdim=True) * (1 / 6)).clamp(2**-9, 448)
        block = block.to(torch.float8_e4m3fn).float()
        codes = (rest * block.reciprocal()).clamp(-6, 6)
        step = 2 ** (codes.abs().clamp(1, 4).frexp().exponent - 2.0)
        rest = rest - (codes / step).round() * step * block
    return torch.flatten((given - rest) * scale[:, None], 1)
