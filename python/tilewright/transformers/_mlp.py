"""Finds the MLPs that compute last(activation(first(x))), and no more."""

import inspect
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers.models.llama.modeling_llama import LlamaMLP

from .._epilogue import Gate
from ..nn._modules import same_code
from ..nn._stand_in import Linear
from ._activations import recognize, without_hooks

GATE_AND_UP = ("gate_proj", "up_proj")


class Mlp(NamedTuple):
    first: tuple[str, ...]  # one layer, or gate and up
    last: str
    activation: str | Gate
    others: dict[str, torch.nn.Module]  # the children that the activation was made of


def find_mlp(module: torch.nn.Module) -> Mlp | None:
    children: dict[str, Any] = module._modules
    layers = [name for name, child in children.items() if type(child) is Linear]
    if len(layers) not in (2, 3) or not _depends_only_on_x(module, layers):
        return None
    others = {name: child for name, child in children.items() if name not in layers}
    for last in layers:
        first = tuple(name for name in layers if name != last)
        first = GATE_AND_UP if {*first} == {*GATE_AND_UP} else first
        width = sum(children[name].out_features for name in first)
        has_gate = width == 2 * children[last].in_features
        if (first == GATE_AND_UP or len(first) == 1) and (
            found := recognize(module, partial(_try, module, first, last), has_gate=has_gate)
        ):
            return Mlp(first, last, found, others)
    return None


def _depends_only_on_x(module: torch.nn.Module, layers: list[str]) -> bool:
    """One trial cannot speak for code that is unknown, or that has state, options or dropout."""
    forward = type(module).forward
    if not (forward.__module__.startswith("transformers.") or same_code(forward, LlamaMLP.forward)):
        return False
    if len(inspect.signature(forward).parameters) != 2 or "training" in forward.__code__.co_names:
        return False
    others = [child for name, child in module._modules.items() if name not in layers]
    if any(child is None or child._modules or "Drop" in type(child).__name__ for child in others):
        return False
    return not any(part._parameters or part._buffers for part in (module, *filter(None, others)))


def _try(module: torch.nn.Module, first: Sequence[str], last: str, sums: Tensor) -> Tensor:
    """Runs the forward with its layers replaced, and returns what reaches the last one."""
    x, y = (torch.ones(1, 1, dtype=sums.dtype, device="cpu") for _ in range(2))
    results = dict(zip([*first, last], [*sums.chunk(len(first), -1), y], strict=True))
    probe, inputs = without_hooks(module), {}

    def answer(name: str, given: Tensor) -> Tensor:
        inputs[name] = given
        return results.pop(name)

    vars(probe).update({name: partial(answer, name) for name in results})
    is_plain = type(probe).forward(probe, x) is y and x == y == 1
    if not (is_plain and all(inputs[name] is x for name in first)):
        raise ValueError("it does more than an activation between its layers")
    return inputs[last]
