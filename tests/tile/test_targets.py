"""Targets: their spellings in Python and CMake, and the feature table against ptxas and nvcc."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from tile.support import ROOT, command, conformance, needs_nvcc, nvcc, toolkit_targets

from tilewright import Target
from tilewright._tile import detect_targets, parse_targets

SPELLINGS = {
    "120a": "sm_120a",
    "12.0": "sm_120",
    "12.0f": "sm_120f",
    "SM_121A": "sm_121a",
    " sm90\n": "sm_90",
    "compute_120f": "sm_120f",
    "lto_120": "sm_120",
    "9.0a+PTX": "sm_90a",
    "120a-real": "sm_120a",
    "120f-virtual": "sm_120f",
    "sm_101a": "sm_110a",
    "10.1": "sm_110",
    "sm_107f": "sm_107f",
    "80;90a;80": "sm_80 sm_90a",
    "8.0 9.0a;12.0a": "sm_80 sm_90a sm_120a",
    "['sm_80', 'sm_90a']": "sm_80 sm_90a",
    "Hopper,Ada+PTX": "sm_90a sm_89",
    "blackwell": "sm_100a sm_103a sm_120a sm_121a",
    "12.0\r\n8.9\r\n12.0\r\n": "sm_120 sm_89",
    "compute_cap\n9.0\n10.0\n": "sm_90 sm_100",
    "NVIDIA GeForce RTX 5090, 12.0\nTesla T4, 7.5": "sm_120 sm_75",
    "index, name, compute_cap, memory.total [MiB]\n0, NVIDIA H100, 9.0, 81559 MiB": "sm_90",
}
REFUSALS = {
    ";": "names no GPU target",
    "12": "not a GPU target",
    "sm_120b": "not a GPU target",
    "12.00": "not a GPU target",
    "12.": "not a GPU target",
    "1.2": "not a GPU target",
    "090": "not a GPU target",
    "1200": "not a GPU target",
    "9" * 40: "not a GPU target",
    "sm_90f": "does not exist",
    "80a": "does not exist",
    "native": "drop the suffix",
}
PROBES = dict(
    line.split(": ", 1)
    for line in Path(__file__).with_name("probes.ptx").read_text().splitlines()[1:]
)


def cmake_script(folder, body, text):
    script = folder / "script.cmake"
    module = ROOT / "cmake" / "TilewrightTargets.cmake"
    script.write_text(
        f'cmake_minimum_required(VERSION 3.25)\ninclude("{module}")\n{body}\nmessage("${{out}}")'
    )
    environment = os.environ | {"TEXT": text}
    run = subprocess.run(["cmake", "-P", script], env=environment, capture_output=True, text=True)
    return " ".join(run.stderr.replace(";", " ").split())


@pytest.mark.parametrize(("text", "meant"), SPELLINGS.items())
def test_spellings(text, meant, tmp_path):
    assert " ".join(map(str, parse_targets(text))) == meant
    assert cmake_script(tmp_path, '_tilewright_parse_targets(out "$ENV{TEXT}")', text) == meant


@pytest.mark.parametrize(("text", "message"), REFUSALS.items())
def test_refusals(text, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        parse_targets(text)
    assert message in cmake_script(tmp_path, '_tilewright_parse_targets(out "$ENV{TEXT}")', text)


def test_target_object():
    assert Target("12.0a") == Target("sm_120a") != Target("120f")
    assert Target((9, 0)) == Target(90) == Target(9.0) == Target(Target("90"))
    assert Target("90a").has("WGMMA") and not Target("90").has("wgmma")
    with pytest.raises(ValueError, match="several targets"):
        Target("80;90")
    with pytest.raises(ValueError, match=r"unknown feature.*wgmma"):
        Target("90a").has("wmma")
    with pytest.raises(TypeError):
        Target(None)


def test_unknown_targets_are_reported_as_unknown():
    target = Target("sm_107a")
    assert (str(target), target.known) == ("sm_107a", False)
    with pytest.raises(ValueError, match="well formed, but unknown"):
        target.has("tma")


@pytest.mark.parametrize(
    ("device", "loads"),
    [
        ("8.6", "80 86"),
        ("8.7", "87"),
        ("9.0", "90 90a"),
        ("10.3", "100 100f 103 103f 103a"),
        ("11.0", "110 110f 110a"),
        ("12.1", "120 120f 121 121f 121a"),
    ],
)
def test_which_machine_code_a_device_loads(device, loads):
    candidates = parse_targets("75 80 86 87 89 90 90a") + [
        Target(f"{sm}{suffix}") for sm in (100, 103, 110, 120, 121) for suffix in ("", "a", "f")
    ]
    assert {t for t in candidates if t.runs_on(device)} == set(parse_targets(loads))


@pytest.mark.parametrize(
    ("text", "cuda", "flags", "architectures"),
    [
        ("120a", "13.0", ["120a,code=sm_120a"], "120a-real"),
        ("9.0a+PTX", "13.0", ["90a,code=sm_90a", "90a,code=compute_90a"], "90a"),
        ("101a", "13.0", ["110a,code=sm_110a"], "110a-real"),
        ("110a", "12.8", ["101a,code=sm_101a"], "101a-real"),
        ("120f", "12.8", None, "sm_120f needs CUDA 12.9"),
        ("121", "12.8", None, "sm_121 needs CUDA 12.9"),
        ("90a", "12.4", None, "sm_90a needs CUDA 12.8"),
        ("120;120f", "13.0", None, "cannot build sm_120 beside sm_120f"),
    ],
)
def test_flags_for_each_toolkit(text, cuda, flags, architectures, tmp_path):
    run = command("targets", text, "--gencode", "--cuda", cuda)
    from_cmake = cmake_script(
        tmp_path, f'_tilewright_architectures(out "$ENV{{TEXT}}" {cuda})', text
    )
    if flags:
        assert run.stdout.split() == [f"-gencode=arch=compute_{flag}" for flag in flags]
        assert from_cmake == architectures
    else:
        assert run.returncode == 2
        assert architectures in run.stderr
        assert architectures in from_cmake


def test_detected_gpus_get_their_suffix(tmp_path, monkeypatch):
    stand_in = tmp_path / "nvidia-smi"
    stand_in.write_text("#!/bin/sh\nprintf '12.0\\n8.9\\n'\n")
    stand_in.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    assert detect_targets() == parse_targets("120a 89")
    assert cmake_script(tmp_path, "_tilewright_detect_targets(out)", "") == "120a 89"


def test_recorded_feature_table():
    for row in conformance("target_features.csv"):
        target = Target(row.pop("target"))
        assert target.features == {name for name, cell in row.items() if cell == "1"}
        assert set(row) == set(PROBES)


def ptxas_objections(features, target, header, folder):
    """The features at whose lines ptxas reports an error, and whether it gave the advisory."""
    registers = ".reg .b32 r; .reg .f32 f, f<8>; .reg .f64 d; .reg .b64 l; .reg .b16 h; .reg .b8 b;"
    kernels = [
        f".entry {name}_() {{ {registers} .reg .pred p; {PROBES[name]} }}" for name in features
    ]
    (folder / "probe.ptx").write_text("\n".join([header, *kernels]))
    line = ["ptxas", f"-arch={target}", "probe.ptx"]
    run = subprocess.run(line, cwd=folder, capture_output=True, text=True)
    first = header.count("\n") + 2
    refused = {features[int(n) - first] for n in re.findall(r"line (\d+); error", run.stderr)}
    assert bool(refused) == bool(run.returncode), run.stderr
    return refused, "Advisory" in run.stderr


@needs_nvcc
def test_features_against_the_installed_compiler(tmp_path):
    """ptxas, the macros and the constexpr values agree on each feature of each target."""
    source = "#include <tilewright/target/feature.hpp>\nusing namespace tilewright;\n"
    for name in PROBES:
        source += f"""
            static_assert(enabled<Feature::{name}> == TILEWRIGHT_ENABLED({name}));
            static_assert(toolkit_supports(Feature::{name}) == TILEWRIGHT_TOOLKIT_SUPPORTS({name}));
            #if TILEWRIGHT_TOOLKIT_SUPPORTS({name})
            __device__ int supported_{name};
            #endif
            #if TILEWRIGHT_ENABLED({name})
            __device__ int enabled_{name};
            #endif"""
    for target in toolkit_targets():
        run = nvcc(source + "\n", target, tmp_path, "-ptx")
        assert run.returncode == 0, run.stderr
        ptx = (tmp_path / "kernel.ptx").read_text()
        supported, enabled = (
            re.findall(rf" {word}_(\w+)", ptx) for word in ("supported", "enabled")
        )
        assert set(enabled) == Target(target).features & set(supported), target

        header = "\n".join(re.findall(r"^\.(?:version|target|address_size).*", ptx, re.MULTILINE))
        refused, _ = ptxas_objections(supported, target, header, tmp_path)
        accepted = [name for name in supported if name not in refused]
        refused, advisory = ptxas_objections(accepted, target, header, tmp_path)
        assert not refused
        assert set(accepted) - ({"tma_multicast_no_advisory"} if advisory else set()) == set(
            enabled
        )
