"""What the engines ask alike of a quantization config. It leaves our extension unloaded."""

from typing import Any, Self

import torch

NAME = "tilewright"


class Config:
    """Claims a model when the user asks for us. It goes before the engine's own base class.

    `section` is the checkpoint's quantization_config, which is empty for a plain model."""

    def __init__(self, section: dict[str, Any] | None = None) -> None:
        super().__init__()
        self.section = section or {}

    def get_name(self) -> str:
        return NAME

    def get_supported_act_dtypes(self) -> list[torch.dtype]:
        return [torch.bfloat16, torch.float16]

    @classmethod
    def get_min_capability(cls) -> int:
        return 80

    @staticmethod
    def get_config_filenames() -> list[str]:
        return []

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(config)

    @classmethod
    def override_quantization_method(
        cls, hf_quant_cfg: dict[str, Any], user_quant: str | None, hf_config: Any = None
    ) -> str | None:
        return NAME if user_quant == NAME else None
