"""How stored tensors make one of a model's: packed if only their rows move, or else plain."""

import copy
import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from .._checkpoint import Checkpoint
from .._formats import Scaling, find_format
from .._quantized import Quantized, concat, quantize, stack
from .._words import naming
from ..nn._plan import Layer
from ._rows import alternated, keeps_tiles, take_rows

Tensors = Callable[[str], torch.Tensor]
# For each matrix of a weight, the stored matrices that it joins, and which of their rows it takes.
_Plan = list[tuple[list[str], torch.Tensor | None]]
_PROBE_WIDTH = 3


class Source:
    def __init__(self, checkpoint: Checkpoint, names: Sequence[str]) -> None:
        self.checkpoint, self.names = checkpoint, list(names)
        self.entries = {name: checkpoint._entries[name] for name in names}
        self.formats = {entry.format for entry in self.entries.values()}
        self.is_plain = self.formats == {None}
        self._plan: _Plan = []

    def convert(self, tensors: Tensors, layer: Layer | None) -> torch.Tensor:
        """The weight as the module holds it."""
        raise NotImplementedError

    def dequantize(
        self, layer: Layer | None, dtype: torch.dtype, device: torch.device
    ) -> torch.Tensor:
        def values(name: str) -> torch.Tensor:
            stored = self.checkpoint[name].to(device)
            return (stored.dequantize() if isinstance(stored, Quantized) else stored).to(dtype)

        return self.convert(values, layer).contiguous()

    def plan(self, layer: Layer, shape: tuple[int, ...], format: str) -> bool:
        """Whether `read` can give it. Converting the rows' numbers tells where each goes."""
        shapes = [entry.shape for entry in self.entries.values()]
        if any(len(stored) != 2 or stored[1] != shape[-1] for stored in shapes):
            return False
        heights = [stored[0] for stored in shapes]
        starts = torch.tensor([0, *itertools.accumulate(heights)], device="cpu")
        numbers = torch.arange(int(starts[-1]) * _PROBE_WIDTH, device="cpu").view(-1, _PROBE_WIDTH)
        probes = dict(zip(self.names, numbers.split(heights), strict=True))
        try:
            moved = self.convert(probes.__getitem__, layer)
        except (RuntimeError, ValueError, IndexError):  # it needs the whole of each row
            return False
        moved = moved.mT if layer.is_transposed else moved
        if moved.shape != (*shape[:-1], _PROBE_WIDTH) or moved.is_floating_point():
            return False
        rows = moved[..., 0] // _PROBE_WIDTH
        if not torch.equal(moved, numbers[rows]):
            return False
        height, self._plan = find_format(format).cut_multiples[0], []
        for wanted in rows.view(-1, shape[-2]):
            owners = torch.searchsorted(starts, wanted, right=True) - 1
            used = list(dict.fromkeys(owners.unique_consecutive().tolist()))
            if any(heights[index] % height for index in used[:-1]):
                return False
            joined = torch.cat([numbers[starts[i] : starts[i + 1], 0] for i in used])
            joined, taken = joined // _PROBE_WIDTH, None
            if not torch.equal(joined, wanted):
                known, order = joined.sort()
                taken = order[torch.searchsorted(known, wanted)]
                if not keeps_tiles(taken, height):
                    return False
            self._plan.append(([self.names[index] for index in used], taken))
        return True

    def read(
        self, layer: Layer, shape: tuple[int, ...], format: str, device: torch.device
    ) -> Quantized:
        """What is stored plain is quantized to `format`."""

        def matrix(name: str) -> Quantized:
            stored = self.checkpoint[name].to(device)
            return stored if isinstance(stored, Quantized) else quantize(stored, format)

        matrices = []
        for names, rows in self._plan:
            q = concat(map(matrix, names)) if names[1:] else matrix(names[0])
            matrices.append(q if rows is None else take_rows(q, rows))
        return stack(matrices) if len(shape) == 3 else matrices[0]


