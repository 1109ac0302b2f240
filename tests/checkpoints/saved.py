"""Small checkpoints, put together by hand in each producer's convention."""

import json
from typing import NamedTuple

import torch
from safetensors.torch import save_file

import tilewright as tw
from gemm import oracle
from gemm.oracle import randn

N, K = 160, 288
# A model that Transformers does not know, to be quantized.
PLAIN = {
    "embed_tokens.weight": randn(50, 64),
    "lm_head.weight": randn(50, 64),
    "mlp.gate.weight": randn(4, 64),
    "fc.bias": randn(130),
    "norm.weight": randn(64),
    "mlp.experts.down_proj": randn(2, 32, 32),
}
LINEAR = {
    "fc.weight": randn(130, 160),
    "attn.q_proj.weight": randn(64, 64, seed=1),
    "attn.k_proj.weight": randn(16, 64, seed=2) * 3,
}


class Sample(NamedTuple):
    config: dict
    tensors: dict
    expected: torch.Tensor
    format: str
    input_scale: float | None = None
    key: str = "fc.weight"


def save(folder, tensors, config=None, name="model.safetensors"):
    folder.mkdir(exist_ok=True)
    save_file({key: t.contiguous().clone() for key, t in tensors.items()}, folder / name)
    if config is not None:
        (folder / "config.json").write_text(json.dumps({"quantization_config": config}))
    return folder


def names(folder):
    return sorted(file.name for file in folder.iterdir())


def weights(format, global_scale=1.0, seed=0):
    q = oracle.random_weights(format, N, K, "cpu", seed)
    return tw.Quantized(format, q.codes, q.scales, global_scale)


def modelopt(algorithm, **more):
    return {"quant_method": "modelopt", "quant_algo": algorithm, **more}


def compressed(format, inputs=None, **fields):
    group = {"targets": ["Linear"], "weights": {"type": "float", **fields}}
    groups = {"group_0": {**group, "input_activations": inputs}}
    return {"quant_method": "compressed-tensors", "format": format, "config_groups": groups}


def quark(dtype, qscheme, **more):
    weight = {"dtype": dtype, "qscheme": qscheme, **more}
    return {"quant_method": "quark", "global_quant_config": {"weight": weight}}


MISTRAL = {"qformat_weight": "fp8_e4m3", "qscheme_act": "TENSOR"}
NVFP4 = {"num_bits": 4, "type": "float", "strategy": "tensor_group", "group_size": 16}
DEEPSEEK = {"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": [128, 128]}


def _samples():
    def fc(**tensors):
        return {f"fc.{end}": torch.as_tensor(tensor) for end, tensor in tensors.items()}

    def stacked(experts):
        tensors = ([q.codes, q.scales, oracle.dequantized(q)] for q in experts)
        return map(torch.stack, zip(*tensors, strict=True))

    q = weights("nvfp4", 0.0123)
    tensors = fc(weight=q.codes, weight_scale=q.scales, weight_scale_2=0.0123, input_scale=0.25)
    yield "modelopt", Sample(modelopt("NVFP4"), tensors, oracle.dequantized(q), "nvfp4", 0.25)

    q = weights("nvfp4", 1 / 64)
    tensors = fc(
        weight_packed=q.codes,
        weight_scale=q.scales,
        weight_global_scale=[64.0],
        input_global_scale=[4.0],
    )
    config = compressed("nvfp4-pack-quantized", NVFP4, **NVFP4)
    yield "compressed", Sample(config, tensors, oracle.dequantized(q), "nvfp4", 0.25)

    wide = q.scales[:, ::2]
    tensors = fc(weight=q.codes, weight_scale=wide, weight_scale_2=0.5)
    twice = oracle.spread("mxfp4", wide.float(), N, K) * 0.5
    expected = oracle.CODES[oracle.code_numbers(q)].float() * twice
    config = modelopt("W4A8_NVFP4_FP8", group_size=32)
    yield "modelopt_32", Sample(config, tensors, expected, "nvfp4")

    codes, scales, values = stacked(weights("nvfp4", 0.3 + e, e) for e in range(3))
    tensors = {"e.proj": codes.mT, "e.proj_weight_scale": scales.mT}
    tensors["e.proj_weight_scale_2"] = torch.tensor([0.3, 1.3, 2.3])
    yield "modelopt_stack", Sample(modelopt("W4A16_NVFP4"), tensors, values, "nvfp4", key="e.proj")

    codes, scales, values = stacked(weights("mxfp4", seed=e) for e in range(3))
    for name, key, dot in [("gpt_oss", "e.down_proj", "_"), ("original", "mlp.mlp1_weight", ".")]:
        tensors = {f"{key}{dot}blocks": codes.unflatten(-1, (-1, 16)), f"{key}{dot}scales": scales}
        yield name, Sample({"quant_method": "mxfp4"}, tensors, values, "mxfp4", key=key)

    tensors = fc(weight=codes[0].view(torch.int8), scale=scales[0].view(torch.float8_e8m0fnu))
    yield "deepseek_fp4", Sample(DEEPSEEK, tensors, values[0], "mxfp4")
    tensors = fc(weight=codes[0].view(torch.float4_e2m1fn_x2), weight_scale=scales[0])
    yield "typed_fp4", Sample(modelopt("W4A16_MXFP4"), tensors, values[0], "mxfp4")

    q = weights("fp8_block")
    tensors = fc(weight=q.codes, weight_scale_inv=q.scales)
    yield "deepseek", Sample(DEEPSEEK, tensors, oracle.dequantized(q), "fp8_block")

    q = weights("fp8_row")
    tensors = fc(weight=q.codes, weight_scale=q.scales, weight_zero_point=torch.zeros(N, 1))
    config = compressed("float-quantized", num_bits=8, strategy="channel")
    yield "channel", Sample(config, tensors, oracle.dequantized(q), "fp8_row")

    q = weights("fp8")
    tensors = fc(weight=q.codes, weight_scale=q.scales, input_scale=0.5)
    config = modelopt("MIXED_PRECISION", quantized_layers={"fc": {"quant_algo": "FP8"}})
    yield "mixed", Sample(config, tensors, oracle.dequantized(q), "fp8", 0.5)

    tensors = fc(weight=q.codes, weight_scale=q.scales)
    yield "w8a16", Sample(modelopt("W8A16_FP8"), tensors, oracle.dequantized(q), "fp8")
    yield "quark", Sample(quark("fp8_e4m3", "per_tensor"), tensors, oracle.dequantized(q), "fp8")
    tensors = fc(weight=q.codes, qscale_weight=q.scales, qscale_act=0.5)
    yield "mistral", Sample(MISTRAL, tensors, oracle.dequantized(q), "fp8", 0.5)
    tensors = fc(weight=q.codes, scale_weight=q.scales, scale_input=0.5)
    yield "comfyui", Sample(None, tensors, oracle.dequantized(q), "fp8", 0.5)


SAMPLES = dict(_samples())
