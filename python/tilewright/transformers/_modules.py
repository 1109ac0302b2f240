"""Examines modules, and changes them in place, so that hooks and references stay good."""

import torch
from torch.nn.modules.module import _has_any_global_hook

from .._packed import Packed


def change_class(module: torch.nn.Module, kind: type[torch.nn.Module]) -> None:
    module.__class__ = kind
    if "_old_forward" in vars(module):  # what Accelerate's wrapper calls
        vars(module)["_old_forward"] = kind.forward.__get__(module)


def become(module: torch.nn.Module, other: torch.nn.Module) -> None:
    """Gives `module` the class, weights and children of `other`."""
    own = vars(module)
    kept = {key: value for key, value in own.items() if "hook" in key or key == "training"}
    for key in [key for key, value in own.items() if isinstance(value, torch.Tensor | Packed)]:
        del own[key]
    own.update(vars(other), **kept)
    change_class(module, type(other))


def is_patched(module: torch.nn.Module) -> bool:
    """Whether its forward was replaced, other than to move its inputs to its device."""
    own = module.__dict__
    return "forward" in own and type(own.get("_hf_hook")).__name__ != "AlignDevicesHook"


def is_watched(module: torch.nn.Module) -> bool:
    """Whether calling it runs code that is not its class's, or its children's classes'."""
    return bool(
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
        or is_patched(module)
        or _has_any_global_hook()
        or any(is_watched(child) for child in module._modules.values() if child is not None)
    )


def probes(*shapes: tuple[int, ...]) -> list[torch.Tensor]:
    """Values to try a module's code on, drawn without touching the user's seed."""
    draw = torch.Generator().manual_seed(0)
    return [torch.randn(s, generator=draw, dtype=torch.float64, device="cpu") for s in shapes]


def adapters(model: torch.nn.Module) -> set[torch.nn.Module]:
    """The modules that PEFT added. They are trained, so they must not be frozen."""
    return {
        module
        for wrapper in model.modules()
        for name in getattr(type(wrapper), "adapter_layer_names", ())
        if (added := wrapper._modules.get(name.partition(".")[0])) is not None
        for module in added.modules()
    }
