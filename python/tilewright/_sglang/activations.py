"""What SGLang's settings for its experts' activation mean. None is one that `moe` lacks."""

import math
from typing import Any

from .._epilogue import Gate, GeGLU, SwiGLU

KEYS = (
    *("activation", "is_gated"),
    *("gemm1_alpha", "gemm1_beta", "gemm1_clamp_limit", "swiglu_limit"),
)


def activation_of(settings: dict[str, Any]) -> str | Gate | None:
    match [settings[key] for key in KEYS]:
        case "silu", True, None, None, None, limit:
            return SwiGLU(limit=limit or math.inf)
        case "silu", True, None, None, limit, None:
            return SwiGLU(limit=limit, limits_output=True)
        case "silu", True, alpha, None | 1, limit, None if limit:
            is_interleaved = settings["gate_up_interleaved"]
            return SwiGLU(interleaved=is_interleaved, alpha=alpha, offset=1.0, limit=limit)
        case "gelu" | "gelu_tanh" as name, True, None, None, None, None:
            return GeGLU(approximate=name == "gelu_tanh")
        case "silu" | "gelu" | "relu2" as name, False, None, None, None, None:
            return str(name)
    return None
