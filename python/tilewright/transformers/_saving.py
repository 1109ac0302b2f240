"""What `save_pretrained` writes: a compressed-tensors checkpoint, with each weight as it runs."""

import copy
import warnings
from collections import defaultdict
from typing import Any

import torch
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import (
    Concatenate,
    MergeModulelist,
    PrefixChange,
    WeightRenaming,
    revert_weight_conversion,
)
from transformers.modeling_utils import remove_tied_weights_from_state_dict

from .._checkpoint import describing, int4
from .._checkpoint.choosing import stored_multiple
from .._checkpoint.fields import Json
from .._checkpoint.placing import Renaming, weight_names
from .._checkpoint.quantizing import check_writable, compressed_tensors
from .._checkpoint.selecting import keeps_tiles, take_rows
from .._formats import Scaling
from .._module import PackedModule
from .._quantized import Quantized
from .._words import listing
from ..nn._stand_in import Linear
from ._experts import Experts
from ._joined import Joined, Part

Tensors = dict[str, torch.Tensor]
_ADVICE = "load it with tilewright.transformers.load, or write one with `tilewright quantize`"


class Saving:
    """`tensors` has the checkpoint's tensors, and `section` its quantization_config."""

    def __init__(self, model: Any, conversions: list[Any]) -> None:
        """`conversions` are the rules that Transformers would undo."""
        self._model = model
        self._renamings = [rule for rule in conversions if isinstance(rule, WeightRenaming)]
        self._plain = _plain_state(model)
        self._quantized: dict[str, Quantized] = {}  # by stored name
        self._unfit: set[str] = set()
        self._is_usual = True  # whether it has only Linear layers, under the model's names
        modules = dict(model.named_modules())
        linear = {name: m for name, m in modules.items() if isinstance(m, Linear | Part)}
        experts = {name: m for name, m in modules.items() if isinstance(m, Experts)}
        for name, module in modules.items():
            is_known = isinstance(module, Linear | Joined) or (
                isinstance(module, Experts) and module.stack_shapes
            )
            if isinstance(module, PackedModule) and not is_known:
                raise ValueError(
                    f"{name} was added by hand or unpickled from release 0.1, and has no place in "
                    "a checkpoint: save state_dict() instead"
                )
        keys = [f"{name}.weight" for name in linear]
        keys += [f"{name}.{w}" for name, m in experts.items() for w in m.stack_shapes]
        state = dict.fromkeys([*keys, *self._plain], True)
        self._rename = Renaming(model, state, get_model_conversion_mapping(model))
        for name, module in linear.items():
            self._add_linear(f"{name}.weight", module)
        for name, mixture in experts.items():
            self._add_experts(name, mixture)
        if self._unfit:
            warnings.warn(
                f"these have no quantized form in a checkpoint, and are saved dequantized: "
                f"{listing(self._unfit)}",
                stacklevel=2,
            )
        self.tensors = self._revert(self._plain, conversions)
        self._is_usual &= self.tensors.keys() == self._plain.keys()
        self._is_usual &= not any(map(weight_names, modules.values()))
        integers = {n: q for n, q in self._quantized.items() if q._format.scaling == Scaling.GROUP}
        self._quantized |= int4.as_one_scheme(integers)
        for name, q in self._quantized.items():
            stem, tensors = name.removesuffix("weight"), compressed_tensors(q, model.dtype)
            self.tensors |= {stem + end: t.clone() for end, t in tensors.items()}
        others = [n for n, m in modules.items() if isinstance(m, torch.nn.Linear)]
        others = [name for name in others if f"{name}.weight" not in self._quantized]
        self.section = self._describe(others) if self._quantized else None

    def _revert(self, tensors: Tensors, conversions: list[Any]) -> Tensors:
        model = copy.copy(self._model)
        model._weight_conversions = conversions
        return dict(revert_weight_conversion(model, tensors))

    def _stored_name(self, key: str) -> str:
        return next(iter(self._revert({key: torch.empty(0)}, self._renamings)))

    def _add_linear(self, key: str, module: Any) -> None:
        q, name = module.weight.unpack().to("cpu"), self._stored_name(key)
        is_transposed = hasattr(module, "nf")  # it was a Conv1D
        if (matrix := _storable(q)) is not None and self._rename(name) == (key, None):
            self._quantized[name] = matrix
            self._is_usual &= name == key and not is_transposed
        else:
            self._add_plain(key, q, is_transposed, module.dtype)

    def _add_experts(self, name: str, module: Experts) -> None:
        self._is_usual = False
        weights, biases = module.unpack()
        for end in ("gate_up_bias", "down_bias"):
            self._plain.pop(f"{name}.{end}", None)
        self._plain |= {f"{name}.{end}": bias for end, bias in biases.items()}
        stem = self._stored_name(f"{name}.0.down_proj.weight").rpartition(".0.")[0]
        for end, stack in weights.items():
            key, stack, matrices = f"{name}.{end}", stack.to("cpu"), {}
            for role, rows in _roles(end, stack, module).items():
                for expert, q in enumerate(take_rows(stack, rows)._matrices()):
                    matrices[f"{stem}.{expert}.{role}.weight"] = _storable(q)
            storable = {name: q for name, q in matrices.items() if q is not None}
            if len(storable) == len(matrices) and self._only_stacks(next(iter(matrices)), module):
                self._quantized |= storable
            else:
                self._add_plain(key, stack, module.was_transposed, module.dtype)

    def _only_stacks(self, name: str, module: Experts) -> bool:
        """Whether loading does nothing else to an expert's matrix of this name."""
        if (pattern := self._rename(name)[1]) is None:
            return True
        steps = {type(op) for op in self._rename.rule(pattern).operations}
        return steps <= {MergeModulelist, Concatenate} and not module.was_transposed

    def _add_plain(self, key: str, q: Quantized, is_transposed: bool, dtype: torch.dtype) -> None:
        values = q.dequantize().to(dtype)
        self._plain[key] = values.mT.contiguous() if is_transposed else values
        if q._format.scaling != Scaling.NONE:
            self._unfit.add(key)

    def _describe(self, plain_layers: list[str]) -> Json:
        """Where another loader could misread the checkpoint, its config makes that one stop."""
        layers, scales = defaultdict(list), defaultdict(set)
        for name, q in self._quantized.items():
            kind = q._format, q.zero_points is not None, q.column_order is not None
            layers[kind].append(layer := name.removesuffix(".weight"))
            if q.format == "nvfp4" or q._format.scaling == Scaling.TENSOR:
                scale = q.global_scale if q.format == "nvfp4" else q.global_scale * q.scales
                scales[layer.rpartition(".")[0], q.shape[-1]].add(float(scale))
        is_usual = self._is_usual and len(layers) == 1
        is_usual &= all(
            q.input_scale is None and q.shape[-1] % stored_multiple(q._format) == 0
            for q in self._quantized.values()
        )
        groups = [
            describing.group(format, ["Linear"] if len(layers) == 1 else names, *extras)
            for (format, *extras), names in layers.items()
        ]
        # The base model alone can load the checkpoint too, under shorter names.
        short = [name.removeprefix(f"{self._model.base_model_prefix}.") for name in plain_layers]
        stop = None if is_usual else f"Transformers could misread this checkpoint: {_ADVICE}"
        section = describing.section(groups, [*plain_layers, *short], stop)
        if not is_usual or any(len(found) > 1 for found in scales.values()):
            # vLLM keeps one scale for the layers that it fuses. Only it reads this as a number.
            reason = f"vLLM could misread this checkpoint: {_ADVICE}"
            section["sparsity_config"] = {"format": "dense", "global_sparsity": reason}
        return section


