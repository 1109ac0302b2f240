"""Chooses how each of SGLang's layers runs."""

import json
import logging
from typing import Any
from weakref import WeakKeyDictionary

import torch
from sglang.srt.layers.linear import LinearBase
from sglang.srt.layers.moe.fused_moe_triton import FusedMoE
from sglang.srt.layers.moe.utils import get_moe_a2a_backend
from sglang.srt.layers.quantization.kv_cache import BaseKVCacheMethod
from sglang.srt.layers.quantization.unquant import UnquantizedLinearMethod
from sglang.srt.layers.radix_attention import RadixAttention
from sglang.srt.runtime_context import get_server_args

from .._serving.loading import Loading
from .._serving.settings import Settings
from .experts import TilewrightExperts
from .linear import TilewrightLinear
from .loader import follow_default_loader

_loadings: WeakKeyDictionary[Any, Loading] = WeakKeyDictionary()
# SGLang tells a plug-in of its fused layers only for a quantized checkpoint.
_FUSED = {"qkv_proj": ("q_proj", "k_proj", "v_proj"), "gate_up_proj": ("gate_proj", "up_proj")}
_LOAD_FORMATS = ("auto", "safetensors", "dummy")


def method_for(config: Any, layer: Any, prefix: str) -> Any:
    """None leaves the layer to SGLang."""
    if config not in _loadings:
        _loadings[config] = _start(config)
    loading = _loadings[config]
    if isinstance(layer, LinearBase):
        parts = _FUSED.get(prefix.rpartition(".")[2], ())
        is_plain = loading.leaves_plain(prefix, parts) or layer.params_dtype != loading.dtype
        return UnquantizedLinearMethod() if is_plain else TilewrightLinear(loading, prefix)
    if isinstance(layer, FusedMoE):
        return None if loading.leaves_plain(prefix) else TilewrightExperts(loading, prefix)
    # It gives the scales of a quantized KV cache a place.
    return BaseKVCacheMethod(config) if isinstance(layer, RadixAttention) else None


def _start(config: Any) -> Loading:
    """SGLang builds a model with its device and dtype as torch's defaults."""
    engine = get_server_args()
    refused = {
        f"--load-format {engine.load_format}": engine.load_format not in _LOAD_FORMATS,
        "--cpu-offload-gb": engine.cpu_offload_gb > 0,
        "--offload-group-size": engine.offload_group_size > 0,
        "--enable-lora or --lora-paths": engine.enable_lora or engine.lora_paths,
        "--enable-eplb": engine.enable_eplb,
        "--moe-a2a-backend": not get_moe_a2a_backend().is_none(),
        "--moe-runner-backend": engine.moe_runner_backend not in (None, "auto"),
    }
    if option := next((option for option, is_given in refused.items() if is_given), None):
        raise ValueError(f"tilewright does not run in SGLang with {option}: leave that option out")
    loading = Loading(
        Settings.parse(json.loads(engine.json_model_override_args).get(config.get_name(), {})),
        torch.empty(0).device,
        torch.get_default_dtype(),
        logging.getLogger(config.get_name()),
        batch_invariant=engine.enable_deterministic_inference,
    )
    if engine.load_format == "dummy" and config.section:
        loading.imitate(config.section)
    follow_default_loader()
    return loading
