import os
from importlib.util import find_spec

import pytest
from serving.engines import ON_CPU, PRIVATE, ROOT, write_entry_points


@pytest.fixture(scope="module")
def plugged_in(tmp_path_factory):
    """The environment of the engines' processes."""
    folder = tmp_path_factory.getbasetemp() / "plugins"
    if not folder.exists():
        folder.mkdir()
        write_entry_points(folder)
    paths = [str(folder), str(ROOT / "tests"), *os.environ.get("PYTHONPATH", "").split(os.pathsep)]
    own = {
        "PYTHONPATH": os.pathsep.join(filter(None, paths)),
        "VLLM_CACHE_ROOT": str(folder / "cache"),
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        for name, value in (PRIVATE | ON_CPU | own).items():
            patch.setenv(name, value)
        yield


@pytest.fixture(scope="module")
def vllm(plugged_in):
    if find_spec("vllm") is None:
        pytest.skip("needs vLLM, which .ci/serve installs")


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "model"
