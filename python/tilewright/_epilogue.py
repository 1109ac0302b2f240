"""Activations of `linear`."""

import functools
import math
from dataclasses import dataclass
from typing import NamedTuple

from ._core import gemm
from ._words import spelling


@dataclass(frozen=True, kw_only=True)
class SwiGLU:
    """g * sigmoid(alpha * g) * (u + offset), with g = min(gate, limit) and u = clamp(up, +-limit).

    Gate and up are the two halves of w's rows or, if `interleaved`, its even and odd rows.
    """

    interleaved: bool = False
    alpha: float = 1.0
    offset: float = 0.0
    limit: float = math.inf

    @staticmethod
    def gpt_oss() -> "SwiGLU":
        return SwiGLU(interleaved=True, alpha=1.702, offset=1.0, limit=7.0)


class Activation(NamedTuple):
    """An `activation` argument, as the extension's options take it."""

    function: gemm.Activation
    gate: gemm.Gate = gemm.Gate()
    halves_columns: bool = False


_NONE = Activation(gemm.Activation.none)
_BY_SPELLING = {
    "gelu": Activation(gemm.Activation.gelu),
    **dict.fromkeys(
        ("gelutanh", "geluapprox", "gelupytorchtanh"), Activation(gemm.Activation.gelu_tanh)
    ),
    **dict.fromkeys(("silu", "swish"), Activation(gemm.Activation.silu)),
    "swiglu": Activation(gemm.Activation.swiglu, halves_columns=True),
}


def find_activation(activation: str | SwiGLU | None) -> Activation:
    if activation is None:
        return _NONE
    if isinstance(activation, SwiGLU):
        gate = activation
        try:
            alpha, offset, limit = float(gate.alpha), float(gate.offset), float(gate.limit)
        except (TypeError, ValueError):
            raise TypeError(f"activation is {gate}, but its constants must be numbers") from None
        return _swiglu(bool(gate.interleaved), alpha, offset, limit)
    if not isinstance(activation, str):
        raise TypeError(f"activation is {activation!r}, but must be a name or a SwiGLU")
    if found := _BY_SPELLING.get(activation) or _BY_SPELLING.get(spelling(activation)):
        return found
    raise ValueError(
        f"activation is {activation!r}, but must be one of: gelu, gelu_tanh, silu, swiglu"
        + ("; it is `activations` that quantizes x" if "fp" in spelling(activation) else "")
    )


@functools.lru_cache
def _swiglu(interleaved: bool, alpha: float, offset: float, limit: float) -> Activation:
    gate = gemm.Gate()
    gate.interleaved, gate.alpha, gate.offset, gate.limit = interleaved, alpha, offset, limit
    return Activation(gemm.Activation.swiglu, gate, halves_columns=True)
