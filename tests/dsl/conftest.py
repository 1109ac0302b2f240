import importlib.util
import itertools
import textwrap

import pytest

PRELUDE = "import math, torch, tilewright as tw, tilewright.dsl as td\n"


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "kernels"))


@pytest.fixture
def module_of(tmp_path):
    """Imports text as a file, whose first line has the usual imports."""
    numbers = itertools.count()

    def load(text, name=None):
        path = tmp_path / (name or f"kernels_{next(numbers)}.py")
        path.write_text(PRELUDE + textwrap.dedent(text).lstrip("\n"))
        spec = importlib.util.spec_from_file_location("kernels", path)
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module

    return load
