"""A row in the table of formats either gets kernels, or stops the build and says what to add."""

import shutil
import subprocess
from pathlib import Path

import pytest

INCLUDE = Path(__file__).parents[2] / "include"

pytestmark = pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")


def compile_with_row(folder, row):
    shutil.copytree(INCLUDE, folder, dirs_exist_ok=True)
    table = folder / "tilewright/format/block_format.hpp"
    text = table.read_text().replace("    mxfp8,\n", "    mxfp8,\n    added,\n", 1)
    first = "        case Format::nvfp4: "
    table.write_text(text.replace(first, f"case Format::added: return {{{row}}};\n{first}", 1))
    program = """
        #include "tilewright/kernels/dequant/operand_types.hpp"
        using namespace tilewright;
        static_assert(detail::dequant::find_types({Format::added}, DType::bf16) >= 0);
    """
    line = ["c++", "-std=c++20", "-fsyntax-only", f"-I{folder}", "-xc++", "-"]
    return subprocess.run(line, input=program, capture_output=True, text=True)


def test_a_row_that_a_decoder_serves_gets_operand_types(tmp_path):
    run = compile_with_row(tmp_path, '"added", T::e2m1, T::ue8m0, 32, Scaling::block')
    assert run.returncode == 0, run.stderr


@pytest.mark.parametrize(
    ("row", "advice"),
    [
        ('"added", T::e5m2, T::ue8m0, 32, Scaling::block', "add one to Decoders"),
        ('"added", T::e2m1, T::f16, 128, Scaling::block', "scale"),
        ('"added", T::e2m1, T::ue8m0, 64, Scaling::block', "scale"),
    ],
)
def test_any_other_row_stops_the_build(tmp_path, row, advice):
    run = compile_with_row(tmp_path, row)
    assertions = [line for line in run.stderr.splitlines() if "assertion failed" in line]
    assert any(advice in line for line in assertions), run.stderr
