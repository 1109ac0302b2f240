"""vLLM's linear layers."""

from typing import Any

import torch
from vllm.model_executor.layers.linear import LinearMethodBase, UnquantizedLinearMethod
from vllm.model_executor.model_loader.reload import record_metadata_for_reloading

from .._serving.linear import LinearMethod
from .._serving.loading import Loading
from .method import Method


class TilewrightLinear(Method, LinearMethod, LinearMethodBase):
    def __init__(self, loading: Loading, prefix: str, *, interleaves: bool) -> None:
        super().__init__(loading, prefix)
        self.interleaves = interleaves
        # Built now, while vLLM's config is at hand.
        self._plain = UnquantizedLinearMethod()

    def process_weights_after_loading(self, layer: torch.nn.Module) -> None:
        self.settle(layer, "weight", self._slot)
        plain = self._slot.finish()
        self.key_graphs()
        if plain is not None:
            self._hand_back(layer, plain)

    def _hand_back(self, layer: Any, weight: torch.nn.Parameter) -> None:
        """Makes it one of vLLM's own plain layers, which only its weights have shown it to be."""
        layer.weight, layer.quant_method = weight, self._plain
        with weight.device:
            record_metadata_for_reloading(layer)
        self._plain.process_weights_after_loading(layer)
