"""Times `matmul` beside torch on a GPU, and prints the tables of docs/matmul.md."""

import copy
from functools import partial

import numpy as np
import torch

import tilewright as tw
from tilewright._cli import timing

# M, N, K, then the kinds of a and b. "bf16.T" is column-major.
CASES = [
    *((m, 4096, 4096, "bf16", "bf16") for m in (16, 128, 512, 1024, 4096)),
    (16, 14336, 4096, "bf16", "bf16"),
    (16, 4096, 14336, "bf16", "bf16"),
    (8192, 8192, 8192, "bf16", "bf16"),
    (4096, 4096, 4096, "bf16.T", "bf16.T"),
    (4096, 4096, 4096, "fp16", "fp16"),
    (4096, 4096, 4096, "fp8_row", "fp8_row"),
    (4096, 4096, 4096, "fp8_block", "fp8_block"),
    (4096, 4096, 4096, "nvfp4", "nvfp4"),
    (4096, 4096, 4096, "mxfp8", "mxfp8"),
    (4096, 4096, 4096, "bf16", "fp8_block"),
    (4096, 4096, 4096, "bf16", "fp16"),
]
# Beside torch in the same type: M, N and K, then the type.
PLAIN_CASES = [
    (size, kind) for kind in ("float64", "float32", "tf32", "int8") for size in (4096, 8192)
]


def operands(kind: str, rows: int, k: int) -> tuple[torch.Tensor | tw.Quantized, torch.Tensor]:
    """One for tilewright, and its bf16 counterpart for torch."""
    values = torch.randn(rows, k, device="cuda", dtype=torch.bfloat16)
    if kind == "bf16.T":
        values = values.T.contiguous().T
    if kind.startswith("bf16"):
        return values, values
    return values.half() if kind == "fp16" else tw.quantize(values, kind), values


def time_plain(size: int, kind: str, device: torch.device) -> str:
    """A row of the second table."""
    tf32 = torch.backends.cuda.matmul.allow_tf32 = kind == "tf32"
    a, b = torch.randn(2, size, size, device=device, dtype=torch.float64)
    if kind == "int8":
        a, b = (32 * a).clamp(-128, 127), (32 * b).clamp(-128, 127)
    a, b = (t.to(torch.float32 if tf32 else getattr(torch, kind)) for t in (a, b))
    calls = [
        partial(tw.matmul, a, b, tf32=tf32),
        partial(torch._int_mm if kind == "int8" else torch.matmul, a, b.T),
    ]
    # A corner of the result, from the CPU's long double.
    wide_a, wide_b = (t[-32:].cpu().numpy().astype(np.longdouble) for t in (a, b))
    exact = wide_a @ wide_b.T
    errors = [
        np.linalg.norm(call()[-32:, -32:].cpu().numpy() - exact) / np.linalg.norm(exact)
        for call in calls
    ]
    ours, theirs = timing.time_us([[call] for call in calls], device)
    return (
        f"| {size} | {kind} | {ours:.0f} | {2 * size**3 / ours / 1e6:.0f} | {theirs:.0f} "
        f"| {theirs / ours:.2f} | {errors[0]:.1e} | {errors[1]:.1e} |"
    )


def main() -> None:
    device = torch.device("cuda")
    print(timing.device_name(device), "torch", torch.__version__)
    print("| M | N | K | a | b | µs | TFLOP/s | torch bf16, µs | Speed-up |")
    print("|---|---|---|---|---|---|---|---|---|")
    for m, n, k, a_kind, b_kind in CASES:
        (a, plain_a), (b, plain_b) = operands(a_kind, m, k), operands(b_kind, n, k)
        cold = timing.cold_copies(plain_b)
        ours, theirs = timing.time_us(
            [
                [partial(tw.matmul, a, copy.deepcopy(b)) for _ in cold],
                [partial(torch.matmul, plain_a, each.T) for each in cold],
            ],
            device,
        )
        rate = 2 * m * n * k / ours / 1e6
        print(
            f"| {m} | {n} | {k} | {a_kind} | {b_kind} | {ours:.1f} | {rate:.0f} | {theirs:.1f} "
            f"| {theirs / ours:.2f} |",
            flush=True,
        )
    print("\n| M = N = K | Type | µs | TFLOP/s | torch, µs | Speed-up | Error | torch's error |")
    print("|---|---|---|---|---|---|---|---|")
    for size, kind in PLAIN_CASES:
        print(time_plain(size, kind, device), flush=True)


if __name__ == "__main__":
    main()
