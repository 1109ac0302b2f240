"""Chooses how each of vLLM's layers runs."""

import re
from typing import Any
from weakref import WeakKeyDictionary

import torch
from vllm import envs
from vllm.config import CompilationMode, get_current_vllm_config
from vllm.logger import init_logger
from vllm.model_executor.layers.activation import GeluAndMul, SiluAndMul
from vllm.model_executor.layers.attention_layer_base import AttentionLayerBase
from vllm.model_executor.layers.fused_moe import RoutedExperts
from vllm.model_executor.layers.linear import LinearBase, UnquantizedLinearMethod
from vllm.model_executor.layers.quantization.kv_cache import BaseKVCacheMethod

from .._serving.loading import Loading
from .._serving.settings import Settings
from .experts import TilewrightExperts
from .fusion import switch_fusion
from .linear import TilewrightLinear
from .loader import check_load_format, follow_default_loader

_loadings: WeakKeyDictionary[Any, Loading] = WeakKeyDictionary()
# Of a decoder. Vision towers and shared experts run outside its compiled graph.
_GATE_AND_UP = re.compile(r"(^|model\.)layers\.\d+\.\w+\.gate_up_proj$")


def method_for(config: Any, layer: torch.nn.Module, prefix: str) -> Any:
    """None leaves the layer to vLLM."""
    if config not in _loadings:
        _loadings[config] = _start(config)
    loading = _loadings[config]
    if isinstance(layer, LinearBase):
        parts = config.packed_modules_mapping.get(prefix.rpartition(".")[2], ())
        is_plain = loading.leaves_plain(prefix, parts) or layer.params_dtype != loading.dtype
        if is_plain:
            return UnquantizedLinearMethod()
        return TilewrightLinear(loading, prefix, interleaves=_gate_will_fuse(prefix))
    if isinstance(layer, RoutedExperts):
        is_plain = loading.leaves_plain(prefix)
        return None if is_plain else TilewrightExperts(loading, prefix, layer.moe_config)
    # It gives the scales of a quantized KV cache a place.
    return BaseKVCacheMethod(config) if isinstance(layer, AttentionLayerBase) else None


def _gate_will_fuse(prefix: str) -> bool:
    """A wrong guess costs one copy of the layer's result, and changes no value."""
    engine = get_current_vllm_config()
    return bool(
        _GATE_AND_UP.search(prefix)
        and engine.additional_config["tilewright_fusion"]
        and engine.lora_config is None
        and not (SiluAndMul.enabled() or GeluAndMul.enabled())  # vLLM's own kernels
    )


def _start(config: Any) -> Loading:
    engine = get_current_vllm_config()
    offload = engine.offload_config
    if offload.uva.cpu_offload_gb or offload.prefetch.offload_group_size:
        raise ValueError(
            "tilewright cannot offload packed weights to the CPU: leave out --cpu-offload-gb and "
            "--offload-group-size"
        )
    settings = Settings.parse(engine.additional_config.get(config.get_name(), {}))
    compilation = engine.compilation_config
    uses_inductor = compilation.mode != CompilationMode.NONE and compilation.backend == "inductor"
    # Among the settings, by which vLLM finds compiled graphs.
    engine.additional_config["tilewright_fusion"] = switch_fusion(settings.fuse and uses_inductor)
    loading = Loading(
        settings,
        torch.empty(0, device=engine.device_config.device).device,
        engine.model_config.dtype,
        init_logger("vllm.tilewright"),  # vLLM prints only what is logged under its own name
        batch_invariant=envs.VLLM_BATCH_INVARIANT,
    )
    check_load_format(engine.load_config)
    if engine.load_config.load_format == "dummy" and config.section:
        method = config.section.get("quant_method", "").removeprefix("gpt_oss_")  # vLLM's addition
        loading.imitate(config.section | {"quant_method": method}, config.renamed)
    follow_default_loader()
    return loading
