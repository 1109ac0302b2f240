"""Small models on disk, in each producer's conventions, and the logits that they should give."""

import copy
import json
import zlib

import pytest
import safetensors.torch
import torch
from checkpoints.integers import LAYOUTS, random_integers, under
from checkpoints.saved import DEEPSEEK, MISTRAL, modelopt, quark
from models import tiny
from models.support import assert_near
from serving.engines import adapted_logits, apart, centred

import tilewright as tw
from tilewright._cli import app

IDS = tiny.IDS
# Engines' attention takes no narrower heads, and every shard keeps whole blocks of scales.
SIZES = {"hidden_size": 128, "head_dim": 32, "intermediate_size": 256, "initializer_range": 0.05}
# Every token visits every expert, so that rounding cannot change the routing.
KINDS = {
    "qwen3_moe": {"num_experts": 4, "num_experts_per_tok": 4, "moe_intermediate_size": 128},
    "qwen2_moe": {
        "num_experts": 2,
        "num_experts_per_tok": 2,
        "moe_intermediate_size": 64,
        "shared_expert_intermediate_size": 128,
    },
    "gpt_neox": {"num_key_value_heads": 4},
    "deepseek_v3": {
        **dict.fromkeys(("n_routed_experts", "num_experts_per_tok", "num_key_value_heads"), 4),
        **dict.fromkeys(("n_group", "topk_group", "first_k_dense_replace", "n_shared_experts"), 1),
        **dict.fromkeys(("moe_intermediate_size", "q_lora_rank", "kv_lora_rank", "v_head_dim"), 64),
        **dict.fromkeys(("qk_rope_head_dim", "qk_nope_head_dim"), 32),
        "moe_layer_freq": 1,
        "topk_method": "noaux_tc",
        "scoring_func": "sigmoid",
    },
    # Its one expert's weight is a sigmoid, and multiplies the input.
    "llama4_text": {"num_local_experts": 1, "num_experts_per_tok": 1, "intermediate_size_mlp": 256},
    "gemma4_text": {
        **{"num_experts": 2, "top_k_experts": 2, "moe_intermediate_size": 32},
        **{"enable_moe_block": True, "hidden_size_per_layer_input": 0, "global_head_dim": 32},
    },
    "nemotron_h": {
        **{"n_routed_experts": 2, "num_experts_per_tok": 2, "moe_intermediate_size": 32},
        **{"layers_block_type": ["attention", "moe"], "moe_shared_expert_intermediate_size": 32},
    },
    "mixtral": {"num_local_experts": 2, "num_experts_per_tok": 2},
    "gpt_oss": {"num_local_experts": 4, "num_experts_per_tok": 4},
}


def plain(folder, kind, seed=0, **changes):
    model = tiny.tiny(kind, **SIZES | KINDS.get(kind, {}) | changes)
    if seed:
        torch.manual_seed(seed)
        for parameter in model.parameters():
            parameter.data += 0.03 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    return model


def by_command(folder, kind, format, *options, **changes):
    source = folder.with_name(f"{folder.name}-plain")
    plain(source, kind, **changes)
    app(["quantize", str(source), str(folder), "--format", format, *options], standalone_mode=False)
    return folder


def rewrite(folder, convert, section):
    """Replaces each projection by the tensors that `convert` gives for its stem and values."""
    file, config = folder / "model.safetensors", folder / "config.json"
    tensors = safetensors.torch.load_file(file)
    for name in [name for name in tensors if tiny.QUANTIZED.search(name)]:
        if stored := convert(name.removesuffix("weight"), tensors[name]):
            del tensors[name]
            tensors |= {key: t.contiguous().clone() for key, t in stored.items()}
    safetensors.torch.save_file(tensors, file, {"format": "pt"})
    config.write_text(json.dumps(json.loads(config.read_text()) | {"quantization_config": section}))
    return folder


def named(format, scales, **others):
    def convert(stem, w):
        q = tw.quantize(w, format)
        extra = {stem + end: torch.tensor(value) for end, value in others.items()}
        return {f"{stem}weight": q.codes, stem + scales: q.scales, **extra}

    return convert


def as_nvfp4(stem, w):
    """ModelOpt keeps stacked experts as their modules do, [E, K, N]."""
    if w.dim() == 2:
        q, codes = tw.quantize(w, "nvfp4", rounding="search"), f"{stem}weight"
        tensors = {codes: q.codes, f"{codes}_scale": q.scales, f"{codes}_scale_2": q.global_scale}
        return tensors | {f"{stem}input_scale": torch.tensor(0.003)}
    q, scales = tw.quantize(w.mT, "nvfp4"), f"{stem}_weight_scale"
    return {stem: q.codes.mT, scales: q.scales.mT, f"{scales}_2": q.global_scale}


