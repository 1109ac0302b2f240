"""The C interface, inside the process of the tests."""

import re
import subprocess
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_int, c_void_p, pointer

import numpy as np
import pytest
from sim.embedded import (
    DONE,
    FINDINGS,
    LIBRARY,
    REFUSED,
    STOPPED,
    UNSUPPORTED,
    TensorMap,
    call,
    kernel,
    launch,
)
from sim.support import TESTS, python

REVERSE = r"""
    .shared .b32 tile[64];
    mov.u32 r0, tile; mad.lo.u32 r1, thread, 4, r0; mad.lo.s32 r2, thread, -4, r0;
    .loc 1 6 0
    st.shared.u32 [r1], thread;
    BARRIER
    .loc 1 7 0
    .loc 2 80 0, function_name inner, inlined_at 1 7 0
    ld.shared.u32 r3, [r2 + 252];
    st.global.u32 [own], r3;"""
FILES = '\n.file 1 "my\tkernel é.py"\n.file 2 "shared.cuh"'


def words(count=64):
    return np.zeros(count, np.uint32)


def reverse(barrier, out, **fields):
    return launch(kernel(REVERSE.replace("BARRIER", barrier)) + FILES, out, threads=64, **fields)


def test_a_right_kernel_writes_the_callers_memory():
    out = words()
    assert reverse("bar.sync 0;", out) == (DONE, {"error": "", "output": "", "findings": []})
    assert out.tolist() == list(range(63, -1, -1))


def test_a_race_names_both_lines_at_every_launch(capfd):
    for _ in range(2):
        status, report = reverse("", words(), mute=b"uninitialized shared memory")
        (finding,) = report["findings"]
        assert (status, finding["kind"]) == (FINDINGS, "shared-memory race")
        load, store = sorted(finding["accesses"], key=lambda access: access["instruction"])
        assert store["lines"] == [{"file": "my\tkernel é.py", "line": 6}]
        assert [tuple(line.values()) for line in load["lines"]] == [
            ("my\tkernel é.py", 7),
            ("shared.cuh", 80),
        ]
        assert (store["ptx_line"], load["ptx_line"]) == (8, 12)
        assert store["thread"][0] + load["thread"][0] == 63
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        ("st.global.u32 [own + 132], 0;", "out of bounds"),
        ("mov.u64 x1, 0; ld.global.u32 r0, [x1];", "out of bounds"),
        ("ld.global.u32 r0, [own + 1];", "misaligned"),
        ("bar.sync 1, 64;", "deadlock"),
        ("trap;", "invalid operation"),
    ],
)
def test_a_fault_is_returned(body, kind):
    room = words(65)
    status, report = launch(kernel(body), room[:64])
    assert (status, [finding["kind"] for finding in report["findings"]]) == (FINDINGS, [kind])
    assert room[64] == 0


def test_the_lanes_of_a_warp_may_repeat_a_bulk_store():
    body = """.shared .align 16 .b32 tile[4];
        st.shared.v4.b32 [tile], {1, 2, 3, 4}; fence.proxy.async; bar.sync 0;
        cp.async.bulk.global.shared::cta.bulk_group [x0], [tile], 16;
        cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"""
    out = words(4)
    assert launch(kernel(body), out)[0] == DONE
    assert out.tolist() == [1, 2, 3, 4]


def test_what_is_not_modelled_is_returned():
    status, report = launch(kernel("vadd4.u32.u32.u32 r0, r1, r2, r3;"), words())
    assert status == UNSUPPORTED
    assert report["error"].startswith("cannot simulate the instruction vadd4")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"kernel": b"other"}, "no kernel named other"),
        ({"kernel": None}, "`kernel` is null"),
        ({"gpu": b"sm_61"}, "cannot simulate 'sm_61'; the GPUs are sm_75"),
        ({"gpu": b"sm_120a"}, "an sm_120 GPU does not load PTX for sm_90a"),
        ({"mute": b"deadlock"}, "cannot mute 'deadlock'"),
        ({"grid": (0, 1, 1)}, "is empty or too large"),
        ({"block": (2048, 1, 1)}, "a block must have 1 to 1024 threads"),
        ({"cluster": (2, 1, 1)}, "does not divide the grid"),
        ({"cluster": (1, 0, 0)}, "a cluster must have 1 to 8 blocks"),
        ({"shared_bytes": 232449}, "room for 232448 bytes"),
        ({"argument_count": 0}, "it takes 1 arguments, not 0"),
        ({"arguments": None}, "`arguments` is null"),
    ],
)
def test_a_bad_launch_is_refused(fields, message):
    status, report = launch(kernel(""), words(), **fields)
    assert status == REFUSED
    assert message in report["error"]


