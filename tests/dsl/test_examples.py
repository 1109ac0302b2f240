"""The ladder in examples/python checks itself. These tests also compile it for GPUs."""

import ctypes
import inspect
import re
import shutil
from pathlib import Path

import pytest
import torch
from dsl.support import EXAMPLES, example
from tile.support import needs_nvcc, nvcc

import tilewright as tw
import tilewright.dsl as td
from tilewright.dsl import _nvrtc

SLOW = pytest.mark.slow


def variant(number):
    module, x = example(number), torch.empty(8, 8, dtype=torch.bfloat16)
    if number == 1:
        return module.softmax.specialize(x, x)
    if number == 4:
        return module.attention.specialize(*[x[None]] * 4)
    a = tw.quantize(torch.ones(8, 32), "nvfp4") if number == 5 else x
    return module.gemm.specialize(a, a, x)


@pytest.mark.parametrize("number", range(1, 7))
def test_each_step_checks_itself(number, capsys):
    example(number).main()
    assert re.search(r": (right|exact)\n$", capsys.readouterr().out)


@SLOW
@pytest.mark.parametrize("seed", [1, 2])
@pytest.mark.parametrize(
    ("number", "target"),
    [(2, "sm_89"), (2, "sm_120"), (3, "sm_90a"), (4, "sm_90a"), (6, "sm_103f"), (6, "sm_110a")]
    + [(5, target) for target in ("sm_120f", "sm_121a", "sm_121f")],
)
def test_other_targets_and_schedules(number, target, seed, monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with td.simulate(target, seed=seed):
        example(number).main()
    assert "in the simulator" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("number", "target"),
    [
        (3, "90a"),
        (4, "90a"),
        *(pytest.param(*x, marks=SLOW) for x in [(1, 80), (2, 80), (5, "121f"), (6, "100f")]),
    ],
)
def test_ptxas_neither_spills_nor_serializes(number, target):
    image, log = variant(number).compile(target)
    assert image.startswith(b"\x7fELF")
    assert " 0 bytes stack frame, 0 bytes spill stores" in log
    assert not re.search("serialized|Performance Loss|ignored|warning", log), log


@needs_nvcc
@pytest.mark.parametrize("number", [4, *(pytest.param(x, marks=SLOW) for x in (1, 2, 3, 5, 6))])
def test_the_toolkits_nvrtc_compiles_them_too(number, monkeypatch):
    """It is often older than the one from pip, and so is the one that torch has loaded."""
    found = sorted(Path(shutil.which("nvcc")).resolve().parents[1].glob("lib*/libnvrtc.so.1[3-9]"))
    if not found:
        pytest.skip("the toolkit has no NVRTC 13")
    monkeypatch.setattr(_nvrtc, "_nvrtc", lambda: ctypes.CDLL(str(found[0])))
    monkeypatch.setattr(_nvrtc, "_toolchain", lambda: b"the toolkit's")
    kernel = variant(number)
    binary = _nvrtc.compile_for(kernel._lowered, str(kernel._first_target()))
    assert " 0 bytes spill stores" in binary.log and "serialized" not in binary.log


@pytest.mark.parametrize(
    ("number", "names", "most"),
    [(3, ["place", "gemm"], 50), (4, ["for_own_tiles", "attention"], 60)],
)
def test_the_kernels_are_short(number, names, most):
    assert sum(len(inspect.getsourcelines(getattr(example(number), x))[0]) for x in names) <= most


def test_the_manual_quotes_the_examples():
    page = (EXAMPLES.parents[1] / "docs/python-kernels.md").read_text()
    sources = "".join(path.read_text() for path in EXAMPLES.glob("*.py"))
    quotes = re.findall(r"^```py\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
    assert quotes and [quote for quote in quotes if quote not in sources] == []


@needs_nvcc
@pytest.mark.parametrize(
    ("number", "target"),
    [(6, "100f"), pytest.param(4, "90a", marks=SLOW), pytest.param(2, 80, marks=SLOW)],
)
def test_the_source_is_a_file_for_nvcc(number, target, tmp_path):
    source = variant(number).source
    assert "#line" not in source
    run = nvcc(source, target, tmp_path, "-ptx")
    assert run.returncode == 0, run.stderr[:4000]
