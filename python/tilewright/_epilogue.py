"""Activations of `linear`."""

import math
from dataclasses import dataclass

from ._words import spelling

RawActivation = tuple[int, bool, float, float, float]

# As in epilogue.hpp.
GELU, GELU_TANH, SILU, _SWIGLU = range(1, 5)
_KINDS = {
    "gelu": GELU,
    "gelutanh": GELU_TANH,
    "geluapprox": GELU_TANH,
    "gelupytorchtanh": GELU_TANH,
    "silu": SILU,
    "swish": SILU,
}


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


def raw_activation(activation: str | SwiGLU) -> RawActivation:
    if isinstance(activation, SwiGLU):
        gate = activation
        try:
            constants = float(gate.alpha), float(gate.offset), float(gate.limit)
        except (TypeError, ValueError):
            raise TypeError(f"activation is {gate}, but its constants must be numbers") from None
        return (_SWIGLU, bool(gate.interleaved), *constants)
    if not isinstance(activation, str):
        raise TypeError(f"activation is {activation!r}, but must be a name or a SwiGLU")
    name = spelling(activation)
    plain = raw_activation(SwiGLU())
    if name == "swiglu":
        return plain
    if name not in _KINDS:
        raise ValueError(
            f"activation is {activation!r}, but must be one of: gelu, gelu_tanh, silu, swiglu"
            + ("; it is `activations` that quantizes x" if "fp" in name else "")
        )
    return (_KINDS[name], *plain[1:])


def halves_columns(activation: RawActivation | None) -> bool:
    return activation is not None and activation[0] == _SWIGLU
