"""`--quantization tilewright` in vLLM.

Every vLLM process calls `register`, so it and `config` import nothing else of ours.
"""


def register() -> None:
    from vllm.model_executor.layers.quantization import register_quantization_config

    from .config import NAME, Config

    register_quantization_config(NAME)(Config)
