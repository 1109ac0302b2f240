"""Times 2:4 weights on a GPU beside cuBLAS and cuSPARSELt, for docs/performance.md."""

import statistics
from functools import partial

import torch

import tilewright as tw
from tilewright._cli import timing
from tilewright._cli.bench import SHAPES
from tilewright._cli.measure import exact_product, relative_error
from tilewright._cli.options import parse_sizes

randn = partial(torch.randn, device="cuda", dtype=torch.bfloat16)
ALGORITHMS = 4  # of cuSPARSELt, of which the fastest counts


def pruned(n: int, k: int) -> torch.Tensor:
    fours = randn(n, k // 4, 4)
    return fours.scatter(2, fours.abs().topk(2, largest=False).indices, 0).flatten(1)


def check(y: torch.Tensor, x: torch.Tensor, w: torch.Tensor) -> None:
    if relative_error(y[:16], exact_product(x[:16], w)) > 2**-8:
        raise SystemExit(f"the product of {list(x.shape)} and {list(w.shape)} is wrong")


def print_square(size: int) -> None:
    x, w = randn(size, size), pruned(size, size)
    p, compressed = tw.pack(tw.quantize(w, "bf16"), sparsity="2:4"), torch._cslt_compress(w)
    check(tw.linear(x, p), x, w)
    calls = [partial(tw.linear, x, p), partial(torch.nn.functional.linear, x, w)]
    calls += [partial(torch._cslt_sparse_mm, compressed, x.T, alg_id=i) for i in range(ALGORITHMS)]
    timing.rest(x.device)
    ours, dense, *peers = timing.time_us([[call] for call in calls], x.device)
    rate = f"{2 * size**3 / ours / 1e6:.0f} TFLOP/s, {dense / ours:.2f}x dense cuBLAS"
    print(f"bf16, {size}³: {rate}, {min(peers) / ours:.2f}x cuSPARSELt")

    x8, w8 = tw.quantize(x, "fp8"), tw.quantize(w, "fp8")
    p = tw.pack(w8, activations="fp8", sparsity="2:4")
    check(tw.linear(x8, p), x8.dequantize(), w8.dequantize())
    scales = x8.scales.reshape(()), w8.scales.reshape(())
    cublas = partial(torch._scaled_mm, x8.codes, w8.codes.T, *scales, out_dtype=x.dtype)
    timing.rest(x.device)
    ours, dense = timing.time_us([[partial(tw.linear, x8, p)], [cublas]], x.device)
    print(f"FP8, {size}³: {2 * size**3 / ours / 1e6:.0f} TFLOP/s, {dense / ours:.2f}x dense cuBLAS")


def print_layers() -> None:
    """Means over the layers of `tilewright bench`, against dense cuBLAS bf16."""
    gains: dict[tuple[str, int], list[float]] = {}
    for n, k in parse_sizes("shapes", SHAPES["cuda"], "1x1"):
        w = pruned(n, k)
        dense = timing.cold_copies(w)
        for format, activations in (("bf16", None), ("fp8_row", "fp8")):
            p = tw.pack(tw.quantize(w, format), activations=activations, sparsity="2:4")
            pairs = ((tw.linear, timing.cold_copies(p)), (torch.nn.functional.linear, dense))
            for m in (1, 16, 256):
                x = randn(m, k)
                timing.rest(x.device)
                ours, theirs = timing.time_us(
                    [timing.calls(f, x, own) for f, own in pairs], x.device
                )
                gains.setdefault((format, m), []).append(theirs / ours)
    for (format, m), own in gains.items():
        print(f"{format}, M = {m}: {statistics.geometric_mean(own):.2f}x")


def main() -> None:
    print_square(4096)
    print_square(8192)
    print_layers()


if __name__ == "__main__":
    main()