def conversions_to_undo(model: Any) -> list[Any]:
    if (used := getattr(model, "_weight_conversions", None)) is not None:
        return list(used)
    rules = get_model_conversion_mapping(model, add_legacy=False)
    return [rule for rule in rules if not isinstance(rule, PrefixChange)]


def _plain_state(model: Any) -> Tensors:
    """The tensors to save that are not packed. `state_dict` would unpack all the others."""
    persistent = {
        f"{name}.{own}".removeprefix("."): t
        for name, module in model.named_modules(remove_duplicate=False)
        for own, t in (*module._parameters.items(), *module._buffers.items())
        if t is not None and own not in module._non_persistent_buffers_set
    }
    unsaved = model._keys_to_ignore_on_save or ()
    state = {key: t.detach() for key, t in persistent.items() if key not in unsaved}
    return remove_tied_weights_from_state_dict(state, model)


def _roles(name: str, stack: Quantized, module: Experts) -> dict[str, torch.Tensor]:
    """The rows of each matrix that an expert is stored as."""
    rows = torch.arange(stack.shape[1], device="cpu")
    if name != "gate_up_proj":
        return {name: rows}
    is_concatenated = getattr(module.original, "is_concatenated", True)
    gate, up = rows.chunk(2) if is_concatenated else (rows[0::2], rows[1::2])
    if all(keeps_tiles(half, stack._format.cut_multiples[0]) for half in (gate, up)):
        return {"gate_proj": gate, "up_proj": up}
    return {name: rows}


def _storable(q: Quantized) -> Quantized | None:
    """The same values under one global scale, if they have only one."""
    if q._format.scaling == Scaling.NONE:
        return None
    check_writable(q._format)
    tensors = q._tensors()
    for name in tensors.keys() - {"codes", "scales", "zero_points", "column_order"}:
        if len(values := tensors[name].unique()) > 1:
            return None
        tensors[name] = values[0]
    if q._format.scaling != Scaling.TENSOR and q.format != "nvfp4" and tensors["global_scale"] != 1:
        return None
    return Quantized._from_tensors(q._format.name, tensors)
