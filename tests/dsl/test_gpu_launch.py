"""The launch path for GPUs."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from dsl import launches


@pytest.mark.parametrize(
    ("number", "target"), [(3, "sm_90a"), pytest.param(6, "sm_100a", marks=pytest.mark.slow)]
)
def test_it_runs_on_the_simulators_cuda_runtime(number, target):
    folders = [str(Path(__file__).parents[1]), *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, folders))}
    command = [sys.executable, "-m", "dsl.on_simulated_runtime", str(number), target]
    run = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=600)
    assert (run.returncode, run.stdout) == (0, "right\n"), run.stderr


@pytest.mark.gpu
def test_it_runs_on_a_gpu():
    launches.check_gemms(
        3 if torch.cuda.get_device_capability() == (9, 0) else 2, torch.Tensor.cuda
    )
    launches.check_kinds(torch.Tensor.cuda)
    x = torch.ones(5, dtype=torch.float64)
    with pytest.raises(ValueError, match="their devices are cpu and cuda:0"):
        launches.record[1](torch.ones(2), 1, 1.0, True, x.cuda(), None)
