import os
from contextlib import contextmanager
from importlib.util import find_spec

import pytest
from serving.engines import ON_CPU, ON_GPU, PRIVATE, ROOT, write_entry_points


@contextmanager
def environment(folder, variables):
    """That of the engines' processes."""
    if not folder.exists():
        folder.mkdir()
        write_entry_points(folder, on_cpu=variables is ON_CPU)
    paths = [str(folder), str(ROOT / "tests"), *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    own = {
        "PYTHONPATH": os.pathsep.join(filter(None, paths)),
        "VLLM_CACHE_ROOT": str(folder / "cache"),
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        for name, value in (PRIVATE | variables | own).items():
            patch.setenv(name, value)
        yield


def skip_without_vllm():
    if find_spec("vllm") is None:
        pytest.skip("needs vLLM, which .ci/serve installs")


@pytest.fixture(scope="module")
def plugged_in(tmp_path_factory):
    with environment(tmp_path_factory.getbasetemp() / "plugins", ON_CPU):
        yield


@pytest.fixture(scope="module")
def vllm(plugged_in):
    skip_without_vllm()


@pytest.fixture(scope="module")
def vllm_on_gpu(tmp_path_factory):
    skip_without_vllm()
    with environment(tmp_path_factory.getbasetemp() / "gpu_plugins", ON_GPU):
        yield


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "model"
