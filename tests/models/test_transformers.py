"""tilewright.transformers, against Transformers' own modules on dequantized weights in fp32."""

import copy
import json
import re

import pytest
import safetensors.torch
import torch
import transformers
from models.support import assert_near, values
from transformers import AutoConfig, AutoModelForCausalLM

import tilewright as tw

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
    config = AutoConfig.for_model(kind, **{**SMALL, **MODELS[kind], **changes})
    model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
    for name, parameter in model.named_parameters():
        if name.endswith("bias"):
            parameter.data.normal_(std=0.1)
    return model


def rounded(weight, format):
    return values(tw.quantize(weight, format)).float()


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


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize(("format", "fuse"), [("nvfp4", True), ("mxfp4", False)])
def test_a_loaded_model(device, kind, format, fuse):
    model = tiny(kind)
    reference = dequantized(model, format)
    assert tw.transformers.quantize(model.to(device), format, fuse=fuse) is model
    assert not plain_matrices(model)
    assert_same_logits(model, reference)
    tied = model.get_output_embeddings().weight is model.get_input_embeddings().weight
    assert tied == model.config.tie_word_embeddings


@pytest.mark.parametrize("kind", MODELS)
def test_quantizing_while_loading(device, kind, tmp_path):
    (original := tiny(kind)).save_pretrained(tmp_path, max_shard_size="100KB")
    model, report = AutoModelForCausalLM.from_pretrained(
        tmp_path,
        quantization_config=tw.transformers.Config("NVFP4"),
        device_map=device,
        output_loading_info=True,
    )
    assert not any(report.values()) and not plain_matrices(model)
    assert_same_logits(model, dequantized(original, "nvfp4", halves=True))


def store_as_modelopt(folder):
    """Rewrites a saved model by ModelOpt's convention, with its scheme only in its own file."""
    tensors = safetensors.torch.load_file(folder / "model.safetensors")
    for name in [name for name in tensors if QUANTIZED.search(name)]:
        q, stem = tw.quantize(tensors[name], "nvfp4"), name.removesuffix("weight")
        tensors |= {name: q.codes, f"{name}_scale": q.scales, f"{name}_scale_2": q.global_scale}
        tensors[f"{stem}input_scale"] = torch.tensor(0.003)
    safetensors.torch.save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    scheme = {"quant_algo": "NVFP4", "group_size": 16, "exclude_modules": ["lm_head", "*.gate"]}
    about = {"producer": {"name": "modelopt"}, "quantization": scheme}
    (folder / "hf_quant_config.json").write_text(json.dumps(about))


@pytest.mark.parametrize("kind", ["llama", "qwen3_moe", "mixtral"])
def test_a_modelopt_checkpoint(device, kind, tmp_path):
    (original := tiny(kind)).save_pretrained(tmp_path)
    store_as_modelopt(tmp_path)
    model = tw.transformers.load(tmp_path, device_map=device)
    assert_same_logits(model, dequantized(original, "nvfp4", halves=True))
    fused = tw.transformers.load(tmp_path, activations="nvfp4").model.layers[0].self_attn.qkv_proj
    assert (fused.linear.weight.activations, fused.linear.weight.unpack().input_scale) == (
        "nvfp4",
        0.003,
    )


def test_a_gpt_oss_checkpoint(device, tmp_path):
    model = tiny("gpt_oss")
    model.config.quantization_config = {"quant_method": "mxfp4", "modules_to_not_convert": []}
    model.config.save_pretrained(tmp_path)
    tensors = {name: t.clone() for name, t in model.state_dict().items()}
    model.float()
    for name, w in model.named_parameters():
        if w.dim() == 3:
            q = tw.quantize(tensors.pop(name).mT, "mxfp4")
            tensors |= {
                f"{name}_blocks": q.codes.unflatten(-1, (-1, 16)),
                f"{name}_scales": q.scales,
            }
            w.data = values(q).float().mT
    safetensors.torch.save_file(tensors, tmp_path / "model.safetensors", {"format": "pt"})
    assert_same_logits(tw.transformers.load(tmp_path, device_map=device), model)


@pytest.mark.parametrize(("kind", "format"), [("qwen2", "nvfp4"), ("llama", "fp8_row")])
def test_our_own_checkpoint_is_never_held_in_16_bits(kind, format, tmp_path, cli, monkeypatch):
    tiny(kind).save_pretrained(tmp_path / "plain")
    assert cli("quantize", tmp_path / "plain", tmp_path / "small", "--format", format)[0] == 0
    reference, stored = tiny(kind).float(), tw.load(tmp_path / "small")
    for name, w in reference.named_parameters():
        if QUANTIZED.search(name):
            w.data = values(stored[name]).float()

    def note(module, name, parameter):
        if parameter is not None and not parameter.is_meta and parameter.dim() > 1:
            held.append(parameter.shape)

    held = []
    monkeypatch.delattr(tw.Quantized, "dequantize")
    with torch.nn.modules.module.register_module_parameter_registration_hook(note):
        model = tw.transformers.load(tmp_path / "small")
    assert set(held) == {(100, 64)}, "only embeddings and the head are plain"
    assert_same_logits(model, reference)


@pytest.mark.parametrize("format", ["nvfp4", "fp8", "fp8_block", "bf16"])
def test_fusing_leaves_four_products_a_layer(format):
    wide = {"head_dim": 64, "intermediate_size": 128}
    model, calls = tw.transformers.quantize(tiny("qwen2", **wide), format), []
    for module in model.modules():
        if isinstance(module, tw.nn.Linear):
            module.register_forward_hook(lambda *_: calls.append(1))
    assert_same_logits(model, dequantized(tiny("qwen2", **wide), format))
    assert len(calls) == 4 * 2


