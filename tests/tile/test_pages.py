"""The tile library's docs show what the commands print and what the examples compile."""

import re
import shlex
import textwrap

import pytest
from tile.support import ROOT, command

PAGES = ["layouts", "atoms", "scales", "targets", "writing-a-kernel", "fragments", "cute"]
PICTURES = {
    "banks": ["layout", "shared_tile(128, K, 16, (8,64))", "--banks", "16"],
    "features": ["targets"],
    "nvfp4-atom": ["mma", "sm120_mxf4nvf4_m16n8k64_ue4m3_vs16", "--thread", "5"],
    "scales-128x4": ["layout", "(32,(4,4)):(1,(0,32))"],
}


@pytest.mark.parametrize(("name", "arguments"), PICTURES.items())
def test_pictures_are_current(name, arguments, tmp_path):
    command(*arguments, "--svg", tmp_path / "new.svg", check=True)
    path = f"docs/img/{name}.svg"
    same = (tmp_path / "new.svg").read_text() == (ROOT / path).read_text()
    assert same, f"run: tilewright {shlex.join(arguments)} --svg {path}"


def test_excerpts_are_current():
    text = "".join((ROOT / "docs" / f"{page}.md").read_text() for page in PAGES)
    examples = "".join(path.read_text() for path in (ROOT / "examples/tile").glob("*.c*"))
    blocks = re.findall(r"```(\w+)\n(.*?)```", text, re.DOTALL)
    assert {"cpp", "text"} <= {language for language, _ in blocks}
    for i, (language, block) in enumerate(blocks):
        if language == "cpp":
            assert any(textwrap.indent(block, " " * n) in examples for n in (0, 4, 8)), block
        if language == "text":
            assert block in command(*shlex.split(blocks[i - 1][1])[1:]).stdout
