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

    Gate and up are the two halves of w's rows or, if `interleaved`, its even and odd rows. With
    `limits_output`, g is the gate, and it is g * sigmoid(alpha * g) that is capped at the limit.
    """

    interleaved: bool = False
    alpha: float = 1.0
    offset: float = 0.0
    limit: float = math.inf
    limits_output: bool = False

    @staticmethod
    def gpt_oss() -> "SwiGLU":
        return SwiGLU(interleaved=True, alpha=1.702, offset=1.0, limit=7.0)


@dataclass(frozen=True, kw_only=True)
class GeGLU:
    """gelu(gate) * up, with their rows as for `SwiGLU`. `approximate` takes GELU's tanh form."""

    interleaved: bool = False
    approximate: bool = False

    @property
    def _name(self) -> str:
        return "geglu_tanh" if self.approximate else "geglu"


Gate = SwiGLU | GeGLU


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
    "relu": Activation(gemm.Activation.relu),
    **dict.fromkeys(("relu2", "relusquared", "squaredrelu"), Activation(gemm.Activation.relu2)),
    "swiglu": Activation(gemm.Activation.swiglu, halves_columns=True),
    "geglu": Activation(gemm.Activation.geglu, halves_columns=True),
    "geglutanh": Activation(gemm.Activation.geglu_tanh, halves_columns=True),
}


def find_activation(activation: str | Gate | None) -> Activation:
    if activation is None:
        return _NONE
    if isinstance(activation, SwiGLU):
        gate = activation
        try:
            alpha, offset, limit = float(gate.alpha), float(gate.offset), float(gate.limit)
        except (TypeError, ValueError):
            raise TypeError(f"activation is {gate}, but its constants must be numbers") from None
        return _gated(
            "swiglu", bool(gate.interleaved), alpha, offset, limit, bool(gate.limits_output)
        )
    if isinstance(activation, GeGLU):
        return _gated(activation._name, bool(activation.interleaved))
    if not isinstance(activation, str):
        raise TypeError(f"activation is {activation!r}, but must be a name, a SwiGLU or a GeGLU")
    if found := _BY_SPELLING.get(activation) or _BY_SPELLING.get(spelling(activation)):
        return found
    raise ValueError(
        f"activation is {activation!r}, but must be one of: gelu, gelu_tanh, silu, relu, relu2, "
        "swiglu, geglu, geglu_tanh"
        + ("; it is `activations` that quantizes x" if "fp" in spelling(activation) else "")
    )


@functools.lru_cache
def _gated(name: str, *values: float) -> Activation:
    """Takes the first of SwiGLU's fields."""
    gate = gemm.Gate()
    for field, value in zip(SwiGLU.__annotations__, values, strict=False):
        setattr(gate, field, value)
    return Activation(gemm.Activation[name], gate, halves_columns=True)
