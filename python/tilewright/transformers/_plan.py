"""Which weights of a model of Transformers run packed, and which come from its checkpoint."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import torch

from .._checkpoint.layers import is_kept_plain
from .._words import matches
from ..nn import _plan
from ..nn._plan import Layer
from ._config import Config
from ._layers import recognize
from ._sources import Source

_SIXTEEN_BITS = {torch.bfloat16: "bf16", torch.float16: "fp16"}


class Plan(_plan.Plan):
    """`read` has the packed weights that come straight from the checkpoint."""

    def __init__(self, model: Any, config: Config, sources: Mapping[str, Source]) -> None:
        self._sources = sources
        self.read: set[str] = set()
        self._quantized = {key for key, source in sources.items() if not source.is_plain}
        self._head = model.get_output_embeddings()
        self._in_fp32 = model._keep_in_fp32_modules_strict or ()
        # A checkpoint has a module that the model holds twice under only one of its names.
        parameters = dict(model.named_parameters(remove_duplicate=False))
        uses = Counter(map(id, parameters.values()))
        self._tied = {key for key, p in parameters.items() if uses[id(p)] > 1}
        self._tied |= {*model.all_tied_weights_keys, *model.all_tied_weights_keys.values()}
        super().__init__(model, config)
        plain = (key.rpartition(".")[0] for key in self._quantized - self.formats.keys())
        self.unfit |= {name for name in plain if not self._is_skipped(name)}
        if not self._quantized:
            if config.format is None:
                raise ValueError(
                    "the checkpoint has no quantized layer: give a format, such as 'nvfp4'"
                )
            self.check_any()

    def _recognize(self, module: torch.nn.Module) -> Layer | None:
        return super()._recognize(module) or recognize(module)

    def _is_wanted(self, name: str, layer: Layer) -> bool:
        keys = {f"{name}.{weight}" for weight in layer.shapes}
        is_kept = (
            layer.module is self._head
            or is_kept_plain(name)
            or any(matches(name, pattern) for pattern in self._in_fp32)
        )
        is_asked_for = self.options.format is not None and not is_kept
        return not keys & self._tied and (is_asked_for or bool(keys & self._quantized))

    def _add(self, name: str, layer: Layer) -> bool:
        formats, read = {}, set()
        for weight, shape in layer.shapes.items():
            key = f"{name}.{weight}"
            source = self._sources.get(key)
            stored = {None} if source is None else source.formats
            format, *others = {format or self._format_for(layer, weight) for format in stored}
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

    def _format_for(self, layer: Layer, weight: str) -> str | None:
        """Without a format, a plain weight lies beside a quantized one, and stays exact."""
        if self.options.format is None and self.options.activations is None:
            return _SIXTEEN_BITS.get(getattr(layer.module, weight).dtype)
        return super()._format_for(layer, weight)
