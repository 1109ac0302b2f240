"""The options, in the form that Transformers takes."""

from collections.abc import Sequence

from transformers.quantizers.auto import register_quantization_config
from transformers.utils.quantization_config import QuantizationConfigMixin

from .._formats import find_activations, find_format

METHOD = "tilewright"


@register_quantization_config(METHOD)
class Config(QuantizationConfigMixin):
    """A `quantization_config` for `from_pretrained`.

    `format` is for weights that are not quantized yet, and `activations` is as in `pack`. `skip`
    has names of modules to leave alone, or runs of their parts with shell wildcards, such as
    "down_proj" or "layers.0". `fuse` joins q, k and v, and gate and up. Unless `strict` is off,
    a weight that is missing from the checkpoint, or has no place in the model, is an error.
    """

    def __init__(
        self,
        format: str | None = None,
        *,
        activations: str | None = None,
        skip: Sequence[str] = (),
        fuse: bool = True,
        fast_accumulation: bool = False,
        batch_invariant: bool = False,
        strict: bool = True,
        quant_method: str = METHOD,
    ) -> None:
        if quant_method != METHOD:
            raise ValueError(f"quant_method is {quant_method!r}, but must be {METHOD!r}")
        self.quant_method = METHOD  # type: ignore[assignment]
        self.format = None if format is None else find_format(format).name
        self.activations = None if activations is None else find_activations(activations).name
        self.skip = skip.replace(",", " ").split() if isinstance(skip, str) else [*(skip or ())]
        if not all(isinstance(pattern, str) for pattern in self.skip):
            raise TypeError(f"skip is {skip!r}, but must be a list of modules' names")
        self.fuse, self.batch_invariant = bool(fuse), bool(batch_invariant)
        self.fast_accumulation, self.strict = bool(fast_accumulation), bool(strict)
