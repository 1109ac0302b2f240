"""Runs projections of one input as one product, behind the modules that the model calls."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from .._checkpoint.selecting import take_rows
from .._epilogue import Gate
from .._functional import autocast, linear
from .._gate_rows import alternated
from .._module import PackedModule
from .._norm import RMSNorm
from .._packed import pack
from .._quantized import Quantized
from ..nn._modules import is_from_peft, is_watched
from ..nn._stand_in import FollowsCasts, Linear, ReadOnlyWeight
from ._mlp import GATE_AND_UP, Mlp
from ._subclass import OneCall, in_place_of

GROUPS = {"qkv_proj": ("q_proj", "k_proj", "v_proj"), "gate_up_proj": GATE_AND_UP}


class Projected(NamedTuple):
    """Stands for the parts' input, once their product is known."""

    shape: torch.Size
    y: torch.Tensor


class _Call(OneCall):
    """One forward of the parts' parent. No result outlives it."""

    def __init__(self, is_known: bool) -> None:
        super().__init__()
        self.is_known = is_known  # to leave x alone between the parts
        self.x: torch.Tensor | None = None
        self.stamp: object = None
        self.waiting: dict[int, torch.Tensor] = {}

    def can_share(self, x: torch.Tensor) -> bool:
        # Neither a compiler nor inference mode tells when a tensor has changed.
        return self.is_ours() and (
            self.is_known or not (torch.compiler.is_compiling() or x.is_inference())
        )

    def stamp_of(self, x: torch.Tensor) -> object:
        if self.is_known:
            return None
        return x._version, torch.is_grad_enabled(), torch.is_autocast_enabled(x.device.type)


class Joined(PackedModule):
    """The weights of several parts. It is no Linear, or PEFT would adapt it as well as them."""

    def __init__(self, q: Quantized, layers: Sequence[Linear], gate: Gate | None) -> None:
        super().__init__()
        first, widths = layers[0], [layer.out_features for layer in layers]
        self.weight, self.gate = pack(q, activations=first.weight.activations), gate
        self.fast_accumulation, self.batch_invariant = (
            first.fast_accumulation,
            first.batch_invariant,
        )
        self.is_interleaved = gate is not None and gate.interleaved
        starts = [sum(widths[:index]) for index in range(len(widths))]
        self.spans = [(start, start + n, 1) for start, n in zip(starts, widths, strict=True)]
        if self.is_interleaved:
            self.spans = [(start, sum(widths), 2) for start in (0, 1)]
        # Each part owns its bias, so that it is trained and saved under the model's own name.
        self.parameters_of_parts: list[dict[str, Any]] = []
        self.call: list[_Call | None] = [None]

    def forward(
        self, x: torch.Tensor, activation: Gate | None = None, norm: RMSNorm | None = None
    ) -> torch.Tensor:
        y: torch.Tensor = linear(
            autocast(x),
            self.weight,
            self._bias(),
            norm=norm,
            activation=activation,
            fast_accumulation=self.fast_accumulation,
            batch_invariant=self.batch_invariant,
        )
        return y

    def part(self, x: torch.Tensor | Projected, index: int) -> torch.Tensor:
        if isinstance(x, Projected):
            return x.y[..., slice(*self.spans[index])]
        call = self.call[0]
        if call is None or not call.can_share(x):
            y: torch.Tensor = self(x)
            return y[..., slice(*self.spans[index])].contiguous()
        stamp = call.stamp_of(x)
        if call.x is not x or call.stamp != stamp or index not in call.waiting:
            y = self(x)
            call.x, call.stamp = x, stamp
            call.waiting = {i: y[..., slice(*span)] for i, span in enumerate(self.spans)}
        return call.waiting.pop(index)

    def _bias(self) -> torch.Tensor | None:
        biases = [parameters["bias"] for parameters in self.parameters_of_parts]
        given = [bias for bias in biases if bias is not None]
        if not given:
            return None
        biases = [
            given[0].new_zeros(len(range(*span))) if bias is None else bias
            for bias, span in zip(biases, self.spans, strict=True)
        ]
        return torch.stack(biases, 1).flatten() if self.is_interleaved else torch.cat(biases)

    def extra_repr(self) -> str:
        return f"{self.weight}, in {len(self.spans)} parts"


class Rows(ReadOnlyWeight):
    """A part's weight."""

    def __init__(self, part: "Part") -> None:
        self._whole, self._span = part.joined.weight, part.joined.spans[part.index]
        self._dtype, self.shape = part.dtype, (part.out_features, part.in_features)
        self.device, self.format = self._whole.device, self._whole.format
        self.activations, self.group_size = self._whole.activations, self._whole.group_size

    def unpack(self) -> Quantized:
        return take_rows(self._whole.unpack(), torch.arange(*self._span))


