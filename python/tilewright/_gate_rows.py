"""Puts the rows of gate and up in turn."""

import dataclasses

import torch

from ._checkpoint.selecting import has_separate_rows, take_rows
from ._epilogue import Gate
from ._quantized import Quantized


def interleaved(q: Quantized, gate: Gate) -> tuple[Quantized, Gate]:
    """The same layer with gate and up in alternate rows, which saves the kernel a second pass."""
    if gate.interleaved or not has_separate_rows(q._format):
        return q, gate
    return alternated_rows(q), dataclasses.replace(gate, interleaved=True)


def alternated_rows(q: Quantized) -> Quantized:
    return take_rows(q, alternated(torch.arange(q.shape[-2], device=q.device)))


def alternated(halves: torch.Tensor) -> torch.Tensor:
    """Along the last axis."""
    return torch.stack(halves.chunk(2, -1), -1).flatten(-2)


def as_halves(y: torch.Tensor) -> torch.Tensor:
    """Undoes `alternated`."""
    return torch.cat([y[..., 0::2], y[..., 1::2]], -1)
