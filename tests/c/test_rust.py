"""The crate in examples/rust, built as docs/c.md says."""

import json
import os
import re
import shlex
import shutil
import subprocess

import pytest
from c.support import LIBRARY, ROOT
from tile.support import needs_nvcc

pytestmark = pytest.mark.skipif(not shutil.which("cargo"), reason="needs cargo")


def cargo(command, folder, **settings):
    line = ["cargo", command, "--offline", "--locked", "--jobs", "1", "--target-dir", folder]
    unset = ("TILEWRIGHT_ARCHS", "TILEWRIGHT_LIB_DIR", "CUDA_COMPUTE_CAP")
    environment = {name: value for name, value in os.environ.items() if name not in unset}
    environment |= {"RUSTFLAGS": "--deny warnings", **settings}
    crate = ROOT / "examples" / "rust"
    return subprocess.run(line, cwd=crate, env=environment, capture_output=True, text=True)


def test_it_runs_the_main_job(tmp_path):
    run = cargo("run", tmp_path, TILEWRIGHT_LIB_DIR=str(LIBRARY.parent))
    assert "within output rounding" in run.stdout, run.stderr


@needs_nvcc
def test_the_suffix_reaches_nvcc(tmp_path):
    """CMake configures the build but does not run it, and `cargo check` links nothing."""
    stand_in = tmp_path / "cmake"
    real = shlex.quote(shutil.which("cmake"))
    stand_in.write_text(f'#!/bin/sh\n[ "$1" = --build ] || exec {real} "$@"\n')
    stand_in.chmod(0o755)
    run = cargo(
        "check",
        tmp_path / "target",
        PATH=f"{tmp_path}{os.pathsep}{os.environ['PATH']}",
        CMAKE_EXPORT_COMPILE_COMMANDS="ON",
        CUDA_COMPUTE_CAP="120a",
        TORCH_CUDA_ARCH_LIST="8.0",  # as containers set it
    )
    assert run.returncode == 0, run.stderr
    (listing,) = tmp_path.glob("target/debug/build/*/out/compile_commands.json")
    commands = {os.path.basename(c["file"]): c["command"] for c in json.loads(listing.read_text())}
    assert set(re.findall(r"(?:compute|sm)_\d+\w?", commands["sm120_0.cu"])) == {
        "compute_120a",
        "sm_120a",
    }


@pytest.mark.slow
def test_it_builds_the_library(tmp_path):
    run = cargo("run", tmp_path, CUDA_COMPUTE_CAP="none")
    assert 'on "cpu"' in run.stdout and "within output rounding" in run.stdout, run.stderr
    (cache,) = tmp_path.glob("debug/build/*/out/CMakeCache.txt")
    assert "Python_EXECUTABLE" not in cache.read_text()
