"""Rows and columns of a quantized matrix, with no change to their values."""

import torch

from .._formats import Scaling, find_format
from .._quantized import Quantized
from .reading import Checkpoint

# A cut at a multiple of this parts no format's scales.
_SAFE_CUT = 128


def read_block(
    checkpoint: Checkpoint, name: str, expert: int | None, rows: torch.Tensor, columns: torch.Tensor
) -> Quantized | torch.Tensor:
    """Those rows and columns, in that order. They come dequantized if they part a scale."""
    q, rows, columns = _read_around(checkpoint, name, expert, rows, columns)
    height, width = find_format(q.format).cut_multiples
    across, down = _span(columns, width, q.shape[1]), _span(rows, height, q.shape[0])
    if across and down:
        return q._narrow(1, *across)._narrow(0, *down)
    if across and height == 1:
        return take_rows(q._narrow(1, *across), rows)
    return q.dequantize()[rows.to(q.device)][:, columns.to(q.device)]


def has_separate_rows(format: str) -> bool:
    """Whether `take_rows` can reorder such a matrix."""
    return find_format(format).cut_multiples[0] == 1


def take_rows(q: Quantized, rows: torch.Tensor) -> Quantized:
    rows = rows.to(q.device)

    def take(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.contiguous().view(torch.uint8)[rows].view(tensor.dtype)

    scaling = find_format(q.format).scaling
    scales = q.scales if scaling == Scaling.TENSOR else None
    return Quantized(
        q.format,
        take(q.codes),
        take(q.scales) if scaling in (Scaling.ROW, Scaling.BLOCK) else scales,
        q.global_scale[rows] if q.global_scale.dim() else q.global_scale,
        input_scale=q.input_scale,
    )


def _read_around(
    checkpoint: Checkpoint, name: str, expert: int | None, rows: torch.Tensor, columns: torch.Tensor
) -> tuple[Quantized, torch.Tensor, torch.Tensor]:
    """Reads little more than a rank's share, and numbers the rows and columns within that."""
    if expert is not None:
        stack = checkpoint._read(name, 0, expert, expert + 1)
        assert isinstance(stack, Quantized)
        return stack[0], rows, columns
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
