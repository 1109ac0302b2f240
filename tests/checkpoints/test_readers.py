"""What `tilewright quantize` writes is right in Transformers and vLLM, or stops them."""

import json
import re

import pytest
import torch
from checkpoints.saved import save
from models.support import assert_near

import tilewright as tw
from gemm.oracle import randn

transformers = pytest.importorskip("transformers")
pytest.importorskip("compressed_tensors")

TOKENS = torch.arange(3, 15)[None]
SMALL = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 1, "vocab_size": 80}
SMALL |= {"num_attention_heads": 2}
DENSE = SMALL | {"num_key_value_heads": 2, "head_dim": 32}
ROUTED = DENSE | {"num_local_experts": 2, "num_experts_per_tok": 2}
LINEAR_ATTENTION = {"linear_num_key_heads": 2, "linear_num_value_heads": 2}
LINEAR_ATTENTION |= {"linear_key_head_dim": 16, "linear_value_head_dim": 16}
MODELS = {
    "BertForMaskedLM": SMALL,
    "BertForQuestionAnswering": SMALL,
    "BertForSequenceClassification": SMALL,
    "GPT2LMHeadModel": {"n_embd": 64, "n_layer": 1, "n_head": 2, "vocab_size": 80},
    "GptOssForCausalLM": ROUTED,
    "GraniteMoeForCausalLM": ROUTED,
    "Llama4ForCausalLM": ROUTED | {"intermediate_size_mlp": 64},
    "LlamaForCausalLM": DENSE,
    "LlavaForConditionalGeneration": {
        "text_config": DENSE,
        "vision_config": SMALL | {"intermediate_size": 72, "image_size": 28, "patch_size": 14},
    },
    "MixtralForCausalLM": ROUTED,
    "Qwen3VLMoeForConditionalGeneration": {
        "text_config": DENSE
        | {"num_experts": 2, "num_experts_per_tok": 2, "moe_intermediate_size": 48},
        "vision_config": {"depth": 1, "hidden_size": 32, "intermediate_size": 32, "num_heads": 2}
        | {"out_hidden_size": 64, "deepstack_visual_indexes": []},
    },
    "Qwen3_5ForCausalLM": DENSE | LINEAR_ATTENTION | {"layer_types": ["linear_attention"]},
}


@pytest.fixture(params=["from the model", "from names"])
def either_way(request, monkeypatch):
    if request.param == "from names":
        monkeypatch.setattr("tilewright._checkpoint.choosing.find_spec", lambda _: None)


@pytest.fixture
def written(cli, tmp_path):
    """Saves a small model, quantizes it, and returns the new folder."""

    def write(name, *options, **changes):
        kind = getattr(transformers, name)
        torch.manual_seed(0)
        config = kind.config_class(**json.loads(json.dumps(MODELS[name] | changes)))
        model = kind(config).bfloat16()
        for w in model.parameters():
            if w.dim() > 1:  # values that every format holds exactly, of several sizes
                w.data = (torch.randint(-2, 3, w.shape) * 7 / 2 ** torch.randint(7, 9, ())).to(w)
        model.save_pretrained(tmp_path / "in")
        code, _, error = cli("quantize", tmp_path / "in", tmp_path / "out", *options)
        assert code == 0, error
        return tmp_path / "out"

    return write


def section(out):
    return json.loads((out / "config.json").read_text())["quantization_config"]


def is_named(name, targets):
    """As vLLM matches a layer's name."""
    return any(re.match(t[3:], name) if t.startswith("re:") else t == name for t in targets)


@torch.no_grad()
def assert_is_the_original(model, name, out):
    original = getattr(transformers, name).from_pretrained(out.with_name("in"))
    assert_near(model(TOKENS).logits, original(TOKENS).logits, 8)


def assert_transformers_agrees(name, out):
    kind = getattr(transformers, name)
    model, report = kind.from_pretrained(out, output_loading_info=True)
    assert not any(report.values()), report
    assert_is_the_original(model, name, out)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("BertForMaskedLM", []),
        ("BertForMaskedLM", ["--format", "fp8_row"]),
        ("BertForSequenceClassification", []),
        ("LlavaForConditionalGeneration", []),
        ("LlavaForConditionalGeneration", ["--format", "fp8_row", "--ignore", "down_proj"]),
        ("MixtralForCausalLM", ["--format", "fp8"]),
        ("MixtralForCausalLM", ["--format", "fp8_row", "--ignore", "experts"]),
    ],
)
def test_tied_and_renamed_layers_are_right_in_transformers(written, either_way, name, options):
    assert_transformers_agrees(name, written(name, *options))


