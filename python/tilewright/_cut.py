"""Where a range of experts, rows or columns lies in a Quantized's tensors."""

from collections.abc import Sequence
from typing import NamedTuple

import torch

from ._formats import Format, Scaling


class Cut(NamedTuple):
    """Ranges along `dim` of the canonical tensors. None is the whole tensor."""

    dim: int
    codes: range
    scales: range | None
    outer: range | None  # the range of the global and input scales, if they have that axis
    columns: range | None = None  # for a cut along K

    def apply(self, role: str, tensor: torch.Tensor) -> torch.Tensor:
        if role == "column_order":
            return self._order(tensor)
        spans = {"codes": self.codes, "scales": self.scales, "zero_points": self.scales}
        span = spans.get(role, self.outer)
        if span is None or self.dim >= tensor.dim():
            return tensor
        return tensor.narrow(self.dim, span.start, len(span))

    def _order(self, order: torch.Tensor) -> torch.Tensor:
        if self.columns is None:
            return self.apply("codes", order) if self.dim < order.dim() - 1 else order
        start, stop = self.columns.start, self.columns.stop
        own = order[..., start:stop] - start
        if ((own < 0) | (own >= stop - start)).any():
            raise ValueError(
                f"the cut is {start}:{stop} along K, but the weight has a column_order (act-order) "
                "that spreads its groups beyond that: keep K whole, and cut along N"
            )
        return own

    @staticmethod
    def of(format: Format | None, shape: Sequence[int], dim: int, start: int, stop: int) -> "Cut":
        """Without a format, the tensor is plain and counts as codes."""
        if not -len(shape) <= dim < len(shape) or not 0 <= start <= stop <= shape[dim]:
            raise ValueError(
                f"the cut is {start}:{stop} on axis {dim}, but the shape is {list(shape)}"
            )
        dim, span = dim % len(shape), range(start, stop)
        axis = dim - len(shape)
        if format is None or axis == -3:
            return Cut(dim, span, span, span)
        multiple = format.cut_multiples[axis]
        if start % multiple or (stop % multiple and stop != shape[dim]):
            raise ValueError(
                f"the cut is {start}:{stop}, but {format.name} shares a scale among {multiple} "
                f"{('rows', 'columns')[axis]}: cut at multiples of that"
            )
        blocks = range(start // multiple, -(-stop // multiple))
        if axis == -2:
            return Cut(dim, span, None if format.scaling == Scaling.TENSOR else blocks, span)
        bits = min(format.element_bits, 8)
        codes = range(start * bits // 8, stop * bits // 8)
        return Cut(dim, codes, blocks if format.block else None, None, span)
