"""`quantize`, for any module."""

from collections.abc import Sequence
from typing import TypeVar

import torch

from .._formats import find_format
from ._plan import Options, Plan

_Module = TypeVar("_Module", bound=torch.nn.Module)


def quantize(
    module: _Module,
    format: str,
    *,
    activations: str | None = None,
    skip: Sequence[str] = (),
    fast_accumulation: bool = False,
    batch_invariant: bool = False,
) -> _Module:
    """Turns each torch.nn.Linear of a module into a `Linear`, in place, and returns the module.

    `skip` has names of modules to leave alone, or runs of their parts with shell wildcards, such
    as "proj_out" or "blocks.0". The other options are those of `Linear`.
    """
    if not isinstance(module, torch.nn.Module):
        raise TypeError(f"module is a {type(module).__name__}, but must be a torch.nn.Module")
    format = find_format(format).name
    plan = Plan(module, Options(format, activations, skip, fast_accumulation, batch_invariant))
    plan.check_weights()
    plan.pack()
    return module