def test_llama_4_stops_transformers_if_its_experts_are_plain(written):
    with pytest.raises(ValueError, match="plain experts random"):
        transformers.Llama4ForCausalLM.from_pretrained(
            written("Llama4ForCausalLM", "--ignore", "experts")
        )


def test_the_base_model_alone_finds_its_plain_layers(written):
    out = written("LlamaForCausalLM", "--ignore", "down_proj")
    assert not transformers.AutoModel.from_pretrained(out, output_loading_info=True)[1][
        "missing_keys"
    ]


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        ("MixtralForCausalLM", [], "scales of nvfp4 experts"),
        ("MixtralForCausalLM", ["--format", "mxfp8"], "scales of mxfp8 experts"),
        ("MixtralForCausalLM", ["--ignore", "experts"], "drop plain experts"),
        ("GPT2LMHeadModel", [], "Conv1D"),
    ],
)
def test_transformers_stops_where_it_would_misread(written, either_way, name, options, words):
    out = written(name, *options)
    with pytest.raises(ValueError, match=f"{words}.*tilewright"):
        getattr(transformers, name).from_pretrained(out)
    assert_is_the_original(tw.transformers.load(out), name, out)


@pytest.mark.parametrize("width", [64, 96])  # the first makes down_proj square
@pytest.mark.parametrize("format", ["nvfp4", "fp8_row"])
@pytest.mark.parametrize(
    "name", ["GptOssForCausalLM", "GraniteMoeForCausalLM", "Llama4ForCausalLM"]
)
def test_stacked_experts_are_quantized_one_by_one(written, name, format, width):
    out = written(name, "--format", format, intermediate_size=width)
    checkpoint = tw.load(out)
    experts = {key: q for key, q in checkpoint.items() if re.search(r"experts\.\d", key)}
    assert [q.format for q in experts.values()] == [format] * 6
    assert max(len(w.shape) for w in checkpoint.values()) == 2
    for key in (key for key in experts if "gate_proj" in key):
        assert experts[key].global_scale == experts[key.replace("gate_", "up_")].global_scale
    assert_is_the_original(tw.transformers.load(out), name, out)
    if name == "Llama4ForCausalLM":
        assert_transformers_agrees(name, out)
    else:
        with pytest.raises(ValueError, match="quantized experts random"):
            getattr(transformers, name).from_pretrained(out)


@pytest.mark.parametrize("depth_first", [False, True])
def test_stacks_that_transformers_takes_in_either_order(written, cli, tmp_path, depth_first):
    out, source = written("Qwen3VLMoeForConditionalGeneration"), tmp_path / "in"
    tensors = dict(tw.load(source))
    (key,) = (name for name in tensors if name.endswith("experts.down_proj"))
    down = torch.randint(-2, 3, (2, 64, 48)) * 7 / 64
    save(source, tensors | {key: down.mT if depth_first else down})
    assert cli("quantize", source, out, "--overwrite")[0] == 0
    found = tw.load(out)[key.replace("experts.", "experts.1.") + ".weight"]
    torch.testing.assert_close(found.dequantize(), down[1])


def test_plain_stacks_are_ignored_under_vllms_names(written, either_way):
    out = written("GraniteMoeForCausalLM", "--ignore", "input_linear", "--ignore", "output_linear")
    assert is_named("model.layers.0.block_sparse_moe.experts.0.w1", section(out)["ignore"])
    assert_transformers_agrees("GraniteMoeForCausalLM", out)


def test_output_layers_are_quantized_on_request(written, either_way):
    out = written("LlamaForCausalLM", "--output-layers")
    assert tw.load(out)["lm_head.weight"].format == "nvfp4"
    assert is_named("lm_head", section(out)["config_groups"]["group_0"]["targets"])
    assert_transformers_agrees("LlamaForCausalLM", out)
    assert_is_the_original(tw.transformers.load(out), "LlamaForCausalLM", out)


