"""Which of a checkpoint's matrices are quantized, and why the others are not."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from importlib.util import find_spec

from .._formats import Format
from .._words import matches
from . import layers
from .layers import Architecture, Matrix
from .reading import Checkpoint


def stored_multiple(format: Format) -> int:
    """What K must be a multiple of in a checkpoint, where no group may be short."""
    return format.group_size or format.depth_multiple


class Choice:
    """`format` is the one of `formats` that makes the smallest checkpoint."""

    def __init__(
        self, source: Checkpoint, formats: Sequence[Format], ignore: Sequence[str], outputs: bool
    ) -> None:
        self.source, self.architecture = source, _architecture(source)
        self.chosen: dict[str, Matrix] = dict(self.architecture.matrices)
        self.kept: dict[str, str] = {}  # with the reason
        self._experts: dict[str | None, list[str]] = defaultdict(list)
        for name, matrix in self.chosen.items():
            if matrix.kept is None:
                self._experts[matrix.experts].append(name)
        self._experts.pop(None, None)

        for pattern in ignore:
            self._ignore(pattern)
        self.format = min(formats, key=self._bits)
        multiple = stored_multiple(self.format)
        for name, matrix in [*self.chosen.items()]:
            if matrix.kept and matrix.projections:
                self.keep([name], matrix.kept)
            elif matrix.kept and not (outputs and matrix.kept == layers.OUTPUT):
                self._drop([name], matrix.kept)
            elif (k := self._depth(name)) % multiple:
                self.keep([name], f"K = {k} is not a multiple of {multiple}")
        self.check_any()
        if outputs and not self.outputs():
            raise ValueError(
                "--output-layers is given, but the model has none that can be quantized: one that "
                "is tied to the embedding stays plain"
            )

    def outputs(self) -> list[str]:
        return [name for name, matrix in self.chosen.items() if matrix.kept == layers.OUTPUT]

    def keep(self, names: Iterable[str], why: str) -> None:
        """Leaves matrices plain. Engines hold a layer's experts in one format, so all of them."""
        names = list(names)
        self._drop(names, why)
        for experts in {self.architecture.matrices[name].experts for name in names}:
            self._drop(self._experts.pop(experts, ()), f"it goes with {names[0]}: {why}")

    def check_any(self) -> None:
        if not self.chosen:
            first = "".join(f"; {name}: {why}" for name, why in [*self.kept.items()][:1])
            raise ValueError(f"{self.source._path} has no linear layer to quantize{first}")

    def fusable(self) -> list[list[str]]:
        """Sets of chosen layers that an engine may join: those of one module that have one K.

        vLLM finds some by their stored names, and others in Transformers' modules."""
        sets: dict[tuple[bool, str, int], list[str]] = {}
        leaders: dict[str, str] = {}

        def leader(name: str) -> str:
            while name in leaders:
                name = leaders[name]
            return name

        for name, matrix in self.chosen.items():
            if matrix.projections or matrix.kept:
                continue
            names = {True: name.removesuffix(".weight")}
            if not matrix.is_merged:  # else its module holds all the experts
                names[False] = matrix.module
            for is_stored, layer in names.items():
                parent, _, own = layer.rpartition(".")
                if not own.isdigit():  # the layers of a sequence feed one another
                    sets.setdefault((is_stored, parent, self._depth(name)), []).append(name)
        for first, *others in sets.values():
            leaders |= {leader(n): leader(first) for n in others if leader(n) != leader(first)}
        groups = defaultdict(list)
        for name in self.chosen:
            groups[leader(name)].append(name)
        return [names for names in groups.values() if len(names) > 1]

    def _bits(self, format: Format) -> float:
        """Of the layers that could be quantized, with 16 bits for a scale or a plain weight."""
        multiple = stored_multiple(format)
        return sum(
            math.prod(self.source._entries[name].shape)
            * (16 if self._depth(name) % multiple else format.element_bits + 16 / multiple)
            for name, matrix in self.chosen.items()
            if not matrix.kept
        )

    def _depth(self, name: str) -> int:
        is_transposed = self.architecture.matrices[name].is_transposed
        return self.source._entries[name].shape[-2 if is_transposed else -1]

    def _ignore(self, pattern: str) -> None:
        matrices = self.architecture.matrices
        found = {name for name in self.source if matches(name, pattern)}
        found |= {name for name, m in matrices.items() if matches(m.module, pattern)}
        if not found:
            raise ValueError(f"--ignore is {pattern!r}, which matches no tensor's name")
        self._drop([name for name in matrices if name in found], "--ignore")
        # vLLM takes the first expert's format for that of all.
        kinds = {_without_expert(name) for name in found}
        others = [name for name in self.chosen if _without_expert(name) in kinds]
        self._drop(others, "--ignore names one of its layer's experts")

    def _drop(self, names: Iterable[str], why: str) -> None:
        for name in names:
            if self.chosen.pop(name, None):
                self.kept[name] = why


def _without_expert(name: str) -> str:
    return re.sub(r"\bexperts\.\d+\.", "experts.*.", name)


def _architecture(source: Checkpoint) -> Architecture:
    if "model_type" in source._config and find_spec("transformers"):
        from .architecture import from_model

        if found := from_model(source):
            return found
    return layers.from_names(source)
