"""Times `linear`'s options and its backward pass on a GPU, for docs/performance.md."""

import statistics
from collections import defaultdict
from functools import partial
from typing import Any

import torch

import tilewright as tw
from tilewright._cli import timing
from tilewright._cli.bench import SHAPES
from tilewright._cli.options import parse_sizes

SIZE = 4096
randn = partial(torch.randn, device="cuda", dtype=torch.bfloat16)


def print_options() -> None:
    print("| M | x | Plain | Norm | Residual | GELU | fp32 result | N = 4095 |")
    for m in (1, 16, 64, 4096):
        for activations in ("bf16", "fp8"):
            even, odd = (
                timing.cold_copies(
                    tw.pack(tw.quantize(randn(n, SIZE), "nvfp4"), activations=activations)
                )
                for n in (SIZE, SIZE - 1)
            )
            options: list[dict[str, Any]] = [
                {},
                {"norm": tw.RMSNorm(randn(SIZE))},
                {"residual": randn(m, SIZE)},
                {"activation": "gelu"},
                {"out_dtype": torch.float32},
            ]
            x, cells = randn(m, SIZE), []
            for own, packs in [*((own, even) for own in options), ({}, odd)]:
                timing.rest(x.device)
                calls = timing.calls(partial(tw.linear, **own), x, packs)
                cells.append(f"{timing.time_us([calls], x.device)[0]:.1f}")
            print(f"| {m} | {activations} | {' | '.join(cells)} |")


def print_over_layers() -> None:
    """Means over the layers of `tilewright bench`."""
    found: dict[str, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    for n, k in parse_sizes("shapes", SHAPES["cuda"], "1x1"):
        w, normed = randn(n, k), partial(tw.linear, norm=tw.RMSNorm(randn(k)))
        q, plain = tw.quantize(w, "nvfp4"), timing.cold_copies(w)
        wide, fp8 = (timing.cold_copies(tw.pack(q, activations=own)) for own in (None, "fp8"))
        for m in (1, 16, 64, 256, 1024, 4096):
            x = randn(m, k)
            pairs = [
                (torch.nn.functional.linear, plain),
                (partial(tw.linear, fast_accumulation=True), fp8),
            ]
            pairs += [
                (call, packs)
                for packs in (fp8, wide)[: 1 + (m <= 16)]
                for call in (tw.linear, normed)
            ]
            timing.rest(x.device)
            us = timing.time_us([timing.calls(call, x, own) for call, own in pairs], x.device)
            found["fast_accumulation, over cuBLAS"][m].append(us[0] / us[1])
            found["FP8 x, time with a norm over without"][m].append(us[3] / us[2])
            if m <= 16:
                found["bf16 x, µs that a norm adds"][m].append(us[5] - us[4])
    for name, by_m in found.items():
        mean = statistics.fmean if "µs" in name else statistics.geometric_mean
        cells = (f"M={m} {mean(v):.2f} ({min(v):.2f} to {max(v):.2f})" for m, v in by_m.items())
        print(f"{name}: {', '.join(cells)}")


def forward_and_backward(linear: Any, x: torch.Tensor, w: object, grad: torch.Tensor) -> None:
    leaf = x.detach().requires_grad_()
    torch.autograd.grad(linear(leaf, w), leaf, grad)


def print_backward(m: int = 512) -> None:
    for n, k in ((4096, 4096), (28672, 4096), (4096, 14336)):
        w, x, grad = randn(n, k), randn(m, k), randn(m, n)
        pairs = [(tw.linear, tw.pack(tw.quantize(w, "nvfp4"))), (torch.nn.functional.linear, w)]
        steps = [[partial(forward_and_backward, linear, x, own, grad)] for linear, own in pairs]
        timing.rest(x.device)
        ours, theirs = timing.time_us(steps, x.device)
        print(f"forward and backward, {n} x {k}: {ours:.0f} µs, {ours / theirs:.2f}x bf16's time")


def main() -> None:
    print_options()
    print_over_layers()
    print_backward()


if __name__ == "__main__":
    main()
