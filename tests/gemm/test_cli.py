"""`tilewright run`, `bench` and `explain`."""

import csv
import json
import subprocess
import sys

import pytest
import torch
from safetensors.torch import save_file

from gemm.oracle import randn


@pytest.fixture
def checkpoint(tmp_path):
    first = {"embed_tokens.weight": randn(50, 64), "layers.10.fc.weight": randn(96, 64)}
    second = {"layers.2.[b]:cat:.weight": randn(33, 128).float(), "odd.weight": randn(8, 40)}
    save_file({**first, "layers.10.fc.bias": randn(96)}, tmp_path / "a.safetensors")
    save_file(second, tmp_path / "b.safetensors")
    return tmp_path


def test_run_checks_and_times_each_linear_layer(cli, checkpoint, device):
    code, out, _ = cli("run", checkpoint, "--format", "MXFP4", "--device", device, "--json")
    report = json.loads(out)
    assert code == 0
    assert [(layer["n"], layer["k"]) for layer in report["layers"]] == [(33, 128), (96, 64)]
    assert report["skipped"] == ["odd"]
    for layer in report["layers"]:
        assert 0 < layer["error"] < 2**-8
        assert 0.05 < layer["quantization_error"] < 0.2
        assert layer["speed_up"] == layer["baseline_us"] / layer["us"]


def test_run_prints_names_as_they_are(cli, checkpoint):
    code, out, _ = cli("run", checkpoint / "b.safetensors", "--activations", "Float16")
    assert code == 0
    assert "layers.2.[b]:cat:" in out


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_run_transposes_gpt2_layers(cli, tmp_path, encoding):
    save_file({"h.0.mlp.c_fc.weight": randn(64, 256)}, tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text('{"model_type": "gpt2"}', encoding=encoding)
    (layer,) = json.loads(cli("run", tmp_path, "--json")[1])["layers"]
    assert (layer["n"], layer["k"]) == (256, 64)


def test_run_has_built_in_weights(cli):
    code, out, _ = cli("run", "--layers", 1, "--tokens", 1)
    assert (code, "qkv" in out) == (0, True)


def test_run_on_a_real_model(cli):
    code, out, error = cli("run", "openai-community/gpt2", "--layers", 4, "--json")
    if "the hub says" in error:
        pytest.skip("the model hub cannot be reached")
    shapes = [(layer["n"], layer["k"]) for layer in json.loads(out)["layers"]]
    assert (code, shapes) == (0, [(2304, 768), (768, 768), (3072, 768), (768, 3072)])


def test_run_refuses_bad_checkpoints(cli, checkpoint, tmp_path_factory):
    cut, broken = checkpoint / "cut.safetensors", checkpoint / "nan.safetensors"
    cut.write_bytes((checkpoint / "a.safetensors").read_bytes()[:-10])
    save_file({"fc.weight": torch.full((4, 32), torch.nan)}, broken)
    for path, words in [
        (cut, "not a whole safetensors file"),
        (broken, "fc: w[0, 0] is NaN"),
        (checkpoint / "missing", "does not exist"),
        (tmp_path_factory.mktemp("empty"), "no .safetensors file"),
    ]:
        code, _, error = cli("run", path)
        assert (code, words in error) == (2, True), error


def test_bench_writes_a_table_csv_and_plot(cli, tmp_path, device):
    table, plot = tmp_path / "points.csv", tmp_path / "plot.PNG"
    grid = ["--shapes", "64 X 128; 96*64", "--tokens", "1, 20", "--device", device]
    code, out, _ = cli("bench", *grid, "--csv", table, "--plot", plot)
    rows = list(csv.DictReader(table.read_text().splitlines()))
    assert (code, "geomean" in out) == (0, True)
    assert [(row["m"], row["n"]) for row in rows] == [
        (m, n) for n in ("64", "96") for m in ("1", "20")
    ]
    assert plot.read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("target", ["sm_90a", "9.0", "SM_90"])
def test_explain_needs_no_gpu(cli, target):
    plan = json.loads(cli("explain", 16, 4096, 4096, "--target", target, "--json")[1])
    times = [candidate["estimated_us"] for candidate in plan["candidates"]]
    assert plan["instruction"].startswith("wgmma.mma_async.sync.aligned.m64n")
    assert 0 < plan["shared_bytes"] <= 232448
    assert len(times) > 5
    assert times == sorted(times)

    other = plan["candidates"][-1]["config"]
    out = cli("explain", 16, 4096, 4096, "--target", target, "--config", other.upper())[1]
    assert out.startswith(f"{other} on sm_90a: forced")


def test_help_and_version(cli):
    assert "--tokens" in cli("run", "-h")[1]
    code, out, _ = cli("--version")
    assert (code, out.startswith("tilewright ")) == (0, True)


def test_explain_knows_other_targets(cli):
    assert "slower exact kernel" in cli("explain", 1, 64, 64, "--target", "75")[1]
    assert " on cpu" in cli("explain", 1, 64, 64, "--target", "CPU")[1]


def test_explain_does_not_import_torch():
    command = [sys.executable, "-X", "importtime", "-m", "tilewright", "explain", "1", "64", "64"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert " torch\n" not in imports


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("explain 1 64 70", "K = 70"),
        ("explain 1 64 64 --format int3", "nvfp4, mxfp4"),
        ("explain 1 64 64 --activations int7", "int7"),
        ("explain 1 64 64 --target sm_999", "sm_999"),
        ("explain 1 64 64 --target 90a --config best", "'best'"),
        ("explain 99999999999999999999 64 64", "M is"),
        ("bench --shapes 64", "4096x4096"),
        ("bench --tokens 1,024", "'024'"),
        ("bench --plot speed.gif", ".png"),
        ("bench --csv no/such/folder.csv", "folder that exists"),
        ("run --device tpu", "cpu, cuda"),
    ],
)
def test_bad_input_exits_with_2(cli, arguments, words):
    code, _, error = cli(*arguments.split())
    assert (code, words in error) == (2, True), error
