"""Compiles CuTe, and reads what it and each compiler print. CuTe also gives the expected values."""

import re
import shutil
import subprocess
from importlib.util import find_spec
from pathlib import Path

import pytest
from tile.support import needs_nvcc

from tilewright import Layout
from tilewright.layout import explain_atoms, explain_mma

pytestmark = [pytest.mark.slow, needs_nvcc]
SOURCE = Path(__file__).parent / "cute" / "samples.cu"


def compile_with(compiler, *options):
    if not (package := find_spec("cutlass_library")):
        pytest.skip("needs the nvidia-cutlass package")
    if not shutil.which(compiler):
        pytest.skip(f"needs {compiler}")
    toolkit = Path(shutil.which("nvcc")).resolve().parents[1] / "include"
    folders = Path(package.origin).parent / "source" / "include", toolkit, toolkit / "cccl"
    line = [compiler, "-std=c++20", "-w", *(f"-I{folder}" for folder in folders), *options, SOURCE]
    return subprocess.run(line, capture_output=True, text=True)


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    """(kind, name, demangled type, printout, numbers) for each."""
    program = tmp_path_factory.mktemp("cute") / "samples"
    built = compile_with("g++", "-o", program, "-x", "c++")
    assert built.returncode == 0, built.stderr[:4000]
    output = subprocess.run([program], capture_output=True, text=True, check=True).stdout
    rows = [record.split("\t") for record in output.split("\f")[1:]]
    assert {row[0] for row in rows} == {"layout", "run time", "mma", "copy"}
    return [(*row[:4], [int(number) for number in row[4].split()]) for row in rows]


def check(kind, name, text, numbers, **options):
    if kind == "copy":
        assert explain_atoms(text).data["copy"][0]["id"] == name, text
    elif kind == "mma":
        data = explain_mma(text, thread=numbers[0], **options).data
        assert data["atom"]["id"] == name, text
        assert [n for operand in "abc" for place in data[operand] for n in place] == numbers[1:]
    else:
        layout = Layout(text)
        assert [layout(i) for i in range(layout.size)] == numbers, text


def test_printouts(samples):
    for kind, name, _, printout, numbers in samples:
        if kind == "mma":
            with pytest.raises(ValueError, match="does not name the atom") as refusal:
                explain_mma(printout)
            options = dict(re.findall(r"--(\w+) '(.*?)'", str(refusal.value)))
            check(kind, name, name, numbers, **options)
        elif kind != "copy":
            check(kind, name, printout, numbers)


def test_demangled_types(samples):
    for kind, name, demangled, _, numbers in samples:
        if kind != "run time":
            check(kind, name, demangled, numbers)


@pytest.mark.parametrize(
    "command",
    ["g++ -fsyntax-only -x c++", "clang++ -fsyntax-only -ferror-limit=0 -x c++", "nvcc -ptx"],
)
def test_compilers_messages(command, samples, tmp_path):
    messages = compile_with(*command.split(), "-DMESSAGES", "-o", tmp_path / "none").stderr
    errors = [line for line in messages.splitlines() if "error:" in line and "Shown<" in line]
    static = [sample for sample in samples if sample[0] != "run time"]
    for (kind, name, _, _, numbers), error in zip(static, errors, strict=True):
        check(kind, name, error, numbers)
        # nvcc's notes have no "aka". Only the aliases of samples.hpp cannot be seen through.
        sugared = error.partition(" (aka ")[0]
        if not re.search(r"\b(Rows|Warps|Enumerator)\b", sugared):
            check(kind, name, sugared, numbers)
