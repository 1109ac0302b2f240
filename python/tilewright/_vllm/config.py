"""Claims a model when the user asks for us."""

from typing import Any

import torch
from vllm.model_executor.layers.quantization.base_config import QuantizationConfig

from .._serving.release import checked_release

NAME = "tilewright"


class Config(QuantizationConfig):
    """`section` is the checkpoint's quantization_config, which is empty for a plain model."""

    def __init__(self, section: dict[str, Any] | None = None) -> None:
        super().__init__()
        self.section = section or {}
        self._mapper: Any = None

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
    def from_config(cls, config: dict[str, Any]) -> "Config":
        return cls(config)

    @classmethod
    def override_quantization_method(
        cls, hf_quant_cfg: dict[str, Any], user_quant: str | None, hf_config: Any = None
    ) -> str | None:
        return NAME if user_quant == NAME else None

    def apply_vllm_mapper(self, hf_to_vllm_mapper: Any) -> None:
        self._mapper = hf_to_vllm_mapper

    def renamed(self, module: str) -> str:
        """vLLM's name for a module of the checkpoint. Its rules are for the names of tensors."""
        found = self._mapper.apply_list([f"{module}."]) if self._mapper else []
        return str(found[0]).removesuffix(".") if found else module

    def maybe_update_config(self, model_name: str, hf_config: Any = None, **_: Any) -> None:
        with checked_release("vLLM"):
            from . import methods  # noqa: F401 (fails here, before any worker starts)

        # Some models would otherwise load their producer's tensors by hand.
        for part in (hf_config, hf_config.get_text_config()):
            vars(part).pop("quantization_config", None)

    def get_quant_method(self, layer: torch.nn.Module, prefix: str) -> Any:
        from .methods import method_for

        return method_for(self, layer, prefix)
