"""At ten times the size, time and memory grow no faster than the job.

Each job prepares its input for a scale, and returns the work to measure.
"""

import ctypes
import re
import resource
from pathlib import Path

import pytest
from checkpoints.saved import save
from sim.cuda_api import Cuda
from sim.support import LIBRARY

import tilewright as tw
from gemm.oracle import randn

pytestmark = pytest.mark.slow
MIB = 2**20


def expression(scale, folder):
    text = "(4,8):(8,1)"
    for _ in range(3 * scale):
        text = f"composition({text}, 32:1)"
    return lambda: [tw.layout.evaluate(text) for _ in range(100)]


def targets(scale, folder):
    return lambda: tw.Target("sm_90a; " * 800 * scale)


def tuning(scale, folder):
    config = tw.explain(randn(1, 64), tw.pack(tw.quantize(randn(64, 64), "nvfp4"))).config
    lines = "".join(f"nvfp4 bf16 {m + 1} 64 64 {config}\n" for m in range(2000 * scale))
    (folder / "tuning.txt").write_text(f"tilewright-tuning 1\ndevice cpu\n{lines}end\n")
    return lambda: (tw.load_tuning(folder / "tuning.txt"), tw.load_tuning(None))


def ptx(statement, outside=""):
    def job(scale, folder):
        def repeat(text):
            return "\n".join(text.format(i=i + 1, last=i) for i in range(4000 * scale))

        text = f""".version 8.0 .target sm_80 .address_size 64 {repeat(outside)}
            .entry k() {{ .reg .b32 r; {repeat(statement)} }}"""
        return lambda: Cuda(LIBRARY).kernel(text, "k")

    return job


def weights(scale):
    return randn(1024 * scale, 2048)


def quantize(scale, folder):
    w = weights(scale)
    return lambda: tw.quantize(w, "nvfp4")


def pack(scale, folder):
    q = tw.quantize(weights(scale), "nvfp4")
    return lambda: tw.pack(q)


def linear(grown):
    def job(scale, folder):
        m, n, k = (size * (scale if axis == grown else 1) for axis, size in SHAPE.items())
        x, p = randn(m, k), tw.pack(tw.quantize(randn(n, k), "nvfp4"))
        return lambda: tw.linear(x, p)

    return job


def load(scale, folder):
    path = save(folder, {f"layers.{i}.weight": randn(64, 256) for i in range(300 * scale)})
    return lambda: list(tw.load(path).values())


SHAPE = {"m": 64, "n": 2048, "k": 2048}
JOBS = {
    **{job.__name__: job for job in (expression, targets, tuning, quantize, pack, load)},
    **{f"linear {axis}": linear(axis) for axis in SHAPE},
    "ptx branches": ptx("l{i}: add.u32 r, r, {i}; bra m{i}; m{i}:"),
    "ptx registers": ptx(".reg .b32 a{i}_<2>; mov.u32 a{i}_1, 0;"),
    "ptx variables": ptx("mov.u32 r, %tid.x;", ".extern .shared .b8 s{i}[];"),
    "ptx switches": ptx("t{i}: .branchtargets l{i}; brx.idx r, t{i}; l{i}:"),
    "ptx inlining": ptx(".loc 1 {i} 0, inlined_at 1 {last} 0 mov.u32 r, 0;"),
}


def resident_bytes(field):
    return 1024 * int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def user_seconds():
    """Not the system's: what a new page costs there varies tenfold on a virtual machine."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_utime


def cost(work, repeats):
    """The least time of three turns, and the most new memory. Repeats outlast the clock's tick."""
    seconds, memory = [], []
    for _ in range(3):
        ctypes.CDLL(None).malloc_trim(0)  # or only the larger job would pay for new pages
        Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
        before, start = resident_bytes("VmRSS"), user_seconds()
        work()
        memory.append(resident_bytes("VmHWM") - before)
        for _ in range(repeats - 1):
            work()
        seconds.append((user_seconds() - start) / repeats)
    return min(seconds), max(memory)


@pytest.mark.parametrize("job", JOBS.values(), ids=JOBS)
def test_ten_times_the_size(job, tmp_path):
    seconds, memory = cost(job(1, tmp_path), repeats=10)
    more_seconds, more_memory = cost(job(10, tmp_path), repeats=1)
    print(f"{seconds:.4f} s, {memory // MIB} MiB; then {more_seconds:.4f}, {more_memory // MIB}")
    # The larger job leaves the caches. Quadratic growth would be 100 times.
    assert more_seconds <= 25 * seconds
    assert more_memory <= 12 * max(memory, 16 * MIB)
