"""Files, folders, indexes and configs, as they are found on disk."""

import json
import os
import random
import subprocess
import sys

import pytest
import torch
from checkpoints.saved import SAMPLES, modelopt, save

import tilewright as tw
from gemm.oracle import randn

SAMPLE = SAMPLES["modelopt"]
INDEX = "model.safetensors.index.json"


@pytest.fixture
def sharded(tmp_path):
    """Each tensor is in a file of its own."""
    folder, files = tmp_path / "model", {}
    for number, (name, tensor) in enumerate(SAMPLE.tensors.items(), 1):
        files[name] = f"model-{number:05}-of-00004.safetensors"
        save(folder, {name: tensor}, SAMPLE.config, files[name])
    (folder / INDEX).write_text(json.dumps({"weight_map": files}))
    return folder


def assert_loads(path):
    assert torch.equal(tw.load(path)["fc.weight"].dequantize(), SAMPLE.expected)


def rewrite(file, change):
    file.write_text(json.dumps(change(json.loads(file.read_text()))))


def point(folder, file):
    rewrite(folder / INDEX, lambda old: {"weight_map": old["weight_map"] | {"fc.weight": file}})


def test_shards_load_with_or_without_an_index(sharded):
    save(sharded, SAMPLE.tensors, name="consolidated.safetensors")
    assert_loads(sharded)
    assert_loads(str(sharded / INDEX))
    (sharded / INDEX).unlink()
    with pytest.raises(ValueError, match=r"is in both.*consolidated"):
        tw.load(sharded)
    (sharded / "consolidated.safetensors").rename(sharded / "._model.safetensors")
    assert_loads(sharded)
    (sharded / "model-00004-of-00004.safetensors").unlink()
    with pytest.raises(ValueError, match="3 of the 4 shards"):
        tw.load(sharded)


