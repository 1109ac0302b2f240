"""Includes point down the layers, and inline PTX has one home."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
HEADERS = ROOT / "include" / "tilewright"
LAYERS = ["target", "layout", "format", "atom", "pipeline", "kernels", "gemm"]


def sources(folder):
    return [path for path in folder.rglob("*") if path.suffix in (".hpp", ".cpp", ".cuh", ".cu")]


def library_includes(path):
    return re.findall(r'#include [<"]tilewright/([^>"]+)', path.read_text())


def height(header):
    """The umbrella headers at the top may include anything."""
    return LAYERS.index(header.split("/")[0]) if "/" in header else len(LAYERS)


def test_includes_point_down():
    names = {path: path.relative_to(HEADERS).as_posix() for path in sources(HEADERS)}
    upward = [
        (name, included)
        for path, name in names.items()
        for included in library_includes(path)
        if height(included) > height(name)
    ]
    assert upward == []


def test_the_simulator_shares_no_code():
    assert [path for path in sources(ROOT / "sim") if library_includes(path)] == []


def test_inline_ptx_lives_in_the_atoms():
    with_ptx = [
        p
        for p in sources(HEADERS) + sources(ROOT / "src")
        if re.search(r"\basm\s*(volatile|\()", p.read_text())
    ]
    assert {path.parent.name for path in with_ptx} == {"atom"}
