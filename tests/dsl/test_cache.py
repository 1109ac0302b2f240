"""What is compiled again, and what is not."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

import tilewright as tw
import tilewright.dsl as td
from tilewright.dsl import _cache, _nvrtc

STEP = 1


def add_step(x, n=0, *, times=1):
    x[0] = n + STEP * times


@pytest.fixture
def compiles(tmp_path, monkeypatch):
    """An empty cache, and a stand-in for NVRTC that lists what it is given."""
    monkeypatch.setenv("TILEWRIGHT_CACHE_DIR", str(tmp_path / "cache"))
    seen = []

    def run(source, flags, output):
        seen.append(source)
        return _nvrtc.Binary(b"\0image of\0" + source.encode(), "a log")

    monkeypatch.setattr(_nvrtc, "_run", run)
    return seen


def compile_anew(target="sm_80", warps=1):
    return td.kernel(warps=warps)(add_step).specialize(torch.zeros(1)).compile(target)


def test_a_variant_depends_on_kinds_and_static_values_but_not_on_sizes():
    kernel, x = td.kernel(warps=1)(add_step), torch.zeros(4)
    first = kernel.specialize(x)
    assert first is kernel.specialize(torch.zeros(9)[1::2], n=7, times=1)
    others = [kernel.specialize(x.half()), *(kernel.specialize(x, n) for n in (2**31, 1.0, True))]
    others += [kernel.specialize(x, times=times) for times in (2, 0.0, -0.0)]
    assert len({variant.source for variant in (first, *others)}) == 8


def test_a_global_that_changes_is_seen(monkeypatch):
    kernel, x = td.kernel(warps=1)(add_step), torch.zeros(1)
    assert "+ 1" in kernel.source(x)
    monkeypatch.setitem(globals(), "STEP", 5)
    assert "+ 5" in kernel.source(x)


def test_a_kernel_is_the_text_that_was_imported(module_of):
    text = "def value(x):\n    return x + {}\n@td.kernel(warps=1)\n"
    text += "def kernel(x):\n    x[0] = value(x[0])"
    first = module_of(text.format(11), "edited.py")
    Path(first.__file__).write_text("# edited after the import")
    assert "+ 11" in first.kernel.source(torch.zeros(1))
    assert "+ 222" in module_of(text.format(222), "edited.py").kernel.source(torch.zeros(1))


def test_the_disk_serves_only_the_same_code_target_and_headers(compiles, tmp_path, monkeypatch):
    assert compile_anew() == compile_anew() and len(compiles) == 1
    compile_anew("sm_90"), compile_anew(warps=2)
    assert len(compiles) == 3

    headers = Path(shutil.copytree(tw.include_dir(), tmp_path / "include"))
    monkeypatch.setattr(_nvrtc, "include_dir", lambda: str(headers))
    monkeypatch.setattr(_nvrtc, "_toolchain", _nvrtc._toolchain.__wrapped__)
    compile_anew(), compile_anew()
    assert len(compiles) == 4
    with (headers / "tilewright/atom/tma.cuh").open("a") as header:
        header.write("\n")
    compile_anew()
    assert len(compiles) == 5


@pytest.mark.parametrize(
    "damage", [lambda x: b"", lambda x: x[:-1], lambda x: x[:50] + b"?" + x[51:]]
)
def test_a_damaged_file_is_replaced(compiles, tmp_path, damage):
    right = compile_anew()
    (file,) = (tmp_path / "cache").iterdir()
    file.write_bytes(damage(file.read_bytes()))
    assert compile_anew() == compile_anew() == right and len(compiles) == 2


def test_a_folder_that_cannot_be_written_only_warns(compiles, tmp_path):
    (tmp_path / "cache").write_text("a file is in the way")
    with pytest.warns(UserWarning, match="TILEWRIGHT_CACHE_DIR"):
        assert compile_anew().log == "a log"


def test_readers_see_whole_entries_while_others_write(compiles, tmp_path):
    payloads = [bytes([n]) * 200_000 for n in range(4)]
    _cache.write("key", payloads[0])

    def churn(payload):
        return [_cache.write("key", payload) or _cache.read("key") in payloads for _ in range(25)]

    with ThreadPoolExecutor(4) as pool:
        assert all(map(all, pool.map(churn, payloads)))
    assert [path.name for path in (tmp_path / "cache").iterdir()] == ["key"]
