"""Asynchronous copies, mbarriers and distributed shared memory."""

import math

from sim.probes.harness import SHARED_BYTES, THREADS, WAIT, dump, execute
from sim.probes.matrix import values

U8, U32, F16, F32 = 0, 2, 6, 7
SIZES = {U8: 1, U32: 4, F16: 2, F32: 4}
SIGNAL = "mbarrier::complete_tx::bytes"
DATA = values("f16", SHARED_BYTES, "rounded")


def expect(size: int) -> str:
    return f"@first mbarrier.arrive.expect_tx.shared.b64 _, [bar], {size};\n"


def tensor_copies(cuda):
    # Type, extents, strides, box, corner, offset in shared memory, and options of the map.
    loads = [
        (F16, [100, 40], [208], [8 << max(mode, 1), 12], [8, 3], 0, {"swizzle": mode})
        for mode in range(4)
    ]
    loads += [
        (F16, [100, 40], [208], [64, 12], [0, 0], 384, {"swizzle": 3}),
        (F16, [100, 40], [208], [32, 12], [0, 0], 0, {"swizzle": 3}),
        (F16, [100, 40], [208], [8, 12], [0, 0], 0, {"swizzle": 2}),
        (F16, [99, 40], [208], [64, 12], [64, 33], 0, {"swizzle": 3}),
        (F16, [99, 40], [208], [32, 12], [-8, -3], 0, {"fill": 1}),
        (F32, [30, 40], [128], [16, 8], [20, 36], 0, {"fill": 1}),
        (U32, [32, 40], [128], [8, 11], [4, 2], 0, {"steps": [1, 3]}),
        (U8, [128, 5, 9], [2048, 128], [128, 8, 3], [0, 0, 7], 0, {"swizzle": 3}),
        (U8, [32, 3, 4, 5, 6], [32, 96, 384, 1920], [16, 2, 3, 2, 2], [16, 2, 1, 0, 3], 0, {}),
        (U32, [70], [], [64], [16], 128, {}),
    ]
    for dtype, extents, strides, box, corner, offset, options in loads:
        shape = f"{dtype} {extents} {box} at {corner} to {offset} {options}"
        place = f"[map, {{{', '.join(map(str, corner))}}}]"
        steps = options.get("steps", [1] * len(box))
        size = SIZES[dtype] * math.prod(-(-n // step) for n, step in zip(box, steps, strict=True))
        arguments = dtype, extents, strides, box

        def over(which, arguments=arguments, options=options):
            return lambda *buffers: cuda.tensor_map(buffers[which], *arguments, **options)

        form = f"async.bulk.tensor.{len(box)}d"
        copy = f"cp.{form}.shared::cluster.global.{SIGNAL} [tile + {offset}], {place}, [bar];"
        body = f"{expect(size)} @first {copy} {WAIT} {dump(4096)}"
        yield f"tensor load {shape}", execute(cuda, body, DATA, 4096, over(0))
        if min(corner) < 0 or "fill" in options:
            continue
        finish = "cp.async.bulk.commit_group;  cp.async.bulk.wait_group 0;"
        operands = f"bulk_group {place}, [tile + {offset + 8192}];"
        body = f"@first cp.{form}.global.shared::cta.{operands} {finish}"
        yield f"tensor store {shape}", execute(cuda, body, DATA, 12288, over(1))
        if dtype != U8 and options.get("swizzle", 0) == 0:
            body = f"@first cp.reduce.{form}.global.shared::cta.add.{operands} {finish}"
            yield f"tensor add {shape}", execute(cuda, body, DATA, 12288, over(1))


def in_one_block():
    own = "mad.wide.u32 x0, tid, 16, input;"
    yield (
        "cp.async",
        f"""{own} rem.u32 r0, tid, 17;  setp.gt.u32 p, r0, 8;
        cp.async.cg.shared.global [mine], [x0 + 8192], 16, r0;  cp.async.commit_group;
        cp.async.ca.shared.global [mine + 2048], [x0 + 4104], 8, p;  cp.async.wait_all;""",
    )
    yield (
        "cp.async.mbarrier.arrive",
        f"""{own} cp.async.ca.shared.global [mine], [x0 + 8192], 4;
        cp.async.mbarrier.arrive.shared.b64 [bar];  bar.sync 0;
        @first mbarrier.arrive.shared.b64 x1, [bar];  {WAIT}""",
    )
    yield (
        "cp.async.bulk",
        f"""{expect(1040)} @first cp.async.bulk.shared::cluster.global.{SIGNAL}
        [tile + 48], [input + 9008], 1040, [bar];  {WAIT}""",
    )
    yield (
        "mbarrier phases",
        """mbarrier.test_wait.parity.shared.b64 p, [bar], 1;
        selp.b32 r0, 1, 0, p;  bar.sync 0;
        @first mbarrier.arrive.expect_tx.shared.b64 x1, [bar], 64;  bar.sync 0;
        mbarrier.test_wait.parity.shared.b64 p, [bar], 0;  selp.b32 r1, 1, 0, p;  bar.sync 0;
        @first mbarrier.complete_tx.relaxed.cta.shared.b64 [bar], 64;  bar.sync 0;
        mbarrier.test_wait.parity.shared.b64 p, [bar], 0;  selp.b32 r2, 1, 0, p;
        setp.gt.u32 p, tid, 40;  bar.red.popc.u32 r3, 1, p;
        st.shared.v4.b32 [mine], {r0, r1, r2, r3};""",
    )


def in_a_pair():
    """Only the odd block writes its tile out."""
    peer = "xor.b32 r0, rank, 1;  mapa.shared::cluster.u32 r1, mine, r0;"
    peer += "mapa.shared::cluster.u32 r2, bar, r0;"
    yield "mapa", f"{peer} st.shared.v4.b32 [mine], {{tile, r0, r1, r2}};"
    yield (
        "st.shared::cluster",
        f"""{peer} ld.shared::cluster.b32 r3, [r1 + 8192];
        st.shared::cluster.v2.b32 [r1], {{r3, rank}};""",
    )
    yield (
        "st.async",
        f"""{peer} {expect(8 * THREADS)}
        st.async.weak.shared::cluster.{SIGNAL}.v2.b32 [r1], {{tid, rank}}, [r2];  {WAIT}""",
    )
    yield (
        "cp.async.bulk to a peer",
        f"""{peer} {expect(512)}
        @first cp.async.bulk.shared::cluster.shared::cta.{SIGNAL} [r1], [tile + 8192], 512, [r2];
        {WAIT}""",
    )
    yield (
        "multicast",
        f"""{expect(1024)} mad.lo.u32 r0, rank, 2048, tile;
        mad.wide.u32 x0, rank, 4096, input;  {{ .reg .b16 mask;  mov.b16 mask, 3;
        @first cp.async.bulk.shared::cluster.global.{SIGNAL}.multicast::cluster
        [r0], [x0 + 8192], 512, [bar], mask; }}  {WAIT}""",
    )


def edited_map(cuda):
    """A map that is built in shared memory, and published beyond the output that counts."""
    edits = [
        "global_address.shared::cta.b1024.b64 [tile], input",
        "rank.shared::cta.b1024.b32 [tile], 1",
        "global_stride.shared::cta.b1024.b64 [tile], 0, 208",
    ]
    for field, value in (
        ("elemtype", 10),
        ("interleave_layout", 0),
        ("swizzle_mode", 2),
        ("fill_mode", 0),
    ):
        edits.append(f"{field}.shared::cta.b1024.b32 [tile], {value}")
    for field, pair in (("box_dim", (32, 12)), ("global_dim", (40, 9)), ("element_stride", (1, 1))):
        edits += [f"{field}.shared::cta.b1024.b32 [tile], {i}, {pair[i]}" for i in range(2)]
    body = "st.shared.v4.b32 [mine], {0, 0, 0, 0};  bar.sync 0;  add.u64 x0, output, 8192;"
    body += "".join(f"@first tensormap.replace.tile.{edit};" for edit in edits)
    body += f"""bar.sync 0;  setp.lt.u32 p, tid, 32;
        @p tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned
        [x0], [tile], 128;  fence.proxy.tensormap::generic.acquire.gpu [x0], 128;
        fence.proxy.async;  bar.sync 0;  {expect(768)}
        @first cp.async.bulk.tensor.2d.shared::cluster.global.{SIGNAL}
        [tile], [x0, {{16, 1}}], [bar];"""
    yield "tensormap.replace", execute(cuda, body + WAIT + dump(4096), DATA, 4096)


def run(cuda):
    for name, body in in_one_block():
        yield name, execute(cuda, body + dump(4096), DATA, 4096)
    meet = "barrier.cluster.arrive;  barrier.cluster.wait;  setp.eq.u32 p, rank, 0;  @p bra done;"
    for name, body in in_a_pair():
        yield name, execute(cuda, f"{body} {meet} {dump(4096)} done:", DATA, 4096, blocks=2)
    yield from tensor_copies(cuda)
    yield from edited_map(cuda)
