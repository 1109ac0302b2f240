"""Times `linear`'s options and its backward pass on a GPU, for docs/performance.md."""

from functools import partial
from typing import Any

import torch

import tilewright as tw
from tilewright._cli import timing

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
    print_backward()


if __name__ == "__main__":
    main()
