"""Checkpoints that compressed-tensors and ModelOpt write, and ours as they are read by others."""

import copy
import json

import pytest
import torch
from checkpoints.saved import DEEPSEEK, SAMPLES, save
from models.support import assert_near
from safetensors.torch import load_file

import tilewright as tw
from tilewright._checkpoint.schemes import COMPRESSED

TOKENS = torch.arange(24).reshape(2, 12)


def small_model(kind="llama", **more):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 256, "intermediate_size": 384, "head_dim": 64, "vocab_size": 64}
    counts = {"num_hidden_layers": 1, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.AutoConfig.for_model(kind, **sizes | counts | more)
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    model.config.architectures = [type(model).__name__]
    return model


def quantized(checkpoint):
    return {name: q for name, q in checkpoint.items() if isinstance(q, tw.Quantized)}


@torch.no_grad()
def assert_runs_as_a_model(folder, kind="llama", **more):
    """`tw.transformers.load` against the plain model, with the dequantized weights in fp32."""
    reference = small_model(kind, **more).float()
    for name, q in quantized(tw.load(folder)).items():
        values = q.dequantize()
        reference.get_parameter(name).copy_(values.mT if values.dim() == 3 else values)
    model, report = tw.transformers.load(folder, output_loading_info=True)
    assert not any(report.values()), report
    assert_near(model(TOKENS).logits, reference(TOKENS).logits, 3)


def calibrate(module):
    """Sets the scales from the extremes, as llm-compressor's observer does."""
    from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam

    w, args = module.weight.data, module.quantization_scheme.weights
    if args.strategy == "block":
        padded = torch.nn.functional.pad(w, (0, -w.shape[1] % 128, 0, -len(w) % 128))
        groups = padded.unflatten(1, (-1, 128)).unflatten(0, (-1, 128)).transpose(1, 2)
    else:
        groups = w
    low, high = groups.reshape(*module.weight_scale.shape, -1).aminmax(dim=-1)
    divisor = None
    if hasattr(module, "weight_global_scale"):
        divisor = module.weight_global_scale.data = generate_gparam(
            w.min().float(), w.max().float()
        )
    scales, zero_points = calculate_qparams(low, high, args, divisor)
    module.weight_scale.data.copy_(scales)
    if not args.symmetric:
        module.weight_zero_point.data.copy_(zero_points)
    for name, value in (("input_global_scale", 8), ("input_scale", 0.125)):
        if hasattr(module, name):
            getattr(module, name).data.fill_(value)


def compressed_values(folder):
    """Each quantized layer as compressed-tensors decompresses it, and as it does in float32."""
    from compressed_tensors.compressors import BaseCompressor
    from compressed_tensors.quantization import QuantizationConfig, dequantize

    section = json.loads((folder / "config.json").read_text())["quantization_config"]
    (scheme,) = QuantizationConfig.model_validate(section).config_groups.values()
    compressor = BaseCompressor.get_value_from_registry(section["format"])
    tensors = load_file(folder / "model.safetensors")
    for layer in [name[:-12] for name in tensors if name.endswith(".weight_scale")]:
        own = {name[len(layer) :]: t for name, t in tensors.items() if name.startswith(layer)}
        usual, wide = compressor.decompress(own, scheme)["weight"], None
        if "weight_global_scale" in own:
            from compressed_tensors.compressors.nvfp4.helpers import unpack_fp4_from_uint8

            codes = unpack_fp4_from_uint8(own["weight_packed"], *usual.shape, torch.float32)
            scales, divisor = own["weight_scale"].float(), own["weight_global_scale"]
            wide = dequantize(codes, scales, args=scheme.weights, global_scale=divisor)
        yield layer + "weight", usual, wide


def assert_compressed_tensors_agrees(folder, format):
    ours, theirs = quantized(tw.load(folder)), list(compressed_values(folder))
    assert len(ours) == len(theirs) == 7
    for name, usual, wide in theirs:
        assert ours[name].format == format
        assert torch.equal(ours[name].dequantize().to(usual.dtype), usual)
        assert wide is None or torch.equal(ours[name].dequantize(), wide)


@pytest.mark.parametrize(
    ("preset", "format", "input_scale"),
    [
        ("NVFP4", "nvfp4", 0.125),
        ("NVFP4A16", "nvfp4", None),
        ("MXFP4", "mxfp4", None),
        ("MXFP6A8", "mxfp6_e2m3", None),
        ("MXFP8", "mxfp8", None),
        ("FP8", "fp8", 0.125),
        ("FP8_DYNAMIC", "fp8_row", None),
        ("FP8_BLOCK", "fp8_block", None),
        ("W4A16", "int4", None),
        ("W4A16_ASYM", "int4", None),
        ("W4A8", "int4", None),
        ("W4AFP8", "int4", None),
        ({"strategy": "group", "group_size": 32, "actorder": "weight"}, "int4", None),
        ({"strategy": "channel"}, "int4", None),
        ({"strategy": "channel", "symmetric": False}, "int4", None),
        ("W8A8", "int8_row", None),
        ("W8A16", None, None),
    ],
)
def test_what_compressed_tensors_writes(tmp_path, preset, format, input_scale):
    ct = pytest.importorskip("compressed_tensors")
    model = small_model()
    groups = {str(preset): ["Linear"]}
    if isinstance(preset, dict):
        groups = {"own": {"targets": ["Linear"], "weights": {"num_bits": 4, **preset}}}
    config = ct.quantization.QuantizationConfig(config_groups=groups, ignore=["lm_head"])
    ct.quantization.apply_quantization_config(model, config)
    for module in model.modules():
        if hasattr(module, "weight_scale"):
            calibrate(module)
    compressor = ct.ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    model.save_pretrained(tmp_path)
    compressor.update_config(tmp_path)

    if format is None:
        with pytest.raises(ValueError, match=r"8-bit integers is .*pack-quantized"):
            tw.load(tmp_path)
        return
    assert_compressed_tensors_agrees(tmp_path, format)
    for q in quantized(tw.load(tmp_path)).values():
        assert (q.input_scale and q.input_scale.item()) == input_scale
    assert_runs_as_a_model(tmp_path)


@pytest.mark.parametrize("format", [*COMPRESSED, "int4", "int8_row"])
def test_compressed_tensors_and_transformers_load_ours(cli, tmp_path, format):
    pytest.importorskip("compressed_tensors")
    from transformers import AutoModelForCausalLM

    model, out = small_model(tie_word_embeddings=True, intermediate_size=320), tmp_path / "out"
    model.save_pretrained(tmp_path / "in")
    assert cli("quantize", tmp_path / "in", out, "--format", format)[0] == 0
    assert_compressed_tensors_agrees(out, format)

    theirs, found = AutoModelForCausalLM.from_pretrained(out, output_loading_info=True)
    assert not any(found.values()), found
    values = {name: q.dequantize() for name, q in quantized(tw.load(out)).items()}
    model.load_state_dict(values, strict=False)
    with torch.no_grad():
        logits, expected = (m(TOKENS).logits.float() for m in (theirs, model))
    # Transformers rounds float32 scales to the model's dtype.
    allowed = 2**-6 if format.startswith(("fp8", "int8")) else 0
    assert (logits - expected).norm() <= allowed * expected.norm()


@pytest.mark.parametrize("format", ["mxfp4", "fp8_row"])
def test_transformers_loads_our_experts(cli, tmp_path, format):
    pytest.importorskip("compressed_tensors")
    from transformers import AutoModelForCausalLM

    source, out = tmp_path / "in", tmp_path / "out"
    small_model("mixtral", num_local_experts=2).save_pretrained(source)
    assert cli("quantize", source, out, "--format", format)[0] == 0
    theirs = AutoModelForCausalLM.from_pretrained(out).model.layers[0].mlp.experts.down_proj
    ours = [q.dequantize() for name, q in tw.load(out).items() if name.endswith("w2.weight")]
    assert torch.equal(theirs, torch.stack(ours).bfloat16())


@pytest.fixture
def modelopt(monkeypatch):
    """Quantizes a model with one of ModelOpt's recipes, and exports it."""
    if not hasattr(torch.jit, "script"):  # ModelOpt 0.49 still decorates a function with it
        monkeypatch.setattr(torch.jit, "script", lambda function: function, raising=False)
    quantization = pytest.importorskip("modelopt.torch.quantization")
    from modelopt.torch.export import export_hf_checkpoint

    def export(model, recipe, folder):
        config = copy.deepcopy(getattr(quantization, recipe + "_CFG"))
        export_hf_checkpoint(
            quantization.quantize(model, config, lambda m: m(TOKENS)), export_dir=folder
        )
        return load_file(folder / "model.safetensors")

    return export


def modelopt_values(format, shape, codes, scales, global_scale):
    from modelopt.torch.quantization import qtensor

    kind = getattr(qtensor, format.partition("_")[0].upper() + "QTensor")
    blocks = {-1: shape[-1] // scales.shape[-1]} if format in ("nvfp4", "mxfp4") else None
    if format == "fp8_block":
        blocks, scales = {-1: 128, -2: 128}, scales[:, 0, :, 0]
    scales = {"fp8_row": scales.reshape(-1, 1), "mxfp4": scales.reshape(-1, 1)}.get(format, scales)
    stored = kind(shape, torch.float32, codes)
    return stored.dequantize(scale=scales, double_scale=global_scale, block_sizes=blocks)


@pytest.mark.parametrize(
    ("kind", "recipe", "format"),
    [
        ("llama", "NVFP4_DEFAULT", "nvfp4"),
        ("llama", "W4A16_NVFP4", "nvfp4"),
        ("llama", "W4A8_NVFP4_FP8", "nvfp4"),
        ("llama", "MXFP4_DEFAULT", "mxfp4"),
        ("llama", "W4A8_MXFP4_FP8", "mxfp4"),
        ("llama", "MXFP8_DEFAULT", "mxfp8"),
        ("llama", "FP8_DEFAULT", "fp8"),
        ("llama", "FP8_PER_CHANNEL_PER_TOKEN", "fp8_row"),
        ("llama", "FP8_2D_BLOCKWISE_WEIGHT_ONLY", "fp8_block"),
        ("gpt_oss", "NVFP4_DEFAULT", "nvfp4"),
        ("gpt_oss", "FP8_DEFAULT", "fp8"),
    ],
)
def test_what_modelopt_writes(modelopt, tmp_path, kind, recipe, format):
    experts = {"num_local_experts": 2, "num_experts_per_tok": 2}
    model = small_model(kind, **experts)
    originals = copy.deepcopy(model.state_dict())
    tensors = modelopt(model, recipe, tmp_path)
    ours = quantized(tw.load(tmp_path))
    assert len(ours) == (7 if kind == "llama" else 6)
    for name, q in ours.items():
        stem = name.removesuffix("weight") if len(q.shape) == 2 else name + "_"
        w, codes, scales = (
            t.mT.contiguous() if t.dim() == 3 else t
            for t in (originals[name], tensors[name], tensors[stem + "weight_scale"])
        )
        theirs = modelopt_values(
            format, w.shape, codes, scales, tensors.get(stem + "weight_scale_2")
        )
        assert q.format == format
        assert torch.equal(q.dequantize(), theirs)
        assert (theirs - w).norm() < 0.13 * w.float().norm()
        if (calibrated := tensors.get(stem + "input_scale")) is not None:
            assert (q.input_scale == calibrated).all()
    assert_runs_as_a_model(tmp_path, kind, **experts)


def test_a_deepseek_style_model(tmp_path):
    model = small_model("qwen3")
    tensors = model.state_dict()
    for name in [name for name in tensors if name.endswith("proj.weight")]:
        q = tw.quantize(tensors[name], "fp8_block")
        tensors |= {name: q.codes, f"{name}_scale_inv": q.scales}
    tensors["model.layers.0.self_attn.k_proj.k_scale"] = torch.tensor(0.5)
    model.config.quantization_config = DEEPSEEK
    model.config.save_pretrained(save(tmp_path, tensors))
    assert_runs_as_a_model(tmp_path, "qwen3")


def test_gpt_oss_experts_equal_transformers(tmp_path):
    mxfp4 = pytest.importorskip("transformers.integrations.mxfp4")

    sample = SAMPLES["gpt_oss"]
    theirs = mxfp4.convert_moe_packed_tensors(*sample.tensors.values(), dtype=torch.float32)
    q = tw.load(save(tmp_path, sample.tensors, sample.config))[sample.key]
    assert torch.equal(q.dequantize(), theirs.mT)
