"""The modules of Transformers that can run packed."""

import copy
import dis
import inspect
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import torch
from transformers.pytorch_utils import Conv1D

from .._checkpoint import placing
from .._quantized import Quantized, quantize
from . import _experts
from ._config import Config
from ._experts import Experts
from ._linear import Linear
from ._modules import become, is_patched, probes


class Layer(NamedTuple):
    """A linear layer, or a mixture of experts."""

    module: torch.nn.Module
    shapes: dict[str, tuple[int, ...]]  # of each weight, as [..., N, K]
    is_transposed: bool  # whether the module holds them as [..., K, N]
    can_be_packed: bool

    def quantized(self, weight: torch.Tensor, format: str) -> Quantized:
        """Of a weight as the module holds it."""
        return quantize(weight.detach().mT if self.is_transposed else weight.detach(), format)

    def pack(self, weights: Mapping[str, Quantized], config: Config) -> None:
        first = next(iter(self.shapes))
        if first != "weight":
            become(self.module, Experts(self.module, first, weights, config))
            return
        linear = Linear(
            weights["weight"],
            getattr(self.module, "bias", None),
            activations=config.activations,
            fast_accumulation=config.fast_accumulation,
            batch_invariant=config.batch_invariant,
        )
        linear.dtype = getattr(self.module, first).dtype
        become(self.module, linear)


def recognize(module: torch.nn.Module) -> Layer | None:
    names: tuple[str, ...] | None
    if isinstance(module, torch.nn.Linear | Conv1D) and "weight" in module._parameters:
        names, is_transposed = ("weight",), isinstance(module, Conv1D)
        is_usual = type(module) in (torch.nn.Linear, Conv1D) or _acts_as_linear(module)
    elif names := placing.weight_names(module):
        is_transposed = placing.is_transposed(module, names[0])
        is_usual = _experts.can_be_packed(module, names)
    else:
        return None
    weights = {name: getattr(module, name) for name in names}
    if not all(w.numel() for w in weights.values()):
        return None
    shapes = {name: tuple((w.mT if is_transposed else w).shape) for name, w in weights.items()}
    return Layer(module, shapes, is_transposed, is_usual and not is_patched(module))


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


def _acts_as_linear(module: torch.nn.Module) -> bool:
    """Whether a subclass has only Linear's tensors and methods, and gives its results."""
    if not isinstance(module, torch.nn.Linear) or module._modules or module._buffers:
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
