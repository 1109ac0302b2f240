"""The cases of `tilewright check`.

Operands are quantized and dequantized on the CPU, and expected values are torch's in float64.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise, product
from typing import Any

import torch
from torch.nn import functional

from .._epilogue import SwiGLU
from .._explain import Candidate, explain
from .._functional import grouped_linear, linear, matmul, moe
from .._packed import pack
from .._quantized import Quantized, quantize
from .measure import ROUNDED_TO_FP8, as_multiplied

# M, N and K. They are ragged, wrap a ring of stages, and give a GPU's blocks several tiles each.
_SHAPES = {
    "cuda": [(1, 1000, 2880), (19, 333, 4128), (70, 8, 32), (203, 5000, 1056), (2100, 4360, 416)],
    "cpu": [(1, 70, 2880), (19, 33, 96)],
}
_ACTIVATIONS = ("bf16", "fp16", "fp8", "mxfp8", "mxfp4", "nvfp4", "nvfp4x2", "int8")
_EXPERT_ROWS = (0, 1, 150, 0, 17, 2)

# What an element may be off by before it is rounded, over the root of its terms' squares: in fp32
# sums, in the short sums of FP8 tensor cores, and where weights are rounded to bf16 or e4m3.
_EXACT, _SHORT_SUMS, _ROUNDED, _FOLDED = 2**-12, 2**-5, 2**-7, 2**-3


def _gpt_oss(sums: torch.Tensor) -> torch.Tensor:
    gate, up = sums[:, 0::2].clamp(max=7), sums[:, 1::2].clamp(-7, 7)
    return gate * torch.sigmoid(1.702 * gate) * (up + 1)


def _swiglu(sums: torch.Tensor) -> torch.Tensor:
    gate, up = sums.chunk(2, dim=1)
    return functional.silu(gate) * up


_EPILOGUES: dict[str | SwiGLU, Callable[[torch.Tensor], torch.Tensor]] = {
    "gelu": functional.gelu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    "silu": functional.silu,
    "swiglu": _swiglu,
    SwiGLU.gpt_oss(): _gpt_oss,
}


@dataclass(frozen=True)
class Case:
    kind: str
    detail: str
    find_fault: Callable[[], str | None]

    @property
    def name(self) -> str:
        return f"{self.kind} {self.detail}"


def cases(format: str, device: torch.device) -> Iterator[Case]:
    for m, n, k in _SHAPES[device.type]:
        w = _Weights(format, _random(n, k) / k**0.5, device)
        yield Case("quantize", f"{format} {n}x{k}", w.find_fault)
        for activations in _ACTIVATIONS:
            yield from _Layer([w], activations, m).products()
        yield from _matmuls(w, m)
    seeds = range(len(_EXPERT_ROWS))
    stack = [_Weights(format, _random(192, 288, seed=e) / 16, device) for e in seeds]
    down = [_Weights(format, _random(70, 96, seed=e) / 8, device) for e in seeds]
    for activations in _ACTIVATIONS:
        for m in (5, 150):
            yield from _Layer(stack[:1], activations, m).epilogues()
        experts = _Layer(stack, activations, sum(_EXPERT_ROWS))
        yield from experts.products()
        yield Case("moe", experts.detail, partial(_moe_fault, experts, down, activations))


def _random(*shape: int, seed: int = 0) -> torch.Tensor:
    """Gaussian, with rows whose sizes differ up to four times."""
    draw = torch.Generator().manual_seed(seed + sum(shape))
    sizes = 2 ** (2 * torch.rand(*shape[:-1], 1, generator=draw) - 1)
    return torch.randn(shape, generator=draw) * sizes


def _difference(y: torch.Tensor, exact: torch.Tensor, slack: torch.Tensor | float) -> str | None:
    limits = torch.finfo(y.dtype)
    allowed = slack + (exact.abs() + slack).clamp(min=limits.tiny) * limits.eps / 2
    wrong = ~((y - exact).abs() <= allowed)
    if not wrong.any():
        return None
    at = tuple(wrong.nonzero()[0].tolist())
    return (
        f"{int(wrong.sum())} of {y.numel()} are wrong; "
        f"y{list(at)} is {float(y[at]):.5g} and not {float(exact[at]):.5g}"
    )


def _product(x: torch.Tensor, w: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The sums, and the roots of their terms' squares."""
    return x @ w.T, (x.square() @ w.square().T).sqrt()


class _Weights:
    def __init__(self, format: str, source: torch.Tensor, device: torch.device) -> None:
        self._source = source.bfloat16()
        on_cpu = quantize(self._source, format)
        self.q, self.values = on_cpu.to(device), on_cpu.dequantize().to(device).double()

    def find_fault(self) -> str | None:
        q = self.q
        again = quantize(self._source.to(q.device), q._format.name)
        made = {"quantize": again, "pack": pack(q).unpack()}
        for step, result in made.items():
            if not torch.equal(result.dequantize().double(), self.values):
                return f"{step} changes values"
        return None


