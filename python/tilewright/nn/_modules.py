"""Examines modules, and changes them in place, so that hooks and references stay good."""

import copy
import dis
import inspect
import re
from collections.abc import Callable, Iterable

import torch
from torch.nn.modules.module import _has_any_global_hook

from .._packed import Packed

_CODE_PARTS = ("co_code", "co_names", "co_consts", "co_varnames")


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
    return bool(_has_any_global_hook()) or _has_hooks(module)


def _has_hooks(module: torch.nn.Module) -> bool:
    if (
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
        or is_patched(module)
    ):
        return True
    for child in module._modules.values():  # noqa: SIM110 (a generator takes twice as long)
        if child is not None and _has_hooks(child):
            return True
    return False


def same_code(a: Callable[..., object], b: Callable[..., object]) -> bool:
    """Whether two functions are the same word for word."""
    own, other = a.__code__, b.__code__
    return own is other or all(getattr(own, part) == getattr(other, part) for part in _CODE_PARTS)


def probes(*shapes: tuple[int, ...]) -> list[torch.Tensor]:
    """Values to try a module's code on, drawn without touching the user's seed."""
    draw = torch.Generator().manual_seed(0)
    return [torch.randn(s, generator=draw, dtype=torch.float64, device="cpu") for s in shapes]


def is_from_peft(module: torch.nn.Module) -> bool:
    return type(module).__module__.startswith("peft.")


def adapters(model: torch.nn.Module) -> set[torch.nn.Module]:
    """The modules that PEFT added. They are trained, so they must not be frozen."""
    return {
        module
        for wrapper in model.modules()
        for name in getattr(type(wrapper), "adapter_layer_names", ())
        if (added := wrapper._modules.get(name.partition(".")[0])) is not None
        for module in added.modules()
    }


def rewritten_layers(classes: Iterable[type]) -> set[str]:
    """The names of layers whose weights these classes change in place as they run, as RWKV does."""
    found: set[str] = set()
    for kind in classes:
        for name, method in vars(kind).items():
            code = getattr(inspect.unwrap(method), "__code__", None) if callable(method) else None
            if code is not None and "init" not in name and "weight" in code.co_names:
                steps = " ".join(str(step.argval) for step in dis.get_instructions(code))
                found.update(re.findall(r"(\w+) weight [a-z]+_ ", steps))
    return found


def acts_as_linear(module: torch.nn.Linear) -> bool:
    """Whether it has only Linear's tensors and methods, and gives its results."""
    if type(module) is torch.nn.Linear:
        return True
    if module._modules or module._buffers:
        return False
    classes = [kind for kind in type(module).__mro__ if kind not in torch.nn.Linear.__mro__]
    added = {name for kind in classes for name in vars(kind) if not name.startswith("__")}
    if not added <= {"forward", "reset_parameters", "extra_repr"}:
        return False
    if not module._parameters.keys() <= {"weight", "bias"}:
        return False
    probe, values = copy.copy(module), [100 * t for t in probes((2, 3, 8), (5, 8), (5,))]
    for dtype, tolerance, probe.training in (
        (torch.float64, 1e-9, False),
        (torch.float64, 1e-9, True),
        (torch.bfloat16, 2**-6, False),
    ):
        x, weight, bias = (t.to(dtype) for t in values)
        parameters = {"weight": weight, "bias": None if module.bias is None else bias}
        vars(probe)["_parameters"] = parameters
        expected = torch.nn.functional.linear(x, weight, parameters["bias"])
        try:
            y = type(probe).forward(probe, x)
            bound = tolerance * float(expected.abs().max())
            torch.testing.assert_close(y, expected, rtol=0, atol=bound)
        except Exception:  # whatever it needs, it is more than a Linear does
            return False
    return True
