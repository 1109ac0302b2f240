"""Puts stand-ins for quantized weights into what SGLang's default loader reads."""

from functools import cache, wraps
from pathlib import Path
from typing import Any

import torch
from sglang.srt.model_loader.loader import DefaultModelLoader
from sglang.srt.model_loader.weight_utils import download_weights_from_hf

from .._serving.loading import Loading, loading_of
from .._serving.stand_in import Weights


@cache
def follow_default_loader() -> None:
    """SGLang has chosen its loader by now. Only the maker of a source is given the model."""
    make_source, read = DefaultModelLoader.Source.init_new, DefaultModelLoader._get_weights_iterator

    def init_new(model_config: Any, model: torch.nn.Module) -> Any:
        source = make_source(model_config, model)
        source.tilewright = loading_of(model)
        return source

    @wraps(read)
    def get_weights(self: Any, source: Any, *args: Any, **kwargs: Any) -> Weights:
        stored: Weights = read(self, source, *args, **kwargs)
        loading: Loading | None = getattr(source, "tilewright", None)
        if loading is None:
            return stored
        name, revision = source.model_or_path, source.revision
        folder, files, is_safetensors = self._prepare_weights(
            name, revision, source.fall_back_to_pt, source.allow_patterns_overrides
        )
        if not is_safetensors:
            return stored
        if not Path(name).is_dir():  # the configs must lie beside the weights
            download_weights_from_hf(name, self.load_config.download_dir, ["*.json"], revision)
        return loading.stream(stored, files, folder)

    DefaultModelLoader.Source.init_new = staticmethod(init_new)
    DefaultModelLoader._get_weights_iterator = get_weights
