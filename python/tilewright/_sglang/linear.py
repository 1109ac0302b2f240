"""SGLang's linear layers."""

from typing import Any

import torch
from sglang.srt.layers.quantization.base_config import LinearMethodBase
from sglang.srt.layers.quantization.unquant import UnquantizedLinearMethod

from .._serving.loading import Loading
from .._serving.products import dense
from .._serving.slot import Slot


class TilewrightLinear(LinearMethodBase):
    def __init__(self, loading: Loading, prefix: str) -> None:
        self.loading, self._prefix = loading, prefix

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
        self._slot = Slot(self.loading, f"{self._prefix}.weight", shape)
        self._slot.attach(layer, "weight", {"input_dim": 1, "output_dim": 0, **attributes})

    def process_weights_after_loading(self, layer: Any) -> None:
        if (plain := self._slot.finish()) is not None:
            layer.weight, layer.quant_method = plain, UnquantizedLinearMethod()
            layer.quant_method.process_weights_after_loading(layer)

    def apply(
        self, layer: torch.nn.Module, x: torch.Tensor, bias: torch.Tensor | None = None
    ) -> torch.Tensor:
        return dense(self._slot, x, bias, batch_invariant=self.loading.batch_invariant)
