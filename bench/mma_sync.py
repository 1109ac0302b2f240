"""Times the mma.sync kernels, which serve Ampere and Ada, beside cuBLAS bf16 on this GPU."""

import argparse
from collections import defaultdict
from functools import partial
from statistics import geometric_mean

import torch

import tilewright as tw
from tilewright._cli import timing
from tilewright._cli.bench import SHAPES
from tilewright._cli.options import parse_grid


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shapes", default=SHAPES["cuda"], help="NxK,NxK,...")
    parser.add_argument("--tokens", default="1,16,64,4096", help="M,M,...")
    parser.add_argument("--format", default="nvfp4")
    arguments = parser.parse_args()

    device = torch.device("cuda")
    shapes, tokens = parse_grid(arguments.shapes, arguments.tokens)
    speed_ups = defaultdict(list)
    for n, k in shapes:
        w = torch.randn(n, k, device=device, dtype=torch.bfloat16)
        packed = timing.cold_copies(tw.pack(tw.quantize(w, arguments.format)))
        plain = timing.cold_copies(w)
        for m in tokens:
            x = torch.randn(m, k, device=device, dtype=torch.bfloat16)
            ours = timing.calls(partial(tw.linear, config="mma_sync"), x, packed)
            theirs = timing.calls(torch.nn.functional.linear, x, plain)
            timing.rest(device)
            us, cublas_us = timing.time_us([ours, theirs], device)
            speed_ups[m].append(cublas_us / us)
            config = tw.explain(x, packed[0], config="mma_sync").config
            print(f"{m:5} x {n:5} x {k:5}  {config:28} {us:9.1f} µs, cuBLAS {cublas_us:9.1f}")
    for m, found in speed_ups.items():
        print(f"M = {m}: {geometric_mean(found):.2f} times cuBLAS's speed")


if __name__ == "__main__":
    main()
