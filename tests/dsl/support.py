"""What the tests of kernels in Python share."""

import importlib
import sys
from pathlib import Path

import pytest
import torch

import tilewright as tw

EXAMPLES = Path(__file__).parents[2] / "examples" / "python"


def example(number):
    (path,) = EXAMPLES.glob(f"{number}_*.py")
    sys.path.insert(0, str(EXAMPLES))
    try:
        return importlib.import_module(path.stem)
    finally:
        sys.path.pop(0)


def integers(*shape, dtype=torch.bfloat16, seed=0):
    generator = torch.Generator().manual_seed(seed + sum(shape))
    return torch.randint(-4, 5, shape, generator=generator).to(dtype)


def product(a, b, dtype=torch.float32):
    return (a.double() @ b.double().mT).to(dtype)


def run(kernel, grid, *arguments, device="cpu", **static):
    """Launches on the device, and returns the last argument on the CPU."""
    if device == "cuda":
        gpu = tw.Target(torch.cuda.get_device_capability())
        if not any(x.runs_on(gpu) for x in kernel.specialize(*arguments, **static).targets):
            pytest.skip(f"{gpu} lacks the kernel's instructions")
    moved = [x.to(device) if hasattr(x, "to") else x for x in arguments]
    kernel[grid](*moved, **static)
    return moved[-1].cpu()
