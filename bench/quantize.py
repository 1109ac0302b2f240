"""Measures each format's quantizer on this GPU, or with --error its weight error on the CPU."""

import argparse
import statistics
import time

import torch
from torch.profiler import ProfilerActivity, profile

import tilewright as tw
from tilewright._formats import FORMATS, Format

REPEATS = 10
# These need the whole tensor's largest magnitude before they can write a code.
READ_TWICE = ("nvfp4", "fp8")


def modes_of(format: Format) -> list[str | None]:
    if format.scale_type == "ue8m0":
        return ["floor", "rceil", "even", "ceil", "search"]
    return ["nearest", "search"] if format.kind in ("nvfp4", "int4") else [None]


def print_speed(w: torch.Tensor, format: str) -> None:
    moved = w.nbytes * (2 if format in READ_TWICE else 1) + tw.quantize(w, format).nbytes
    calls = []
    for _ in range(REPEATS):
        start = time.perf_counter()
        tw.quantize(w, format)
        calls.append((time.perf_counter() - start) * 1e6)
    with profile(activities=[ProfilerActivity.CUDA]) as profiler:
        for _ in range(REPEATS):
            tw.quantize(w, format)
    on_gpu = sum(event.self_device_time_total for event in profiler.key_averages()) / REPEATS
    figures = (f"{us:.0f} | {moved / us / 1e6:.2f}" for us in (on_gpu, statistics.median(calls)))
    print(f"| `{format}` | {' | '.join(figures)} |")


def print_model_times() -> None:
    """Llama-3-8B's linear layers, with one decoder layer standing for each of the 32."""
    shapes = [(4096, 4096), (1024, 4096), (14336, 4096)] * 2 + [(4096, 14336)]
    weights = [torch.randn(shape, dtype=torch.bfloat16, device="cuda") for shape in shapes]
    print("| Format | Default, s | Search, s |\n|---|---|---|")
    for format in (format for format in FORMATS if "search" in modes_of(format)):
        cells = []
        for rounding in (None, "search"):
            tw.quantize(weights[0], format.name, rounding=rounding)
            start = time.perf_counter()
            for w in weights * 32:
                tw.quantize(w, format.name, rounding=rounding)
            cells.append(f"{time.perf_counter() - start:.2f}")
        print(f"| `{format.name}` | {' | '.join(cells)} |", flush=True)


def print_errors() -> None:
    torch.manual_seed(0)
    shape = (2048, 4096)
    samples = [torch.randn(shape), torch.distributions.StudentT(4).sample(shape)]
    print("| Format | Bits a weight | Gaussian | Heavy tails |\n|---|---|---|---|")
    for format in FORMATS:
        cells = []
        for w in samples:
            every = [tw.quantize(w, format.name, rounding=mode) for mode in modes_of(format)]
            errors = [(q.dequantize() - w).double().norm() / w.double().norm() for q in every]
            cells.append(", ".join(f"{100 * error:#.3g}" for error in errors))
        print(f"| `{format.name}` | {every[0].nbytes * 8 / w.numel():.2f} | {' | '.join(cells)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", type=int, nargs=2, default=(57344, 8192), metavar=("N", "K"))
    parser.add_argument("--dtype", choices=["bfloat16", "float16"], default="bfloat16")
    parser.add_argument("--error", action="store_true")
    parser.add_argument("--model", action="store_true", help="time the layers of an 8B model")
    arguments = parser.parse_args()
    if arguments.error:
        return print_errors()
    if not torch.cuda.is_available():
        parser.error("timing needs a GPU; --error does not")
    if arguments.model:
        return print_model_times()

    w = torch.randn(arguments.shape, dtype=getattr(torch, arguments.dtype), device="cuda")
    print(f"{torch.cuda.get_device_name()}, {arguments.dtype} {list(w.shape)}")
    print("| Format | On the GPU, µs | TB/s | Whole call, µs | TB/s |\n|---|---|---|---|---|")
    for format in FORMATS:
        print_speed(w, format.name)


if __name__ == "__main__":
    main()