class _Layer:
    """One matrix or a stack of experts, an input, and their exact product."""

    def __init__(self, parts: list[_Weights], activations: str, m: int) -> None:
        first, self._is_grouped = parts[0].q, len(parts) > 1
        (n, k), device = first.shape, first.device
        self.detail = f"{first.format} {activations} {m}x{n}x{k}"
        stored = [part.q for part in parts] if self._is_grouped else first
        self.p = pack(stored, activations=activations)
        x = _random(m, k, seed=1).to(torch.float16 if activations == "fp16" else torch.bfloat16)
        rows = as_multiplied(x, self.p).to(device).double()
        self.x, self.bias = x.to(device), _random(len(parts), n, seed=2).to(device)
        bounds = torch.tensor([0, *_EXPERT_ROWS] if self._is_grouped else [0, m]).cumsum(0)
        self._offsets = bounds.int().to(device)
        sums, roots = [], []
        for part, bias, (begin, end) in zip(parts, self.bias, pairwise(bounds), strict=True):
            own_sums, own_roots = _product(rows[begin:end], part.values)
            sums.append(own_sums + bias)
            roots.append(own_roots)
        self._sums, self._roots = torch.cat(sums), torch.cat(roots)

    def products(self) -> Iterator[Case]:
        kind = "grouped_linear" if self._is_grouped else "linear"
        for candidate in explain(self.x, self.p).candidates:
            yield Case(kind, f"{self.detail} {candidate.config}", partial(self._fault, candidate))

    def epilogues(self) -> Iterator[Case]:
        for activation, dtype in product(_EPILOGUES, (self.x.dtype, torch.float32)):
            fault = partial(self._epilogue_fault, activation, dtype)
            yield Case("epilogues", f"{self.detail} {activation} {dtype}", fault)

    def _slack(self, candidate: Candidate) -> torch.Tensor:
        if not any(fp8 in candidate.instruction for fp8 in (".e4m3", "::f8f6f4")):
            rounds = self.p.format == "int4" and self.x.is_cuda
            return self._roots * (_ROUNDED if rounds else _EXACT)
        return self._roots * (_FOLDED if self.p.format in ROUNDED_TO_FP8 else _SHORT_SUMS)

    def _fault(self, candidate: Candidate) -> str | None:
        frame = self.x.new_full((len(self.x) + 2, self._sums.shape[1]), torch.nan)
        options: dict[str, Any] = {"out": frame[1:-1], "config": candidate.config}
        if self._is_grouped:
            grouped_linear(self.x, self.p, self._offsets, self.bias, **options)
        else:
            linear(self.x, self.p, self.bias[0], **options)
        if not frame[[0, -1]].isnan().all():
            return "it writes outside y"
        return _difference(frame[1:-1], self._sums, self._slack(candidate))

    def _epilogue_fault(self, activation: str | SwiGLU, dtype: torch.dtype) -> str | None:
        """Against the same function of the device's own sums, which are checked first."""
        call = partial(linear, self.x, self.p, self.bias[0])
        sums = call(out_dtype=torch.float32)
        exact = _EPILOGUES[activation](sums.double())
        residual = _random(*exact.shape).to(self.x)
        y = call(activation=activation, residual=residual, out_dtype=dtype)
        slack = self._slack(explain(self.x, self.p))
        return _difference(sums, self._sums, slack) or _difference(
            y, exact + residual, _EXACT * (1 + exact.abs())
        )


def _moe_fault(gate_up: _Layer, parts: list[_Weights], activations: str) -> str | None:
    """Against the device's own grouped products, between torch's sort and a float64 sum."""
    x, top, count, gate = gate_up.x, 3, len(parts), SwiGLU.gpt_oss()
    down = pack([part.q for part in parts], activations=activations)
    ids = torch.randint(-1, count, (len(x), top), generator=torch.Generator().manual_seed(0))
    ids, weights = ids.to(x.device), _random(*ids.shape).to(x.device)
    y = moe(x, gate_up.p, down, ids, weights, activation=gate, gate_up_bias=gate_up.bias)

    experts, order = ids.where(ids >= 0, count).flatten().sort(stable=True)
    offsets = torch.searchsorted(experts, torch.arange(count + 1, device=x.device)).int()
    rows = x[order // top] * (experts < count)[:, None]
    hidden = grouped_linear(rows, gate_up.p, offsets, gate_up.bias, activation=gate)
    results = grouped_linear(hidden, down, offsets)[order.argsort()].view(len(x), top, -1)
    terms = results.double() * weights[..., None]
    return _difference(y, terms.sum(1), terms.abs().sum(1) * _EXACT)


def _matmuls(b: _Weights, m: int) -> Iterator[Case]:
    """Each format with itself, with 16 bits, and with the MXFP8 that Blackwell pairs it with."""
    n, k = b.q.shape
    for format in dict.fromkeys((b.q.format, "bf16", "mxfp8")):
        a = _Weights(format, _random(m, k, seed=3), b.q.device)
        yield Case("matmul", f"{format} {b.q.format} {m}x{n}x{k}", partial(_matmul_fault, a, b))


def _matmul_fault(a: _Weights, b: _Weights) -> str | None:
    def operand(w: _Weights) -> Quantized | torch.Tensor:
        """16-bit operands take turns at being column-major."""
        if w.q.format not in ("bf16", "fp16"):
            return w.q
        return w.q.codes.T.contiguous().T if len(w.values) % 8 == 0 else w.q.codes

    sums, roots = _product(a.values, b.values)
    c = _random(*sums.shape).to(sums.device)
    y = matmul(operand(a), operand(b), alpha=0.5, beta=2.0, c=c, out_dtype=torch.float32)
    on_fp8 = y.is_cuda and all("fp8" in w.q.format for w in (a, b))
    return _difference(y, 0.5 * sums + 2 * c, roots * (_SHORT_SUMS if on_fp8 else _EXACT))
