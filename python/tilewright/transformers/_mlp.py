"""Finds the MLPs that compute last(activation(first(x))), and no more."""

import inspect
from typing import Any, NamedTuple

import torch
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
            found := recognize(module, _Trial(module, first, last), has_gate=has_gate)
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
    return not any(
        part is None or part._parameters or part._buffers or "Drop" in type(part).__name__
        for part in (module, *others)
    ) and not any(child and child._modules for child in others)


class _Trial(NamedTuple):
    """Runs the forward with its layers replaced, and returns what reaches the last one."""

    module: torch.nn.Module
    first: tuple[str, ...]
    last: str

    def __call__(self, sums: torch.Tensor) -> torch.Tensor:
        x, y = (torch.ones(1, 1, dtype=sums.dtype, device="cpu") for _ in range(2))
        probe, inputs, hidden = without_hooks(self.module), [], []

        def answer(seen: list[torch.Tensor], result: torch.Tensor) -> Any:
            return lambda given: (seen.append(given), result)[1]  # type: ignore[func-returns-value]

        for name, part in zip(self.first, sums.chunk(len(self.first), -1), strict=True):
            vars(probe)[name] = answer(inputs, part)
        vars(probe)[self.last] = answer(hidden, y)
        is_plain = type(probe).forward(probe, x) is y and x == y == 1
        if not (is_plain and len(hidden) == 1 and all(given is x for given in inputs)):
            raise ValueError("it does more than an activation between its layers")
        return hidden[0]
