"""Installs the project in each way that docs/install.md gives, and runs the main job."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
pytestmark = pytest.mark.slow


def machine(compiler, has_toolkit):
    """The environment of a user who has that compiler, and nvcc or not."""
    for tool in [compiler, *(["nvcc"] if has_toolkit else [])]:
        if not shutil.which(tool):
            pytest.skip(f"needs {tool}")
    settings = os.environ | {"CXX": compiler, "PYTHONPATH": ""}
    if has_toolkit:
        # Turing has the fewest kernels to compile. They serve no other GPU, so that is hidden.
        return settings | {"TILEWRIGHT_ARCHS": "75", "CUDA_VISIBLE_DEVICES": ""}
    for name in ("CUDACXX", "CUDA_HOME", "CUDA_PATH", "LIBRARY_PATH", "TILEWRIGHT_ARCHS"):
        settings.pop(name, None)
    folders = [folder for folder in os.get_exec_path() if "cuda" not in folder]
    return settings | {"PATH": os.pathsep.join(folders)}


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout[-4000:] + result.stderr[-4000:]
    return result.stdout


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    """The programs of a new virtual environment. It gets only what the package declares."""
    folder = tmp_path_factory.mktemp("venv")
    run(sys.executable, "-m", "venv", folder)
    yield folder / "bin"
    shutil.rmtree(folder)


@pytest.mark.parametrize(
    ("source", "compiler", "has_toolkit"),
    [("wheel", "g++", True), ("sdist", "g++", False), ("git", "clang++", False)],
)
def test_pip(source, compiler, has_toolkit, environment, tmp_path):
    user = {"env": machine(compiler, has_toolkit), "cwd": tmp_path}
    if source == "git":
        if not (ROOT / ".git").exists():
            pytest.skip("needs a git checkout")
        package = f"git+{ROOT.as_uri()}"
    else:
        run(sys.executable, "-m", "build", f"--{source}", "--outdir", tmp_path, ROOT, **user)
        (package,) = tmp_path.iterdir()
    if source == "wheel":
        assert ("-cp312-abi3-" if sys.version_info >= (3, 12) else "-cp311-cp311-") in package.name
    run(environment / "pip", "uninstall", "--yes", "tilewright", **user)
    run(environment / "pip", "install", "--no-compile", package, **user)

    assert "geometric mean" in run(environment / "tilewright", "run", "--layers", "1", **user)
    if has_toolkit:  # needs the headers and the simulator that the wheel holds
        example = ROOT / "examples" / "tile" / "3_one_warp.cu"
        run(environment / "tilewright", "sim", "--gpu", "sm_80", example, **user)


@pytest.mark.parametrize(
    ("compiler", "has_toolkit"),
    [("g++", False), ("clang++", True)],
    ids=["g++", "clang++ and nvcc"],
)
@pytest.mark.parametrize("way", ["find_package", "add_subdirectory"])
def test_cmake(way, compiler, has_toolkit, tmp_path):
    user = {"env": machine(compiler, has_toolkit), "cwd": tmp_path}

    def build(source, folder, *options):
        run("cmake", "-S", source, "-B", folder, *options, **user)
        run("cmake", "--build", folder, "--parallel", "2", **user)

    if way == "find_package":
        build(ROOT, "library")
        run("cmake", "--install", "library", "--prefix", "first", **user)
        shutil.rmtree(tmp_path / "library")
        moved = (tmp_path / "first").rename(tmp_path / "another prefix")
        option = f"-DCMAKE_PREFIX_PATH={moved}"
    else:
        option = f"-DTILEWRIGHT_SOURCE={ROOT}"
    build(ROOT / "tests" / "consumer", "app", option)
    assert "within output rounding" in run(tmp_path / "app" / "linear", **user)
