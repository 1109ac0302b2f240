"""Quantizes one matrix, then checks and times its products."""

import math
from dataclasses import dataclass

import torch

from .._explain import activation_type, explain
from .._linear import linear
from .._packed import pack
from .._quantized import quantize
from . import timing

# The float64 reference takes this many tokens, and this many weight rows at a time.
_CHECKED_TOKENS = 16
_CHECKED_ROWS = 4096


@dataclass(frozen=True)
class Measurement:
    m: int
    n: int
    k: int
    kernel: str
    error: float  # against float64 with the same quantized weights
    quantization_error: float  # against float64 with the original weights
    passed: bool
    us: float
    baseline_us: float
    speed_up: float


def activation_dtype(name: str) -> torch.dtype:
    return torch.bfloat16 if activation_type(name) == "bf16" else torch.float16


class Workbench:
    def __init__(self, weights: torch.Tensor, format: str, dtype: torch.dtype) -> None:
        self._dtype = dtype
        self._weights = weights
        quantized = quantize(weights, format)
        self._dequantized = quantized.dequantize()
        self._packed = timing.cold_copies(pack(quantized))
        _, baseline_dtype = timing.baseline(weights.device, dtype)
        self._plain = timing.cold_copies(weights.to(baseline_dtype).contiguous())

    def measure(self, m: int) -> Measurement:
        (n, k), device = self._weights.shape, self._weights.device
        seeded = torch.Generator(device).manual_seed(m)
        x = torch.randn(m, k, generator=seeded, device=device, dtype=self._dtype)
        sample = torch.linspace(0, m - 1, min(m, _CHECKED_TOKENS), device=device).long()
        y = linear(x, self._packed[0])[sample]
        error = _relative_error(y, _exact_product(x[sample], self._dequantized))
        total_error = _relative_error(y, _exact_product(x[sample], self._weights))
        us, baseline_us = timing.time_us(
            [
                timing.calls(linear, x, self._packed),
                timing.calls(torch.nn.functional.linear, x.to(self._plain[0].dtype), self._plain),
            ],
            device,
        )
        kernel = explain(x, self._packed[0]).config
        passed = error <= torch.finfo(self._dtype).eps / 2
        return Measurement(
            m, n, k, kernel, error, total_error, passed, us, baseline_us, baseline_us / us
        )


def _exact_product(x: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    return torch.cat([x.double() @ rows.double().T for rows in weights.split(_CHECKED_ROWS)], dim=1)


def _relative_error(actual: torch.Tensor, exact: torch.Tensor) -> float:
    """The norm of the difference over the norm of `exact`."""
    difference = float((actual.double() - exact).norm())
    return difference and difference / max(float(exact.norm()), math.ulp(0))
