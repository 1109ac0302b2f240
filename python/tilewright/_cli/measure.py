"""Quantizes one matrix, then checks and times its products."""

import math
from dataclasses import dataclass

import torch

from .._explain import explain
from .._formats import find_activations
from .._linear import linear
from .._packed import pack
from .._quantized import quantize
from . import timing

# The float64 reference takes this many tokens, and this many weight rows at a time.
_CHECKED_TOKENS = 16
_CHECKED_ROWS = 4096
# At the FP8 rate, sums keep about 14 bits and NVFP4's weights are rounded to e4m3.
_SHORT_SUM_ERROR = 2**-7
_FOLDING_ERROR = 2**-4


@dataclass(frozen=True)
class Measurement:
    m: int
    n: int
    k: int
    kernel: str
    error: float  # against float64 with the same quantized numbers
    quantization_error: float  # against float64 with the original weights
    passed: bool
    us: float
    baseline_us: float
    speed_up: float


def activation_dtype(format: str, activations: str | None) -> torch.dtype:
    named = format if activations is None else find_activations(activations).name
    return torch.float16 if named == "fp16" else torch.bfloat16


class Workbench:
    def __init__(self, weights: torch.Tensor, format: str, activations: str | None) -> None:
        self._dtype = dtype = activation_dtype(format, activations)
        self._weights = weights
        quantized = quantize(weights, format)
        self._dequantized = quantized.dequantize()
        self._packed = timing.cold_copies(pack(quantized, activations=activations))
        _, baseline_dtype = timing.baseline(weights.device, dtype)
        self._plain = timing.cold_copies(weights.to(baseline_dtype).contiguous())

    def measure(self, m: int) -> Measurement:
        (n, k), device = self._weights.shape, self._weights.device
        seeded = torch.Generator(device).manual_seed(m)
        x = torch.randn(m, k, generator=seeded, device=device, dtype=self._dtype)
        sample = torch.linspace(0, m - 1, min(m, _CHECKED_TOKENS), device=device).long()
        p = self._packed[0]
        y = linear(x, p)[sample]
        error = _relative_error(
            y, _exact_product(_as_multiplied(x, p.activations)[sample], self._dequantized)
        )
        total_error = _relative_error(y, _exact_product(x[sample], self._weights))
        timing.rest(device)
        us, baseline_us = timing.time_us(
            [
                timing.calls(linear, x, self._packed),
                timing.calls(torch.nn.functional.linear, x.to(self._plain[0].dtype), self._plain),
            ],
            device,
        )
        plan = explain(x, p)
        allowed = torch.finfo(self._dtype).eps / 2
        if "e4m3" in plan.instruction:
            allowed += _FOLDING_ERROR if p.format == "nvfp4" else _SHORT_SUM_ERROR
        kernel, passed = plan.config, error <= allowed
        return Measurement(
            m, n, k, kernel, error, total_error, passed, us, baseline_us, baseline_us / us
        )


def _as_multiplied(x: torch.Tensor, activations: str | None) -> torch.Tensor:
    if activations is None:
        return x
    if activations == "fp8_block":
        return torch.cat([_as_multiplied(tile, "fp8_row") for tile in x.split(128, dim=1)], dim=1)
    return quantize(x, activations).dequantize()


def _exact_product(x: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    return torch.cat([x.double() @ rows.double().T for rows in weights.split(_CHECKED_ROWS)], dim=1)


def _relative_error(actual: torch.Tensor, exact: torch.Tensor) -> float:
    """The norm of the difference over the norm of `exact`."""
    difference = float((actual.double() - exact).norm())
    return difference and difference / max(float(exact.norm()), math.ulp(0))
