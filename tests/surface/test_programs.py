"""The programs beside this file and the examples hold the C++ names that releases keep."""

from pathlib import Path

from tile.support import ROOT, needs_nvcc, nvcc

HERE = Path(__file__).parent


@needs_nvcc
def test_the_device_calls_compile(tmp_path):
    run = nvcc((HERE / "kernel.cu").read_text(), "100a", tmp_path, "-ptx")
    assert run.returncode == 0, run.stderr[:4000]


def test_they_use_nothing_private():
    paths = [*HERE.glob("*.c*"), *(ROOT / "examples").rglob("*.[cp]*")]
    paths = [path for path in paths if not path.is_relative_to(ROOT / "examples/rust/target")]
    programs = {path.name: path.read_text() for path in paths if path.suffix != ".pyc"}
    assert {"gemm.cpp", "kernel.cu", "9_attention.cu"} <= programs.keys()
    private = ("detail", "tilewright/kernels/")
    assert [name for name, text in programs.items() if any(p in text for p in private)] == []
