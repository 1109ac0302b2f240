"""The options, in the form that Transformers takes."""

from collections.abc import Sequence

from transformers.quantizers.auto import register_quantization_config
from transformers.utils.quantization_config import QuantizationConfigMixin

from .._checkpoint.schemes import optional_format
from .._formats import GroupSize
from ..nn._plan import Options

METHOD = "tilewright"


@register_quantization_config(METHOD)
class Config(QuantizationConfigMixin, Options):
    """A `quantization_config` for `from_pretrained`.

    `format`, int4's `group_size` and `rounding` are for weights that are not quantized yet. They
    are as in `tilewright.quantize`, but the default rounding is the format's best. `activations`
    is as in `pack`. `skip` has names of modules to leave alone, or runs of their parts with shell
    wildcards, such as "down_proj" or "layers.0". `fuse` joins q, k and v, and gate and up. Unless
    `strict` is off, a weight that is missing from the checkpoint, or has no place in the model, is
    an error.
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
        group_size: GroupSize = "auto",
        rounding: str | None = None,
        quant_method: str = METHOD,
    ) -> None:
        if quant_method != METHOD:
            raise ValueError(f"quant_method is {quant_method!r}, but must be {METHOD!r}")
        self.quant_method = METHOD  # type: ignore[assignment]
        format = optional_format(format, group_size)
        Options.__init__(
            self, format, activations, skip, fast_accumulation, batch_invariant, rounding
        )
        self.fuse, self.strict = bool(fuse), bool(strict)
