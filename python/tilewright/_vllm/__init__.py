"""`--quantization tilewright` in vLLM.

Every vLLM process calls `register`, so it and `config` leave our extension and ops unloaded.
"""


def register() -> None:
    from vllm.model_executor.layers.quantization import register_quantization_config

    from .._serving.config import NAME
    from .config import Config

    register_quantization_config(NAME)(Config)
