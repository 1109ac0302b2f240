"""The hook that `from_pretrained` calls."""

import logging
import math
import re
import warnings
from collections import Counter
from typing import Any

import torch
from transformers.quantizers.auto import register_quantizer
from transformers.quantizers.base import HfQuantizer

from .._checkpoint.layers import is_kept_plain, matches
from .._formats import find_activations, find_format
from .._quantized import Quantized
from .._words import naming
from ._config import METHOD, Config
from ._fuse import fuse
from ._layers import Layer, holds_experts, recognize
from ._stored import Stored


@register_quantizer(METHOD)
class Quantizer(HfQuantizer):
    """Before loading, it takes the weights that it will read itself out of the model's state.
    Transformers then loads the rest, and afterwards each layer is read, packed and put in."""

    quantization_config: Config

    def __init__(self, quantization_config: Config, **options: Any) -> None:
        super().__init__(quantization_config, **options)
        self._stored: Stored | None = None
        self._layers: dict[str, Layer] = {}
        self._withheld: set[str] = set()

    def quantize_loaded(self, model: Any) -> None:
        self._layers = self._choose(model)
        self._check_values()
        self.postprocess_model(model)
        model.is_quantized, model.quantization_method, model.hf_quantizer = True, METHOD, self

    def _process_model_before_weight_loading(
        self, model: Any, checkpoint_files: list[str] | None = None, **_: Any
    ) -> None:
        if not checkpoint_files or not str(checkpoint_files[0]).endswith(".safetensors"):
            self._layers = self._choose(model)
            return
        stored = self._stored = Stored(model, checkpoint_files)
        self._layers = self._choose(model)
        ignored = set(model._keys_to_ignore_on_load_unexpected or ())
        for name, layer in self._layers.items():
            if all(stored.can_read(f"{name}.{weight}") for weight in layer.shapes):
                self._withhold(name, layer)
                short = name.removeprefix(f"{model.base_model_prefix}.")
                ignored.add(rf"(^|\.){re.escape(short)}\.")
        model._keys_to_ignore_on_load_unexpected = ignored
        for key in stored.quantized_keys():
            if key.rpartition(".")[0] not in self._withheld:
                raise ValueError(
                    f"{stored.names(key)[0]} is quantized, but the model needs it plain: "
                    "only untied linear layers and SwiGLU experts that skip does not name can be"
                )

    def _withhold(self, name: str, layer: Layer) -> None:
        assert self._stored is not None
        size = 0.0
        for weight, shape in layer.shapes.items():
            stored = next(iter(self._stored.formats(f"{name}.{weight}")))
            format = find_format(stored or self.quantization_config.format or "")
            scale_bits = 8 / format.depth_multiple if format.depth_multiple > 1 else 0
            size += math.prod(shape) * (format.element_bits + scale_bits) / 8
            # What initializes the module still finds a tensor there, on the meta device.
            setattr(layer.module, weight, layer.module._parameters.pop(weight).detach())  # type: ignore[union-attr]
        # Transformers counts this when it spreads layers over devices, and puts it where they go.
        room = torch.empty(int(size), dtype=torch.uint8, device="meta")
        layer.module.register_buffer("room", room, persistent=False)
        self._withheld.add(name)

    def _process_model_after_weight_loading(self, model: Any, **_: Any) -> Any:
        places = set(getattr(model, "hf_device_map", {}).values())
        if "disk" in places or ("cpu" in places and len(places) > 1):
            raise ValueError(
                "device_map offloads layers to the CPU or to disk, but packed weights must stay "
                "where they run: use more GPUs, or the CPU alone"
            )
        for name in list(self._layers):
            # Popping it frees its weights before the next layer is made.
            layer = self._layers.pop(name)
            with naming(name):
                replacement = layer.replacement(
                    self._weights(name, layer), self.quantization_config
                )
            model.set_submodule(name, replacement.train(layer.module.training))
        self._stored, self._withheld = None, set()
        if self.quantization_config.fuse:
            fuse(model)
        return model

    def _weights(self, name: str, layer: Layer) -> dict[str, Quantized]:
        format = self.quantization_config.format
        if name not in self._withheld:
            assert format is not None
            return {w: layer.quantized(getattr(layer.module, w), format) for w in layer.shapes}
        assert self._stored is not None
        device = layer.module.get_buffer("room").device
        del layer.module.room
        weights = {w: self._stored.read(f"{name}.{w}", layer, format, device) for w in layer.shapes}
        for weight, q in weights.items():
            if q.shape != layer.shapes[weight]:
                raise ValueError(
                    f"{weight} is stored with shape {list(q.shape)}, but the model's config needs "
                    f"{list(layer.shapes[weight])}"
                )
        return weights

    def _choose(self, model: Any) -> dict[str, Layer]:
        """The layers to replace: those stored quantized and, with a format, all that suit it."""
        config, modules = self.quantization_config, dict(model.named_modules())
        for pattern in config.skip:
            if not any(matches(name, pattern) for name in modules):
                raise ValueError(f"skip has {pattern!r}, but no module of the model has that name")
        uses = Counter(id(p) for _, p in model.named_parameters(remove_duplicate=False))
        tied = {*model.all_tied_weights_keys, *model.all_tied_weights_keys.values()}
        stored = (
            {key.rpartition(".")[0] for key in self._stored.quantized_keys()}
            if self._stored
            else set()
        )
        head, in_fp32 = model.get_output_embeddings(), model._keep_in_fp32_modules_strict or ()
        chosen, unfit = {}, []
        for name, module in modules.items():
            if any(matches(name, pattern) for pattern in config.skip):
                continue
            layer = recognize(module)
            if layer is None:
                unfit += [name] if config.format and holds_experts(module) else []
            elif any(
                f"{name}.{w}" in tied or uses[id(getattr(module, w))] > 1 for w in layer.shapes
            ):
                continue
            elif name in stored:
                chosen[name] = layer
            elif module is head or is_kept_plain(name) or any(matches(name, p) for p in in_fp32):
                continue
            elif config.format:
                if self._fits(layer):
                    chosen[name] = layer
                else:
                    unfit.append(name)
        if not chosen and not stored:
            raise ValueError(
                f"the model has no layer that can be quantized to {config.format}"
                if config.format
                else "the checkpoint has no quantized layer: give a format, such as 'nvfp4'"
            )
        if unfit:
            warnings.warn(
                f"{len(unfit)} layers, such as {unfit[0]}, stay as they are: the block of "
                f"{config.format} does not divide their K, or they are experts without a SwiGLU",
                stacklevel=2,
            )
        return chosen

    def _fits(self, layer: Layer) -> bool:
        config = self.quantization_config
        block = find_format(config.format or "").depth_multiple
        if config.activations is not None:
            block = math.lcm(block, find_activations(config.activations).depth_multiple)
        return all(shape[-1] % block == 0 for shape in layer.shapes.values())

    def _check_values(self) -> None:
        """Before any layer is replaced, so that a refusal leaves the model as it was."""
        for name, layer in self._layers.items():
            for weight in layer.shapes:
                tensor = getattr(layer.module, weight)
                if tensor.is_meta or not all(bound.isfinite() for bound in tensor.aminmax()):
                    raise ValueError(f"{name}.{weight} must be finite, and on the CPU or a GPU")

    def is_serializable(self, *_: Any, **__: Any) -> bool:
        logging.getLogger(__package__).warning(
            "save_pretrained cannot store packed weights: write a checkpoint with "
            "`tilewright quantize`, or save model.state_dict()"
        )
        return False

    @property
    def is_trainable(self) -> bool:
        return True

    @property
    def is_compileable(self) -> bool:
        return True
