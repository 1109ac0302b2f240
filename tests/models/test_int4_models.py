"""Models from INT4 checkpoints, against the plain model with the same values."""

import json
import re
import warnings
import zlib

import pytest
import torch
import transformers
from checkpoints.integers import LAYOUTS, as_gptq, gptq, random_integers, under
from checkpoints.saved import save
from models.support import assert_near
from models.tiny import IDS, QUANTIZED, assert_same_logits, tiny
from safetensors.torch import load_file

import tilewright as tw

SIZES = {"hidden_size": 128, "intermediate_size": 192, "head_dim": 32, "initializer_range": 0.05}
MORE = {"qwen3_moe": {"moe_intermediate_size": 64, "num_experts": 3, "num_experts_per_tok": 3}}


def publish(folder, kind, store, config, size=lambda name: 32, order=lambda name: None, **extra):
    """Writes the checkpoint, and returns its twin in float32."""
    tiny(kind, **SIZES | MORE.get(kind, {})).save_pretrained(folder / "plain")
    plain, stored = load_file(folder / "plain" / "model.safetensors"), {}
    for name, t in plain.items():
        if not QUANTIZED.search(name):
            stored[name] = t
            continue
        n, k = t.shape[::-1] if kind == "gpt2" else t.shape
        seed = zlib.crc32(name.encode())
        w = random_integers(n, k, size(name), seed, order_seed=order(name), unit=0.007)
        stored |= under(name.removesuffix("weight"), store(w))
        plain[name] = w.values().T if kind == "gpt2" else w.values()
    settings = json.loads((folder / "plain" / "config.json").read_text())
    save(folder, stored | extra)
    (folder / "config.json").write_text(json.dumps(settings | {"quantization_config": config}))
    save(folder / "plain", plain)
    return transformers.AutoModelForCausalLM.from_pretrained(folder / "plain", dtype=torch.float32)


