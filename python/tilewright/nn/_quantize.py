"""`quantize`, for any module."""

from collections.abc import Sequence
from typing import NoReturn, TypeVar

import torch

from .._formats import GroupSize, find_format
from ._layers import Linear
from ._modules import is_from_peft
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
    group_size: GroupSize = "auto",
    rounding: str | None = None,
) -> _Module:
    """Turns each torch.nn.Linear of a module into a `Linear`, in place, and returns the module.

    `skip` has names of modules to leave alone, or runs of their parts with shell wildcards, such
    as "proj_out" or "blocks.0". `group_size` and `rounding` are as in `tilewright.quantize`, but
    the default rounding is the format's best. The other options are those of `Linear`.
    """
    if not isinstance(module, torch.nn.Module):
        raise TypeError(f"module is a {type(module).__name__}, but must be a torch.nn.Module")
    format = find_format(format, group_size=group_size).name
    options = Options(format, activations, skip, fast_accumulation, batch_invariant, rounding)
    plan = Plan(module, options)
    plan.check_weights()
    plan.pack()
    for part in module.modules():
        # PEFT's own method saves only the adapter.
        can_save = hasattr(type(part), "save_pretrained") and not is_from_peft(part)
        if can_save and any(isinstance(layer, Linear) for layer in part.modules()):
            vars(part)["save_pretrained"] = _refuse_to_save
    return module


def _refuse_to_save(*_: object, **__: object) -> NoReturn:
    raise TypeError(
        "from_pretrained would not read the quantized weights, and would start them at random: "
        "save state_dict(), or use tilewright.transformers.quantize for a model of Transformers"
    )
