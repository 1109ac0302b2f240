"""Puts stand-ins for quantized weights into what vLLM's default loader reads."""

from functools import cache, wraps
from pathlib import Path
from typing import Any

import torch
from vllm.model_executor.model_loader import (
    DefaultModelLoader,
    DummyModelLoader,
    get_model_loader,
)
from vllm.model_executor.model_loader.weight_utils import download_weights_from_hf

from .._serving.loading import loading_of
from .._serving.stand_in import Weights


def check_load_format(load_config: Any) -> None:
    if not isinstance(get_model_loader(load_config), DefaultModelLoader | DummyModelLoader):
        raise ValueError(
            f"tilewright reads weights from a checkpoint's files, which --load-format "
            f"{load_config.load_format} does not give it: leave that option out"
        )


@cache
def follow_default_loader() -> None:
    """vLLM has no hook between the files and the model, and has chosen its loader by now."""
    original = DefaultModelLoader.get_all_weights

    @wraps(original)
    def get_all_weights(self: Any, model_config: Any, model: torch.nn.Module) -> Weights:
        stored: Weights = original(self, model_config, model)
        if (loading := loading_of(model)) is None:
            return stored
        name, revision = model_config.model, model_config.revision
        patterns = getattr(model, "allow_patterns_overrides", None)
        folder, files, is_safetensors = self._prepare_weights(name, None, revision, True, patterns)[
            :3
        ]
        if not is_safetensors:
            return stored
        if not Path(name).is_dir():  # the configs must lie beside the weights
            download_weights_from_hf(name, self.load_config.download_dir, ["*.json"], revision)
        return loading.stream(stored, files, folder)

    DefaultModelLoader.get_all_weights = get_all_weights
