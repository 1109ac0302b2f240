"""Rows and columns of a quantized matrix, with no change to their values."""

import torch

from .._formats import Format
from .._quantized import Quantized, stacked_orders
from .reading import Checkpoint

# A cut at a multiple of this parts no format's scales.
_SAFE_CUT = 128


def read_block(
    checkpoint: Checkpoint, name: str, expert: int | None, rows: torch.Tensor, columns: torch.Tensor
) -> Quantized | torch.Tensor:
    """Those rows and columns, in that order. They come dequantized if they part a scale."""
    q, rows, columns = _read_around(checkpoint, name, expert, rows, columns)
    height, width = q._format.cut_multiples
    # Under act-order, a group's columns lie anywhere in the row.
    width = width if q.column_order is None else q.shape[1]
    across, down = _span(columns, width, q.shape[1]), _span(rows, height, q.shape[0])
    if across and down:
        return q._narrow(1, *across)._narrow(0, *down)
    if across and height == 1:
        return take_rows(q._narrow(1, *across), rows)
    return q.dequantize()[rows.to(q.device)][:, columns.to(q.device)]


def can_join(above: Quantized, below: Quantized) -> bool:
    """Whether `concat` takes two matrices of one K."""
    if above._format != below._format or above.shape[0] % above._format.cut_multiples[0]:
        return False
    orders = stacked_orders([above, below])
    return orders is None or torch.equal(*orders)


def has_separate_rows(format: Format) -> bool:
    """Whether `take_rows` can put them in any order."""
    return format.cut_multiples[0] == 1


def keeps_tiles(rows: torch.Tensor, height: int) -> bool:
    """Whether taking these rows moves only whole tiles of that height."""
    places = torch.arange(len(rows), device=rows.device)
    within = places % height
    return bool((rows % height == within).all() and (rows == rows[places - within] + within).all())


def take_rows(q: Quantized, rows: torch.Tensor) -> Quantized:
    """These rows of a matrix, or of each expert."""
    axis, height, rows = len(q.shape) - 2, q._format.cut_multiples[0], rows.to(q.device)
    assert height == 1 or keeps_tiles(rows, height)

    def take(name: str, t: torch.Tensor) -> torch.Tensor:
        if t.dim() <= axis or t.numel() == 0 or name == "column_order":
            return t
        chosen = rows[::height] // height if name == "scales" else rows
        # Not every device can index float8.
        bits = t.view(torch.uint8 if t.itemsize == 1 else t.dtype)
        return bits.index_select(axis, chosen)

    return Quantized._from_tensors(
        q._format.name, {name: take(name, t) for name, t in q._tensors().items()}
    )


def _read_around(
    checkpoint: Checkpoint, name: str, expert: int | None, rows: torch.Tensor, columns: torch.Tensor
) -> tuple[Quantized, torch.Tensor, torch.Tensor]:
    """Reads little more than a rank's share, and numbers the rows and columns within that."""
    if expert is not None:
        stack = checkpoint._read(name, 0, expert, expert + 1)
        assert isinstance(stack, Quantized)
        return stack[0], rows, columns
    if checkpoint._entries[name].integers:  # which are read whole anyway
        whole = checkpoint[name]
        assert isinstance(whole, Quantized)
        return whole, rows, columns
    shape, indices = checkpoint._entries[name].shape, [rows, columns]
    dim = int(len(columns) < shape[1])
    start = int(indices[dim].min()) // _SAFE_CUT * _SAFE_CUT
    stop = min((int(indices[dim].max()) // _SAFE_CUT + 1) * _SAFE_CUT, shape[dim])
    q = checkpoint._read(name, dim, start, stop)
    assert isinstance(q, Quantized)
    indices[dim] = indices[dim] - start
    return q, indices[0], indices[1]


def _span(indices: torch.Tensor, multiple: int, extent: int) -> tuple[int, int] | None:
    """The start and stop of consecutive indices that keep whole groups of `multiple`."""
    start, stop = int(indices[0]), int(indices[0]) + len(indices)
    is_whole = start % multiple == 0 and (stop % multiple == 0 or stop == extent)
    return (start, stop) if is_whole and bool((indices.diff() == 1).all()) else None
