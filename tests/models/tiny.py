"""Small random models of Transformers, and their dequantized twins in fp32."""

import copy
import json
import re

import safetensors.torch
import torch
from models.support import assert_near, values
from transformers import AutoConfig, AutoModelForCausalLM

from gemm.oracle import as_model_weight

SMALL = {
    "vocab_size": 100,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "initializer_range": 0.1,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
# Every token visits every expert, so that rounding cannot change the routing.
MODELS = {
    "llama": {"tie_word_embeddings": True},
    "qwen2": {},  # biases
    "gemma": {},  # a gate that is not SiLU
    "gpt2": {},  # Conv1D
    "qwen3_moe": {"num_experts": 11, "num_experts_per_tok": 11, "moe_intermediate_size": 32},
    "mixtral": {"num_local_experts": 3, "num_experts_per_tok": 3},  # other names on disk
    "gpt_oss": {"num_local_experts": 3, "num_experts_per_tok": 3},  # transposed, with biases
}
IDS = torch.randint(3, 100, (2, 9), generator=torch.Generator().manual_seed(0))
QUANTIZED = re.compile(r"(_proj|c_attn|c_fc|w[123])(\.weight)?$")


def tiny(kind, **changes):
    torch.manual_seed(0)
    config = AutoConfig.for_model(kind, **{**SMALL, **MODELS.get(kind, {}), **changes})
    model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
    for name, parameter in model.named_parameters():
        if name.endswith("bias"):
            parameter.data.normal_(std=0.1)
    return model


def rounded(weight, format):
    return values(as_model_weight(weight, format)).float()


@torch.no_grad()
def dequantized(model, format, halves=False):
    """With `halves`, experts' gate and up are quantized apart, as they are when stored apart."""
    model = copy.deepcopy(model).float()
    for name, w in model.named_parameters():
        if QUANTIZED.search(name):
            turn = model.config.model_type == "gpt2" or (
                w.dim() == 3 and "oss" in type(model).__name__.lower()
            )
            w = w.mT if turn else w
            for part in w.chunk(2, 1) if halves and "gate_up" in name and not turn else [w]:
                part.copy_(rounded(part, format))
    return model


@torch.no_grad()
def assert_same_logits(model, reference, roundings=5):
    assert_near(model(IDS.to(model.device)).logits.cpu(), reference(IDS).logits, roundings)


def plain_matrices(model):
    return {name for name, _ in model.named_parameters() if QUANTIZED.search(name)}


def store_as_modelopt(folder):
    """Rewrites a saved model by ModelOpt's convention, with its scheme only in its own file."""
    tensors = safetensors.torch.load_file(folder / "model.safetensors")
    for name in [name for name in tensors if QUANTIZED.search(name)]:
        q, stem = as_model_weight(tensors[name], "nvfp4"), name.removesuffix("weight")
        tensors |= {name: q.codes, f"{name}_scale": q.scales, f"{name}_scale_2": q.global_scale}
        tensors[f"{stem}input_scale"] = torch.tensor(0.003)
    safetensors.torch.save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    scheme = {"quant_algo": "NVFP4", "group_size": 16, "exclude_modules": ["lm_head", "*.gate"]}
    about = {"producer": {"name": "modelopt"}, "quantization": scheme}
    (folder / "hf_quant_config.json").write_text(json.dumps(about))
