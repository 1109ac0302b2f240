"""Where weights are cut, and how a rank gets its part."""

import itertools
import math
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from .._checkpoint import Checkpoint
from .._formats import find_activations, find_format
from .._quantized import Quantized, check_quantized

Weight = Quantized | str
Bias = torch.Tensor | str
Device = torch.device | str | int


def place(group: dist.ProcessGroup | None) -> tuple[int, int]:
    """This process's rank in the group, and the group's size."""
    if not dist.is_initialized():
        raise ValueError(
            "there is no process group: start the program with torchrun, and call "
            "torch.distributed.init_process_group first"
        )
    if dist.get_rank(group) < 0:
        raise ValueError(f"rank {dist.get_rank()} is not in group: only members build its layers")
    return dist.get_rank(group), dist.get_world_size(group)


def shards(extent: int, multiple: int, ranks: int) -> list[range]:
    """The ranks' ranges, as even as whole multiples allow. The first take what is left over."""
    each, extra = divmod(math.ceil(extent / multiple), ranks)
    cuts = (min((each * r + min(r, extra)) * multiple, extent) for r in range(ranks + 1))
    return list(itertools.starmap(range, itertools.pairwise(cuts)))


def cut_multiple(format: str, activations: str | None, wanted: int | None) -> int:
    """One rule serves rows and columns, so that one layer's outputs are the next one's inputs."""
    block = find_format(format).cut_multiples[1]
    if activations is not None:
        block = math.lcm(block, find_activations(activations).depth_multiple)
    if wanted is None:
        return block
    if not isinstance(wanted, int) or wanted <= 0 or wanted % block:
        raise ValueError(
            f"multiple is {wanted!r}, but must be a positive multiple of {block}, the block of "
            "these formats"
        )
    return wanted


class Source(NamedTuple):
    """Whole weights and biases, in memory or by name in a checkpoint."""

    checkpoint: Checkpoint | None
    device: Device | None

    def describe(self, label: str, weight: Weight, dims: int) -> tuple[str, torch.Size]:
        """Its format, by a name that says the size of its groups, and its shape."""
        found: Any = weight
        if isinstance(weight, str):
            found = self._holder(label, weight)._entries[weight]
            if found.format is None:
                raise ValueError(f"{weight} is not quantized: see `tilewright quantize`")
        else:
            check_quantized(label, weight)
        if len(found.shape) != dims:
            raise ValueError(
                f"{label} has shape {list(found.shape)}, but must have {dims} dimensions"
            )
        format = found.format if isinstance(weight, str) else weight._format.name
        return format, torch.Size(found.shape)

    def weight(self, weight: Weight, dim: int, part: range) -> Quantized:
        if isinstance(weight, str):
            q = self._holder("weight", weight)._read(weight, dim, part.start, part.stop)
            assert isinstance(q, Quantized)
        else:
            q = weight._narrow(dim, part.start, part.stop)
        return q if self.device is None else q.to(self.device)

    def bias(self, label: str, bias: Bias | None, whole: tuple[int, ...], part: range) -> Any:
        """A copy of a range of its first dimension. It must have the shape `whole`."""
        if bias is None:
            return None
        if not isinstance(bias, torch.Tensor | str):
            raise TypeError(f"{label} is a {type(bias).__name__}, but must be a tensor or a name")
        found = self._holder(label, bias)._entries[bias] if isinstance(bias, str) else bias
        if tuple(found.shape) != whole:
            raise ValueError(f"{label} has shape {list(found.shape)}, but must have {list(whole)}")
        if isinstance(bias, str):
            return self._holder(label, bias)._read(bias, 0, part.start, part.stop)
        return bias.detach()[part.start : part.stop].clone().requires_grad_(bias.requires_grad)

    def _holder(self, label: str, name: str) -> Checkpoint:
        if not isinstance(self.checkpoint, Checkpoint):
            raise TypeError(
                f"{label} is the name {name!r}, so checkpoint must be what tilewright.load returns"
            )
        if name not in self.checkpoint._entries:
            raise ValueError(f"{label} is {name!r}, but the checkpoint has no such tensor")
        return self.checkpoint