def as_mixed(stem, w):
    """q in NVFP4, k in FP8 and v plain, which an engine fuses, and a plain down projection."""
    if "v_proj" in stem or "down_proj" in stem:
        return None
    return (named("fp8", "weight_scale") if "k_proj" in stem else as_nvfp4)(stem, w)


def as_gpt_oss(stem, w):
    if w.dim() == 2:
        return None
    q = tw.quantize(w.mT, "mxfp4")
    return {f"{stem}_blocks": q.codes.unflatten(-1, (-1, 16)), f"{stem}_scales": q.scales}


def as_int4(layout, order_seed=lambda stem: None):
    """Random integers stand in for the weights. Returns the converter and the config."""
    store, config = LAYOUTS[layout]

    def convert(stem, w):
        seed, order = zlib.crc32(stem.encode()), order_seed(stem)
        return under(stem, store(random_integers(*w.shape, 32, seed, order_seed=order, unit=0.007)))

    return convert, config(32)


MIXED = {"a": {"quant_algo": "NVFP4"}, "b": {"quant_algo": "FP8"}}
PRODUCERS = {
    **{layout: as_int4(layout) for layout in LAYOUTS},
    "act_order": as_int4("gptq", lambda stem: int("k_proj" in stem)),
    "modelopt": (as_nvfp4, modelopt("NVFP4")),
    "mixed": (as_mixed, modelopt("MIXED_PRECISION", quantized_layers=MIXED)),
    "deepseek": (
        named("fp8_block", "weight_scale_inv"),
        DEEPSEEK | {"activation_scheme": "dynamic"},
    ),
    "quark": (
        named("mxfp4", "weight_scale"),
        quark("fp4", "per_group", group_size=32, scale_format="e8m0"),
    ),
    "mistral": (named("fp8", "qscale_weight", qscale_act=0.5), MISTRAL),
    "gpt_oss": (
        as_gpt_oss,
        {"quant_method": "mxfp4", "modules_to_not_convert": ["model.layers.*.self_attn"]},
    ),
}


def by_producer(folder, kind, producer, **changes):
    plain(folder, kind, **changes)
    return rewrite(folder, *PRODUCERS[producer])


@torch.no_grad()
def adapt_experts(model, folder, rank=4):
    """Writes a random adapter for the experts of a plain Qwen3-MoE, and adds it to the model."""
    draw, tensors = torch.Generator().manual_seed(0), {}
    for stem, experts in model.named_modules():
        for index in range(model.config.num_experts if stem.endswith(".experts") else 0):
            matrices = *experts.gate_up_proj[index].chunk(2), experts.down_proj[index]
            for name, w in zip(("gate_proj", "up_proj", "down_proj"), matrices, strict=True):
                shapes = {"A": (rank, w.shape[1]), "B": (len(w), rank)}
                own = {
                    k: (torch.randn(s, generator=draw) / 9).bfloat16() for k, s in shapes.items()
                }
                w += own["B"].float() @ own["A"].float()
                key = f"base_model.model.{stem}.{index}.{name}"
                tensors |= {f"{key}.lora_{side}.weight": t for side, t in own.items()}
    folder.mkdir()
    safetensors.torch.save_file(tensors, folder / "adapter_model.safetensors")
    config = {
        "r": rank,
        "lora_alpha": rank,
        "target_modules": ["gate_proj", "up_proj", "down_proj"],
    }
    (folder / "adapter_config.json").write_text(json.dumps(config))
    return model


def check_lora_on_experts(folder, adapter, options, **changes):
    base = tiny.dequantized(plain(folder, "qwen3_moe", **changes), "nvfp4", halves=True)
    rewrite(folder, *PRODUCERS["modelopt"])
    tuned = adapt_experts(copy.deepcopy(base), adapter)
    options = options | {"settings": {"activations": "bf16"}}  # a GPU would take FP8
    (with_it, without), _ = apart(adapted_logits, folder, IDS, adapter, **options)
    assert_logits(with_it, tuned)
    assert_logits(without, base)
    with pytest.raises(AssertionError):
        assert_logits(with_it, base)


def in_transformers(folder, *args, **options):
    return tw.transformers.load(folder, *args, dtype=torch.float32, **options)


@torch.no_grad()
def assert_logits(found, model, roundings=5):
    assert_near(torch.as_tensor(found), centred(model(IDS).logits[:, :-1]), roundings)
