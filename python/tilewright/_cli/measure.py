"""Quantizes one matrix, then checks and times its products."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial

import torch

from .._explain import Candidate, explain
from .._formats import find_activations
from .._functional import linear
from .._packed import Packed, pack
from .._quantized import Quantized, quantize
from .._recipes import in_two_terms, quantize_activations
from . import timing
from .options import Mode

Layer = Callable[[torch.Tensor], torch.Tensor]
# One layer for each cold copy of the weights.
Contender = Sequence[Layer]

# The float64 reference takes this many tokens, and this many weight rows at a time.
_CHECKED_TOKENS = 16
_CHECKED_ROWS = 4096
# At the FP8 rate, partial sums keep about 14 bits, and some weights are rounded to e4m3.
ROUNDED_TO_FP8 = ("nvfp4", "int4")
_SHORT_SUM_ERROR = 2**-7
_FOLDING_ERROR = 2**-4
_FINALISTS = 3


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
    def __init__(
        self, source: torch.Tensor | Quantized, format: str, activations: str | None
    ) -> None:
        self._dtype = dtype = activation_dtype(format, activations)
        quantized = source if isinstance(source, Quantized) else quantize(source, format)
        self._dequantized = quantized.dequantize()
        self._weights = weights = self._dequantized if isinstance(source, Quantized) else source
        self.packed = pack(quantized, activations=activations)
        self._copies = timing.cold_copies(self.packed)
        _, baseline_dtype = timing.baseline(weights.device, dtype)
        self._plain = timing.cold_copies(weights.to(baseline_dtype).contiguous())

    def input(self, m: int) -> torch.Tensor:
        (_, k), device = self._weights.shape, self._weights.device
        seeded = torch.Generator(device).manual_seed(m)
        return torch.randn(m, k, generator=seeded, device=device, dtype=self._dtype)

    def measure(self, m: int) -> Measurement:
        return self.compare(self.input(m), [], Mode.BURST)[0]

    def compare(
        self, x: torch.Tensor, others: Sequence[Contender], mode: Mode
    ) -> tuple[Measurement, list[float]]:
        """Our call beside the baseline, and the times of the others in the same run."""
        plan, sample = explain(x, self.packed), sampled_rows(x)
        y = linear(x, self.packed)[sample]
        error = relative_error(y, self._expected(x))
        total_error = relative_error(y, exact_product(x[sample], self._weights))
        rotations = [*self.rotations(x, mode), *(_calls(other, x, mode) for other in others)]
        timing.rest(x.device)
        timer = timing.sustained_us if mode is Mode.SUSTAINED else timing.time_us
        us, baseline_us, *rest = timer(rotations, x.device)
        checked = plan.config, error, total_error, error <= self._allowed_error(plan)
        n, k = self._weights.shape
        return Measurement(len(x), n, k, *checked, us, baseline_us, baseline_us / us), rest

    def rotations(self, x: torch.Tensor, mode: Mode) -> list[list[timing.Call]]:
        """Our calls and the baseline's, one for each cold copy of the weights."""
        baseline = [partial(torch.nn.functional.linear, weight=w) for w in self._plain]
        return [
            _calls(self._contender(None), x, mode),
            _calls(baseline, x.to(self._plain[0].dtype), mode),
        ]

    def time_candidates(self, x: torch.Tensor, mode: Mode) -> tuple[dict[str, float], list[str]]:
        """The time of each that `explain` lists, and the names of any with wrong results."""
        expected, sample = self._expected(x), sampled_rows(x)
        rotations, wrong = {}, []
        for candidate in explain(x, self.packed).candidates:
            y = linear(x, self.packed, config=candidate.config)[sample]
            if relative_error(y, expected) <= self._allowed_error(candidate):
                rotations[candidate.config] = _calls(self._contender(candidate.config), x, mode)
            else:
                wrong.append(candidate.config)

        def timed(configs: Collection[str], replays: int) -> dict[str, float]:
            timing.rest(x.device)
            times = timing.time_us([rotations[c] for c in configs], x.device, replays)
            return dict(zip(configs, times, strict=True))

        # The least of many noisy times flatters, so the best race the planner's choice again.
        times = timed(rotations, 3)
        finalists = {*list(times)[:1], *sorted(times, key=times.__getitem__)[:_FINALISTS]}
        return times | timed(finalists, 7), wrong

    def _contender(self, config: str | None) -> Contender:
        return [partial(linear, w=p, config=config) for p in self._copies]

    def _expected(self, x: torch.Tensor) -> torch.Tensor:
        rows = as_multiplied(x, self.packed)[sampled_rows(x)]
        return exact_product(rows, self._dequantized)

    def _allowed_error(self, candidate: Candidate) -> float:
        rounding = torch.finfo(self._dtype).eps / 2
        format = self.packed.format
        if ".e4m3" not in candidate.instruction:
            return rounding * (2 if format == "int4" else 1)  # a GPU rounds its weights too
        return rounding + (_FOLDING_ERROR if format in ROUNDED_TO_FP8 else _SHORT_SUM_ERROR)


def _calls(contender: Contender, x: torch.Tensor, mode: Mode) -> list[timing.Call]:
    if mode is not Mode.NORM:
        return [partial(layer, x) for layer in contender]
    gain = torch.ones_like(x[0])

    def normed(layer: Layer) -> torch.Tensor:
        return layer(torch.nn.functional.rms_norm(x, gain.shape, gain, 1e-6))

    return [partial(normed, layer) for layer in contender]


def sampled_rows(x: torch.Tensor) -> torch.Tensor:
    return torch.linspace(0, len(x) - 1, min(len(x), _CHECKED_TOKENS), device=x.device).long()


def as_multiplied(x: torch.Tensor, w: Packed) -> torch.Tensor:
    """x's values after the quantization that w asks for."""
    if w.activations is None:
        return x
    if w.activations == "nvfp4x2":
        return in_two_terms(x)
    if w.activations == "fp8_block":
        return torch.cat([quantize(part, "fp8_row").dequantize() for part in x.split(128, 1)], 1)
    scale = None if w._static_scale is None else float(w._static_scale)
    return quantize_activations(x, w.activations, scale).dequantize()


def exact_product(x: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    return torch.cat([x.double() @ rows.double().T for rows in weights.split(_CHECKED_ROWS)], dim=1)


def relative_error(actual: torch.Tensor, exact: torch.Tensor) -> float:
    """The norm of the difference over the norm of `exact`."""
    difference = float((actual.double() - exact).norm())
    return difference and difference / max(float(exact.norm()), math.ulp(0))
