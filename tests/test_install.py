"""`pip install .`, as on a machine with no GPU."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.slow
def test_pip_install(tmp_path):
    pip = [sys.executable, "-m", "pip", "install", "--no-deps", "--target", tmp_path, ROOT]
    subprocess.run(pip, check=True, env={**os.environ, "TILEWRIGHT_ARCHS": "none"})
    command = [tmp_path / "bin" / "tilewright", "run", "--layers", "1"]
    installed = {**os.environ, "PYTHONPATH": str(tmp_path)}
    out = subprocess.run(command, check=True, env=installed, capture_output=True, text=True).stdout
    assert "geometric mean" in out
    assert (tmp_path / "tilewright" / "include" / "tilewright" / "gemm.hpp").is_file()
