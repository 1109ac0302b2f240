"""Times `matmul` beside torch on a GPU, and prints the table of docs/matmul.md."""

import copy
from functools import partial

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


def operands(kind: str, rows: int, k: int) -> tuple[torch.Tensor | tw.Quantized, torch.Tensor]:
    """One for tilewright, and its bf16 counterpart for torch."""
    values = torch.randn(rows, k, device="cuda", dtype=torch.bfloat16)
    if kind == "bf16.T":
        values = values.T.contiguous().T
    if kind.startswith("bf16"):
        return values, values
    return values.half() if kind == "fp16" else tw.quantize(values, kind), values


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


if __name__ == "__main__":
    main()
