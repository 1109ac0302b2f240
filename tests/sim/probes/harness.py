"""The kernel around a probe that works on shared memory."""

from ctypes import c_char

THREADS = 128
SHARED_BYTES = 32768


def registers(prefix: str, count: int, first: int = 0) -> str:
    return "{" + ", ".join(f"{prefix}{i}" for i in range(first, first + count)) + "}"


def program(body: str, target: str, blocks: int = 1) -> str:
    """`body` starts with `input` copied to shared memory at `tile`, and `bar` expecting 1 arrival.

    `mine` is the thread's own 16 bytes of the tile, `out` its first word of output, and further
    words are 4 * THREADS bytes apart.
    """
    return f""".version 8.8
.target {target}
.address_size 64
.visible .entry probe(.param .align 128 .b8 map_bytes[128], .param .u64 from, .param .u64 to)
.reqnctapercluster {blocks}
{{
    .shared .align 1024 .b8 storage[{SHARED_BYTES + 16}];
    .reg .b32 r<16>, d<128>, tid, rank, tile, mine, bar, i;
    .reg .b64 x<16>, input, output, out, map;
    .reg .pred p, first;
    mov.u32 tid, %tid.x;  mov.u32 rank, %cluster_ctarank;  setp.eq.u32 first, tid, 0;
    mov.u32 tile, storage;  mad.lo.u32 mine, tid, 16, tile;  add.u32 bar, tile, {SHARED_BYTES};
    ld.param.u64 input, [from];  ld.param.u64 output, [to];  mad.wide.u32 out, tid, 4, output;
    mov.u64 map, map_bytes;  cvta.param.u64 map, map;
    mul.lo.u32 i, tid, 16;
fill:
    cvt.u64.u32 x0, i;  add.u64 x0, x0, input;  ld.global.v2.b64 {{x1, x2}}, [x0];
    add.u32 r0, tile, i;  st.shared.v2.b64 [r0], {{x1, x2}};
    add.u32 i, i, {16 * THREADS};  setp.lt.u32 p, i, {SHARED_BYTES};  @p bra fill;
    @first mbarrier.init.shared.b64 [bar], 1;
    fence.proxy.async;  barrier.cluster.arrive;  barrier.cluster.wait;
    {body}
    barrier.cluster.arrive;  barrier.cluster.wait;
}}
"""


WAIT = "{ again: mbarrier.try_wait.parity.shared.b64 p, [bar], 0;  @!p bra again; }\n"


def load(prefix: str, count: int, offset: int = 0) -> str:
    """Fills registers from the tile: register i of thread t is word THREADS * i + t."""
    lines = (f"ld.shared.b32 {prefix}{i}, [i + {offset + 4 * THREADS * i}];" for i in range(count))
    return "mad.lo.u32 i, tid, 4, tile;\n" + "\n".join(lines) + "\n"


def store(count: int) -> str:
    return "".join(f"st.global.b32 [out + {4 * THREADS * i}], d{i};\n" for i in range(count))


def dump(size: int) -> str:
    """Copies the start of the tile to the output."""
    return "bar.sync 0;\n" + load("d", size // (4 * THREADS)) + store(size // (4 * THREADS))


def execute(cuda, body, data, size, tensor_map=None, blocks=1, target="sm_90a") -> bytes:
    """`tensor_map(input, output)` makes the map. The output starts as a copy of the input."""
    source, result = cuda.upload(data), cuda.upload(data.ljust(size, b"\0"))
    argument = tensor_map(source, result) if tensor_map else (c_char * 128)()
    kernel = cuda.kernel(program(body, target, blocks), "probe")
    cuda.launch(kernel, [blocks], THREADS, [argument, source, result])
    return cuda.download(result, size)