def test_a_single_file_outranks_an_old_index(sharded):
    save(sharded, {"new": torch.ones(1)})
    assert list(tw.load(sharded)) == ["new"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_json_in_other_encodings(sharded, encoding):
    for file in sharded.glob("*.json"):
        text = json.dumps(json.loads(file.read_text()) | {"é": 1}, indent="\t", ensure_ascii=False)
        file.write_text(text, encoding=encoding, newline="\r\n")
    assert_loads(sharded)


@pytest.mark.parametrize("prefix", ["./", ".\\"])
def test_an_index_may_spell_paths_otherwise(sharded, prefix):
    point(sharded, prefix + "model-00001-of-00004.safetensors")
    assert_loads(sharded)


def test_modelopts_own_config_is_read(sharded):
    (sharded / "config.json").write_text("{}")
    own = sharded / "hf_quant_config.json"
    own.write_text(json.dumps({"quantization": {"quant_algo": "nvfp4", "group_size": 16}}))
    assert tw.load(sharded)["fc.weight"].format == "nvfp4"
    own.write_text(json.dumps({"quantization": {"quant_algo": "NVFP4_SVD"}}))
    with pytest.raises(ValueError, match=r"hf_quant_config\.json.*NVFP4_SVD"):
        tw.load(sharded)


def test_a_text_model_may_hold_the_config(sharded):
    inner = {"quantization_config": modelopt("INT4_AWQ")}
    rewrite(sharded / "config.json", lambda _: {"text_config": inner})
    with pytest.raises(ValueError, match="INT4_AWQ"):
        tw.load(sharded)


def test_an_index_cannot_leave_its_folder(sharded):
    outside = save(sharded.parent / "outside", SAMPLE.tensors)
    (sharded / "link").symlink_to(outside)
    for folder in ("../outside/", "..\\outside\\", f"{outside}/", "link/", "C:/"):
        point(sharded, folder + "model.safetensors")
        with pytest.raises(ValueError, match="outside its folder"):
            tw.load(sharded)


@pytest.mark.parametrize(
    ("file", "words"),
    [
        ("absent.safetensors", "absent.safetensors.*missing"),
        ("model-00002-of-00004.safetensors", "fc.weight in model-00002.*missing"),
        ("config.json", "config.json is not a whole safetensors file"),
        ("", "outside its folder"),
        (7, "7.*not a file's name"),
    ],
)
def test_a_wrong_index_is_refused(sharded, file, words):
    point(sharded, file)
    with pytest.raises(ValueError, match=words):
        tw.load(sharded)


@pytest.mark.parametrize("name", ["config.json", INDEX])
@pytest.mark.parametrize("text", ["", "[]", '{"a": 1,}', "[" * 100000], ids=range(4))
def test_broken_json_is_named(sharded, name, text):
    (sharded / name).write_text(text)
    with pytest.raises(ValueError, match=f"{name} is not a JSON object"):
        tw.load(sharded)


def test_any_json_in_a_config_loads_the_same_or_is_refused(tmp_path):
    def places(node):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield node, key
            if isinstance(node[key], dict | list):
                yield from places(node[key])

    draw, junk = random.Random(0), [None, True, -1, 1e400, "", "x", [], [[]], [1], {}, {"a": [1]}]
    for name, sample in SAMPLES.items():
        folder = save(tmp_path / name, sample.tensors)
        for _ in range(40):
            config = json.loads(json.dumps({"quantization_config": sample.config}))
            node, key = draw.choice(list(places(config)))
            node[key] = draw.choice(junk)
            (folder / "config.json").write_text(json.dumps(config))
            try:
                q = tw.load(folder)[sample.key]
            except ValueError:
                continue
            assert torch.equal(q.dequantize(), sample.expected)


def test_files_that_are_not_whole_are_refused(tmp_path):
    file = save(tmp_path, SAMPLE.tensors) / "model.safetensors"
    whole, checkpoint = file.read_bytes(), tw.load(file)
    q = checkpoint["fc.weight"]
    for size in (0, 5, 40, len(whole) - 1):
        file.write_bytes(whole[:size])
        with pytest.raises(ValueError, match=r"model\.safetensors is not a whole.*truncated"):
            tw.load(tmp_path)
    with pytest.raises(ValueError, match="changed since it was loaded"):
        checkpoint["fc.weight"]
    assert torch.equal(q.dequantize(), SAMPLE.expected)
    file.write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(ValueError, match="git lfs pull"):
        tw.load(file)


def test_pickles_and_code_are_left_alone(tmp_path):
    torch.save({"fc.weight": randn(2, 2)}, tmp_path / "pytorch_model.bin")
    with pytest.raises(ValueError, match=r"no \.safetensors file"):
        tw.load(tmp_path)
    with pytest.raises(ValueError, match=r"pytorch_model\.bin.*another format"):
        tw.load(tmp_path / "pytorch_model.bin")
    (tmp_path / "modeling_own.py").write_text("raise SystemExit")
    (tmp_path / "config.json").write_text('{"auto_map": {"AutoModel": "modeling_own.Model"}}')
    assert_loads(save(tmp_path, SAMPLE.tensors))


def test_what_is_read_is_the_callers_own(tmp_path):
    tensors = {"a": torch.ones(3), "none": torch.ones(0, 4), "b": torch.tensor(2)}
    checkpoint = tw.load(save(tmp_path, tensors))
    checkpoint["a"].zero_()
    with torch.device("meta"):
        assert {name: t.tolist() for name, t in checkpoint.items()} == {
            "a": [1] * 3,
            "none": [],
            "b": 2,
        }


def test_bad_arguments_are_named(tmp_path):
    for call, words in [
        (lambda: tw.load(tmp_path / "absent"), "absent does not exist"),
        (lambda: tw.load(""), "empty"),
        (lambda: tw.load(save(tmp_path, {"a." * 513: torch.ones(1)})), "longer than 1024"),
        (lambda: tw.load(tmp_path, revision="main"), "revision"),
        (lambda: tw.load(tmp_path, device="tpu"), "device is 'tpu'"),
        (lambda: tw.load(tmp_path, device="cuda:99"), "device is 'cuda:99'"),
    ]:
        with pytest.raises(ValueError, match=words):
            call()


MEASURE = """
import re, sys, torch
from pathlib import Path
from tilewright._checkpoint import load, quantizing, writing
from tilewright._formats import find_format

def growth(work):
    def status(key):
        return int(re.search(key + r":\\s*(\\d+)", Path("/proc/self/status").read_text())[1]) * 1024
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak
    before = status("VmRSS")
    work()
    return status("VmHWM") - before

checkpoint, writing.SHARD_BYTES = load(sys.argv[1]), 2**23
print(growth(lambda: [checkpoint[name].shape for name in checkpoint]))
conversion = quantizing.Conversion(checkpoint, find_format("nvfp4"), None, [])
print(growth(lambda: conversion.write(Path(sys.argv[2]), False, torch.device("cpu"), iter)))
"""


def test_memory_follows_the_largest_tensor_and_not_the_file(tmp_path):
    w = randn(64, 4096).repeat(32, 1)
    source = save(tmp_path / "in", {f"{i}.weight": w for i in range(12)})
    command = [sys.executable, "-c", MEASURE, source, tmp_path / "out"]
    # With a fixed threshold, glibc keeps no freed tensors, and the figures are steady.
    steady = os.environ | {"MALLOC_MMAP_THRESHOLD_": "65536"}
    result = subprocess.run(command, capture_output=True, text=True, env=steady)
    if "clear_refs" in result.stderr:
        pytest.skip("this system cannot reset a process's peak memory")
    assert result.returncode == 0, result.stderr
    loading, quantizing = map(int, result.stdout.split())
    assert loading < 3 * w.nbytes
    assert quantizing < 6 * w.nbytes