def test_copies_and_state_dicts_of_a_fused_model():
    model = tw.transformers.quantize(tiny("qwen3_moe"), "nvfp4")
    other = tw.transformers.quantize(tiny("qwen3_moe", initializer_range=0.02), "nvfp4")
    twin, expected = copy.deepcopy(other), other(IDS).logits
    twin.load_state_dict(model.state_dict())
    assert torch.equal(twin(IDS).logits, model(IDS).logits)
    assert torch.equal(other(IDS).logits, expected)


def test_a_compiled_model(device):
    model = tw.transformers.quantize(tiny("qwen3_moe").to(device), "nvfp4")
    fast = torch.compile(model, fullgraph=True, backend="aot_eager")
    with torch.no_grad():
        for ids in (IDS.to(device), IDS.to(device) - 1):
            assert torch.equal(*(m(ids, use_cache=False).logits for m in (fast, model)))


@pytest.mark.parametrize("kind", ["llama", "gpt_oss"])
def test_gradients_reach_the_embeddings(device, kind):
    reference = dequantized(tiny(kind), "mxfp4")
    model = tw.transformers.quantize(tiny(kind).to(device), "mxfp4")
    for m in (model, reference):
        m(IDS.to(m.device), labels=IDS.to(m.device)).loss.backward()
    assert_near(*(m.get_input_embeddings().weight.grad.cpu() for m in (model, reference)), 12)


def test_peft_trains_and_saves_adapters(tmp_path):
    peft = pytest.importorskip("peft")
    model = tw.transformers.quantize(tiny("llama"), "nvfp4", fuse=False)
    model = peft.get_peft_model(model, peft.LoraConfig(target_modules="all-linear"))
    trained = [p for p in model.parameters() if p.requires_grad]
    assert len(trained) == 2 * 14
    optimizer, losses = torch.optim.Adam(trained, lr=0.01), []
    for _ in range(10):
        optimizer.zero_grad()
        losses.append(model(IDS, labels=IDS).loss)
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < losses[0] / 2
    model.save_pretrained(tmp_path)
    fresh = tw.transformers.quantize(tiny("llama"), "nvfp4", fuse=False)
    assert torch.equal(
        peft.PeftModel.from_pretrained(fresh, tmp_path)(IDS).logits, model(IDS).logits
    )


@pytest.mark.parametrize("skip", [["layers.0", "down_proj"], "*.0.*, mlp.down_proj.weight"])
def test_skip(skip):
    left = plain_matrices(tw.transformers.quantize(tiny("llama"), "nvfp4", skip=skip))
    assert left == {n for n in plain_matrices(tiny("llama")) if ".0." in n or "down" in n}


def test_layers_that_no_block_divides_are_named():
    with pytest.warns(UserWarning, match=r"2 layers.*layers.0.mlp.down_proj"):
        model = tw.transformers.quantize(tiny("llama", intermediate_size=80), "mxfp4")
    assert len(plain_matrices(model)) == 2


def test_refusals(tmp_path):
    model = tiny("llama")
    model.save_pretrained(tmp_path)
    with pytest.raises(ValueError, match="no quantized layer: give a format"):
        tw.transformers.load(tmp_path)
    with pytest.raises(ValueError, match="skip has 'dwn_proj'"):
        tw.transformers.quantize(model, "nvfp4", skip=["dwn_proj"])
    with pytest.raises(TypeError, match=r"model is a str.*load"):
        tw.transformers.quantize("gpt2", "nvfp4")
    with pytest.raises(TypeError, match=r"w is a LlamaForCausalLM.*transformers.quantize"):
        tw.quantize(model, "nvfp4")
    for name, options, words in [
        (model, {}, "name is a model"),
        (tmp_path / "model.safetensors", {}, "is a file.*folder"),
        (tmp_path / "absent", {}, "does not exist"),
        (tmp_path, {"device": "cpu"}, "use device_map='cpu'"),
    ]:
        with pytest.raises((TypeError, ValueError), match=words):
            tw.transformers.load(name, "nvfp4", **options)
    model.model.layers[1].mlp.up_proj.weight.data[3, 4] = torch.nan
    with pytest.raises(ValueError, match=r"layers.1.mlp.up_proj.weight must be finite"):
        tw.transformers.quantize(model, "nvfp4")
    assert len(plain_matrices(model)) == 14

    store_as_modelopt(tmp_path)
    with pytest.raises(ValueError, match=r"o_proj.weight is quantized, but"):
        tw.transformers.load(tmp_path, skip=["o_proj"])
    with pytest.raises(ValueError, match=r"layers.0.mlp.gate_proj.*\[96, 64\].*\[32, 64\]"):
        tw.transformers.load(tmp_path, intermediate_size=32)
    model = tw.transformers.load(tmp_path)
    with pytest.raises(ValueError, match="already quantized"):
        tw.transformers.quantize(model, "nvfp4")
    with pytest.raises(ValueError, match="not serializable"):
        model.save_pretrained(tmp_path / "again")


def test_a_real_model():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        plain = AutoModelForCausalLM.from_pretrained(name)
    except OSError as error:
        pytest.skip(f"needs {name}: {error}")
    model, reference = tw.transformers.load(name, "nvfp4"), dequantized(plain, "nvfp4")
    chat = [{"role": "user", "content": "What is the capital of France?"}]
    inputs = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
    with torch.no_grad():
        exact = reference(**inputs).logits
        errors = [(m(**inputs).logits - exact).norm() for m in (model, reference.bfloat16())]
    assert errors[0] <= 1.25 * errors[1], "about as far from fp32 as torch's own bf16 is"
    assert "Paris" in tokenizer.decode(model.generate(**inputs, max_new_tokens=10)[0])
