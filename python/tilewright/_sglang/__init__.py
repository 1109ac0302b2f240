"""`--quantization tilewright` in SGLang.

Every SGLang process calls `register`, so it and `config` leave our extension and ops unloaded.
"""


def register() -> None:
    from sglang.srt.arg_groups.choices import add_quantization_method_choices
    from sglang.srt.layers.quantization import QUANTIZATION_METHODS

    from .._serving.config import NAME
    from .config import Config

    # The first method to claim a checkpoint gets it, and ModelOpt's do not ask what the user chose.
    others = QUANTIZATION_METHODS.copy()
    QUANTIZATION_METHODS.clear()
    QUANTIZATION_METHODS.update({NAME: Config, **others})
    add_quantization_method_choices([NAME])
