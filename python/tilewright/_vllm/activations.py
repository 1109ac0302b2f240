"""What vLLM's settings for its experts' activation mean. None is one that `moe` lacks."""

import math
from typing import Any

from .._epilogue import Gate, GeGLU, SwiGLU

# vLLM's activations that take no constants.
_FIXED: dict[str, str | Gate] = {
    "swigluoai": SwiGLU.gpt_oss(),
    "gelu": GeGLU(),
    "gelu_tanh": GeGLU(approximate=True),
    **{f"{name}_no_mul": name for name in ("silu", "gelu", "gelu_tanh", "relu2")},
}


def activation_of(layer: Any) -> str | Gate | None:
    match layer.activation.value, layer.swiglu_limit, layer.swiglu_alpha, layer.swiglu_beta:
        case "silu", limit, None | 1, None | 0:
            return SwiGLU(limit=limit or math.inf)
        case "swiglustep", limit, None, None:
            return SwiGLU(limit=limit or 7.0, limits_output=True)
        case "swigluoai_uninterleave", limit, alpha, beta if limit:
            return SwiGLU(alpha=1.0 if alpha is None else alpha, offset=beta or 0.0, limit=limit)
        case name, None, None, None:
            return _FIXED.get(name)
    return None
