"""The one rule: a weight runs packed where it can, and otherwise plain."""

import math
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import torch
from torch.nn.utils.parametrize import is_parametrized

from .._formats import find_activations, find_format
from .._quantized import Quantized, quantize
from .._recipes import best_rounding, chosen_rounding
from .._views import RESULT_TYPES
from .._words import listing, matches, naming
from ._modules import acts_as_linear, adapters, become, is_patched, rewritten_layers
from ._stand_in import Linear


class Options:
    def __init__(
        self,
        format: str | None,
        activations: str | None,
        skip: Sequence[str],
        fast_accumulation: bool,
        batch_invariant: bool,
        rounding: str | None,
    ) -> None:
        self.format = None if format is None else find_format(format).name
        if format is None and rounding is not None:
            raise ValueError(
                f"rounding is {rounding!r}, but applies only to weights that are not quantized "
                "yet: give a format for them, or leave it out"
            )
        self.rounding = None if format is None else chosen_rounding(find_format(format), rounding)
        self.activations = None if activations is None else find_activations(activations).name
        self.skip = skip.replace(",", " ").split() if isinstance(skip, str) else [*(skip or ())]
        if not all(isinstance(pattern, str) for pattern in self.skip):
            raise TypeError(f"skip is {skip!r}, but must be a list of modules' names")
        self.fast_accumulation = bool(fast_accumulation)
        self.batch_invariant = bool(batch_invariant)

    def _quantized(self, weight: torch.Tensor, format: str) -> Quantized:
        """`format` is another than ours where a plain weight joins stored ones."""
        rounding = self.rounding if format == self.format else best_rounding(find_format(format))
        return quantize(weight.detach(), format, rounding=rounding)


@dataclass
class Layer:
    """A module that multiplies by its weights."""

    module: torch.nn.Module
    shapes: dict[str, tuple[int, ...]]  # each weight's shape, as [..., N, K]
    is_transposed: bool  # whether the module holds them as [..., K, N]
    can_be_packed: bool

    @classmethod
    def of(
        cls, module: torch.nn.Module, names: Iterable[str], is_transposed: bool, is_usual: bool
    ) -> "Layer | None":
        """None if a weight is empty."""
        weights = {name: getattr(module, name) for name in names}
        if not all(w.numel() for w in weights.values()):
            return None
        shapes = {name: tuple((w.mT if is_transposed else w).shape) for name, w in weights.items()}
        # A subclass of Parameter may be a shard, or another library's codes.
        is_usual &= all(type(w) is torch.nn.Parameter for w in weights.values())
        return cls(module, shapes, is_transposed, is_usual and not is_patched(module))

    def quantized(self, weight: torch.Tensor, format: str, options: Options) -> Quantized:
        """Quantizes a weight that is laid out as the module holds it."""
        return options._quantized(weight.mT if self.is_transposed else weight, format)

    def pack(self, weights: Mapping[str, Quantized], options: Options) -> None:
        linear = Linear(
            weights["weight"],
            getattr(self.module, "bias", None),
            activations=options.activations,
            fast_accumulation=options.fast_accumulation,
            batch_invariant=options.batch_invariant,
        )
        linear.dtype = self.module.weight.dtype  # type: ignore[assignment]
        become(self.module, linear)