class Part(FollowsCasts, torch.nn.Linear):
    """One of the projections."""

    joined: Joined

    def __init__(self, joined: Joined, index: int, bias: torch.nn.Parameter | None) -> None:
        torch.nn.Module.__init__(self)
        vars(self)["joined"] = joined  # not as a child, which every part would then save
        self.index, self.in_features = index, joined.weight.shape[1]
        self.out_features = len(range(*joined.spans[index]))
        self.register_parameter("bias", bias)
        joined.parameters_of_parts.append(self._parameters)

    @property
    def weight(self) -> Rows:  # type: ignore[override]
        return Rows(self)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.joined.part(x, self.index)


def _leaves_x_alone(module: Any) -> bool:
    """Whether the module that stands where a part was put passes x on unchanged."""
    is_known = type(module) is Part or is_from_peft(module)
    return is_known and not is_watched(module)


def intact_mlp(module: Any) -> Mlp | None:
    """What the module computes, unless a first layer or the activation has been replaced."""
    mlp: Mlp | None = module.__dict__.get("_mlp")
    children = module._modules
    if mlp is None or any(children.get(name) is not child for name, child in mlp.others.items()):
        return None
    if len(mlp.first) == 1:
        return mlp if type(children.get(mlp.first[0])) is Linear else None
    gate, up, joined = [children.get(name) for name in (*mlp.first, "gate_up_proj")]
    is_intact = type(gate) is Part and type(up) is Part and gate.index < up.index
    return mlp if is_intact and gate.joined is joined and up.joined is joined else None


def hidden(module: Any, mlp: Mlp, x: torch.Tensor, norm: RMSNorm | None = None) -> Any:
    """The input of an MLP's last layer, in one product."""
    if len(mlp.first) > 1:
        return module.gate_up_proj(x, module.gate_up_proj.gate, norm)
    first = module._modules[mlp.first[0]]
    if "_hf_hook" in first.__dict__:  # which would move x
        x = x.to(first.weight.device)
    return first._run(x, activation=mlp.activation, norm=norm)


def is_parent(module: torch.nn.Module) -> bool:
    """Whether it is of a `parent_class`, and nobody has replaced its model's forward since."""
    kind: Any = type(module)
    return hasattr(kind, "_joined_from") and kind._joined_from.forward is kind.forward.__wrapped__


@functools.cache
def parent_class(base: Any, names: tuple[str, ...]) -> type[torch.nn.Module]:
    """`base`, for a module whose children of these names are Joined, or that is an `Mlp`."""
    original = base.forward
    is_known = original.__module__.startswith("transformers.")

    class Parent(base):  # type: ignore[misc]
        _joined_from = base

        @functools.wraps(original)
        def forward(self, *args: Any, **kwargs: Any) -> Any:
            children, is_original = self._modules, base.forward is original
            mlp = intact_mlp(self) if is_original else None
            if mlp is not None and not any(
                is_watched(children[n]) for n in (*mlp.first, *mlp.others)
            ):
                (x,) = *args, *kwargs.values()
                return children[mlp.last](hidden(self, mlp, x))
            if isinstance(kwargs.get("hidden_states"), Projected):
                return base.forward(self, *args, **kwargs)
            try:
                for name in names:
                    joined = children[name]
                    if all(_leaves_x_alone(children[part]) for part in GROUPS[name]):
                        joined.call[0] = _Call(is_original and (is_known or bool(joined.gate)))
                return base.forward(self, *args, **kwargs)
            finally:
                for name in names:
                    children[name].call[0] = None

        def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *rest: Any) -> None:
            for name in names:
                _update_state(state, prefix, name, self._modules[name])
            base._load_from_state_dict(self, state, prefix, *rest)

    return in_place_of(Parent, parent_class, base, names)


def _update_state(state: dict[str, Any], prefix: str, name: str, joined: Joined) -> None:
    """A stored state may have the joined weights in a `linear`, one above another, and one bias
    beside them."""
    inner = f"{prefix}{name}.linear."
    for key in [key for key in state if key.startswith(inner)]:
        t = state.pop(key)
        if joined.is_interleaved and t.shape[:1] == joined.weight.shape[:1]:
            t = alternated(t.movedim(0, -1)).movedim(-1, 0)
        state[f"{prefix}{name}.{key.removeprefix(inner)}"] = t
    if (bias := state.pop(f"{prefix}{name}.bias", None)) is not None:
        for part, span in zip(GROUPS[name], joined.spans, strict=True):
            state[f"{prefix}{part}.bias"] = bias[slice(*span)].clone()
