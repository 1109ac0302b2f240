"""What the examples share: where to run, and a check against float64."""

import torch

import tilewright as tw
import tilewright.dsl as td


def device_for(variant) -> str:
    """The GPU if it can run the kernel, and otherwise the CPU, where the kernel is simulated."""
    if torch.cuda.is_available():
        gpu = tw.Target(torch.cuda.get_device_capability())
        if any(target.runs_on(gpu) for target in variant.targets):
            return "cuda"
    return "cpu"


def launch(kernel: td.Kernel, grid, *arguments):
    """Launches on copies of the arguments on the best device, and returns the last on the CPU."""
    device = device_for(kernel.specialize(*arguments))
    moved = [x.to(device) if hasattr(x, "to") else x for x in arguments]
    kernel[grid](*moved)
    print(f"{kernel.__name__} ran", "on the GPU" if device == "cuda" else "in the simulator")
    return moved[-1].cpu()


def integers(*shape: int) -> torch.Tensor:
    """Small integers in bf16, whose products add up exactly."""
    return torch.randint(-4, 5, shape, generator=torch.Generator().manual_seed(shape[0])).bfloat16()


def check_product(c: torch.Tensor, a: torch.Tensor, b: torch.Tensor) -> None:
    torch.testing.assert_close(c, (a.double() @ b.double().T).to(c.dtype), rtol=0, atol=0)
    print(f"{len(a)} x {len(b)} x {a.shape[1]}: exact")
