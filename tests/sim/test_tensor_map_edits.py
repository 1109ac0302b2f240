"""The fences between a kernel's edit of a tensor map and a copy through it."""

from ctypes import byref, c_void_p

import numpy as np
import pytest
from sim.embedded import DONE, TensorMap, call, kernel, launch
from tile.support import ROOT, command, needs_nvcc

# x0 is the result, x1 the map, x2 the map's first source, and x3 its second.
# Thread 0 has p, thread 32 has q, and all of warp 0 has w.
EDIT = "@p tensormap.replace.tile.global_address.global.b1024.b64 [x1], x3;"
RELEASE = "@p fence.proxy.tensormap::generic.release.gpu;"
ACQUIRE = "@p fence.proxy.tensormap::generic.acquire.gpu [x1], 128;"
SYNC = "bar.sync 0;"
PUBLISH = f"""mad.wide.u32 x4, thread, 4, x1; @w ld.global.u32 r1, [x4];
    mov.u32 r0, draft; mad.lo.u32 r0, thread, 4, r0; @w st.shared.u32 [r0], r1; {SYNC}
    @p tensormap.replace.tile.global_address.shared::cta.b1024.b64 [draft], x3; {SYNC}
    @w tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned
        [x1], [draft], 128;"""


def by_another(text):
    return text.replace("@p", "@q")


def run(*launches):
    """The findings of the last launch, in which thread 0 copies after the text, and its result."""
    first, second = np.arange(64, dtype=np.uint32).reshape(2, 32)
    out, space = np.zeros(64, np.uint32), np.zeros(256, np.uint8)
    map = space[-space.ctypes.data % 128 :][:128]
    request = TensorMap(first.ctypes.data, 2, 1, 0, 0, (32,), (), (32,), (1,))
    assert call("tensor_map", b"sm_90a", byref(request), c_void_p(map.ctypes.data))[0] == DONE
    head = """.shared .align 128 .b32 tile[32], draft[32]; .shared .b64 full; .reg .pred w;
        setp.eq.u32 p, thread, 0; setp.eq.u32 q, thread, 32; setp.lt.u32 w, thread, 32;"""
    copy = """@!p exit; mbarrier.init.shared.b64 [full], 1;
        mbarrier.arrive.expect_tx.shared.b64 _, [full], 128;
        cp.async.bulk.tensor.1d.shared::cluster.global.mbarrier::complete_tx::bytes
            [tile], [x1, {0}], [full];
        again: mbarrier.try_wait.parity.shared.b64 p, [full], 0; @!p bra again;
        ld.shared.u32 r1, [tile + 4]; st.global.u32 [x0], r1;"""
    for text in (*launches[:-1], launches[-1] + copy):
        _, report = launch(kernel(head + text, buffers=4), out, map, first, second, threads=64)
        assert not report["error"]
    return report["findings"], out[0]


@pytest.mark.parametrize(
    "launches",
    [
        [EDIT + RELEASE + ACQUIRE],
        [EDIT + RELEASE, ACQUIRE],
        [EDIT + SYNC + by_another(RELEASE + ACQUIRE) + SYNC],
        [PUBLISH + ACQUIRE],
    ],
)
def test_a_released_and_acquired_map_is_used(launches):
    assert run(*launches) == ([], 33)


def test_a_map_from_the_host_needs_no_fence():
    assert run("") == ([], 1)


@pytest.mark.parametrize(
    ("missing", "launches"),
    [
        ("release", [EDIT + ACQUIRE]),
        ("release", [EDIT, ACQUIRE]),
        ("release", [RELEASE + EDIT + ACQUIRE]),
        ("release", [EDIT + by_another(RELEASE) + SYNC + ACQUIRE]),
        ("acquire", [EDIT + RELEASE]),
        ("acquire", [EDIT + ACQUIRE + RELEASE]),
        ("acquire", [ACQUIRE + EDIT + RELEASE]),
        ("acquire", [EDIT + RELEASE + ACQUIRE, ""]),
        ("acquire", [EDIT + RELEASE + SYNC + by_another(ACQUIRE)]),
        ("acquire", [PUBLISH]),
    ],
)
def test_a_missing_fence_is_found(missing, launches):
    (finding,), _ = run(*launches)
    assert finding["kind"] == "missing proxy fence"
    assert f"tensormap::generic.{missing}" in finding["text"]


def run_example(folder, changes):
    home = ROOT / "examples/tile"
    text = (home / "10_grouped_gemm.cu").read_text().replace('"grouped', f'"{home}/grouped')
    for old, new in changes.items():
        text = text.replace(old, new)
    (folder / "changed.cu").write_text(text)
    return command("sim", "--gpu", "sm_90a", folder / "changed.cu")


@needs_nvcc
def test_the_example_needs_its_fences(tmp_path):
    result = run_example(tmp_path, {", acquire_map(maps.b)": "", "acquire_map(maps.c)": "{}"})
    assert result.returncode == 1 and "0 wrong" in result.stdout, result.stdout + result.stderr
    assert result.stderr.count("missing proxy fence in kernel multiply") >= 2
    assert "tensor.2d.shared" in result.stderr and "tensor.2d.global" in result.stderr


@pytest.mark.slow
@needs_nvcc
def test_a_tensor_that_breaks_a_rule_fails_the_launch(tmp_path):
    result = run_example(tmp_path, {"{p.c_stride, 1}": "{p.c_stride + 1, 1}"})
    assert result.returncode == 1 and "in kernel describe" in result.stderr, result.stderr
    assert "map_fields.hpp" in result.stderr and "wrong" not in result.stdout
