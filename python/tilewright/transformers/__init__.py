"""Models of Hugging Face Transformers on quantized weights."""

import copy
from collections.abc import Sequence
from os import PathLike
from typing import Any, TypeVar

try:
    import transformers
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(f"{error}: pip install 'tilewright[transformers]'") from None

from .._checkpoint.folder import SIDE_CONFIGS, local_path
from .._formats import GroupSize, find_format
from ._config import Config
from ._quantizer import Quantizer

__all__ = ["Config", "load", "quantize"]

_Model = TypeVar("_Model", bound=transformers.PreTrainedModel)
_LOCATION = ("cache_dir", "local_files_only", "revision", "subfolder", "token")


def quantize(
    model: _Model,
    format: str,
    *,
    activations: str | None = None,
    skip: Sequence[str] = (),
    fuse: bool = True,
    fast_accumulation: bool = False,
    batch_invariant: bool = False,
    group_size: GroupSize = "auto",
    rounding: str | None = None,
) -> _Model:
    """Quantizes a loaded model's linear layers and experts in place, where they are, and returns
    it. The options are those of `Config`."""
    if not isinstance(model, transformers.PreTrainedModel):
        raise TypeError(
            f"model is a {type(model).__name__}, but must be a transformers.PreTrainedModel: "
            "tilewright.nn.quantize takes other modules, and tilewright.transformers.load a name"
        )
    if getattr(model, "is_quantized", False):
        raise ValueError("model is already quantized: start from its 16-bit weights")
    format = find_format(format, group_size=group_size).name
    config = Config(
        format,
        activations=activations,
        skip=skip,
        fuse=fuse,
        fast_accumulation=fast_accumulation,
        batch_invariant=batch_invariant,
        rounding=rounding,
    )
    Quantizer(config, pre_quantized=False).quantize_loaded(model)
    return model


def load(
    name: str | PathLike[str],
    format: str | None = None,
    *,
    activations: str | None = None,
    skip: Sequence[str] = (),
    fuse: bool = True,
    fast_accumulation: bool = False,
    batch_invariant: bool = False,
    strict: bool = True,
    group_size: GroupSize = "auto",
    rounding: str | None = None,
    model_class: Any = None,
    **options: Any,
) -> Any:
    """Loads a model from a folder or the hub, a layer at a time, with quantized weights kept as
    they are stored. With `format`, it quantizes the other layers as it reads them.

    The next options are those of `Config`. The rest, such as `device_map` and `dtype`, go to
    `model_class.from_pretrained`. The default class is the one that the checkpoint was saved from.
    """
    if isinstance(name, transformers.PreTrainedModel):
        raise TypeError("name is a model: tilewright.transformers.quantize takes a loaded one")
    if "device" in options:
        raise TypeError(
            f"device is no option of Transformers: use device_map={options['device']!r}"
        )
    if path := local_path(name):
        if not path.is_dir():
            raise ValueError(f"{name} is a file, but a model needs the folder with its config.json")
        name = path
    ours = Config(
        format,
        activations=activations,
        skip=skip,
        fuse=fuse,
        fast_accumulation=fast_accumulation,
        batch_invariant=batch_invariant,
        strict=strict,
        group_size=group_size,
        rounding=rounding,
    )
    where = {key: options[key] for key in _LOCATION if key in options}
    config = options.pop("config", None)
    if config is None:
        config, options = transformers.AutoConfig.from_pretrained(
            name, return_unused_kwargs=True, **options
        )
    config = copy.deepcopy(config)
    # Transformers would otherwise pick the producer's own quantizer.
    for part in (config, config.get_text_config(decoder=True)):
        vars(part).pop("quantization_config", None)
    for file in SIDE_CONFIGS:  # which Transformers does not fetch
        transformers.utils.hub.cached_file(
            name, file, _raise_exceptions_for_missing_entries=False, **where
        )
    return (model_class or _saved_class(config)).from_pretrained(
        name, config=config, quantization_config=ours, **{**options, **where}
    )


def _saved_class(config: Any) -> Any:
    """A bare language model, or one with its own code, is loaded to generate text."""
    causal = transformers.AutoModelForCausalLM
    is_causal = type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
    saved = getattr(transformers, next(iter(config.architectures or ()), ""), None)
    if saved is None or saved.config_class is not type(config) or hasattr(config, "auto_map"):
        has_images = type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
        return transformers.AutoModelForImageTextToText if has_images and not is_causal else causal
    is_bare = saved.__name__.endswith("Model") and not saved.can_generate()
    can_generate = is_causal and getattr(config, "is_decoder", True)
    return causal if is_bare and can_generate and not config.is_encoder_decoder else saved
