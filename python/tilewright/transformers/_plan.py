"""The one rule: a weight runs packed where it can, and otherwise plain."""

import math
from collections import Counter
from collections.abc import Mapping
from typing import Any

import torch

from .._checkpoint.layers import is_kept_plain, matches
from .._formats import find_activations, find_format
from ._config import Config
from ._layers import Layer, recognize, rewritten_layers
from ._modules import adapters
from ._sources import Source

_SIXTEEN_BITS = {torch.bfloat16: "bf16", torch.float16: "fp16"}


class Plan:
    """`formats` has the format of each weight that will be packed, and `read` those of them that
    come straight from the checkpoint. `unfit` has the layers that should be packed but cannot."""

    def __init__(self, model: Any, config: Config, sources: Mapping[str, Source]) -> None:
        self._config, self._sources = config, sources
        self.layers: dict[str, Layer] = {}
        self.formats: dict[str, str] = {}
        self.read: set[str] = set()
        self.unfit: set[str] = set()
        modules = dict(model.named_modules())
        for pattern in config.skip:
            if not any(matches(name, pattern) for name in modules):
                raise ValueError(f"skip has {pattern!r}, but no module of the model has that name")
        uses = Counter(id(p) for _, p in model.named_parameters(remove_duplicate=False))
        tied = {*model.all_tied_weights_keys, *model.all_tied_weights_keys.values()}
        head, in_fp32 = model.get_output_embeddings(), model._keep_in_fp32_modules_strict or ()
        rewritten = rewritten_layers({type(module) for module in modules.values()})
        quantized = {key for key, source in sources.items() if not source.is_plain}
        trained = adapters(model)
        for name, module in modules.items():
            if module in trained or (layer := recognize(module)) is None:
                continue
            self.layers[name] = layer
            weights = {f"{name}.{weight}": getattr(module, weight) for weight in layer.shapes}
            if self._is_skipped(name) or any(
                k in tied or uses[id(w)] > 1 for k, w in weights.items()
            ):
                continue
            is_kept = (
                module is head or is_kept_plain(name) or any(matches(name, p) for p in in_fp32)
            )
            is_wanted = quantized.intersection(weights) or (config.format and not is_kept)
            can_be_packed = layer.can_be_packed and name.rpartition(".")[2] not in rewritten
            if is_wanted and not (can_be_packed and self._add(name, layer)):
                self.unfit.add(name)
        plain = (key.rpartition(".")[0] for key in quantized - self.formats.keys())
        self.unfit |= {name for name in plain if not self._is_skipped(name)}
        if not self.formats and not quantized:
            raise ValueError(
                f"the model has no layer that can be quantized to {config.format}"
                if config.format
                else "the checkpoint has no quantized layer: give a format, such as 'nvfp4'"
            )

    def _is_skipped(self, name: str) -> bool:
        return any(matches(name, pattern) for pattern in self._config.skip)

    def _add(self, name: str, layer: Layer) -> bool:
        formats, read = {}, set()
        for weight, shape in layer.shapes.items():
            key = f"{name}.{weight}"
            source = self._sources.get(key)
            stored = {None} if source is None else source.formats
            for_plain = self._format_for(getattr(layer.module, weight).dtype, shape)
            format, *others = {format or for_plain for format in stored}
            if format is None or others:
                return False
            formats[key] = format
            if source is not None and source.plan(layer, shape, format):
                read.add(key)
            elif stored != {None}:
                return False
        self.formats |= formats
        self.read |= read
        return True

    def _format_for(self, dtype: torch.dtype, shape: tuple[int, ...]) -> str | None:
        """Of a plain weight. Without a format, it lies beside a quantized one, and stays exact."""
        config = self._config
        if config.format is None:
            return _SIXTEEN_BITS.get(dtype) if config.activations is None else None
        block = find_format(config.format).depth_multiple
        if config.activations is not None:
            block = math.lcm(block, find_activations(config.activations).depth_multiple)
        return None if shape[-1] % block else config.format
