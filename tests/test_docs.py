"""Runs the manual's Python blocks and `tilewright` commands."""

import linecache
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
# What torchrun would tell a single process.
ONE_RANK = {
    **dict.fromkeys(("RANK", "LOCAL_RANK", "MASTER_PORT"), "0"),
    **dict.fromkeys(("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"), "lo"),
    "WORLD_SIZE": "1",
    "MASTER_ADDR": "127.0.0.1",
}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def commands():
    lines = (
        line
        for page in PAGES
        for block in blocks(page, "sh")
        for line in block.replace("\\\n", "").splitlines()
    )
    return sorted({line for line in lines if line.startswith("tilewright ")})


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """A folder to write in, from which the project's files can still be named."""
    for name in ("examples", "tests"):
        (tmp_path / name).symlink_to(ROOT / name)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path / "kernels"))


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "python")], ids=lambda p: p.name)
def test_python_blocks(page, scratch, monkeypatch):
    for name, value in ONE_RANK.items():
        monkeypatch.setenv(name, value)
    names = {}
    for number, block in enumerate(blocks(page, "python")):
        # As a notebook does, so that a kernel's source can be read.
        file = f"<{page.name}, block {number}>"
        monkeypatch.setitem(linecache.cache, file, (len(block), None, block.splitlines(True), file))
        try:
            exec(compile(block, file, "exec"), names)
        except OSError as error:
            if "huggingface.co" not in str(error):
                raise
            pytest.skip(f"needs the hub: {error}")


@pytest.mark.parametrize("line", commands())
def test_commands(line, scratch):
    command = f"{shlex.quote(sys.executable)} -m {line}"
    result = subprocess.run(command, shell=True, capture_output=True, text=True)
    for absent in ("the hub says", "needs nvcc"):
        if absent in result.stderr:
            pytest.skip(result.stderr)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_links_lead_somewhere(page):
    text = re.sub(r"```.*?```|`.*?`", "", page.read_text(), flags=re.DOTALL)
    links = re.findall(r"\]\((?!https?:)([^)#]+)", text)
    assert [link for link in links if not (page.parent / link).exists()] == []
