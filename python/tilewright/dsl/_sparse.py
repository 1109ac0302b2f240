"""A matrix as a sparse MMA takes it: the kept half, and the words of metadata."""

from typing import Any

import torch

from ..layout import Layout
from ._partition import Pair, Partition

_CODES = {1: torch.uint8, 2: torch.int16, 4: torch.int32}


def _words(nibbles: torch.Tensor, atom: dict[str, Any]) -> torch.Tensor:
    """The nibbles of a matrix's chunks, in the atom's order of words."""
    m, _, k = atom["shape_mnk"]
    chunks, device = k // atom["chunk"], nibbles.device
    order = Partition((m, chunks), Layout(atom["metadata_order"]))
    firsts, steps = (torch.tensor(places, device=device) for places in order._places)
    row, chunk = (firsts[:, None] + steps).unbind(-1)
    by_atom = nibbles.unflatten(1, (-1, chunks)).unflatten(0, (-1, m)).transpose(1, 2)
    shifts = 4 * torch.arange(8, device=device)
    words = by_atom[:, :, row, chunk].bitwise_left_shift(shifts).sum(-1).int()
    by_row = torch.unflatten(words, 2, (-1, m)).permute(0, 3, 1, 2)
    return by_row.reshape(len(nibbles), -1).contiguous()


def compress(
    a: torch.Tensor, atom: dict[str, Any], tile: Pair
) -> tuple[torch.Tensor, torch.Tensor]:
    """Pads to whole tiles, because the zeros that a copy gives outside are undefined metadata."""
    chunk, padding = atom["chunk"], (0, -a.shape[1] % tile[1], 0, -a.shape[0] % tile[0])
    codes, used = (
        torch.nn.functional.pad(x, padding).unflatten(1, (-1, chunk))
        for x in (a.view(_CODES[a.itemsize]), (a.float() != 0).byte())
    )
    if len(crowded := (used.sum(-1) > chunk // 2).nonzero()):
        row, index = crowded[0].tolist()
        raise ValueError(
            f"the matrix is not {chunk // 2}:{chunk} sparse: row {row} has "
            f"{int(used[row, index].sum())} non-zeros in columns {chunk * index} to "
            f"{chunk * index + chunk - 1}; prune it first"
        )
    places = used.argsort(stable=True, descending=True)[..., : chunk // 2].sort().values
    # An element of tf32 fills two of a chunk's four places.
    first, second = places.unbind(-1) if chunk == 4 else (2 * places[..., 0] + i for i in (0, 1))
    return codes.gather(-1, places).flatten(1).view(a.dtype), _words(first | second << 2, atom)