def test_output_layers_are_found_whatever_their_names(written, cli, tmp_path):
    assert isinstance(
        tw.load(written("BertForQuestionAnswering"))["qa_outputs.weight"], torch.Tensor
    )
    tensors = {"embed.weight": randn(80, 32), "layers.0.output.weight": randn(80, 32)}
    source = save(
        tmp_path / "own", tensors | {"head.weight": randn(8, 32), "z.weight": randn(80, 32)}
    )
    report = json.loads(cli("quantize", source, tmp_path / "second", "--json")[1])
    assert set(report["skipped"]) == {"head", "z"}
    save(source, tensors)
    assert "has none" in cli("quantize", source, tmp_path / "third", "--output-layers")[2]


@pytest.mark.parametrize("format", ["nvfp4", "fp8"])
def test_layers_that_vllm_fuses_share_a_scale_whatever_their_names(written, either_way, format):
    checkpoint = tw.load(written("Qwen3_5ForCausalLM", "--format", format))
    fused = [q for name, q in checkpoint.items() if "in_proj_" in name]
    assert len(fused) == 4
    assert len({(q.scales if format == "fp8" else q.global_scale).item() for q in fused}) == 1


def test_layers_too_unlike_to_share_a_scale_stay_plain(cli, tmp_path):
    tensors = {"a.q.weight": randn(8, 32), "a.k.weight": randn(8, 32) * 1e-5}
    tensors |= {"0.weight": randn(8, 32), "1.weight": randn(8, 32) * 1e-5}
    text = cli("quantize", save(tmp_path / "in", tensors), tmp_path / "out", "--json")[1]
    report = json.loads(text)
    assert set(report["skipped"]) == {"a.q", "a.k"}
    assert [layer["error"] < 0.11 for layer in report["layers"]] == [True, True]


@pytest.mark.parametrize(
    ("format", "strategy"), [("fp8", "tensor"), ("fp8_row", "token"), ("fp8_block", "group")]
)
def test_fp8_experts_get_the_activations_that_vllm_needs(written, format, strategy):
    groups = section(written("MixtralForCausalLM", "--format", format))["config_groups"].values()
    expert = "model.layers.0.block_sparse_moe.experts.0.w1"
    (inputs,) = [g["input_activations"] for g in groups if is_named(expert, g["targets"])]
    assert (inputs["type"], inputs["dynamic"], inputs["strategy"]) == ("float", True, strategy)


@pytest.mark.parametrize(
    ("options", "changes", "layers"),
    [
        (["--ignore", "layers.1.*.experts.1"], {}, [1]),
        (["--format", "mxfp4"], {"intermediate_size": 48}, [0, 1]),
    ],
)
def test_a_layers_experts_stay_plain_together_and_are_ignored(
    written, either_way, options, changes, layers
):
    out = written("MixtralForCausalLM", *options, num_hidden_layers=2, **changes)
    checkpoint, ignore = tw.load(out), section(out)["ignore"]
    for layer in range(2):
        experts = [
            w for name, w in checkpoint.items() if re.search(rf"s\.{layer}\..*experts", name)
        ]
        assert {isinstance(w, torch.Tensor) for w in experts} == {layer in layers}
        for prefix in ("model", "language_model.model"):
            name = f"{prefix}.layers.{layer}.mlp.experts.0.gate_proj"
            assert is_named(name, ignore) == (layer in layers)


def test_a_draft_layers_plain_experts_do_not_hide_the_models_own(written, cli, tmp_path):
    written("MixtralForCausalLM")
    draft = {"mtp.layers.0.mlp.experts.0.up_proj.weight": randn(8, 64)}
    save(tmp_path / "in", dict(tw.load(tmp_path / "in")) | draft)
    assert "does not use it" in cli("quantize", tmp_path / "in", tmp_path / "out", "--overwrite")[1]
    ignore = section(tmp_path / "out")["ignore"]
    assert is_named("mtp.layers.0.mlp.experts.0.gate_proj", ignore)
    assert not is_named("model.layers.0.mlp.experts.0.gate_proj", ignore)


def test_a_config_of_absurd_size_is_not_built(cli, tmp_path):
    source = save(tmp_path / "in", {"fc.weight": randn(8, 32)})
    (source / "config.json").write_text('{"model_type": "vit", "num_hidden_layers": 1000000000}')
    assert cli("quantize", source, tmp_path / "out")[0] == 0
