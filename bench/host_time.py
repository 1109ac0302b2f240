"""The host's time for one eager call on a GPU, beside that of torch's own."""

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
    x, layer = w.new_ones(1, 4096), tw.nn.Linear(q)
    plain = torch.nn.Linear(4096, 4096, False, w.device, w.dtype).requires_grad_(False)
    leaf = x.clone().requires_grad_()

    def forward_and_back(module: torch.nn.Module) -> object:
        return torch.autograd.grad(module(leaf), leaf, x)

    for name, own, other in [
        ("a module", partial(layer, x), partial(plain, x)),
        ("matmul", partial(tw.matmul, x, w), partial(torch.matmul, x, w.T)),
        ("forward and back", partial(forward_and_back, layer), partial(forward_and_back, plain)),
    ]:
        print(f"{name}: {microseconds(own):.1f} us against {microseconds(other):.1f}")


if __name__ == "__main__":
    main()
