"""Our experts inside vLLM's modular kernel, which sends tokens to other ranks and back, and
which vLLM needs for adapters."""

from collections.abc import Callable
from typing import Any

import torch
from vllm.model_executor.layers.fused_moe import modular_kernel
from vllm.model_executor.layers.fused_moe.all2all_utils import maybe_make_prepare_finalize
from vllm.model_executor.layers.fused_moe.config import FUSED_MOE_UNQUANTIZED_CONFIG
from vllm.model_executor.layers.fused_moe.experts.lora_experts_mixin import LoRAExpertsMixin
from vllm.model_executor.layers.fused_moe.topk_weight_and_reduce import (
    TopKWeightAndReduceDelegate,
    TopKWeightAndReduceNoOP,
)

from .._serving.products import Biases, Experts

# Those that deliver 16-bit rows, with their ids or in the masked layout, to any experts.
_BACK_ENDS = ("allgather_reducescatter", "deepep_high_throughput", "deepep_low_latency", "nixl_ep")
# How vLLM has sorted the choices for the first adapter, by the names that the second takes.
_ORDER = (
    "sorted_token_ids_lora",
    "expert_ids_lora",
    "num_tokens_post_padded_lora",
    "token_lora_mapping",
)


def is_dispatched(moe: Any) -> bool:
    return bool(moe.dp_size > 1 or moe.moe_parallel_config.use_all2all_kernels)


def check_back_end(moe: Any) -> None:
    name = moe.moe_parallel_config.all2all_backend
    if name not in _BACK_ENDS:
        raise ValueError(
            f"--all2all-backend is {name}, but tilewright's experts need one of: "
            f"{', '.join(_BACK_ENDS)}"
        )
    if moe.hidden_dim != moe.hidden_dim_unpadded:
        raise ValueError(
            f"--all2all-backend {name} pads tokens of {moe.hidden_dim_unpadded} values to "
            f"{moe.hidden_dim}, which tilewright's experts cannot follow: use {_BACK_ENDS[0]}"
        )


def local_ids(ids: torch.Tensor, expert_map: torch.Tensor | None) -> torch.Tensor:
    """Padding has the id -1, as have the experts of other ranks once they are mapped."""
    return ids if expert_map is None else torch.where(ids < 0, -1, expert_map[ids])


def kernel_for(layer: Any, experts: Experts, biases: Callable[[], Biases]) -> Any:
    moe, tables = layer.moe_config, layer._expert_routing_tables()
    dispatcher = maybe_make_prepare_finalize(
        moe, FUSED_MOE_UNQUANTIZED_CONFIG, tables, allow_new_interface=True
    )
    return modular_kernel.FusedMoEKernel(dispatcher, _Products(moe, dispatcher, experts, biases))


class _Products(LoRAExpertsMixin, modular_kernel.FusedMoEExpertsModular):
    # vLLM asks these only when it chooses among its own kernels.
    _supports_current_device = _supports_no_act_and_mul = _supports_quant_scheme = None
    _supports_activation = _supports_parallel_config = None

    def __init__(
        self, moe: Any, dispatcher: Any, experts: Experts, biases: Callable[[], Biases]
    ) -> None:
        self._format, self._experts, self._biases = dispatcher.activation_format, experts, biases
        self._is_masked = self._format == modular_kernel.FusedMoEActivationFormat.BatchedExperts
        sizes = dispatcher.max_num_tokens_per_rank(), dispatcher.num_dispatchers()
        super().__init__(moe, FUSED_MOE_UNQUANTIZED_CONFIG, *(sizes if self._is_masked else ()))

    def activation_format(self) -> Any:
        return self._format

    def finalize_weight_and_reduce_impl(self) -> Any:
        return TopKWeightAndReduceDelegate() if self._is_masked else TopKWeightAndReduceNoOP()

    def workspace_shapes(self, rows: int, *_: Any) -> tuple[tuple[int, ...], ...]:
        """Of two scratch tensors, and of the result."""
        count, width, _inner = self._experts.down.shape
        return (0,), (0,), (count, rows, width) if self._is_masked else (rows, width)

    def set_lora_context(self, context: Any) -> None:
        if self._is_masked or not hasattr(context.punica_wrapper, "token_mapping_meta"):
            raise ValueError(
                "vLLM's adapters for experts need a GPU, and tokens that come with their ids: name "
                "the other layers in --lora-target-modules, or use --all2all-backend "
                f"{_BACK_ENDS[0]}"
            )
        super().set_lora_context(context)

    def _has_adapters(self) -> bool:
        """In this step. vLLM captures its CUDA graphs both with and without."""
        if (context := self._lora_context) is None:
            return False
        is_idle = context.punica_wrapper.token_mapping_meta.no_lora_flag_cpu.item()
        return context.local_token_lora_mapping is not None or not is_idle

    def apply(
        self,
        *,
        output: torch.Tensor,
        hidden_states: torch.Tensor,
        w1: torch.Tensor,
        w2: torch.Tensor,
        topk_weights: torch.Tensor,
        topk_ids: torch.Tensor,
        expert_map: torch.Tensor | None,
        expert_tokens_meta: Any,
        apply_router_weight_on_input: bool,
        **_: Any,
    ) -> None:
        if self._is_masked:
            counts = expert_tokens_meta.expert_num_tokens[: len(hidden_states)]
            return self._experts.masked(hidden_states, counts, self._biases(), output)
        if apply_router_weight_on_input:  # which the dispatcher has done
            topk_weights = torch.ones_like(topk_weights)
        ids = local_ids(topk_ids, expert_map)
        if not self._has_adapters():
            self._experts(hidden_states, ids, topk_weights, self._biases(), out=output)
            return

        context, (tokens, top_k) = self._lora_context, ids.shape
        given = {"topk_weights": topk_weights, "num_tokens": tokens, "top_k_num": top_k}
        given |= {"w1": w1, "w2": w2}  # for their shapes

        def adapt(sums: torch.Tensor) -> None:
            order = self.apply_w13_lora(
                context, y=sums, x=hidden_states, topk_ids=topk_ids, expert_map=expert_map, **given
            )
            given.update(zip(_ORDER, order, strict=True))

        hidden, y = self._experts.adapted(hidden_states, ids, topk_weights, self._biases(), adapt)
        self.apply_w2_lora(context, y=y, x=hidden.flatten(0, 1), **given)
        torch.sum(y, 1, out=output)
