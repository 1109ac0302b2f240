"""The launch path for GPUs, as far as it can be checked without one."""

import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("number", "target"), [(3, "sm_90a"), pytest.param(6, "sm_100a", marks=pytest.mark.slow)]
)
def test_it_runs_on_the_simulators_cuda_runtime(number, target):
    folders = [str(Path(__file__).parents[1]), *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, folders))}
    command = [sys.executable, "-m", "dsl.on_simulated_runtime", str(number), target]
    run = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)
    assert (run.returncode, run.stdout) == (0, "right\n"), run.stderr
