"""`save_pretrained` of a quantized model, read back by us and by Transformers."""

import json

import pytest
import safetensors.torch
import torch
import transformers
from models.support import assert_near
from models.tiny import IDS, MODELS, assert_same_logits, dequantized, store_as_modelopt, tiny

import tilewright as tw

WIDE = {"hidden_size": 128, "intermediate_size": 128, "head_dim": 64}


def assert_same_weights(loaded, model):
    """A global scale may change by a bit, since the checkpoint holds its reciprocal."""

    def weights(m):
        found = dict(m.named_parameters())
        for name, module in m.named_modules():
            packed = {key: w for key, w in vars(module).items() if isinstance(w, tw.Packed)}
            found |= {f"{name}.{key}": w.unpack().dequantize() for key, w in packed.items()}
        return found

    torch.testing.assert_close(weights(loaded), weights(model), rtol=2**-21, atol=0)


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize("format", ["nvfp4", "fp8_block"])
def test_what_is_saved_loads_again(device, kind, format, tmp_path):
    reference = dequantized(tiny(kind), format)
    model = tw.transformers.quantize(tiny(kind).to(device), format)
    for folder in (tmp_path / "first", tmp_path / "second"):
        model.save_pretrained(folder, max_shard_size="30KB")
        loaded = tw.transformers.load(folder, device_map=device)
        assert_same_logits(loaded, reference)
        assert_same_weights(loaded, model)


@pytest.mark.parametrize("format", ["nvfp4", "mxfp4", "mxfp8", "fp8", "fp8_row", "fp8_block"])
def test_transformers_loads_a_dense_model(format, tmp_path):
    pytest.importorskip("compressed_tensors")
    model = tw.transformers.quantize(tiny("qwen2", **WIDE), format, skip=["layers.1.mlp"])
    model.save_pretrained(tmp_path)
    assert_same_weights(tw.transformers.load(tmp_path), model)
    theirs, report = transformers.AutoModelForCausalLM.from_pretrained(
        tmp_path, output_loading_info=True
    )
    assert not any(report.values())
    with torch.no_grad():
        assert_near(theirs(IDS).logits, model(IDS).logits, 12)

    # This is how vLLM reads that field, which must stop it where q, k and v differ in scale.
    from compressed_tensors.config import SparsityCompressionConfig

    section = json.loads((tmp_path / "config.json").read_text())["quantization_config"]
    assert ("sparsity_config" in section) == (format in ("nvfp4", "fp8"))
    if "sparsity_config" in section:
        with pytest.raises(ValueError, match="vLLM could"):
            SparsityCompressionConfig.model_validate(section["sparsity_config"])


@pytest.mark.parametrize(("kind", "skip"), [("gpt2", []), ("mixtral", []), ("mixtral", "experts")])
def test_transformers_stops_where_it_would_misread(kind, skip, tmp_path):
    pytest.importorskip("compressed_tensors")
    tw.transformers.quantize(tiny(kind), "nvfp4", skip=skip).save_pretrained(tmp_path)
    with pytest.raises(ValueError, match=r"tilewright.transformers.load"):
        transformers.AutoModelForCausalLM.from_pretrained(tmp_path)


def test_a_published_checkpoint_keeps_its_input_scales_beside_another_format(tmp_path):
    tiny("mixtral").save_pretrained(tmp_path)
    store_as_modelopt(tmp_path)
    tensors = safetensors.torch.load_file(file := tmp_path / "model.safetensors")
    tensors = {name: t for name, t in tensors.items() if "1.self_attn.o_proj" not in name}
    tensors["model.layers.1.self_attn.o_proj.weight"] = torch.randn(64, 64).bfloat16() / 10
    safetensors.torch.save_file(tensors, file, {"format": "pt"})
    model = tw.transformers.load(tmp_path, "fp8_row")
    model.save_pretrained(tmp_path / "again")
    assert_same_weights(tw.transformers.load(tmp_path / "again"), model)
    stored = [q for q in tw.load(tmp_path / "again").values() if isinstance(q, tw.Quantized)]
    scales = {q.format: q.input_scale for q in stored}
    assert scales == {"nvfp4": pytest.approx(0.003), "fp8_row": None}


def test_formats_that_no_checkpoint_has(tmp_path):
    tw.transformers.quantize(tiny("gpt_oss"), "bf16").save_pretrained(tmp_path)
    plain = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    torch.testing.assert_close(plain.state_dict(), tiny("gpt_oss").state_dict(), rtol=0, atol=0)
    with pytest.raises(ValueError, match="format is mxfp6_e3m2"):
        tw.transformers.quantize(tiny("llama"), "mxfp6_e3m2").save_pretrained(tmp_path / "none")
    assert not any((tmp_path / "none").iterdir())


def test_an_adapter_that_transformers_added_is_saved_alone(tmp_path):
    peft = pytest.importorskip("peft")
    model, fresh = (tw.transformers.quantize(tiny("llama"), "nvfp4") for _ in range(2))
    model.add_adapter(
        peft.LoraConfig(target_modules=["k_proj", "up_proj"], init_lora_weights=False)
    )
    model.save_pretrained(tmp_path)
    fresh.load_adapter(tmp_path)
    assert torch.equal(fresh(IDS).logits, model(IDS).logits)


def test_the_command_never_overwrites_a_saved_model(cli, tmp_path):
    (model := tiny("llama")).save_pretrained(tmp_path / "plain")
    tw.transformers.quantize(model, "mxfp4").save_pretrained(out := tmp_path / "tuned")
    before = (out / "model.safetensors").read_bytes()
    assert cli("quantize", tmp_path / "plain", out, "--overwrite")[0] == 2
    assert (out / "model.safetensors").read_bytes() == before


def test_a_packed_layer_that_cannot_be_saved_is_not_left_out(tmp_path):
    model = tw.transformers.quantize(tiny("llama"), "mxfp4")
    model.model.layers[0].mlp.down_proj = tw.nn.Linear(tw.quantize(torch.ones(64, 96), "mxfp4"))
    with pytest.raises(ValueError, match=r"layers\.0\.mlp\.down_proj was added by hand"):
        model.save_pretrained(tmp_path)
    assert not [*tmp_path.glob("*.safetensors")]


def test_a_model_quantized_as_any_module_saves_only_its_adapter(tmp_path):
    peft = pytest.importorskip("peft")
    model = tiny("llama")
    tuned = peft.get_peft_model(model, peft.LoraConfig(target_modules=["q_proj"]))
    tw.nn.quantize(tuned, "mxfp4").save_pretrained(tmp_path)
    with pytest.raises(TypeError, match="would start them at random"):
        model.save_pretrained(tmp_path)
    assert [file.name for file in tmp_path.glob("*.safetensors")] == ["adapter_model.safetensors"]
