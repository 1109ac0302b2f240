"""The simulator chooses its GPU and its exit status once a process, so tests start their own."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import tilewright

TESTS = Path(__file__).parents[1]
LIBRARY = str(Path(tilewright.__file__).parent / "libtilewright_sim.so")
needs_nvcc = pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")


def python(*arguments, **settings) -> subprocess.CompletedProcess:
    paths = os.pathsep.join([str(TESTS), str(Path(tilewright.__file__).parents[1])])
    environment = os.environ | {"PYTHONPATH": paths} | settings
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)


def simulate(code: str, gpu: str = "sm_90a", **settings) -> subprocess.CompletedProcess:
    """Runs Python code in which `cuda` is the simulator."""
    start = (
        f"from sim.cuda_api import *; from sim.probes.harness import *; cuda = Cuda({LIBRARY!r})"
    )
    return python("-c", f"{start}\n{code}", TILEWRIGHT_SIM_GPU=gpu, **settings)
