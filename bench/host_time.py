"""The host's time for one eager call on a GPU, beside torch.nn.functional.linear's."""

import time
from collections.abc import Callable
from functools import partial

import torch

import tilewright as tw


def microseconds(call: Callable[[], object], calls: int = 200) -> float:
    """The best of 20 rounds, each too short to fill the GPU's queue."""
    rounds = []
    for _ in range(20):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(calls):
            call()
        rounds.append((time.perf_counter() - start) / calls * 1e6)
    return min(rounds)


def main() -> None:
    w = torch.randn(4096, 4096, device="cuda", dtype=torch.bfloat16)
    q = tw.quantize(w, "nvfp4")
    for shape in [(1,), (16,), (4, 64)]:
        x = w.new_ones(*shape, 4096)
        base = microseconds(partial(torch.nn.functional.linear, x, w))
        for activations in (None, "fp8"):
            ours = microseconds(partial(tw.linear, x, tw.pack(q, activations=activations)))
            print(
                f"x {list(x.shape)}, {activations or '16-bit'} activations: "
                f"{ours:.1f} us against {base:.1f}, {ours / base:.2f}x"
            )


if __name__ == "__main__":
    main()
