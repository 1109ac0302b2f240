"""How stored tensors make one of a model's: packed if only their rows move, or else plain."""

import copy
import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from .._checkpoint import Checkpoint
from .._checkpoint.selecting import keeps_tiles, take_rows
from .._formats import Scaling, find_format
from .._gate_rows import alternated
from .._quantized import Quantized, concat, stack
from .._words import naming
from ..nn._plan import Layer, Options

Tensors = Callable[[str], torch.Tensor]
_PROBE_WIDTH = 3


class _Run(NamedTuple):
    """Matrices of a weight that are each made alike, by joining stored ones and taking rows."""

    parts: list[list[str]]  # for each place in the join, the stored matrix of each of them
    rows: torch.Tensor | None


class Source:
    def __init__(self, checkpoint: Checkpoint, names: Sequence[str]) -> None:
        self.checkpoint, self.names = checkpoint, list(names)
        self.entries = {name: checkpoint._entries[name] for name in names}
        self.formats = {entry.format for entry in self.entries.values()}
        self.is_plain = self.formats == {None}
        self._plan: list[_Run] = []

    def convert(self, tensors: Tensors, layer: Layer | None) -> torch.Tensor:
        """The weight as the module holds it."""
        raise NotImplementedError

    def dequantize(
        self, layer: Layer | None, dtype: torch.dtype, device: torch.device
    ) -> torch.Tensor:
        def values(name: str) -> torch.Tensor:
            stored = self.checkpoint._read_entry(name, None, device)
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
        rows = rows.reshape(-1, shape[-2])
        owners = torch.repeat_interleave(starts.diff())[rows]
        places, height = rows - starts[owners], find_format(format).cut_multiples[0]
        together = self._run(owners, places, starts.diff(), height)
        apart = zip(owners.split(1), places.split(1), strict=True) if together is None else ()
        runs = [together] if together else [self._run(*own, starts.diff(), height) for own in apart]
        self._plan = [run for run in runs if run is not None]
        return len(self._plan) == len(runs) and all(map(self._has_one_column_order, self._plan))

    def _run(
        self, owners: torch.Tensor, places: torch.Tensor, heights: torch.Tensor, tile: int
    ) -> _Run | None:
        """For matrices whose rows are those places of those stored ones. None if they are not made
        alike, or if they part a tile."""
        used = list(dict.fromkeys(owners[0].unique_consecutive().tolist()))
        is_from = torch.stack([owners[0] == owner for owner in used]).byte()
        turns, firsts = is_from.argmax(0), is_from.argmax(1)
        parts, sizes = owners[:, firsts], heights[used]
        is_alike = torch.equal(owners, parts[:, turns]) and bool((places == places[0]).all())
        if not is_alike or (heights[parts] != sizes).any() or (sizes[:-1] % tile).any():
            return None
        rows = (sizes.cumsum(0) - sizes)[turns] + places[0]
        if not keeps_tiles(rows, tile):
            return None
        is_whole = torch.equal(rows, torch.arange(int(sizes.sum()), device="cpu"))
        names = [[self.names[index] for index in part] for part in parts.T.tolist()]
        return _Run(names, None if is_whole else rows)

    def _has_one_column_order(self, run: _Run) -> bool:
        """Whether the stored matrices that are joined agree in it."""
        if len(run.parts) == 1:
            return True
        groups = self.checkpoint._groups(itertools.chain(*run.parts))
        if not groups:
            return True
        entry = self.entries[next(iter(groups))]
        size = (entry.integers and entry.integers.group_size) or entry.shape[-1]
        usual = torch.arange(entry.shape[-1], device="cpu") // size
        first, *others = (torch.stack([groups.get(n, usual) for n in part]) for part in run.parts)
        return all(torch.equal(first, other) for other in others)

    def read(
        self,
        layer: Layer,
        shape: tuple[int, ...],
        format: str,
        options: Options,
        device: torch.device,
    ) -> Quantized:
        """What is stored plain is quantized to `format`."""

        def matrix(name: str) -> Quantized:
            stored = self.checkpoint._read_entry(name, None, device)
            return stored if isinstance(stored, Quantized) else options._quantized(stored, format)

        def part(names: list[str]) -> Quantized:
            if None in self.formats:
                return stack([*map(matrix, names)])
            return self.checkpoint._read_stack(names, device)

        stacks = []
        for parts, rows in self._plan:
            q = concat(map(part, parts)) if parts[1:] else part(parts[0])
            stacks.append(q if rows is None else take_rows(q, rows))
        whole = stack([q[0] for q in stacks]) if stacks[1:] else stacks[0]
        return whole if len(shape) == 3 else whole[0]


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
        self,
        layer: Layer,
        shape: tuple[int, ...],
        format: str,
        options: Options,
        device: torch.device,
    ) -> Quantized:
        q = self.checkpoint._read_entry(self.names[0], None, device)
        if not isinstance(q, Quantized):
            return layer.quantized(q, format, options)
        if self._turns(layer) == layer.is_transposed:
            return q
        tensors = {
            name: t.mT.contiguous() if t.dim() > 1 else t for name, t in q._tensors().items()
        }
        return Quantized._from_tensors(q._format.name, tensors)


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
