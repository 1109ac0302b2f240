"""Claims a model when the user asks for us."""

from typing import Any

import torch
from sglang.srt.layers.quantization.base_config import QuantizationConfig

from .._serving.release import checked_release

NAME = "tilewright"


class Config(QuantizationConfig):
    """`section` is the checkpoint's quantization_config, which is empty for a plain model."""

    def __init__(self, section: dict[str, Any] | None = None) -> None:
        super().__init__()
        self.section = section or {}
        with checked_release("SGLang"):
            from . import methods  # noqa: F401 (fails here, before the model is built)

    def get_name(self) -> str:
        return NAME

    def get_supported_act_dtypes(self) -> list[torch.dtype]:
        return [torch.bfloat16, torch.float16]

    def get_scaled_act_names(self) -> list[str]:
        return []

    def can_fuse_shared_expert(self) -> bool:
        return False  # it may have another format than the routed experts

    @classmethod
    def get_min_capability(cls) -> int:
        return 80

    @staticmethod
    def get_config_filenames() -> list[str]:
        return []

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Config":
        return cls(config)

    @classmethod
    def override_quantization_method(
        cls, hf_quant_cfg: dict[str, Any], user_quant: str | None
    ) -> str | None:
        return NAME if user_quant == NAME else None

    def get_quant_method(self, layer: torch.nn.Module, prefix: str) -> Any:
        from .methods import method_for

        return method_for(self, layer, prefix)
