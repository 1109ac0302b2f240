"""What the simulator reports about the metadata of sparse MMAs."""

import re

import numpy as np
import pytest
from sim.embedded import DONE, kernel, launch

RISING = {0x4, 0x8, 0x9, 0xC, 0xD, 0xE}
SUMS, ZEROS = "{r1, r2, r3, r4}", "{r5, r5, r5, r5}"
TILE = """.shared .align 128 .b32 tile[128]; mov.u32 r6, tile; mad.lo.u32 r7, thread, 4, r6;
    st.shared.u32 [r7], 0; fence.proxy.async; bar.sync 0;
    bfe.u32 r6, r6, 4, 14; cvt.u64.u32 x1, r6;"""
SYNC = "tcgen05.fence::before_thread_sync; bar.sync 0; tcgen05.fence::after_thread_sync;"


def mma(form="m16n8k32.row.col.f32.f16.f16.f32", sp="sp::ordered_metadata", selector=0):
    return f"mma.{sp}.sync.aligned.{form} {SUMS}, {ZEROS}, {ZEROS}, {ZEROS}, r0, {selector};"


def wgmma(before="", after=""):
    return f"""{TILE} wgmma.fence.sync.aligned; {before}
        wgmma.mma_async.sp.sync.aligned.m64n8k32.f32.f16.f16 {SUMS}, x1, x1, r0, 0, 0, 1, 1, 0, 0;
        wgmma.commit_group.sync.aligned; {after} wgmma.wait_group.sync.aligned 0;"""


def tcgen05(flags=4, column=16):
    """The words are in column 17, which the low bit of `flags` selects, and in column 16."""
    description = flags | 1 << 4 | 2 << 17 | 8 << 24
    return f""".shared .b32 slot; .shared .b64 done; {TILE} or.b64 x1, x1, {1 << 46};
        setp.lt.u32 q, thread, 32; setp.eq.u32 p, thread, 0; @p mbarrier.init.shared.b64 [done], 1;
        @q tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [slot], 32; {SYNC}
        ld.shared.b32 r8, [slot]; mov.b32 r9, {"r0" if flags % 2 == 0 else 0};
        tcgen05.st.sync.aligned.32x32b.x2.b32 [r8 + 16], {{r9, r0}};
        tcgen05.wait::st.sync.aligned; {SYNC}
        @p tcgen05.mma.sp.cta_group::1.kind::f16 [r8], x1, x1, [r8 + {column}], {description}, 0;
        @p tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [done];
        again: mbarrier.try_wait.parity.shared.b64 p, [done], 0; @!p bra again; {SYNC}
        @q tcgen05.dealloc.cta_group::1.sync.aligned.b32 r8, 32;"""


def findings(body, nibble=0x4, thread=5):
    """Runs `body` with metadata in r0. One thread's last nibble is `nibble`, and all others 0x4."""
    words = np.full(128, 0x44444444, np.uint32)
    words[thread] = nibble << 28 | 0x4444444
    target = "sm_100a" if "tcgen05" in body else "sm_90a"
    ptx = kernel(f"ld.global.u32 r0, [own]; mov.b32 r5, 0; {body}", target)
    status, report = launch(ptx, words, threads=128)
    assert status == DONE or report["findings"], report
    return [finding["text"] for finding in report["findings"]]


@pytest.mark.parametrize(
    ("body", "defined", "place"),
    [
        (mma(), RISING, "row 9, chunk 7"),
        (mma(sp="sp"), set(range(16)) - {0x0, 0x5, 0xA, 0xF}, "row 9, chunk 7"),
        (mma("m16n8k16.row.col.f32.tf32.tf32.f32"), {0x4, 0xE}, "row 9, chunk 7"),
        (mma("m16n8k64.row.col.f32.e4m3.e4m3.f32"), RISING, "row 9, chunk 7"),
        (wgmma(), RISING, "row 9, chunk 7"),
        (tcgen05(), RISING, "row 13, chunk 3"),
        (tcgen05(flags=5), RISING, "row 13, chunk 3"),
    ],
    ids=["ordered", "unordered", "tf32", "e4m3", "wgmma", "tcgen05", "odd column"],
)
def test_each_undefined_nibble_is_a_finding_that_names_its_chunk(body, defined, place):
    for nibble in range(16):
        found = findings(body, nibble)
        assert len(found) == (nibble not in defined)
        assert all(re.match(f"(?s)undefined metadata.*{place} is 0x{nibble:X},", x) for x in found)


@pytest.mark.parametrize("selector", [0, 1])
def test_only_the_lanes_that_the_selector_names_count(selector):
    read = [bool(findings(mma(selector=selector), 0, thread)) for thread in range(4)]
    assert read == [thread // 2 == selector for thread in range(4)]


@pytest.mark.parametrize(
    ("body", "start"),
    [
        (wgmma(before="or.b32 r0, r0, 4;"), "missing wgmma.fence"),
        (wgmma(after="or.b32 r0, r0, 4;"), "asynchronous hazard"),
        (tcgen05(flags=0), "invalid operation"),
        (tcgen05(column=17), "tensor-memory misuse"),
        (tcgen05(column=18), "tensor-memory misuse"),
    ],
    ids=["no fence", "no wait", "dense descriptor", "odd address", "unwritten"],
)
def test_misuse(body, start):
    assert findings(body)[0].startswith(start)
