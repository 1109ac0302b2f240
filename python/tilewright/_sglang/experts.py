"""SGLang's routed experts."""

import math
from typing import Any

import torch
from sglang.srt.layers.moe.token_dispatcher import StandardCombineInput
from sglang.srt.layers.quantization.base_config import FusedMoEMethodBase

from .._epilogue import Gate, GeGLU, SwiGLU
from .._serving.loading import Loading
from .._serving.products import Experts

# The values that each of a layer's settings may have.
_ALLOWED: dict[str, tuple[object, ...]] = {
    # On some devices the model applies this factor, and on others the experts must.
    "routed_scaling_factor": (None, 1),
    **dict.fromkeys(("apply_router_weight_on_input", "no_combine", "no_combine_rows"), (False,)),
}
_ACTIVATION = (
    *("activation", "is_gated"),
    *("gemm1_alpha", "gemm1_beta", "gemm1_clamp_limit", "swiglu_limit"),
)


class TilewrightExperts(FusedMoEMethodBase):
    def __init__(self, loading: Loading, prefix: str) -> None:
        self.loading, self._prefix = loading, prefix

    def create_weights(
        self,
        layer: Any,
        num_experts: int,
        hidden_size: int,
        intermediate_size_per_partition: int,
        params_dtype: torch.dtype,
        **attributes: Any,
    ) -> None:
        settings = vars(layer.moe_runner_config)
        faults = [
            f"{key}={settings[key]}" for key in _ALLOWED if settings[key] not in _ALLOWED[key]
        ]
        if (activation := _activation(settings)) is None:
            faults += [f"{key}={settings[key]}" for key in _ACTIVATION if settings[key] is not None]
        faults += ["biases"] * layer.with_bias
        if faults or activation is None:
            raise ValueError(
                f"tilewright cannot run {self._prefix}, which has {', '.join(faults)}: "
                "add experts to tilewright's setting skip, which leaves them to SGLang in 16 bits"
            )
        sizes = num_experts, hidden_size, intermediate_size_per_partition
        self._experts = Experts(self.loading, self._prefix, sizes, activation, has_bias=False)
        for name, slot in self._experts.slots.items():
            slot.attach(layer, name, attributes)

    def create_moe_runner(self, layer: torch.nn.Module, moe_runner_config: Any) -> None:
        """`tw.moe` needs none."""

    def process_weights_after_loading(self, layer: torch.nn.Module) -> None:
        self._experts.finish()

    def apply(self, layer: torch.nn.Module, dispatch_output: Any) -> Any:
        """SGLang has numbered this rank's experts, and given the others the id -1."""
        routing = dispatch_output.topk_output
        y = self._experts(dispatch_output.hidden_states, routing.topk_ids, routing.topk_weights)
        return StandardCombineInput(hidden_states=y)


def _activation(settings: dict[str, Any]) -> str | Gate | None:
    match [settings[key] for key in _ACTIVATION]:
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
