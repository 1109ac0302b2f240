"""What our methods for linear layers and for experts share."""

from typing import Any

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

    def add_weight(
        self, layer: torch.nn.Module, name: str, shape: tuple[int, ...], attributes: dict[str, Any]
    ) -> Slot:
        slot = Slot(self.loading, f"{self.prefix}.{name}", shape)
        loader = slot.loader(attributes["weight_loader"])
        vars(slot.weight).update(attributes, weight_loader=loader)
        layer.register_parameter(name, slot.weight)
        return slot

    def settle(self, layer: torch.nn.Module, name: str, slot: Slot) -> None:
        """Takes back the weight that a reload has replaced."""
        if getattr(layer, name) is not slot.weight and not slot.has_news:
            raise ValueError(
                f"the reload went past tilewright's loader for {slot.name}: start the engine again"
            )
        layer.register_parameter(name, slot.weight)

    def key_graphs(self) -> None:
        """vLLM finds compiled graphs by its settings, and would reuse one for other formats."""
        self._engine_settings["tilewright_layers"] = self.loading.fingerprint
