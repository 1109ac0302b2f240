"""Rearranges the rows of quantized weights, and changes no value."""

import dataclasses

import torch

from .._epilogue import SwiGLU
from .._formats import Scaling
from .._quantized import Quantized


def keeps_tiles(rows: torch.Tensor, height: int) -> bool:
    """Whether taking these rows moves only whole tiles of that height."""
    places = torch.arange(len(rows), device=rows.device)
    within = places % height
    return bool((rows % height == within).all() and (rows == rows[places - within] + within).all())


def take_rows(q: Quantized, rows: torch.Tensor) -> Quantized:
    """These rows of a matrix, or of each expert."""
    axis, height, rows = len(q.shape) - 2, q._format.cut_multiples[0], rows.to(q.device)
    assert keeps_tiles(rows, height)

    def take(name: str, t: torch.Tensor) -> torch.Tensor:
        if t.dim() <= axis or t.numel() == 0:
            return t
        chosen = rows[::height] // height if name == "scales" else rows
        # Not every device can index float8.
        return t.view(torch.uint8 if t.itemsize == 1 else t.dtype).index_select(axis, chosen)

    return Quantized._from_tensors(q.format, {n: take(n, t) for n, t in q._tensors().items()})


def interleaved(q: Quantized, gate: SwiGLU) -> tuple[Quantized, SwiGLU]:
    """The same layer with gate and up in alternate rows, which saves the kernel a second pass."""
    if gate.interleaved or q._format.scaling == Scaling.TILE:
        return q, gate
    rows = alternated(torch.arange(q.shape[-2], device=q.device))
    return take_rows(q, rows), dataclasses.replace(gate, interleaved=True)


def alternated(halves: torch.Tensor) -> torch.Tensor:
    """Along the last axis."""
    return torch.stack(halves.chunk(2, -1), -1).flatten(-2)
