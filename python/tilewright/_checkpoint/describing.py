"""The quantization_config that makes Transformers and vLLM read our checkpoint rightly, or stop."""

import re
from collections.abc import Iterable, Iterator

from .._formats import Format, Scaling
from .choosing import Choice
from .fields import Json
from .schemes import COMPRESSED, COMPRESSED_INT8, Compressed

# vLLM has no method for FP8 experts with 16-bit activations. These need no calibration.
_EXPERT_ACTIVATIONS: dict[str, Json] = {
    "fp8": {"strategy": "tensor"},
    "fp8_row": {"strategy": "token"},
    "fp8_block": {"strategy": "group", "group_size": 128},
}
_NOT_FOR_TRANSFORMERS = "not_for_transformers"


def group(
    format: Format, targets: list[str], has_zero_points: bool = False, has_order: bool = False
) -> Json:
    is_integer = format.name not in COMPRESSED
    int4 = Compressed(
        "pack-quantized", 4, "group" if format.block else "channel", format.group_size
    )
    integers = int4 if format.scaling == Scaling.GROUP else COMPRESSED_INT8
    weights = (integers if is_integer else COMPRESSED[format.name])._asdict()
    stored = weights.pop("format")
    weights["type"] = "int" if is_integer else "float"
    weights |= {"symmetric": not has_zero_points, "dynamic": False}
    if has_order:
        weights["actorder"] = "group"
    if format.scaling == Scaling.BLOCK:
        is_mx = format.scale_type == "ue8m0"
        weights["scale_dtype"] = "torch.uint8" if is_mx else "torch.float8_e4m3fn"
    return {"targets": targets, "weights": weights, "input_activations": None, "format": stored}


def section(groups: list[Json], ignored: Iterable[str], stop: str | None) -> Json:
    """Transformers' own loader raises an error that quotes `stop`, if there is one."""
    named = {f"group_{index}": group for index, group in enumerate(groups)}
    if stop:
        # Transformers rejects a group with an unknown key, and quotes the key. vLLM and our
        # loader pass over a group that has no targets.
        named[_NOT_FOR_TRANSFORMERS] = {"targets": [], stop: True}
    format, *others = {group["format"] for group in groups}
    return {
        "quant_method": "compressed-tensors",
        "format": "mixed-precision" if others else format,
        "quantization_status": "compressed",
        # The release of compressed-tensors in which its conventions for MXFP4 changed.
        "version": "0.14.0",
        "config_groups": named,
        "ignore": list(dict.fromkeys(ignored)),
        # Release 0.1's configs lack this key, which is how --overwrite knows that release's files.
        "kv_cache_scheme": None,
    }


def describe(choice: Choice, format: Format) -> tuple[Json, list[str]]:
    """The config's section, and notes for the user."""
    # vLLM's output layers are not of the class Linear.
    heads = [rf"re:(.*\.)?{re.escape(name.removesuffix('.weight'))}$" for name in choice.outputs()]
    groups = [group(format, ["Linear", *heads])]
    if format.name in _EXPERT_ACTIVATIONS and any(m.experts for m in choice.chosen.values()):
        inputs = {"num_bits": 8, "type": "float", "symmetric": True, "dynamic": True}
        experts = group(format, [r"re:.*\.experts\.\d+\."])
        groups.append(experts | {"input_activations": inputs | _EXPERT_ACTIVATIONS[format.name]})

    notes, stop = [], None
    if choice.architecture.linear_modules is None and "model_type" in choice.source._config:
        notes.append("Transformers is absent or cannot build this model, so stored names decided")
    if fault := _transformers_fault(choice, format):
        stop = f"Transformers {fault}: load this checkpoint with tilewright.transformers.load"
        notes.append(f"{stop}. Its config makes Transformers' own loader stop and say so")
    return section(groups, _ignored(choice), stop), notes


def _transformers_fault(choice: Choice, format: Format) -> str | None:
    """What Transformers 5.27 would get wrong without an error."""
    chosen = choice.chosen.values()
    kept = [choice.architecture.matrices[name] for name in choice.kept]
    faults = (*(m.quantized_fault for m in chosen), *(m.plain_fault for m in kept))
    if any(faults):
        return next(filter(None, faults))
    if any(matrix.is_transposed and not matrix.projections for matrix in chosen):
        return "would leave quantized Conv1D layers random"
    if format.name in ("nvfp4", "mxfp8") and any(matrix.is_merged for matrix in chosen):
        return f"would misread the scales of {format.name} experts, unlike mxfp4 or fp8_row"
    if format.element_bits < 8 and any(
        matrix.is_merged and not matrix.projections for matrix in kept
    ):
        return f"would drop plain experts from a checkpoint in {format.name}"
    return None


def _ignored(choice: Choice) -> Iterator[str]:
    """Whatever the target `Linear` could match but is plain, under each name that it goes by."""
    matrices, linear_modules, prefix = choice.architecture
    quantized = {matrix.module for matrix in choice.chosen.values()}
    quantized |= {layer for name, m in choice.chosen.items() for layer in m.layers(name)}
    plain = [
        name.removesuffix(".weight")
        for name, entry in choice.source._entries.items()
        if len(entry.shape) == 2 and name.endswith(".weight") and name not in choice.chosen
    ]
    modules = [name for name in linear_modules or () if name not in quantized]
    # The base model alone can load the checkpoint too, under shorter names.
    quantized |= {name.removeprefix(prefix) for name in quantized}
    names = (*plain, *modules, *(name.removeprefix(prefix) for name in modules), "lm_head")
    yield from (name for name in names if name not in quantized)

    patterns = _Patterns(quantized)
    for name in choice.kept:
        if matrices[name].experts:
            # vLLM asks for each projection of expert 0, under names of its own.
            yield from patterns.for_experts(name)
        elif linear_modules is None:
            yield from patterns.for_layer(name.removesuffix(".weight"))
    if linear_modules is None:
        # A tied output layer has no tensor to name it, but it lies outside the numbered layers.
        ends = {name.rpartition(".")[2] for name in quantized if not _NUMBER.search(f".{name}.")}
        others = "".join(rf"|(.*\.)?{re.escape(end)}$" for end in sorted(ends))
        yield rf"re:(?!(.*\.)?\d+(\.|$){others})"


_NUMBER = re.compile(r"([^.]*\.)\d+\.")


class _Patterns:
    """Patterns that outlast the renaming of a layer's prefix, and that spare quantized layers."""

    def __init__(self, quantized: set[str]) -> None:
        self._quantized = "\n".join(quantized)
        self._is_safe: dict[str, bool] = {}

    def for_layer(self, name: str) -> list[str]:
        if not (found := _NUMBER.search(name)):
            return []
        return self._widest(name, found, re.escape(name[found.end() :]) + "$")

    def for_experts(self, name: str) -> list[str]:
        found = _NUMBER.search(name)
        return self._widest(name, found, r"(.*\.)?experts\b") if found else []

    def _widest(self, name: str, number: re.Match[str], end: str) -> list[str]:
        starts = rf".*{re.escape(number[1])}\d+\.", f".*{re.escape(number[0])}"
        for start in (*starts, re.escape(name[: number.end()])):
            pattern = start + end
            if pattern not in self._is_safe:
                self._is_safe[pattern] = not re.search(f"(?m)^{pattern}", self._quantized)
            if self._is_safe[pattern]:
                return [f"re:{pattern}"]
        return []
