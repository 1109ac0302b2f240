"""The activations that a checkpoint declares, and those that each GPU then runs."""

import re

import pytest
from checkpoints.saved import DEEPSEEK, MISTRAL, NVFP4, SAMPLES, compressed, modelopt, quark, save
from models.tiny import tiny

import tilewright as tw
from gemm.oracle import randn
from tilewright._checkpoint.schemes import ACTIVATIONS, COMPRESSED
from tilewright._serving.activations import fastest

FP8 = {"num_bits": 8, "type": "float", "strategy": "token", "dynamic": True}
MXFP8 = {"num_bits": 8, "type": "float", "strategy": "group", "group_size": 32}


def with_inputs(config, inputs):
    return config | {
        "global_quant_config": config["global_quant_config"] | {"input_tensors": inputs}
    }


def mixed(*algorithms):
    layers = {str(index): {"quant_algo": name} for index, name in enumerate(algorithms)}
    return modelopt("MIXED_PRECISION", quantized_layers=layers)


def auto_round(**more):
    return {"quant_method": "auto-round", "bits": 4, "data_type": "nv_fp", **more}


@pytest.mark.parametrize(
    ("sample", "config", "declared"),
    [
        ("modelopt", modelopt("NVFP4"), "nvfp4"),
        ("modelopt", modelopt("W4A16_NVFP4"), None),
        ("modelopt", modelopt("W4A8_NVFP4_FP8"), "fp8"),
        ("modelopt", mixed("NVFP4", "W8A16_FP8"), "nvfp4"),
        ("modelopt", mixed("NVFP4", "W4A16_NVFP4"), None),
        ("modelopt", None, None),
        ("mixed", mixed("W4A16_NVFP4", "FP8"), "fp8"),
        ("compressed", compressed("nvfp4-pack-quantized", NVFP4, **NVFP4), "nvfp4"),
        ("compressed", compressed("nvfp4-pack-quantized", MXFP8, **NVFP4), "mxfp8"),
        ("compressed", compressed("nvfp4-pack-quantized", **NVFP4), None),
        ("channel", compressed("float-quantized", FP8, num_bits=8, strategy="channel"), "fp8"),
        ("compressed", auto_round(act_bits=4, act_data_type="nv_fp4", act_group_size=16), "nvfp4"),
        ("compressed", auto_round(act_bits=8, act_data_type="int"), None),
        ("compressed", auto_round(act_bits=16, act_data_type="fp"), None),
        ("deepseek", DEEPSEEK | {"activation_scheme": "dynamic"}, "fp8"),
        ("deepseek", DEEPSEEK, None),
        ("gpt_oss", {"quant_method": "mxfp4"}, None),
        ("mistral", MISTRAL, "fp8"),
        ("quark", with_inputs(quark("fp8_e4m3", "per_tensor"), {"dtype": "fp8_e4m3"}), "fp8"),
        ("quark", with_inputs(quark("fp8_e4m3", "per_tensor"), {"dtype": "int8"}), None),
        ("quark", quark("fp8_e4m3", "per_tensor"), None),
    ],
)
def test_what_each_producer_declares(tmp_path, sample, config, declared):
    checkpoint = tw.load(save(tmp_path, SAMPLES[sample].tensors, config))
    assert checkpoint._entries[SAMPLES[sample].key].activations == declared


@pytest.mark.parametrize("format", ["nvfp4", "fp8_row"])
def test_our_own_checkpoints_keep_16_bits(cli, tmp_path, format):
    """Their config gives FP8 experts activations only so that stock vLLM reads them."""
    tiny("mixtral").save_pretrained(tmp_path / "in")
    assert cli("quantize", tmp_path / "in", tmp_path / "out", "--format", format)[0] == 0
    entries = tw.load(tmp_path / "out")._entries.values()
    assert {entry.activations for entry in entries if entry.format} == {None}


@pytest.mark.parametrize(
    ("format", "declared", "ampere", "hopper", "blackwell"),
    [
        ("nvfp4", None, None, None, None),
        ("nvfp4", "nvfp4", None, "fp8", "nvfp4"),
        ("nvfp4", "fp8", None, "fp8", "fp8"),
        ("mxfp4", "mxfp4", None, "fp8", "mxfp4"),
        ("mxfp4", "mxfp8", None, "fp8", "mxfp8"),
        ("mxfp4", "fp8", None, "fp8", "fp8"),
        ("mxfp8", "mxfp8", None, None, "mxfp8"),
        ("mxfp8", "fp8", None, None, "fp8"),
        ("mxfp6_e2m3", "mxfp6", None, None, "mxfp8"),
        ("fp8_block", "fp8", None, "fp8", "fp8"),
    ],
)
def test_what_each_gpu_runs(format, declared, ampere, hopper, blackwell):
    gpus = {None: None, (8, 6): ampere, (8, 9): hopper, (9, 0): hopper}
    gpus |= {(10, 0): blackwell, (12, 1): blackwell}
    assert {gpu: fastest(format, declared, gpu, may_share_scale=True) for gpu in gpus} == gpus


def test_int8_x_where_it_is_declared_and_faster():
    gpus = {None: None, (7, 5): None, (10, 0): None, (11, 0): None}
    gpus |= dict.fromkeys([(8, 0), (8, 9), (9, 0), (12, 0)], "int8")
    assert {gpu: fastest("int8_row", "int8", gpu, may_share_scale=False) for gpu in gpus} == gpus
    assert fastest("int8_row", None, (9, 0), may_share_scale=True) is None
    assert fastest("int8_row", "fp8", (9, 0), may_share_scale=True) is None


def test_rows_that_may_share_no_scale_get_fp8():
    assert fastest("nvfp4", "nvfp4", (10, 0), may_share_scale=False) == "fp8"


@pytest.mark.parametrize("target", ["80", "89", "90a", "100f", "120f"])
def test_x_is_quantized_only_where_the_planner_has_narrow_instructions_for_it(cli, target):
    capability = divmod(int(target.rstrip("af")), 10)

    def instruction(format, activations):
        options = ["--format", format, "--activations", activations or "bf16", "--target", target]
        code, printed, _ = cli("explain", 4096, 4096, 4096, *options)
        assert code == 0
        return re.search(r"(?:wgmma|mma|tcgen05)\.[\w.:]+", printed)[0]

    for format in COMPRESSED:
        wide = instruction(format, None)
        for declared in ACTIVATIONS[1:]:
            chosen = fastest(format, declared, capability, may_share_scale=True)
            assert chosen is None or instruction(format, chosen) != wide
        if fastest(format, "fp8", capability, may_share_scale=True) is None:
            assert instruction(format, "fp8") == wide


def test_the_order_of_precision_is_that_of_the_errors():
    x = randn(64, 1024).float()
    names = [{"fp8": "fp8_row", "mxfp6": "mxfp6_e3m2"}.get(name, name) for name in ACTIVATIONS[1:]]
    errors = [float((tw.quantize(x, name).dequantize() - x).norm()) for name in names]
    assert errors == sorted(errors)
