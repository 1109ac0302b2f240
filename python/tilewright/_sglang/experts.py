"""SGLang's routed experts."""

from typing import Any

import torch
from sglang.srt.layers.moe.token_dispatcher import StandardCombineInput
from sglang.srt.layers.quantization.base_config import FusedMoEMethodBase

from .._serving.loading import Loading
from .._serving.products import Experts
from .activations import KEYS, activation_of

# The values that each of a layer's settings may have.
_ALLOWED: dict[str, tuple[object, ...]] = {
    # On some devices the model applies this factor, and on others the experts must.
    "routed_scaling_factor": (None, 1),
    **dict.fromkeys(("apply_router_weight_on_input", "no_combine", "no_combine_rows"), (False,)),
}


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
        if (activation := activation_of(settings)) is None:
            faults += [f"{key}={settings[key]}" for key in KEYS if settings[key] is not None]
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
