"""What our methods for linear layers and for experts share."""

import torch
from vllm.config import get_current_vllm_config

from .._serving.loading import Loading
from .._serving.slot import Slot


class Method:
    # The layers take a plain model's tensors, as those that vLLM quantizes on loading do.
    uses_meta_device = True

    def __init__(self, loading: Loading, prefix: str) -> None:
        self.loading, self.prefix = loading, prefix
        self._engine_settings = get_current_vllm_config().additional_config

    def settle(self, layer: torch.nn.Module, name: str, slot: Slot) -> None:
        """Takes back the weight that a reload has replaced."""
        if getattr(layer, name) is not slot.weight and not slot.was_loaded:
            raise ValueError(
                f"the reload went past tilewright's loader for {slot.name}: start the engine again"
            )
        layer.register_parameter(name, slot.weight)

    def key_graphs(self) -> None:
        """vLLM finds compiled graphs by its settings, and would reuse one for other formats."""
        self._engine_settings["tilewright_layers"] = self.loading.fingerprint
