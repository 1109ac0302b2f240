"""A quantized weight, in the guise of the plain tensor that an engine's loader expects."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from .._checkpoint import Checkpoint
from .._checkpoint.as_plain import Weight, quantized_weights
from .._quantized import Quantized

aten = torch.ops.aten
Weights = Iterable[tuple[str, torch.Tensor]]


class Source(NamedTuple):
    weight: Weight
    on_dequantize: Callable[[str], None]


class Block(NamedTuple):
    """Rows and columns of a matrix in a checkpoint, not yet read."""

    source: Source
    expert: int | None
    rows: torch.Tensor
    columns: torch.Tensor

    def read(self) -> Quantized | torch.Tensor:
        weight, on_dequantize = self.source
        found = weight.read(self.expert, self.rows, self.columns)
        if isinstance(found, torch.Tensor):
            on_dequantize(weight.name)
        return found


class StandIn(torch.Tensor):
    """Follows where each element goes through slices and reshapes. Any other use dequantizes it.

    For each axis of the stored weight, `_places` has every element's index. They are broadcast
    views, and so take almost no memory.
    """

    _source: Source
    _places: list[torch.Tensor]
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @staticmethod
    def __new__(cls, source: Source, places: list[torch.Tensor], dtype: torch.dtype) -> "StandIn":
        shape, device = places[0].shape, places[0].device
        self = torch.Tensor._make_wrapper_subclass(cls, shape, dtype=dtype, device=device)
        self._source, self._places = source, places
        return self

    def __repr__(self) -> str:  # type: ignore[override]
        return f"StandIn({self._source.weight.name}, {list(self.shape)})"

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, op: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if any(kind is not cls for kind in types):
            return NotImplemented  # a Hollow takes it as it is
        # Inference mode leaves ops such as `to`, which may or may not return a view, in one piece.
        if (decomposed := op.decompose(*args, **kwargs)) is not NotImplemented:
            return decomposed
        first = args[0]
        if op in (aten.clone.default, aten.detach.default, aten.alias.default):
            return first._at(first._places)
        if op is aten._unsafe_view.default or (op.is_view and op is not aten.view.dtype):
            # A stand-in claims to be contiguous, which its places are not.
            op = (
                aten.reshape.default if op in (aten.view.default, aten._unsafe_view.default) else op
            )
            moved = [op(place, *args[1:], **kwargs) for place in first._places]
            if isinstance(moved[0], torch.Tensor):
                return first._at(moved)
            return [first._at([*places]) for places in zip(*moved, strict=True)]
        is_lost = op is aten.copy_.default and first.is_meta
        if is_lost or (
            op._schema.is_mutable and any(isinstance(t, cls) for t in tree_leaves(first))
        ):
            name = next(t for t in tree_leaves(args) if isinstance(t, cls))._source.weight.name
            raise ValueError(
                f"the engine's model loads {name} in a way that tilewright cannot follow ({op}): "
                "serve this checkpoint with the engine's own quantization"
            )
        args, kwargs = tree_map_only(StandIn, StandIn._values, (args, kwargs))
        return op(*args, **kwargs)

    def block(self) -> Block | torch.Tensor:
        """What this matrix is made of: rows and columns of a stored one, or else just values."""
        *experts, rows, columns = self._places
        if self.dim() == 2 and all(_is_even(e, 0) and _is_even(e, 1) for e in experts):
            if _is_even(rows, 1) and _is_even(columns, 0):
                expert = int(experts[0][0, 0]) if experts else None
                return Block(self._source, expert, rows[:, 0].clone(), columns[0].clone())
            if _is_even(rows, 0) and _is_even(columns, 1):
                raise ValueError(
                    f"the engine would multiply by the transpose of {self._source.weight.name}, "
                    "whose scales run the other way: serve it with the engine's own quantization"
                )
        return self._values()

    def _at(self, places: list[torch.Tensor]) -> "StandIn":
        with torch.inference_mode(self.is_inference()):  # a view is of its base's kind
            return StandIn(self._source, places, self.dtype)

    def _values(self) -> torch.Tensor:
        weight, on_dequantize = self._source
        on_dequantize(weight.name)
        *experts, rows, columns = self._places
        whole = [torch.arange(extent, device="cpu") for extent in weight.shape[-2:]]

        def matrix(expert: int | None) -> torch.Tensor:
            found = weight.read(expert, *whole)
            return (found.dequantize() if isinstance(found, Quantized) else found).to(
                "cpu", self.dtype
            )

        if not experts:
            return matrix(None)[rows, columns]
        used, turns = experts[0].unique(return_inverse=True)
        return torch.stack([*map(matrix, used.tolist())])[turns, rows, columns]


def _is_even(places: torch.Tensor, dim: int) -> bool:
    """Whether they are the same all along that axis."""
    return places.stride(dim) == 0 or bool((places == places.narrow(dim, 0, 1)).all())


def with_stand_ins(
    stored: Weights,
    checkpoint: Checkpoint,
    dtype: torch.dtype,
    on_dequantize: Callable[[str], None],
) -> Iterator[tuple[str, torch.Tensor]]:
    """The engine's own stream of the checkpoint's tensors, as a plain model's would be."""
    entries = checkpoint._entries
    weights = {
        entries[w.entries[0]].parts["codes"].stored.name: w for w in quantized_weights(checkpoint)
    }
    for name, tensor in stored:
        if weight := weights.get(name):
            places = torch.meshgrid(
                [torch.arange(n, device="cpu") for n in weight.shape], indexing="ij"
            )
            stand_in = StandIn(Source(weight, on_dequantize), [*places], dtype)
            yield weight.name, stand_in.mT if weight.is_transposed else stand_in
        elif name in entries and entries[name].format is None:
            yield name, tensor
