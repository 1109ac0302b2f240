"""SGLang's linear layers."""

from typing import Any

from sglang.srt.layers.quantization.base_config import LinearMethodBase
from sglang.srt.layers.quantization.unquant import UnquantizedLinearMethod

from .._serving.linear import LinearMethod


class TilewrightLinear(LinearMethod, LinearMethodBase):
    def process_weights_after_loading(self, layer: Any) -> None:
        if (plain := self._slot.finish()) is not None:
            layer.weight, layer.quant_method = plain, UnquantizedLinearMethod()
            layer.quant_method.process_weights_after_loading(layer)
