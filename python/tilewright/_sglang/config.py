"""SGLang's quantization config."""

from typing import Any

import torch
from sglang.srt.layers.quantization.base_config import QuantizationConfig

from .._serving import config
from .._serving.release import checked_release


class Config(config.Config, QuantizationConfig):
    def __init__(self, section: dict[str, Any] | None = None) -> None:
        super().__init__(section)
        with checked_release("SGLang"):
            from . import methods  # noqa: F401 (fails here, before the model is built)

    def get_scaled_act_names(self) -> list[str]:
        return []

    def can_fuse_shared_expert(self) -> bool:
        return False  # it may have another format than the routed experts

    def get_quant_method(self, layer: torch.nn.Module, prefix: str) -> Any:
        from .methods import method_for

        return method_for(self, layer, prefix)
