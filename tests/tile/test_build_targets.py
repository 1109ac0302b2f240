"""How a CMake build chooses its GPU targets."""

import os
import re
import subprocess

import pytest
from tile.support import ROOT, needs_nvcc

pytestmark = needs_nvcc

IN_ORDER = ["TILEWRIGHT_ARCHS", "CUDAARCHS", "TORCH_CUDA_ARCH_LIST", "CUDA_COMPUTE_CAP"]


class Project:
    """A project on a machine whose nvidia-smi reports one GPU of capability 8.6."""

    def __init__(self, folder, languages, body):
        self.folder = folder
        head = f"cmake_minimum_required(VERSION 3.25)\nproject(user {languages})\n"
        (folder / "CMakeLists.txt").write_text(head + body)
        (folder / "nvidia-smi").write_text("#!/bin/sh\necho 8.6\n")
        (folder / "nvidia-smi").chmod(0o755)

    def configure(self, *options, **variables):
        """The list that the project prints, after forgetting the options of earlier calls."""
        forget = ["-UCMAKE_CUDA_ARCHITECTURES", "-UTILEWRIGHT_ARCHS"]
        return self.reconfigure(*forget, *options, **variables)

    def reconfigure(self, *options, **variables):
        environment = {name: value for name, value in os.environ.items() if name not in IN_ORDER}
        environment |= variables | {"PATH": f"{self.folder}:{os.environ['PATH']}"}
        line = ["cmake", "-B", "build", *options]
        run = subprocess.run(line, cwd=self.folder, env=environment, capture_output=True, text=True)
        self.log = " ".join((run.stdout + run.stderr).split())
        found = re.search("<(.*)>", self.log)
        return found[1].replace(";", " ") if run.returncode == 0 else None


LIBRARY = f"""include("{ROOT}/cmake/Cuda.cmake")
    if(TILEWRIGHT_CUDA)
        message("<${{CMAKE_CUDA_ARCHITECTURES}}>")
    else()
        message("<none>")
    endif()"""


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return Project(tmp_path_factory.mktemp("library"), "CXX", LIBRARY)


def test_the_variables_are_read_in_order(library):
    variables = dict(zip(IN_ORDER, ["75", "87", "8.9", "90"], strict=True))
    option = "-DCMAKE_CUDA_ARCHITECTURES=80"
    assert library.configure(option, **variables) == "75-real"
    del variables["TILEWRIGHT_ARCHS"]
    assert library.configure(option, **variables) == "80-real"
    for name, expected in zip(IN_ORDER[1:], ["87-real", "89-real", "90a-real"], strict=True):
        assert library.configure(**variables) == expected
        assert f"come from {name}" in library.log
        del variables[name]
    assert library.configure() == "86-real"


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("TILEWRIGHT_ARCHS", "9.0 12.0", "90a-real 120f-real"),
        ("TILEWRIGHT_ARCHS", "90a 90", "90a-real 90-real"),
        ("TILEWRIGHT_ARCHS", "100 100a 121", "100-real 100a-real 121f-real"),
        ("TORCH_CUDA_ARCH_LIST", "6.1 Volta 7.0 7.5;8.0 9.0+PTX", "75-real 80-real 90a"),
        ("CUDAARCHS", "70-real;100-real;120-virtual", "100f-real 120f"),
        ("CUDAARCHS", "native", "86-real"),
        ("CUDAARCHS", "all-major", "75-real 80-real 90a-real 100f-real 110f-real 120f-real"),
        ("CUDA_COMPUTE_CAP", "103", "103f-real"),
    ],
)
def test_the_shipped_kernels_get_their_suffixes(library, name, value, expected):
    assert library.configure(**{name: value}) == expected
    added = re.findall(r"builds sm_(\d+[af]) for", library.log)
    assert added == [target for target in re.findall(r"\d+[af]", expected) if target not in value]


def test_a_list_of_old_gpus_is_refused_by_its_name(library):
    assert library.configure(TORCH_CUDA_ARCH_LIST="6.1;7.0") is None
    assert "TORCH_CUDA_ARCH_LIST is '6.1;7.0', which has no GPU" in library.log


def test_reconfiguring_follows_the_environment(tmp_path):
    project = Project(tmp_path, "CXX", LIBRARY)
    for options, variables, expected in [
        ([], {"TILEWRIGHT_ARCHS": "None"}, "none"),
        ([], {"CUDAARCHS": "87"}, "87-real"),
        ([], {"CUDAARCHS": "89"}, "89-real"),
        ([], {"TILEWRIGHT_ARCHS": "8.0 hopper"}, "80-real 90a-real"),
        (["-DTILEWRIGHT_ARCHS=89"], {"TILEWRIGHT_ARCHS": "8.0 hopper"}, "89-real"),
        ([], {"TILEWRIGHT_ARCHS": "8.0 hopper"}, "89-real"),
        ([], {"TILEWRIGHT_ARCHS": "12.0a"}, "120a-real"),
    ]:
        assert project.reconfigure(*options, **variables) == expected


def test_a_users_kernels_get_what_was_named_and_no_suffix(tmp_path):
    (tmp_path / "kernel.cu").write_text(
        "#if defined(__CUDA_ARCH__) && !defined(__CUDA_ARCH_FEAT_SM120_ALL)\n#error lost\n#endif\n"
    )
    body = f"""include("{ROOT}/cmake/TilewrightTargets.cmake")
        add_library(user OBJECT kernel.cu)
        tilewright_set_targets(user ${{NAMED}})
        get_target_property(architectures user CUDA_ARCHITECTURES)
        message("<${{architectures}}>")"""
    project = Project(tmp_path, "CUDA", body)
    # CMake has cached the compiler's default, which nobody chose.
    assert project.reconfigure() == "86-real"
    assert project.reconfigure(TORCH_CUDA_ARCH_LIST="9.0") == "90-real"
    assert project.reconfigure("-DCMAKE_CUDA_ARCHITECTURES=75") == "75-real"
    assert project.reconfigure("-DNAMED=12.0A") == "120a-real"
    subprocess.run(["cmake", "--build", "build"], cwd=tmp_path, check=True)
