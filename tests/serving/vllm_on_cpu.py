"""A plug-in for tests only: vLLM's wheel for GPUs lacks the C++ ops that its CPU code calls."""

import os
from types import SimpleNamespace

import torch
from serving.engines import keep_store_in_a_file


def platform():
    return "vllm.platforms.cpu.CpuPlatform"


def register():
    import vllm

    if vllm.__version_tuple__ >= (0, 36):
        from vllm import _cpu_ops as ops
        from vllm.v1.worker.gpu import warmup

        warmup._warmup_kernels = lambda *_, **__: None  # Triton's interpreter fails on one
    else:
        from vllm import _custom_ops as ops
        from vllm.v1.sample.ops import topk_topp_sampler
        from vllm.v1.worker import workspace

        workspace.init_workspace_manager(torch.device("cpu"))  # which it has only on a GPU
        topk_topp_sampler.HAS_TRITON = False  # Triton's interpreter fails on its kernel
        ops.topk_softmax = route
    keep_store_in_a_file()
    # Modules look these up, even when they then run in torch.
    torch.ops._C.silu_and_mul = torch.ops._C.gelu_tanh_and_mul = torch.ops._C.gelu_new = None
    torch.ops._C.init_cpu_memory_env = lambda *_: None
    ops.cpu_attn_get_scheduler_metadata = lambda **_: None
    ops.cpu_attn_reshape_and_cache = store
    ops.cpu_attention_with_kv_cache = attend
    adapt_experts()
    if "COMPILE_AS_ON_A_GPU" in os.environ:
        compile_as_on_a_gpu()
    if layout := os.environ.get("STAND_IN_DISPATCHER"):
        dispatch_within_ranks(layout)


def dispatch_within_ranks(layout):
    """Data parallelism needs GPUs, so two of vLLM's dispatchers that send nothing stand in for its
    own. A rank serves its own experts, and the layer adds up the ranks' results."""
    from vllm.model_executor.layers.fused_moe import prepare_finalize as kinds

    from tilewright._vllm import dispatch

    def dispatcher(moe, *_, **__):
        os.write(1, f"] tilewright is sent {layout}\n".encode())
        if layout == "masked":
            return kinds.BatchedPrepareAndFinalize(32, moe.num_local_experts, 1, moe.ep_rank)
        return kinds.make_moe_prepare_and_finalize_no_dp_ep(False)

    dispatch.is_dispatched, dispatch.maybe_make_prepare_finalize = lambda _: True, dispatcher


def compile_as_on_a_gpu():
    from torch._inductor import config as inductor
    from vllm.compilation.passes.utility.fix_functionalization import FixFunctionalizationPass
    from vllm.config import CompilationMode
    from vllm.platforms.cpu import CpuPlatform

    # Inductor's passes run, but torch's own kernels stand for the C++ that takes minutes to build.
    inductor.fallback_by_default, inductor.cpp.vec_isa_ok = True, False
    original = CpuPlatform.check_and_update_config

    def update(config):
        original(config)
        own = config.compilation_config
        own.mode, own.ir_enable_torch_wrap = CompilationMode.VLLM_COMPILE, True
        own.compile_sizes = []

    CpuPlatform.check_and_update_config = staticmethod(update)
    FixFunctionalizationPass.__call__ = lambda *_: None  # it names the ops for GPUs


def adapt_experts():
    """In torch, what vLLM's kernels for adapters on experts do on a GPU."""
    from vllm.lora.punica_wrapper.punica_cpu import PunicaWrapperCPU as Wrapper

    def changes(self, x, downs, ups, ids):
        """x is [tokens, 1 or top_k, any]."""
        adapters = self.token_lora_indices[:, None]
        parts = [
            torch.einsum("tknr,tkrd,tkd->tkn", up[adapters, ids], down[adapters, ids], x)
            for down, up in zip(downs, ups, strict=True)
        ]
        return torch.cat(parts, -1) * ((adapters >= 0) & (ids >= 0))[..., None]

    def first(self, y, x, downs, ups, ids, _, expert_map, *__, **___):
        ids = ids.long() if expert_map is None else expert_map[ids].long()
        y += changes(self, x[:, None], downs, ups, ids)
        return None, ids, None, None

    def second(self, y, x, downs, ups, weights, _, ids, *__, **___):
        y += changes(self, x.unflatten(0, ids.shape), downs, ups, ids) * weights[..., None]

    Wrapper.add_lora_w13, Wrapper.add_lora_w2 = first, second
    Wrapper.token_mapping_meta = property(
        lambda self: SimpleNamespace(no_lora_flag_cpu=(self.token_lora_indices < 0).all())
    )


def route(weights, ids, _, logits, renormalize=False, *__, **___):
    shares, chosen = logits.float().softmax(-1).topk(ids.shape[1])
    weights.copy_(shares / shares.sum(-1, keepdim=True) if renormalize else shares)
    ids.copy_(chosen)


def store(key, value, key_cache, value_cache, slots, *_, **__):
    """A cache is [blocks, heads, tokens, width]."""
    (tokens,) = (slots >= 0).nonzero(as_tuple=True)
    size = key_cache.shape[2]
    for cache, new in ((key_cache, key), (value_cache, value)):
        cache[slots[tokens] // size, :, slots[tokens] % size] = new[tokens]


def attend(*, query, key_cache, value_cache, output, query_start_loc, seq_lens, block_table, **how):
    """Causal attention. The tests' prompts are shorter than any sliding window."""
    bounds = query_start_loc.tolist()
    for index, length in enumerate(seq_lens.tolist()):
        own, tokens = slice(*bounds[index : index + 2]), torch.arange(length)
        q, size = query[own].float(), key_cache.shape[2]
        k, v = (
            cache[block_table[index, tokens // size].long(), :, tokens % size]
            .float()
            .repeat_interleave(q.shape[1] // cache.shape[1], 1)
            for cache in (key_cache, value_cache)
        )
        scores = torch.einsum("qhd,khd->hqk", q, k) * how["scale"]
        scores.masked_fill_(tokens > tokens[length - len(q) :, None], -torch.inf)
        if how["s_aux"] is not None:  # gpt-oss's sinks
            scores = torch.cat(
                [scores, how["s_aux"].float()[:, None, None].expand(-1, len(q), 1)], -1
            )
        output[own] = torch.einsum("hqk,khd->qhd", scores.softmax(-1)[..., :length], v)