class Direct(Source):
    """One stored tensor. A quantized one is [..., N, K] unless its shape says otherwise."""

    def __init__(self, checkpoint: Checkpoint, name: str, shape: Sequence[int]) -> None:
        super().__init__(checkpoint, [name])
        self.shape = stored = self.entries[name].shape
        # Whether the module holds its transpose. None leaves that to the kind of module.
        self.is_turned: bool | None = False if self.is_plain else None
        if not self.is_plain and len(stored) == 3 and stored[1] != stored[2]:
            self.is_turned = tuple(shape) == _turned(stored)

    def _turns(self, layer: Layer | None) -> bool:
        if self.is_turned is not None:
            return self.is_turned
        return layer is not None and layer.is_transposed

    def convert(self, tensors: Tensors, layer: Layer | None) -> torch.Tensor:
        tensor = tensors(self.names[0])
        return tensor.mT if self._turns(layer) else tensor

    def plan(self, layer: Layer, shape: tuple[int, ...], format: str) -> bool:
        if self._turns(layer) == layer.is_transposed:
            return self.shape == shape
        # Only a scale that covers as many rows as columns survives transposing.
        is_square = find_format(format).scaling in (Scaling.TENSOR, Scaling.TILE)
        return _turned(self.shape) == shape and (self.is_plain or is_square)

    def read(
        self, layer: Layer, shape: tuple[int, ...], format: str, device: torch.device
    ) -> Quantized:
        q = self.checkpoint[self.names[0]].to(device)
        if not isinstance(q, Quantized):
            return layer.quantized(q, format)
        if self._turns(layer) == layer.is_transposed:
            return q
        tensors = {
            name: t.mT.contiguous() if t.dim() > 1 else t for name, t in q._tensors().items()
        }
        return Quantized._from_tensors(q.format, tensors)


class Converted(Source):
    """One of the results, `target`, of a rule of Transformers that it files under `key`."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        patterns: Mapping[str, str],
        rule: Any,
        model: Any,
        key: str,
        target: str,
    ) -> None:
        super().__init__(checkpoint, list(patterns))
        self._patterns, self._rule, self._model = patterns, rule, model
        self._key, self._target = key, target

    def _results(self, tensors: Tensors) -> dict[str, Any]:
        rule = copy.deepcopy(self._rule)
        for name, pattern in self._patterns.items():
            rule.add_tensor(self._key, name, pattern, functools.partial(tensors, name))
        return dict(rule.convert(self._key, model=self._model, config=self._model.config))

    def targets(self) -> list[str]:
        patterns = self._rule.target_patterns
        if len(patterns) == 1 and "*" not in patterns[0]:
            return [self._key]
        with naming(self.names[0]):
            shapes = {name: entry.shape for name, entry in self.entries.items()}
            return list(self._results(lambda name: torch.empty(shapes[name], device="meta")))

    def convert(self, tensors: Tensors, layer: Layer | None) -> torch.Tensor:
        try:
            result = self._results(tensors)[self._target]
        except RuntimeError as error:
            raise ValueError(f"{self.names[0]} and its fellows do not fit: {error}") from None
        tensor: torch.Tensor = result[0] if isinstance(result, list) else result
        return tensor


class OneByOne(Source):
    """A stack, stored as a matrix or bias for each expert and projection."""

    def __init__(
        self, checkpoint: Checkpoint, places: Mapping[str, tuple[int, str]], key: str, module: Any
    ) -> None:
        super().__init__(checkpoint, list(places))
        self._names = {place: name for name, place in places.items()}
        self._roles = sorted({role for _, role in self._names})  # gate comes before up
        self._count = len(getattr(module, key.rpartition(".")[2]))
        self._alternates = len(self._roles) == 2 and not getattr(module, "is_concatenated", True)
        if sorted(places.values()) != [*itertools.product(range(self._count), self._roles)]:
            raise ValueError(
                f"{key} needs {self._count} experts, but the checkpoint has "
                f"{len(places) / len(self._roles):g}, such as {self.names[0]}"
            )

    def convert(self, tensors: Tensors, layer: Layer | None) -> torch.Tensor:
        experts = [
            torch.cat([tensors(self._names[expert, role]) for role in self._roles])
            for expert in range(self._count)
        ]
        whole = torch.stack(experts)
        if self._alternates:
            whole = alternated(whole.transpose(1, -1)).transpose(1, -1)
        return whole.mT if layer and layer.is_transposed and whole.dim() == 3 else whole


def _turned(shape: Sequence[int]) -> tuple[int, ...]:
    return (*shape[:-2], shape[-1], shape[-2])
