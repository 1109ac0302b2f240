"""`tilewright quantize`, and `tilewright run` on quantized checkpoints."""

import json

import pytest
import torch
from checkpoints.saved import LINEAR, PLAIN, SAMPLES, names, save

import tilewright as tw
from gemm import oracle
from gemm.oracle import randn
from tilewright._checkpoint.schemes import COMPRESSED


@pytest.mark.parametrize("format", COMPRESSED)
def test_what_is_written_loads_with_the_reported_error(cli, source, tmp_path, device, format):
    out = tmp_path / "out"
    code, text, error = cli(
        "quantize", source, out, "--format", format, "--device", device, "--json"
    )
    assert code == 0, error
    assert names(out) == ["config.json", "model.safetensors", "tokenizer.json"]
    assert json.loads((out / "config.json").read_text())["model_type"] == "own"
    written, report = tw.load(out), json.loads(text)
    assert set(written) == {*PLAIN, *LINEAR}
    assert set(report["skipped"]) == {"lm_head", "mlp.gate", "mlp.experts.down_proj"}
    for name, tensor in PLAIN.items():
        assert torch.equal(written[name], tensor)
    assert {layer["name"] + ".weight" for layer in report["layers"]} == set(LINEAR)
    for layer in report["layers"]:
        q, w = (tensors[layer["name"] + ".weight"] for tensors in (written, LINEAR))
        assert q.format == format
        expected = float((oracle.values(q) - w).norm() / w.double().norm())
        assert layer["error"] == pytest.approx(expected, rel=1e-5)
        assert expected < (0.13 if "fp4" in format else 0.04)


def test_layers_that_engines_fuse_share_a_global_scale(cli, source, tmp_path):
    cli("quantize", source, tmp_path / "out")
    written, largest = tw.load(tmp_path / "out"), LINEAR["attn.k_proj.weight"].abs().max().item()
    q, k = (written[f"attn.{part}_proj.weight"].global_scale.item() for part in "qk")
    assert q == k == pytest.approx(largest / 1536)


@pytest.mark.parametrize(
    ("options", "used"), [([], "search"), (["--rounding", "nearest"], "nearest")]
)
def test_nvfp4_scales_are_searched_unless_told_otherwise(cli, source, tmp_path, options, used):
    cli("quantize", source, tmp_path / "out", *options)
    q, expected = (
        tw.load(tmp_path / "out")["fc.weight"],
        tw.quantize(LINEAR["fc.weight"], "nvfp4", rounding=used),
    )
    assert torch.equal(q.codes, expected.codes)
    assert torch.equal(oracle.as_bytes(q.scales), oracle.as_bytes(expected.scales))


def test_shards_options_and_the_table(cli, source, tmp_path, monkeypatch):
    monkeypatch.setattr("tilewright._checkpoint.writing.SHARD_BYTES", 10000)
    save(source, PLAIN | LINEAR | {"[b]odd.weight": randn(8, 40)})
    out = tmp_path / "new" / "out"
    options = ["--format", "MXFP4", "--rounding", "ceil", "--ignore", "q_proj, attn.k*"]
    code, text, _ = cli("quantize", source, out, *options)
    assert code == 0
    assert "[b]odd (K = 40 is not a multiple of 32)" in text
    assert "130x160" in text
    index = json.loads((out / "model.safetensors.index.json").read_text())
    assert len(set(index["weight_map"].values())) == len(list(out.glob("*.safetensors"))) > 1
    written = tw.load(out)
    expected = tw.quantize(LINEAR["fc.weight"], "mxfp4", rounding="ceil")
    oracle.assert_same_bits(written["fc.weight"], expected)
    assert torch.equal(written["attn.k_proj.weight"], LINEAR["attn.k_proj.weight"])
    assert {"attn.q_proj", "[b]odd"} < set(written._config["quantization_config"]["ignore"])


def test_conv1d_layers_are_stored_as_n_by_k(cli, tmp_path):
    source = save(tmp_path / "in", {"h.0.mlp.c_fc.weight": randn(64, 256)})
    (source / "config.json").write_text('{"model_type": "gpt2"}')
    assert "Conv1D" in cli("quantize", source, tmp_path / "out")[1]
    assert tw.load(tmp_path / "out")["h.0.mlp.c_fc.weight"].shape == (256, 64)


def test_bad_requests_write_nothing(cli, source, tmp_path):
    quantized, empty = (
        save(tmp_path / "q", SAMPLES["modelopt"].tensors),
        save(tmp_path / "e", PLAIN),
    )
    out = tmp_path / "out"
    for arguments, words in [
        ([source, out, "--format", "bf16"], "stores only nvfp4"),
        ([source, out, "--rounding", "even"], "rounding"),
        ([source, out, "--ignore", "fc2"], "'fc2', which matches no"),
        ([source, tmp_path / "out.safetensors"], "a checkpoint is a folder"),
        ([quantized, out], "fc.weight is already nvfp4"),
        ([empty, out], "no linear layer"),
    ]:
        code, _, error = cli("quantize", *arguments)
        assert (code, words in error) == (2, True), error
    assert names(tmp_path) == ["e", "in", "q"]


@pytest.mark.parametrize(
    ("name", "options", "format", "layers"),
    [
        ("compressed", ["--activations", "nvfp4"], "nvfp4", ["fc"]),
        ("deepseek", [], "fp8_block", ["fc"]),
        ("gpt_oss", [], "mxfp4", ["e.down_proj[0]"]),
        ("deepseek", ["--format", "mxfp4"], "mxfp4", ["fc", "lm_head"]),
    ],
)
def test_run_takes_quantized_checkpoints(cli, tmp_path, device, name, options, format, layers):
    sample = SAMPLES[name]
    save(tmp_path, sample.tensors | {"lm_head.weight": randn(8, 64)}, sample.config)
    code, text, error = cli("run", tmp_path, *options, "--device", device, "--json")
    assert code == 0, error
    report = json.loads(text)
    assert (report["format"], [layer["name"] for layer in report["layers"]]) == (format, layers)


def test_an_adapter_beside_the_model_is_neither_dropped_nor_mixed_in(cli, source, tmp_path):
    (source / "adapter_config.json").write_text("{}")
    save(source, {"fc.lora_A.weight": torch.ones(8, 128)}, name="adapter_model.safetensors")
    code, _, error = cli("quantize", source, out := tmp_path / "out")
    assert (code, "holds an adapter" in error) == (2, True)
    assert cli("quantize", source / "model.safetensors", out)[0] == 0
    assert names(out) == ["config.json", "model.safetensors", "tokenizer.json"]
