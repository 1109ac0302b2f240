"""`tilewright bench`'s modes and peers, and `tilewright check`."""

import getpass
import json
import runpy
import socket
from pathlib import Path
from xml.etree import ElementTree

import pytest
import torch

from tilewright._cli import measure, plot, suite

GRID = ["--shapes", "64x128", "--tokens", "3"]
SCRIPTS = Path(__file__).parents[2] / "bench"


@pytest.mark.parametrize("mode", ["burst", "NORM", "sustained"])
def test_each_mode(cli, device, mode, monkeypatch):
    norms, rms_norm = [], torch.nn.functional.rms_norm
    monkeypatch.setattr("torch.nn.functional.rms_norm", lambda *a: norms.append(1) or rms_norm(*a))
    code, out, _ = cli("bench", *GRID, "--device", device, "--mode", mode, "--no-peers", "--json")
    report = json.loads(out)
    (point,) = report["points"]
    assert (code, report["mode"], bool(norms)) == (0, mode.lower(), mode == "NORM")
    assert report["speed_up"] == {"3": pytest.approx(point["baseline_us"] / point["us"])}


def test_a_layer_runs_its_products_in_turn(cli, device, monkeypatch):
    order, linear = [], measure.linear
    monkeypatch.setattr(
        measure, "linear", lambda x, w, **o: order.append(w.shape[0]) or linear(x, w, **o)
    )
    grid = [
        "--shapes",
        "64x128,32x64,96x32",
        "--tokens",
        "3",
        "--device",
        device,
        "--mode",
        "layer",
    ]
    code, out, _ = cli("bench", *grid, "--json")
    (point,) = json.loads(out)["points"]
    assert (code, point["layer"], order[-3:]) == (0, "64x128+32x64+96x32", [64, 32, 96])
    assert "each alone" in cli("bench", *grid)[1]


@pytest.mark.gpu
@pytest.mark.slow
@pytest.mark.parametrize(("activations", "format"), [("bf16", "nvfp4"), ("fp8", "mxfp4")])
def test_humming_is_timed_beside_us(cli, activations, format):
    pytest.importorskip("humming")
    grid = ["--shapes", "4096x4096", "--tokens", "16", "--activations", activations]
    report = json.loads(cli("bench", *grid, "--json")[1])
    ((name, means),) = report["peers"].items()
    assert name.endswith(format)
    assert 0 < means["16"] < report["limit"]["16"]


@pytest.mark.parametrize("script", sorted(SCRIPTS.glob("*.py")), ids=lambda path: path.name)
def test_the_scripts_find_what_they_import(script, monkeypatch):
    monkeypatch.syspath_prepend(SCRIPTS)  # as Python does for a script that it runs
    if "scipy" in script.read_text():
        pytest.importorskip("scipy")
    assert callable(runpy.run_path(str(script))["main"])


def test_the_plot_keeps_names_as_text():
    name = "<b>$x$ & y"
    means = {"1": 3.0, "16": 2.0}
    report = {"device": name, "format": "nvfp4", "activations": "bf16", "baseline": "cuBLAS"}
    report |= {"speed_up": means, "peers": {"Peer": means}, "limit": means, "tuned": {}}
    picture = ElementTree.fromstring(plot.draw([{**report, "points": []}] * 2, "svg"))
    texts = list(picture.itertext())
    assert (texts.count(name), texts.count("Peer")) == (1, 2)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("bench --tune no/such/folder.txt", "folder that exists"),
        ("bench --tune same.csv --csv ./same.csv", "different files"),
        ("bench --tune t.txt --mode sustained", "bursts"),
        ("bench --mode fast", "sustained"),
        ("check --format int3", "nvfp4"),
        ("check --report .", "must name a file"),
        ("check --tokens 0", "--tokens"),
        ("check --format fp8 --shapes 64x70", "64x70, but K must be a multiple of 16"),
        ("bench --format mxfp4 --shapes 64x64,64x48", "64x48, but K must be a multiple of 32"),
    ],
)
def test_bad_input_exits_with_2(cli, arguments, words, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code, _, error = cli(*arguments.split())
    assert (code, words in error, list(tmp_path.iterdir())) == (2, True, []), error


@pytest.fixture
def check(cli, tmp_path):
    def run(*arguments):
        path = tmp_path / "report.json"
        code, out, _ = cli("check", "--report", path, *arguments)
        return code, out, json.loads(path.read_text())

    return run


@pytest.mark.parametrize(
    "formats", [["--format", "nvfp4"], pytest.param([], marks=pytest.mark.slow)], ids=["one", "all"]
)
def test_check_passes_and_reports_nothing_personal(check, device, tmp_path, formats):
    code, _, report = check(*GRID, *formats, "--device", device)
    assert (code, report["failures"], report["stopped_in"]) == (0, [], None)
    kinds = {"quantize", "linear", "matmul", "epilogues", "grouped_linear", "moe"}
    assert set(report["passed"]) == kinds
    assert [b["activations"] for b in report["benchmarks"]] == ["bf16", "fp8_row", "nvfp4"]
    assert all(b["points"][0]["candidates"] for b in report["benchmarks"])
    for personal in (getpass.getuser(), socket.gethostname(), str(tmp_path.parent)):
        assert personal not in json.dumps(report)


@pytest.mark.parametrize("operation", ["linear", "grouped_linear", "matmul", "moe"])
def test_check_finds_one_wrong_element(check, monkeypatch, operation):
    real = getattr(suite, operation)

    def faulty(*arguments, **options):
        y = real(*arguments, **options)
        y[-1, -1] += 0.25
        return y

    monkeypatch.setattr(suite, operation, faulty)
    code, out, report = check("--format", "mxfp4", "--no-bench", "--device", "cpu")
    assert (code, operation in report["passed"]) == (1, False)
    assert f"FAILED {operation} " in out or report["failures"][-1].startswith(operation)


def test_check_names_the_case_that_never_returned(check, monkeypatch):
    def interrupted(*arguments, **options):
        raise KeyboardInterrupt

    monkeypatch.setattr(suite, "matmul", interrupted)
    code, _, report = check("--format", "fp8", "--device", "cpu")
    assert (code != 0, report["stopped_in"]) == (True, "matmul fp8 fp8 1x70x2880")


def test_a_wrong_candidate_is_never_tuned(cli, monkeypatch, tmp_path):
    real = measure.linear
    monkeypatch.setattr(measure, "linear", lambda x, w, config=None: real(x, w) * (not config))
    code, _, error = cli("bench", *GRID, "--device", "cpu", "--tune", tmp_path / "t.txt")
    assert (code, "3x64x128 " in error) == (1, True)
    assert "nvfp4" not in (tmp_path / "t.txt").read_text()
