"""Times kernels in Python: compiling them and, on Hopper, launching and running them.

It prints the figures for docs/python-kernels.md, each beside its goal. Without a Hopper GPU it
gives only the times to compile.
"""

import importlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from attention import check, cudnn

from tilewright._cli import timing

sys.path.append(str(Path(__file__).parents[1] / "examples/python"))
GEMM = importlib.import_module("3_hopper_gemm").gemm
ATTENTION = importlib.import_module("4_attention").attention
# Batch, heads and tokens.
ATTENTION_CASES = [(16, 16, 1024), (4, 16, 4096), (1, 16, 16384)]


def row(what: str, figure: str, goal: str) -> None:
    print(f"| {what} | {figure} | {goal} |", flush=True)


def compile_once() -> None:
    x, start = torch.empty(8, 8, dtype=torch.bfloat16), time.process_time()
    GEMM.specialize(x, x, x).compile("sm_90a")
    print(time.process_time() - start)


def compile_times() -> None:
    """Each is the first kernel of a new process."""
    pairs = []
    for _ in range(3):
        with tempfile.TemporaryDirectory() as folder:
            settings = os.environ | {"TILEWRIGHT_CACHE_DIR": folder, "CUDA_CACHE_DISABLE": "1"}
            command = [sys.executable, __file__, "--compile-once"]
            pairs.append([float(subprocess.check_output(command, env=settings)) for _ in range(2)])
    cold, warm = map(statistics.median, zip(*pairs, strict=True))
    row("First compile of the GEMM, processor time", f"{cold:.2f} s", "1.5 s")
    row("The same from the disk cache", f"{1000 * warm:.0f} ms", "50 ms")


def sm_count(device: torch.device) -> int:
    return torch.cuda.get_device_properties(device).multi_processor_count


def gemm_speed(device: torch.device) -> None:
    blocks = sm_count(device)
    for size in (4096, 8192):
        a, b, c = torch.randn(3, size, size, device=device, dtype=torch.bfloat16)
        GEMM[blocks](a, b, c)
        exact = a.double() @ b.double().T
        if not ((c - exact).abs() <= exact.abs() / 256 + 1e-6 * size).all():
            raise SystemExit(f"the GEMM is wrong at {size}")
        calls = [[partial(GEMM[blocks], a, b, c)], [partial(torch.mm, a, b.T, out=c)]]
        us, theirs = timing.time_us(calls, device)
        figure = f"{2 * size**3 / us / 1e6:.0f} TFLOP/s, {theirs / us:.2f}x cuBLAS"
        row(f"bf16 GEMM, {size}³", figure, "0.97x")


def attention(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    out = torch.empty_like(q)
    ATTENTION[sm_count(q.device)](*(x.flatten(0, 1) for x in (q, k, v, out)))
    return out


def attention_speed(device: torch.device) -> None:
    for batch, heads, tokens in ATTENTION_CASES:
        q, k, v = torch.randn(3, batch, heads, tokens, 128, device=device, dtype=torch.bfloat16)
        check(attention, q, k, v)
        us, theirs = timing.time_us([[partial(f, q, k, v)] for f in (attention, cudnn)], device)
        rate = 2 * batch * heads * tokens**2 * 128 / us / 1e6  # half of two full products
        row(
            f"Causal attention, {tokens} tokens",
            f"{rate:.0f} TFLOP/s, {theirs / us:.2f}x cuDNN",
            "0.95x",
        )


def host_us(
    outputs: list[torch.Tensor], *launches: Callable[[torch.Tensor], object]
) -> list[float]:
    """The launches take turns, in bursts that are too short to fill the stream's queue."""

    def burst(launch: Callable[[torch.Tensor], object], first: int) -> float:
        torch.cuda.synchronize()
        start = time.perf_counter()
        for output in outputs[first : first + 200]:
            launch(output)
        return 1e6 * (time.perf_counter() - start) / 200

    rounds = [[burst(each, first) for each in launches] for first in range(0, len(outputs), 200)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def launch_time(device: torch.device) -> None:
    import triton
    import triton.language as tl

    globals()["tl"] = tl  # where Triton looks names up

    @triton.jit
    def add(a, b, c, n):
        at = tl.arange(0, 64)
        tl.store(c + at, tl.load(a + at) + tl.load(b + at), at < n)

    a, b, *outputs = torch.zeros(4002, 8, 8, device=device, dtype=torch.bfloat16)
    shorter = [c[: 1 + index % 8] for index, c in enumerate(outputs)]
    cases = {
        "Host time of a launch": outputs[:1] * len(outputs),
        "The same with a new address and shape each time": shorter,
    }
    for what, cs in cases.items():
        us, theirs = host_us(cs, lambda c: GEMM[1](a, b, c), lambda c: add[(1,)](a, b, c, 8))
        row(what, f"{us:.1f} µs, {us / theirs:.2f}x Triton's {theirs:.1f}", "0.7x")


def main() -> None:
    print("| | Figure | Goal |\n|---|---|---|")
    compile_times()
    if not torch.cuda.is_available() or torch.cuda.get_device_capability() != (9, 0):
        print("The other figures need a Hopper GPU.")
        return
    device = torch.device("cuda")
    for measure in (gemm_speed, attention_speed, launch_time):
        timing.rest(device)
        measure(device)
    print(timing.device_name(device), f"torch {torch.__version__}")


if __name__ == "__main__":
    compile_once() if sys.argv[1:] == ["--compile-once"] else main()
