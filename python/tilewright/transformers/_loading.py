"""Shares a checkpoint with Transformers, which loads only the plain tensors that it can place."""

import math
import re
from collections.abc import Collection, Sequence
from types import SimpleNamespace
from typing import Any

import torch
from transformers.core_model_loading import WeightRenaming

from .._formats import Scaling, find_format
from .._quantized import Quantized
from .._words import listing, naming
from ..nn._plan import Layer
from ._complete import check_filled, check_shapes, check_used, is_unneeded
from ._config import Config
from ._plan import Plan
from ._sources import OneByOne, Source
from ._stored import Stored

_TAKEN = "tilewright"
_SCALE = re.compile(r"\.(weight_scale|scale_weight|qscale_weight)")


class _Hiding(WeightRenaming):
    """Gives the stored tensors that Transformers must not load one name, which no model has."""

    def __init__(self, names: Collection[str]) -> None:
        super().__init__(_TAKEN, _TAKEN)
        self.names = names

    def rename_source_key(self, source_key: str) -> tuple[str, str | None]:
        return (_TAKEN if source_key in self.names else source_key), None


class Loading:
    """Takes the tensors that it will read itself out of the model, until Transformers is done."""

    def __init__(self, model: Any, config: Config, files: Sequence[str], rules: list[Any]) -> None:
        self._model, self._strict, self._needed = model, config.strict, model.state_dict()
        self._sources: dict[str, Source] = {}
        self._ties: dict[str, str] = {}
        self._buffers = {name for name, _ in model.named_buffers()}
        self.rules = rules
        stored = (
            Stored(model, files, rules) if files and files[0].endswith(".safetensors") else None
        )
        if stored is not None:
            self._sources = stored.sources
            idle = {*filter(stored.is_idle_bias, stored.unmatched)}
            unexpected = {key for name, key in stored.unmatched.items() if name not in idle}
            self._check(SimpleNamespace(missing_keys=set(), unexpected_keys=unexpected))
        ours = {k for k, s in self._sources.items() if not s.is_plain or isinstance(s, OneByOne)}
        self._untie_stored_pairs(ours)
        self.plan = Plan(model, config, self._sources)
        self._defer_ties(ours)
        self._absent = dict((t, s) if s in ours else (s, t) for t, s in self._ties.items())
        # One stored tensor may feed several of the model's, which are then all ours.
        names = {name for key in ours | self.plan.read for name in self._sources[key].names}
        taken = [key for key, source in self._sources.items() if source.names[0] in names]
        self._plain = [key for key in taken if key not in self.plan.read]
        for key in (*taken, *self._absent):
            self._withhold(key)
        if stored is not None:
            names |= idle | {
                name for name, key in stored.unmatched.items() if is_unneeded(model, key)
            }
            entries = stored.checkpoint._entries
            hidden = {part.stored.name for name in names for part in entries[name].parts.values()}
            self.rules = [_Hiding(hidden), *rules]
        # No hook of a quantizer is told what was missing or left over.
        vars(model)["_adjust_missing_and_unexpected_keys"] = self._check

    def _check(self, info: Any) -> None:
        model = self._model
        type(model)._adjust_missing_and_unexpected_keys(model, info)
        info.unexpected_keys = {key for key in info.unexpected_keys if not key.endswith(_TAKEN)}
        scales = [key for key in info.unexpected_keys if _SCALE.search(key)]
        if scales and not self._sources:
            raise ValueError(
                f"the checkpoint has {listing(scales)}, but quantized weights are read only from "
                "safetensors files: convert it"
            )
        if self._strict:
            check_used(model, info.unexpected_keys)
            check_filled(model, info.missing_keys)

    def _untie_stored_pairs(self, ours: Collection[str]) -> None:
        """A quantized weight differs from the one that the config ties it to."""
        model = self._model
        for target, source in list(model.all_tied_weights_keys.items()):
            if (target in ours or source in ours) and {target, source} <= self._sources.keys():
                del model.all_tied_weights_keys[target]
                if self._place(target)[0] is model.get_output_embeddings():
                    for config in (model.config, model.config.get_text_config(decoder=True)):
                        config.tie_word_embeddings = False

    def _defer_ties(self, ours: Collection[str]) -> None:
        for target, source in list(self._model.all_tied_weights_keys.items()):
            if target in ours or source in ours:
                self._ties[target] = self._model.all_tied_weights_keys.pop(target)

    def _place(self, key: str) -> tuple[Any, str]:
        parent, _, name = key.rpartition(".")
        return self._model.get_submodule(parent), name

    def _withhold(self, key: str) -> None:
        (module, name), meta = self._place(key), self._needed[key]
        size = 0.0 if key in self._absent else meta.nbytes
        if key in self.plan.read:
            format = find_format(self.plan.formats[key])
            scale_bits = 8 / format.block if format.scaling == Scaling.BLOCK else 0
            # A GPU keeps a word for each INT4 group, and for every 64 weights of a larger one.
            if format.scaling == Scaling.GROUP:
                scale_bits = 32 / min(format.block or 64, 64)
            size = math.prod(meta.shape) * (format.element_bits + scale_bits) / 8
        # What initializes the module still finds a tensor there, on the meta device.
        delattr(module, name)
        vars(module)[name] = meta
        # Transformers counts this when it spreads layers over devices, and puts it where they go.
        room = torch.empty(int(size), dtype=torch.uint8, device="meta")
        module.register_buffer(f"room_for_{name}", room, persistent=False)

    def _vacate(self, key: str) -> torch.device:
        module, name = self._place(key)
        device: torch.device = getattr(module, f"room_for_{name}").device
        delattr(module, f"room_for_{name}")
        return device

    def fill_plain(self) -> None:
        model = self._model
        del vars(model)["_adjust_missing_and_unexpected_keys"]
        check_shapes(model.state_dict(), self._needed)
        for key in self._plain:
            (module, name), dtype = self._place(key), self._needed[key].dtype
            for pattern, wider in model._get_dtype_plan(dtype).items():
                dtype = wider if re.search(pattern, key) else dtype
            layer = self.plan.layers.get(key.rpartition(".")[0])
            layer = layer if layer and name in layer.shapes else None
            with naming(key):
                values = self._sources[key].dequantize(layer, dtype, self._vacate(key))
            check_shapes({key: values}, self._needed)
            del vars(module)[name]
            if key in self._buffers:
                module.register_buffer(name, values)
            else:
                module.register_parameter(name, torch.nn.Parameter(values))
        for absent, present in self._absent.items():
            self._vacate(absent)
            setattr(*self._place(absent), model.get_parameter(present))
        model.all_tied_weights_keys |= self._ties

    def read(self, key: str, layer: Layer) -> Quantized | None:
        """None for a weight that Transformers has loaded."""
        if key not in self.plan.read:
            return None
        shape = layer.shapes[key.rpartition(".")[2]]
        format, device = self.plan.formats[key], self._vacate(key)
        return self._sources[key].read(layer, shape, format, self.plan.options, device)
