"""Finds which of our activations a model's own code computes, by trying that code."""

import copy
import math
from collections.abc import Callable, Iterator
from typing import Any

import torch

from .._epilogue import Gate, GeGLU, SwiGLU
from .._unfused import WITHOUT_GATE, gated

_VALUES = (-1e4, -90, -9, -2, -0.3, 0.4, 1, 3, 8, 90, 1e4)


def without_hooks(module: Any) -> Any:
    """A copy on which to try the module's code, since hooks must see only the model's own calls."""
    probe = copy.copy(module)
    for name, child in module.named_children():
        vars(probe)[name] = type(child).forward.__get__(without_hooks(child))
    return probe


def recognize(
    module: Any, activate: Callable[[torch.Tensor], torch.Tensor], *, has_gate: bool
) -> str | Gate | None:
    """What `activate` does to a product's rows, if we can too. `module` has its constants."""
    values = torch.tensor(_VALUES, dtype=torch.float64, device="cpu")
    sums = torch.cartesian_prod(values, values).T  # of gate and of up
    results = []
    for rows in (sums, sums.T):  # in halves, and interleaved
        try:
            results.append(activate(rows.reshape(1, -1).clone()).double())
        except Exception:  # whatever it needs, it is something else
            return None

    def is_near(theirs: torch.Tensor, ours: torch.Tensor) -> bool:
        return theirs.numel() == ours.numel() and torch.allclose(theirs.flatten(), ours.flatten())

    if not has_gate:
        return next((n for n, f in WITHOUT_GATE.items() if is_near(results[0], f(sums))), None)
    return next(
        (g for g in _gates(module) if is_near(results[g.interleaved], gated(g, *sums))), None
    )


def _gates(module: Any) -> Iterator[Gate]:
    def constant(name: str, default: float) -> float:
        value = getattr(module, name, getattr(module, f"swiglu_{name}", None))
        return float(value) if isinstance(value, int | float) and value > 0 else default

    alpha, limit = constant("alpha", 1.0), constant("limit", math.inf)
    for interleaved in (False, True):
        yield SwiGLU(interleaved=interleaved)
        yield SwiGLU(interleaved=interleaved, limit=limit)
        yield SwiGLU(interleaved=interleaved, limit=limit, limits_output=True)
        yield SwiGLU(interleaved=interleaved, alpha=alpha, offset=1.0, limit=limit)
        yield GeGLU(interleaved=interleaved)
        yield GeGLU(interleaved=interleaved, approximate=True)
