"""Other producers' names and configs for the formats that we have, and their draft layers."""

import json

import pytest
import torch
from checkpoints.saved import DEEPSEEK, MISTRAL, SAMPLES, K, N, compressed, modelopt, quark, save

import tilewright as tw
from gemm import oracle
from gemm.oracle import randn

MX = {"group_size": 32, "scale_format": "e8m0"}
TWO_STAGES = [
    {"dtype": "fp4", "qscheme": "per_group", "group_size": 16, "ch_axis": -1},
    {"dtype": "fp8_e4m3", "qscheme": "per_tensor"},
]


def auto_round(data_type, bits, **more):
    return {"quant_method": "auto-round", "data_type": data_type, "bits": bits, **more}


def renamed(name, stem):
    return {key.replace("fc.", stem, 1): tensor for key, tensor in SAMPLES[name].tensors.items()}


def assert_holds(checkpoint, key, name):
    assert checkpoint[key].format == SAMPLES[name].format
    assert torch.equal(checkpoint[key].dequantize(), SAMPLES[name].expected)


@pytest.mark.parametrize(
    ("name", "config"),
    [
        ("deepseek", DEEPSEEK | {"fmt": "float8_e4m3fn"}),
        ("deepseek", modelopt("FP8_BLOCK_SCALES")),
        ("deepseek", modelopt("NVFP4")),
        ("deepseek", auto_round("fp", 8)),
        ("deepseek", quark("fp8_e4m3", "per_block", block_size=[128, 128])),
        (
            "deepseek",
            MISTRAL | {"qscheme_weight": "BLOCK", "block_size_in": 128, "block_size_out": 128},
        ),
        ("typed_fp4", quark("fp4", "per_group", **MX)),
        ("typed_fp4", auto_round("mx_fp", 4, extra_config={"lm_head": {"bits": 16}})),
        ("compressed", auto_round("nv_fp", 4)),
        ("compressed", auto_round("mx_fp", 8, extra_config={"fc": auto_round("nv_fp", 4)})),
        (
            "modelopt",
            {"quant_method": "quark", "layer_quant_config": {"*": {"weight": TWO_STAGES}}},
        ),
    ],
)
def test_other_configs_for_the_same_tensors(tmp_path, name, config):
    assert_holds(tw.load(save(tmp_path, SAMPLES[name].tensors, config)), "fc.weight", name)


@pytest.mark.parametrize(
    ("format", "config"),
    [
        ("mxfp6_e2m3", quark("fp6_e2m3", "per_group", **MX)),
        ("mxfp6_e3m2", quark("fp6_e3m2", "per_group", **MX)),
        ("mxfp8", quark("fp8_e4m3", "per_group", **MX)),
        ("mxfp8", auto_round("mx_fp_rceil", 8)),
        ("mxfp8", {"quant_method": "mxfp8"}),
        ("fp8_row", quark("fp8_e4m3", "per_channel", ch_axis=0)),
        ("fp8_row", {"quant_method": "fbgemm_fp8"}),
    ],
)
def test_the_config_tells_the_format(tmp_path, format, config):
    q = tw.quantize(randn(N, K), format)
    save(tmp_path, {"fc.weight": q.codes, "fc.weight_scale": q.scales}, config)
    assert torch.equal(tw.load(tmp_path)["fc.weight"].dequantize(), oracle.dequantized(q))


@pytest.mark.parametrize(
    ("config", "words"),
    [
        (auto_round("mx_int", 4), "mx_int"),
        (auto_round("nvfp4_v2", 4), "nvfp4_v2"),
        (auto_round("mx_fp", 4, extra_config={"fc": {"data_type": "nf"}}), "of fc is.*'nf'"),
        (auto_round("mx_fp", 4, rotation_config={"block_size": 32}), "rotation_config"),
        (quark("int4", "per_group", **MX), "global_quant_config: weight.*int4"),
        (quark("fp4", "per_group", ch_axis=0, **MX), "'ch_axis': 0"),
        (quark("fp4", "per_group", **MX) | {"algo_config": [{"r4": True}]}, "r4"),
        (MISTRAL | {"qformat_weight": "int4"}, "qformat_weight is 'int4'"),
    ],
)
def test_what_only_looks_like_our_formats_is_refused(tmp_path, config, words):
    with pytest.raises(ValueError, match=words):
        tw.load(save(tmp_path, SAMPLES["typed_fp4"].tensors, config))


