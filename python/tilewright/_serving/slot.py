"""One weight of an engine's layer: gathers what the engine loads into it, and packs that."""

import itertools
import math
import weakref
from collections.abc import Iterator, Sequence
from functools import wraps
from types import MethodType
from typing import Any

import torch

from .. import concat, pack, quantize
from .._checkpoint.schemes import most_precise
from .._checkpoint.selecting import can_join, has_separate_rows
from .._formats import find_format
from .._gate_rows import alternated_rows
from .._packed import Packed
from .._quantized import Quantized
from .._recipes import best_rounding
from .._words import naming
from .hollow import Hollow
from .loading import SIXTEEN_BITS, Loading
from .stand_in import Block, StandIn

Matrix = Quantized | torch.Tensor


class Slot:
    """`packed` has one stack of experts, or the runs of a matrix's rows that can share a product.

    The packed bytes are no parameter of the layer, because a product starts later while anything
    else holds them.
    """

    def __init__(
        self, loading: Loading, name: str, shape: Sequence[int], *, interleaves: bool = False
    ) -> None:
        """With `interleaves`, each matrix's halves become its even and odd rows if they can."""
        self.name, self.shape = name, tuple(shape)
        self.packed: list[Packed] = []
        self.was_loaded = False  # since it was last finished
        self._loading, self._interleaves = loading, interleaves
        self._pieces: dict[int, Block | Matrix] = {}  # by first row
        self._heights: dict[int, int] = {}
        self._is_given_up = False
        place = torch.empty(self.shape, dtype=loading.dtype, device="meta")
        hollow = Hollow(name, place, loading.device, self.shape[-1], self._receive)
        self.weight: Any = torch.nn.Parameter(hollow, requires_grad=False)  # still a Hollow
        loading.expect(name)

    @property
    def is_interleaved(self) -> bool:
        return self._alternates(self.packed)

    def attach(self, layer: torch.nn.Module, name: str, attributes: dict[str, Any]) -> None:
        """Makes `weight` a parameter of the layer, with what the engine notes on its own."""
        # vLLM keeps these attributes for as long as the layer lives, so they must not hold it.
        method, owner = attributes["weight_loader"].__func__, weakref.ref(layer)

        @wraps(MethodType(method, weakref.proxy(layer)))
        def load(param: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
            # A reload may have put a tensor of its own in our weight's place.
            return method(owner(), param if self._is_given_up else self.weight, *args, **kwargs)

        vars(self.weight).update(attributes, weight_loader=load)
        layer.register_parameter(name, self.weight)

    def finish(self) -> torch.nn.Parameter | None:
        """Packs what was loaded. A matrix with no quantized part is returned instead, to be the
        layer's weight from now on."""
        self.was_loaded = False
        return self._convert() if self._pieces or not self.packed else None

    def _receive(self, first: int, values: torch.Tensor) -> None:
        piece = values.block() if isinstance(values, StandIn) else values
        self._pieces[first] = piece if isinstance(piece, Block) else self._take_plain(piece)
        self._heights[first], self.was_loaded = len(values), True
        # Trainers call a running model's `load_weights`, and nothing finishes the layers then.
        if self.packed and sum(self._heights.values()) == math.prod(self.shape[:-1]):
            self._convert()

    def _convert(self) -> torch.nn.Parameter | None:
        declared, matrices = self._declared(), list(self._matrices())
        if len(self.shape) == 3:
            self._pack([self._stack(matrices)], declared)
        elif self.packed or any(isinstance(part, Quantized) for part in matrices[0]):
            runs = [*_runs([*map(self._exact, matrices[0])])]
            self._pack([alternated_rows(runs[0])] if self._alternates(runs) else runs, declared)
        else:
            self._loading.record(self.name, [])
            self._is_given_up = True
            plain = torch.nn.Parameter(torch.cat([*map(self._values, matrices[0])]), False)
            vars(plain).update(self.weight.notes())
            return plain
        return None

    def _stack(self, experts: list[list[Matrix]]) -> list[Quantized]:
        """Empties `experts` as it goes, so that the layer is not held three times."""
        stack = []
        while experts:
            first, *others = _runs([*map(self._exact, experts.pop(0))])
            stack.append(self._dequantized([first, *others]) if others else first)
        if len({q._format for q in stack}) > 1:
            stack = [self._dequantized([q]) for q in stack]
        if self._alternates(stack[:1]):
            for index, q in enumerate(stack):
                stack[index] = alternated_rows(q)
        return stack

    def _alternates(self, runs: Sequence[Packed | Quantized]) -> bool:
        return self._interleaves and len(runs) == 1 and has_separate_rows(runs[0]._format)

    def _dequantized(self, parts: list[Quantized]) -> Quantized:
        self._loading.note_dequantized(self.name)
        return self._exact(torch.cat([*map(self._values, parts)]))

    def _take_plain(self, values: torch.Tensor) -> Matrix:
        """Keeps nothing of `values`, whose memory the engine may use again."""
        if values.element_size() == 1:
            raise ValueError(
                f"{self.name} is given {values.dtype} codes without their scales: load a quantized "
                "checkpoint from its files, with the default load format"
            )
        format = self.packed[0]._format.name if len(self.packed) == 1 else self._loading.format
        if format is not None and self.shape[-1] % find_format(format).depth_multiple:
            self._loading.note_unfit(self.name)
            format = None
        if format is None or format in SIXTEEN_BITS.values():
            return values.detach().to(self._loading.device, self._loading.dtype, copy=True)
        rounding = best_rounding(find_format(format))
        with naming(self.name):
            q: Quantized = quantize(values.to(self._loading.device), format, rounding=rounding)
        return q

    def _declared(self) -> str | None:
        return most_precise(
            piece.source.weight.activations if isinstance(piece, Block) else self._loading.declared
            for piece in self._pieces.values()
        )

    def _matrices(self) -> Iterator[list[Matrix]]:
        """The parts of the matrix, or of each expert, from top to bottom."""
        pieces, heights, self._pieces, self._heights = self._pieces, self._heights, {}, {}
        height = self.shape[-2]
        for top in range(0, math.prod(self.shape[:-1]), height):
            row, parts = top, []
            while row < top + height and row in pieces:
                piece, row = pieces.pop(row), row + heights[row]
                parts.append(piece.read() if isinstance(piece, Block) else piece)
            if row != top + height:
                expert = f" of expert {top // height}" if len(self.shape) == 3 else ""
                raise ValueError(
                    f"{self.name} was given no row {row - top}{expert}: the checkpoint lacks that "
                    "weight, or has it under a name that the engine's model does not know. If the "
                    "model needs none, add the layer to tilewright's setting skip"
                )
            yield parts
        if pieces:
            raise ValueError(f"{self.name} was given some rows twice, in parts that overlap")

    def _values(self, part: Matrix) -> torch.Tensor:
        values = part.dequantize() if isinstance(part, Quantized) else part
        return values.to(self._loading.device, self._loading.dtype)

    def _exact(self, part: Matrix) -> Quantized:
        if isinstance(part, Quantized):
            return part
        return Quantized(SIXTEEN_BITS[self._loading.dtype], self._values(part))

    def _pack(self, wholes: Sequence[Quantized | list[Quantized]], declared: str | None) -> None:
        groups = [whole if isinstance(whole, list) else [whole] for whole in wholes]
        with naming(self.name):
            if not self.packed:
                self.packed = [
                    pack(whole, activations=self._loading.activations(group, declared))
                    for whole, group in zip(wholes, groups, strict=True)
                ]
                self._loading.record(self.name, self.packed)
                return
            old = [p._format.name for p in self.packed]
            new = [group[0]._format.name for group in groups]
            if old != new:
                raise ValueError(
                    f"the new weights are {' and '.join(new)}, but the engine's graphs are for "
                    f"{' and '.join(old)}: start the engine again"
                )
            for whole, packed in zip(wholes, self.packed, strict=True):
                pack(whole, out=packed)


def _runs(parts: Sequence[Quantized]) -> Iterator[Quantized]:
    """Joins neighbours wherever their formats and scales allow."""
    ends = [i for i in range(1, len(parts)) if not can_join(parts[i - 1], parts[i])]
    for start, stop in itertools.pairwise([0, *ends, len(parts)]):
        yield parts[start] if stop - start == 1 else concat(parts[start:stop])
