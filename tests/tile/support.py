"""What the tile tests share: layouts by brute force, the conformance data, and nvcc."""

import ast
import csv
import json
import math
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
CONFORMANCE = ROOT.parent / "shared" / "conformance"

needs_nvcc = pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")


def conformance(name):
    path = CONFORMANCE / name
    if not path.exists():
        pytest.skip(f"needs the conformance file {name}")
    lines = path.read_text().splitlines()
    return list(csv.DictReader(lines) if path.suffix == ".csv" else map(json.loads, lines))


def leaves_of(tree):
    return [tree] if isinstance(tree, int) else [x for mode in tree for x in leaves_of(mode)]


class Table:
    """A layout, read from its text and evaluated by the definition alone."""

    def __init__(self, text):
        shape, stride = (ast.literal_eval(half.replace(")", ",)")) for half in str(text).split(":"))
        self.leaves = list(zip(leaves_of(shape), leaves_of(stride), strict=True))
        modes = [shape] if isinstance(shape, int) else shape
        self.mode_sizes = [math.prod(leaves_of(mode)) for mode in modes]
        self.size = math.prod(self.mode_sizes)
        self.cosize = 1 + sum((extent - 1) * step for extent, step in self.leaves)

    def __call__(self, index):
        """Past the size, the last leaf continues."""
        offset = 0
        for extent, step in self.leaves[:-1]:
            index, digit = divmod(index, extent)
            offset += digit * step
        return offset + index * self.leaves[-1][1]

    def values(self):
        table = [0]
        for extent, step in self.leaves:
            table = [offset + digit * step for digit in range(extent) for offset in table]
        return table


def same_function(a, b):
    return Table(a).values() == Table(b).values()


def same_modes(a, b):
    return Table(a).mode_sizes == Table(b).mode_sizes and same_function(a, b)


def command(*arguments, **options):
    line = [sys.executable, "-m", "tilewright", *map(str, arguments)]
    return subprocess.run(line, capture_output=True, text=True, timeout=600, **options)


def nvcc(source, target, folder, *flags):
    """Compiles a program's device code for one target."""
    number = str(target).removeprefix("sm_")
    path = folder / "kernel.cu"
    path.write_text(source)
    line = ["nvcc", "-std=c++20", "-Werror=all-warnings", f"-I{ROOT / 'include'}"]
    line += [f"-gencode=arch=compute_{number},code=sm_{number}", *(flags or ["-cubin"]), path.name]
    return subprocess.run(line, cwd=folder, capture_output=True, text=True)


def toolkit_targets():
    """The targets that tilewright knows and that the installed nvcc spells the same way."""
    from tilewright.layout import explain_targets

    usage = subprocess.run(["nvcc", "--help"], capture_output=True, text=True, check=True).stdout
    offered = set(re.findall(r"sm_\d+[af]?", usage))
    return [row["target"] for row in explain_targets().data["targets"] if row["target"] in offered]