@pytest.mark.parametrize("dtype", [torch.float8_e8m0fnu, torch.float32])
@pytest.mark.parametrize(
    "config",
    [
        DEEPSEEK | {"weight_block_size": [32, 32]},
        compressed("float-quantized", strategy="block", block_structure=[32, 32]),
    ],
)
def test_tiles_of_32_are_mxfp8(tmp_path, config, dtype):
    codes, scales = randn(70, 96).to(torch.float8_e4m3fn), 2.0 ** torch.arange(-4, 5).view(3, 3)
    expected = codes.float() * torch.kron(scales, torch.ones(32, 32))[:70]
    checkpoint = tw.load(
        save(tmp_path, {"weight": codes, "weight_scale": scales.to(dtype)}, config)
    )
    assert checkpoint["weight"].format == "mxfp8"
    assert torch.equal(checkpoint["weight"].dequantize(), expected)
    assert torch.equal(checkpoint._read("weight", 0, 30, 67).dequantize(), expected[30:67])
    save(tmp_path, {"weight": codes, "weight_scale": scales * 1.25})
    with pytest.raises(ValueError, match="not powers of two"):
        tw.load(tmp_path)["weight"]


@pytest.mark.parametrize("file", ["config.json", "hf_quant_config.json"])
def test_modelopt_may_redo_some_layers_of_a_release(tmp_path, file):
    redone = {"quant_algo": "MIXED_PRECISION", "quantized_layers": {"b": {"quant_algo": "NVFP4"}}}
    tensors = renamed("deepseek", "a.") | renamed("modelopt", "b.")
    save(tmp_path, tensors, DEEPSEEK | redone if file == "config.json" else DEEPSEEK)
    if file != "config.json":
        (tmp_path / file).write_text(json.dumps({"quantization": redone}))
    assert_holds(tw.load(tmp_path), "a.weight", "deepseek")
    assert_holds(tw.load(tmp_path), "b.weight", "modelopt")


def test_mistrals_own_files(tmp_path):
    save(tmp_path, SAMPLES["mistral"].tensors, name="consolidated.safetensors")
    params = tmp_path / "params.json"
    for text in (json.dumps({"quantization": MISTRAL}), "[]"):
        params.write_text(text)
        assert_holds(tw.load(tmp_path), "fc.weight", "mistral")
    params.write_text(json.dumps({"quantization": {"qformat_weight": "fp8_e5m2"}}))
    with pytest.raises(ValueError, match=r"params\.json: qformat_weight"):
        tw.load(tmp_path)
    assert list(tw.load(save(tmp_path, {"a": torch.ones(1)}, DEEPSEEK))) == ["a"]


def test_comfyui_casts_fp8_weights_that_have_no_scale(tmp_path):
    cast = randn(4, 4, 3, 3).to(torch.float8_e4m3fn)
    marks = {"scaled_fp8": cast[0, 0, 0, :2], "conv.weight": cast}
    checkpoint = tw.load(save(tmp_path, SAMPLES["comfyui"].tensors | marks))
    assert_holds(checkpoint, "fc.weight", "comfyui")
    assert torch.equal(checkpoint["conv.weight"].float(), cast.float())


INT4 = {"weights": {"type": "int", "num_bits": 4}}


@pytest.mark.parametrize("draft", ["mtp.layers.0.fc.", "model.layers.2.fc."])
@pytest.mark.parametrize("fault", [None, "tensors", "ModelOpt", "compressed-tensors", "shard"])
def test_a_draft_layer_never_blocks_the_rest(tmp_path, draft, fault):
    name = "compressed" if fault == "compressed-tensors" else "modelopt"
    own, drafts, section = (
        renamed(name, "model.layers.1.fc."),
        renamed(name, draft),
        SAMPLES[name].config,
    )
    if fault == "tensors":
        drafts[draft + "pre_quant_scale"] = torch.ones(K)
    elif fault == "ModelOpt":
        layers = {"model.layers.1": {"quant_algo": "NVFP4"}, draft[:-1]: {"quant_algo": "INT8"}}
        section = modelopt("MIXED_PRECISION", quantized_layers=layers)
    elif fault == "compressed-tensors":
        groups = section["config_groups"] | {"more": INT4 | {"targets": [draft[:-1]]}}
        section = section | {"config_groups": groups}
    config = {"num_hidden_layers": 2, "num_nextn_predict_layers": 1, "quantization_config": section}
    save(tmp_path, own, name="a.safetensors").joinpath("config.json").write_text(json.dumps(config))
    if fault != "shard":
        save(tmp_path, drafts, name="b.safetensors")
    files = dict.fromkeys(own, "a.safetensors") | dict.fromkeys(drafts, "b.safetensors")
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))

    checkpoint = tw.load(tmp_path)
    assert_holds(checkpoint, "model.layers.1.fc.weight", name)
    assert len(checkpoint) == (1 if fault else 2)
    if fault is None:
        assert_holds(checkpoint, draft + "weight", name)
    elif fault != "shard":
        with pytest.raises(ValueError, match="does not apply"):
            checkpoint[draft + "weight"]