def test_bad_text_and_a_short_argument_are_refused():
    assert "malformed PTX, line 4" in launch(kernel("add.u32 r0;"), words())[1]["error"]
    _, report = launch(kernel("", parameters=", .param .u64 n"), words(), values=[words(1)])
    assert "argument 1 must have 8 bytes, not 4" in report["error"]


def test_each_launch_has_its_own_gpu():
    ptx = kernel("mov.u32 r0, %nsmid; st.global.u32 [own], r0;", "sm_80")
    for gpu, sms in [(b"8.0", 108), (b"sm_120a", 170), (b"sm_90", 132), (b"sm_122", 48)]:
        out = words()
        assert launch(ptx, out, gpu=gpu)[0] == DONE
        assert out[0] == call("gpu", gpu)[1]["sms"] == sms


def test_views_of_one_array_may_overlap():
    whole = words()
    ptx = kernel("st.global.u32 [own], 1;", buffers=4)
    assert launch(ptx, whole[:40], whole[:1], whole[:0], whole[30:], threads=64)[0] == DONE
    assert whole.all()


def test_a_tensor_map_is_an_argument():
    source, out, encoded = np.arange(64, dtype=np.uint32), words(), words(33)[1:]
    request = TensorMap(source.ctypes.data, 2, 2, 0, 0, (8, 8), (32,), (4, 8), (1, 1))
    assert call("tensor_map", b"sm_90a", byref(request), c_void_p(encoded.ctypes.data))[0] == DONE
    body = """.shared .align 128 .b32 tile[32]; .shared .b64 full;
        elect.sync _|p, -1; mov.u64 x2, map; cvta.param.u64 x2, x2;
        @p mbarrier.init.shared.b64 [full], 1;
        @p mbarrier.arrive.expect_tx.shared.b64 _, [full], 128;
        @p cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes
            [tile], [x2, {4, 0}], [full];
        bar.sync 0;
        again: mbarrier.try_wait.parity.shared.b64 p, [full], 0; @!p bra again;
        mov.u32 r0, tile; mad.lo.u32 r0, thread, 4, r0; ld.shared.u32 r1, [r0];
        st.global.u32 [own], r1;"""
    ptx = kernel(body, buffers=2, parameters=", .param .align 64 .b8 map[128]")
    assert launch(ptx, out, source, values=[encoded])[0] == DONE
    assert np.array_equal(out[:32].reshape(8, 4), source.reshape(8, 8)[:, 4:])

    request.box[0] = 3
    status, report = call("tensor_map", b"sm_90a", byref(request), c_void_p(encoded.ctypes.data))
    assert status == REFUSED and "boxDim[0] must be a multiple of 16 bytes" in report["error"]


def test_printf_goes_into_the_report():
    body = """.param .b64 count, pattern, values;
        st.param.b64 [pattern], x0; st.param.b64 [values], x0;
        call (count), vprintf, (pattern, values);"""
    text = np.frombuffer(b'"a\\b"\n\0', np.uint8).copy()
    assert launch(kernel(body), text, threads=2)[1]["output"] == '"a\\b"\n' * 2


def test_another_thread_can_launch_meanwhile_and_stop_an_endless_kernel():
    stop, count = c_int(0), words()
    endless = kernel("again: red.global.add.u32 [own], 1; bra again;")
    with ThreadPoolExecutor() as pool:
        running = pool.submit(launch, endless, count, stop=pointer(stop))
        try:
            while count[0] == 0 and not running.done():
                pass
            assert reverse("bar.sync 0;", words())[0] == DONE
        finally:
            stop.value = 1
        assert running.result()[0] == STOPPED


def test_it_exports_only_what_its_header_declares():
    header = (TESTS.parent / "sim/embed/tilewright_sim.h").read_text()
    symbols = subprocess.check_output(["nm", "-D", "--defined-only", LIBRARY], text=True)
    assert set(symbols.split()[2::3]) == set(re.findall(r"int (\w+)\(", header))


def test_it_shares_a_process_with_torch():
    code = """if True:
        import numpy as np, torch
        from sim.embedded import *
        x = torch.from_numpy(np.ones(32, np.uint32).view(np.float32))  # the smallest subnormal
        torch.set_flush_denormal(True)
        body = "ld.global.f32 r0, [own]; add.f32 r0, r0, r0; st.global.f32 [own], r0; trap;"
        status, _ = launch(kernel(body), x.numpy())
        print(status, x.view(torch.int32)[0].item(), (x + x)[0].item())"""
    run = python("-c", code)
    assert (run.returncode, run.stdout) == (0, f"{FINDINGS} 2 0.0\n"), run.stderr
