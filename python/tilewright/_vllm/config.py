"""vLLM's quantization config."""

from typing import Any

import torch
from vllm.model_executor.layers.quantization.base_config import QuantizationConfig

from .._serving import config
from .._serving.release import checked_release


class Config(config.Config, QuantizationConfig):
    _mapper: Any = None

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
