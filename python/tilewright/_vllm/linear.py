"""vLLM's linear layers."""

from typing import Any

import torch
from vllm.model_executor.layers.linear import LinearMethodBase, UnquantizedLinearMethod
from vllm.model_executor.model_loader.reload import record_metadata_for_reloading

from .._serving.products import dense
from .._serving.slot import Slot
from .method import Method


class TilewrightLinear(Method, LinearMethodBase):
    def create_weights(
        self,
        layer: torch.nn.Module,
        input_size_per_partition: int,
        output_partition_sizes: list[int],
        input_size: int,
        output_size: int,
        params_dtype: torch.dtype,
        **attributes: Any,
    ) -> None:
        shape = sum(output_partition_sizes), input_size_per_partition
        self._slot = Slot(self.loading, f"{self.prefix}.weight", shape)
        self._slot.attach(layer, "weight", {"input_dim": 1, "output_dim": 0, **attributes})
        # Built now, while vLLM's config is at hand.
        self._plain = UnquantizedLinearMethod()

    def process_weights_after_loading(self, layer: torch.nn.Module) -> None:
        self.settle(layer, "weight", self._slot)
        plain = self._slot.finish()
        self.key_graphs()
        if plain is not None:
            self._hand_back(layer, plain)

    def apply(
        self, layer: torch.nn.Module, x: torch.Tensor, bias: torch.Tensor | None = None
    ) -> torch.Tensor:
        return dense(self._slot, x, bias, batch_invariant=self.loading.batch_invariant)

    def _hand_back(self, layer: Any, weight: torch.nn.Parameter) -> None:
        """Makes it one of vLLM's own plain layers, which only its weights have shown it to be."""
        layer.weight, layer.quant_method = weight, self._plain
        with weight.device:
            record_metadata_for_reloading(layer)
        self._plain.process_weights_after_loading(layer)
