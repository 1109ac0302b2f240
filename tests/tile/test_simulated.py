"""The atoms that only Blackwell has, and fragments and shared tiles, run in the simulator."""

import re
from pathlib import Path

import pytest
from tile.support import command, needs_nvcc


@needs_nvcc
@pytest.mark.parametrize(
    ("program", "target", "least"),
    [
        ("mma", "sm_120a", 154),
        ("mma", "sm_100a", 69),
        ("copy", "sm_100a", 97),
        ("fragments", "sm_80", 14),
        ("fragments", "sm_90a", 14),
        ("tiles", "sm_90a", 10),
        ("tiles", "sm_100a", 10),
        ("tiles", "sm_120a", 9),
    ],
)
def test_atoms_in_the_simulator(program, target, least):
    run = command("sim", "--gpu", target, Path(__file__).with_name(f"{program}_on_device.cu"))
    assert run.returncode == 0, run.stdout + run.stderr
    assert int(re.search(r"(\d+) right, 0 wrong", run.stdout)[1]) >= least