class Plan:
    """`formats` has the format of each weight that will be packed. `unfit` has the layers that
    should be packed but cannot."""

    def __init__(self, model: torch.nn.Module, options: Options) -> None:
        self.options = options
        self.layers: dict[str, Layer] = {}
        self.formats: dict[str, str] = {}
        self.unfit: set[str] = set()
        modules = dict(model.named_modules())
        for pattern in options.skip:
            if not any(matches(name, pattern) for name in modules):
                raise ValueError(f"skip has {pattern!r}, but no module of the model has that name")
        uses = Counter(id(p) for m in modules.values() for p in m._parameters.values())
        rewritten = rewritten_layers({type(module) for module in modules.values()})
        trained = adapters(model)
        # torch's attention multiplies by out_proj's weight itself.
        uncalled = {
            m.out_proj for m in modules.values() if isinstance(m, torch.nn.MultiheadAttention)
        }
        for name, module in modules.items():
            with naming(name):
                if module in trained or (layer := self._recognize(module)) is None:
                    continue
            self.layers[name] = layer
            weights = [w for own, w in module._parameters.items() if own in layer.shapes]
            is_tied = any(uses[id(w)] > 1 for w in weights)
            if is_tied or self._is_skipped(name) or not self._is_wanted(name, layer):
                continue
            is_misused = module in uncalled or name.rpartition(".")[2] in rewritten
            if is_misused or not layer.can_be_packed or not self._add(name, layer):
                self.unfit.add(name)

    def check_any(self) -> None:
        if not self.formats:
            unfit = f": {listing(self.unfit)} cannot be packed" if self.unfit else ""
            raise ValueError(
                f"the model has no layer that can be quantized to {self.options.format}{unfit}"
            )

    def check_weights(self) -> None:
        """Before any layer is packed, so that a refusal leaves the model as it was."""
        self.check_any()
        for key in self.formats:
            name, _, weight = key.rpartition(".")
            tensor = getattr(self.layers[name].module, weight)
            is_present = tensor.is_cpu or tensor.is_cuda
            if not is_present or not all(bound.isfinite() for bound in tensor.detach().aminmax()):
                raise ValueError(f"{key.lstrip('.')} must be finite, and on the CPU or a GPU")

    def pack(self, read: Callable[[str, Layer], Quantized | None] = lambda *_: None) -> None:
        """A weight that `read` does not give is quantized from the module's own."""
        if self.unfit:
            warnings.warn(
                f"{len(self.unfit)} layers cannot be packed, and run on plain weights: "
                + listing(self.unfit),
                stacklevel=3,
            )
        for name, layer in self.layers.items():
            keys = {weight: f"{name}.{weight}" for weight in layer.shapes}
            if not self.formats.keys() >= set(keys.values()):
                continue
            with naming(name):
                weights = {
                    weight: layer.quantized(
                        getattr(layer.module, weight), self.formats[key], self.options
                    )
                    if (stored := read(key, layer)) is None
                    else stored
                    for weight, key in keys.items()
                }
                layer.pack(weights, self.options)

    def _recognize(self, module: torch.nn.Module) -> Layer | None:
        if not isinstance(module, torch.nn.Linear):
            return None
        if isinstance(module._parameters.get("weight"), torch.nn.UninitializedParameter):
            raise ValueError("it is lazy, and has no weight yet: call the model once first")
        if "weight" in module._parameters:
            return Layer.of(module, ["weight"], False, acts_as_linear(module))
        # Pruning and parametrizations compute the weight at each call.
        is_computed = torch.is_tensor(vars(module).get("weight")) or is_parametrized(module)
        shapes: dict[str, tuple[int, ...]] = {"weight": (module.out_features, module.in_features)}
        return Layer(module, shapes, False, can_be_packed=False) if is_computed else None

    def _is_skipped(self, name: str) -> bool:
        return any(matches(name, pattern) for pattern in self.options.skip)

    def _is_wanted(self, name: str, layer: Layer) -> bool:
        return True

    def _add(self, name: str, layer: Layer) -> bool:
        if (format := self._format_for(layer, "weight")) is not None:
            self.formats[f"{name}.weight"] = format
        return format is not None

    def _format_for(self, layer: Layer, weight: str) -> str | None:
        """The format to quantize a plain weight to, if it suits the weight."""
        format, activations = self.options.format, self.options.activations
        if format is None or getattr(layer.module, weight).dtype not in RESULT_TYPES:
            return None
        block = find_format(format).depth_multiple
        if activations is not None:
            block = math.lcm(block, find_activations(activations).depth_multiple)
        return None if layer.shapes[weight][-1] % block else format