def load(folder, **options):
    """The model, and the layers that it says run plain."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = tw.transformers.load(folder, **options)
    return model, re.findall("plain weights: (.*)", "\n".join(str(w.message) for w in caught))


def joined(model):
    return {name for name in ("qkv_proj", "gate_up_proj") if name in str(model)}


def by_input(name):
    """Layers of one input have one order, as calibration gives them."""
    return zlib.crc32(re.sub(r"\b([qkv]_proj|gate_proj|up_proj|w1|w3)\b", "", name).encode())


@pytest.mark.parametrize("kind", ["qwen2", "gpt2", "qwen3_moe", "mixtral"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_runs_packed_and_saves(tmp_path, device, layout, kind):
    store, config = LAYOUTS[layout]
    order = by_input if layout in ("gptq", "compressed") else lambda name: None
    reference = publish(tmp_path, kind, store, config(32), order=order)
    model, plain = load(tmp_path, device_map=device)
    assert not plain and ("qkv_proj" in joined(model)) == (kind != "gpt2")
    assert_same_logits(model, reference, 8)
    model.save_pretrained(tmp_path / "again")
    again, plain = load(tmp_path / "again", device_map=device)
    assert not plain
    assert torch.equal(again(IDS.to(device)).logits, model(IDS.to(device)).logits)


def test_in_float32_only_a_fault_could_change_the_logits(tmp_path):
    reference = publish(tmp_path, "qwen3_moe", as_gptq, gptq(32), order=by_input)
    assert_same_logits(load(tmp_path, dtype=torch.float32)[0], reference, 2**-6)


@pytest.mark.parametrize("kind", ["qwen2", "qwen3_moe"])
@pytest.mark.parametrize(
    "difference",
    [
        {"order": lambda name: 1 if re.search("k_proj|up_proj", name) else None},
        {"order": lambda name: len(name) + ("k_proj" in name)},
        {"size": lambda name: 64 if re.search("k_proj|up_proj", name) else 32},
    ],
)
def test_parts_that_differ_are_not_joined(tmp_path, device, kind, difference):
    config = gptq(32, dynamic={".*": {"group_size": 64}})
    reference = publish(tmp_path, kind, as_gptq, config, **difference)
    model, plain = load(tmp_path, device_map=device)
    assert not joined(model)
    assert plain == ["model.layers.0.mlp.experts and 1 like it"] * (kind == "qwen3_moe")
    assert_same_logits(model, reference, 8)


def test_experts_of_which_only_some_have_zero_points_or_an_order(tmp_path):
    def store(w):
        is_bare = next(turns) % 2 == 0
        w.zeros.copy_(8 if is_bare else w.zeros)
        dropped = ["weight_zero_point"] * is_bare
        return {end: t for end, t in LAYOUTS["compressed"][0](w).items() if end not in dropped}

    turns, config = iter(range(100)), LAYOUTS["compressed"][1](32, symmetric=True)
    reference = publish(
        tmp_path, "qwen3_moe", store, config, order=lambda name: 1 if "experts.1" in name else None
    )
    model, plain = load(tmp_path, dtype=torch.float32)
    assert not plain
    assert_same_logits(model, reference, 2**-6)


def test_the_biases_of_zeros_that_autogptq_adds(tmp_path):
    name = "model.layers.0.mlp.down_proj.bias"
    reference = publish(tmp_path, "llama", as_gptq, gptq(32), **{name: torch.zeros(128)})
    model, report = tw.transformers.load(tmp_path, output_loading_info=True)
    assert not any(report.values())
    assert_same_logits(model, reference, 8)
    publish(tmp_path, "llama", as_gptq, gptq(32), **{name: torch.ones(128)})
    with pytest.raises(ValueError, match=f"has {name}, but"):
        load(tmp_path)


def test_a_faulty_expert_is_named(tmp_path):
    name = "model.layers.1.mlp.experts.2.up_proj.scales"
    publish(tmp_path, "qwen3_moe", as_gptq, gptq(32), **{name: torch.full((4, 64), 1e9).half()})
    with pytest.raises(ValueError, match=f"{name}: .*must be finite"):
        load(tmp_path)


def assert_transformers_reads(folder, model):
    """It rounds each weight to bf16, and scales of another type first."""
    theirs, report = transformers.AutoModelForCausalLM.from_pretrained(
        folder, output_loading_info=True
    )
    assert not any(report.values()), report
    with torch.no_grad():
        assert_near(theirs(IDS).logits, model(IDS).logits, 8)


@pytest.mark.parametrize(("size", "saved"), [(32, 32), (128, 64), (None, None)])
def test_a_saved_model_s_groups_divide_k(tmp_path, size, saved):
    pytest.importorskip("compressed_tensors")
    model = tw.transformers.quantize(tiny("qwen2", **SIZES), "int4", group_size=size)
    assert model.model.layers[0].mlp.up_proj.weight.group_size == size
    model.save_pretrained(tmp_path)
    for name, q in tw.load(tmp_path).items():
        if isinstance(q, tw.Quantized):
            own = model.get_submodule(name.removesuffix(".weight")).weight.unpack()
            assert q.group_size == saved and torch.equal(q.dequantize(), own.dequantize())
    assert_transformers_reads(tmp_path, model)


def test_transformers_reads_zero_points_and_stops_at_what_it_would_misread(tmp_path):
    pytest.importorskip("compressed_tensors")
    reference = publish(tmp_path, "llama", LAYOUTS["awq"][0], LAYOUTS["awq"][1](32))
    tw.transformers.load(tmp_path).save_pretrained(out := tmp_path / "out")
    assert_transformers_reads(out, reference)
    publish(tmp_path, "llama", as_gptq, gptq(32), order=by_input)
    short = tw.transformers.quantize(tiny("llama", intermediate_size=144), "int4")
    for model in (tw.transformers.load(tmp_path), short):
        model.save_pretrained(out)
        assert torch.equal(tw.transformers.load(out)(IDS).logits, model(IDS).logits)
        with pytest.raises(ValueError, match=r"actorder|tilewright\.transformers\.load"):
            transformers.AutoModelForCausalLM.from_pretrained(out)


@pytest.mark.parametrize("kind", ["llama", "mixtral", "qwen3_moe"])
@pytest.mark.parametrize("options", [[], ["--group-size", "-1"]])
def test_transformers_reads_what_the_command_writes(cli, tmp_path, kind, options):
    pytest.importorskip("compressed_tensors")
    tiny(kind, **SIZES | MORE.get(kind, {})).save_pretrained(tmp_path / "in")
    out = tmp_path / "out"
    assert cli("quantize", tmp_path / "in", out, "--format", "int4", *options)[0] == 0
    assert_transformers_reads(out, tw.transformers.load(out, dtype=torch.float32))


def test_a_group_size_needs_a_format(tmp_path):
    with pytest.raises(ValueError, match="without a format"):
        tw.transformers.load(tmp_path, group_size=32)
