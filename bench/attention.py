"""Checks examples/tile/9_attention.cu, and times it beside torch's cuDNN attention on Hopper.

It prints the table of docs/fragments.md, and needs nvcc.
"""

import ctypes
import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

from tilewright._cli import timing

ROOT = Path(__file__).parents[1]
WIDTH = 128
# Batch, heads and tokens.
CASES = [(16, 16, 1024), (1, 32, 4096), (4, 16, 4096), (4, 16, 4000), (1, 16, 16384)]

Attention = Callable[[torch.Tensor, torch.Tensor, torch.Tensor], torch.Tensor]


def build(source: Path) -> Attention:
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "attention.so")
        flags = ["-std=c++20", "-O3", "-shared", "-Xcompiler=-fPIC", f"-I{ROOT / 'include'}"]
        target = "-gencode=arch=compute_90a,code=sm_90a"
        subprocess.run(["nvcc", *flags, target, source, "-o", library], check=True)
        launch = ctypes.CDLL(str(library)).attention
    launch.argtypes = [*[ctypes.c_void_p] * 4, ctypes.c_int, ctypes.c_int, ctypes.c_void_p]

    def attention(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
        out = torch.empty_like(q)
        batch, heads, tokens, _ = q.shape
        pointers = (tensor.data_ptr() for tensor in (q, k, v, out))
        launch(*pointers, batch * heads, tokens, torch.cuda.current_stream().cuda_stream)
        return out

    return attention


def cudnn(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        return scaled_dot_product_attention(q, k, v, is_causal=True)


def check(attention: Attention, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> None:
    """Every element of every head, against fp32, within what two roundings to bf16 allow."""
    for head in zip(*(x.flatten(0, 1) for x in (q, k, v, attention(q, k, v))), strict=True):
        queries, keys, values, out = (x.float() for x in head)
        scores = queries @ keys.T / WIDTH**0.5
        later = torch.ones_like(scores, dtype=torch.bool).triu(1)
        weights = scores.masked_fill(later, -torch.inf).softmax(-1)
        if not ((out - weights @ values).abs() <= weights @ values.abs() / 128).all():
            raise SystemExit(f"the example is wrong for the shape {tuple(q.shape)}")


def main() -> None:
    device = torch.device("cuda")
    ours = build(ROOT / "examples/tile/9_attention.cu")
    versions = f"torch {torch.__version__}, cuDNN {torch.backends.cudnn.version()}"
    print(timing.device_name(device), versions)
    print("| Batch | Heads | Tokens | µs | TFLOP/s | cuDNN, µs | Speed-up |")
    print("|---|---|---|---|---|---|---|")
    for batch, heads, tokens in CASES:
        q, k, v = torch.randn(3, batch, heads, tokens, WIDTH, device=device, dtype=torch.bfloat16)
        check(ours, q, k, v)
        check(ours, 30 * q, k.abs(), v.abs())  # peaked weights, and sums of one sign
        us, theirs = timing.time_us([[partial(f, q, k, v)] for f in (ours, cudnn)], device)
        rate = 2 * batch * heads * tokens**2 * WIDTH / us / 1e6  # half of two full products
        print(
            f"| {batch} | {heads} | {tokens} | {us:.0f} | {rate:.0f} | {theirs:.0f} "
            f"| {theirs / us:.2f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
