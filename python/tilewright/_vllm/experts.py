"""vLLM's routed experts."""

import weakref
from functools import partial
from typing import Any

import torch
from vllm.model_executor.layers.fused_moe import FusedMoEMethodBase

from .._serving.loading import Loading
from .._serving.products import Biases, Experts
from . import dispatch
from .activations import activation_of
from .method import Method

# Other classes add arithmetic of their own to the experts'.
_LAYERS = ("RoutedExperts", "TransformersRoutedExperts", "GptOssRoutedExperts")
_WAY_OUT = "add experts to tilewright's setting skip, which leaves them to vLLM in 16 bits"


class TilewrightExperts(Method, FusedMoEMethodBase):
    def __init__(self, loading: Loading, prefix: str, moe: Any) -> None:
        Method.__init__(self, loading, prefix)
        FusedMoEMethodBase.__init__(self, moe)

    def get_fused_moe_quant_config(self, layer: Any) -> None:
        return None

    def create_weights(
        self,
        layer: Any,
        num_experts: int,
        hidden_size: int,
        intermediate_size_per_partition: int,
        params_dtype: torch.dtype,
        **attributes: Any,
    ) -> None:
        if fault := _fault(layer):
            raise ValueError(f"tilewright cannot run {self.prefix}, which {fault}: {_WAY_OUT}")
        if dispatch.is_dispatched(self.moe):
            dispatch.check_back_end(self.moe)
        sizes = num_experts, hidden_size, intermediate_size_per_partition
        activation, has_bias = activation_of(layer), self.moe.has_bias
        assert activation is not None
        self._experts = Experts(self.loading, self.prefix, sizes, activation, has_bias=has_bias)
        for name, slot in self._experts.slots.items():
            slot.attach(layer, name, attributes)
            if has_bias:
                bias = torch.nn.Parameter(torch.zeros(slot.shape[:2], dtype=params_dtype), False)
                vars(bias).update(attributes)
                layer.register_parameter(name.replace("weight", "bias"), bias)

    def process_weights_after_loading(self, layer: torch.nn.Module) -> None:
        for name, slot in self._experts.slots.items():
            self.settle(layer, name, slot)
        self._experts.finish()
        self.key_graphs()
        is_modular = dispatch.is_dispatched(self.moe) or self.moe.is_lora_enabled
        if is_modular and not self.supports_internal_mk:
            biases = partial(_biases, weakref.proxy(layer))
            self.moe_kernel = dispatch.kernel_for(layer, self._experts, biases)

    def apply(
        self,
        layer: Any,
        x: torch.Tensor,
        topk_weights: torch.Tensor,
        topk_ids: torch.Tensor,
        shared_experts: Any = None,
        shared_experts_input: torch.Tensor | None = None,
    ) -> torch.Tensor:
        """vLLM runs the shared experts itself, and with a dispatcher, while tokens travel."""
        on_input = layer.apply_router_weight_on_input
        if not self.supports_internal_mk:
            ids = dispatch.local_ids(topk_ids, layer.expert_map)
            return self._experts(x, ids, topk_weights, _biases(layer), weights_on_input=on_input)
        y: torch.Tensor = self.moe_kernel.apply(
            x,
            layer.w13_weight,  # only the shapes of these two are read
            layer.w2_weight,
            topk_weights,
            topk_ids,
            layer.activation,
            layer.global_num_experts,
            layer.expert_map,
            on_input,
            shared_experts,
            shared_experts_input,
        )
        return y


def _biases(layer: Any) -> Biases:
    return (layer.w13_bias, layer.w2_bias) if layer.moe_config.has_bias else (None, None)


def _fault(layer: Any) -> str | None:
    if type(layer).__name__ not in _LAYERS:
        return f"is a {type(layer).__name__}"
    if activation_of(layer) is None:
        constants = layer.swiglu_limit, layer.swiglu_alpha, layer.swiglu_beta
        return f"has the activation {layer.activation.value} (limit, alpha and beta {constants})"
    return None
