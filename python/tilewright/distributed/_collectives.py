"""Collectives with gradients, for a loss that every rank computes alike.

Each backward pass is made of them too, so that second derivatives are right.
"""

from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist

from .._dispatch import check_backward_mode

Group = dist.ProcessGroup | None

_NAME = "a layer of tilewright.distributed"


def _sum(x: torch.Tensor, group: Group) -> torch.Tensor:
    total = x.to(torch.float32, memory_format=torch.contiguous_format, copy=True)
    dist.all_reduce(total, group=group)
    # torch 2.11's compiler gives no gradient to a Function's result that was changed in place.
    return total.to(x.dtype, copy=torch.compiler.is_compiling())


class _Share(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: torch.Tensor, group: Group) -> torch.Tensor:
        context.group = group
        return x.view_as(x)

    @staticmethod
    def backward(context: Any, grad: torch.Tensor) -> tuple[torch.Tensor, None]:
        return add(grad, context.group), None


class _Add(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: torch.Tensor, group: Group) -> torch.Tensor:
        context.group = group
        return _sum(x, group)

    @staticmethod
    def backward(context: Any, grad: torch.Tensor) -> tuple[torch.Tensor, None]:
        return share(grad, context.group), None


class _Stack(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: torch.Tensor, group: Group) -> torch.Tensor:
        context.group, context.rank = group, dist.get_rank(group)
        parts = [torch.empty_like(x) for _ in range(dist.get_world_size(group))]
        dist.all_gather(parts, x, group=group)
        return torch.stack(parts)

    @staticmethod
    def backward(context: Any, grad: torch.Tensor) -> tuple[torch.Tensor, None]:
        return share(grad, context.group)[context.rank], None


def share(x: torch.Tensor, group: Group) -> torch.Tensor:
    """Marks an input that all ranks have, and whose gradient is therefore the sum of theirs."""
    if not (torch.is_grad_enabled() and x.requires_grad):
        return x
    check_backward_mode(_NAME)
    shared: torch.Tensor = _Share.apply(x, group)
    return shared


def add(x: torch.Tensor, group: Group) -> torch.Tensor:
    check_backward_mode(_NAME)
    total: torch.Tensor = _Add.apply(x, group)
    return total


def gather(x: torch.Tensor, widths: Sequence[Sequence[int]], group: Group) -> torch.Tensor:
    """Joins the ranks' columns, part by part. A rank has widths[rank][part] of each."""
    check_backward_mode(_NAME)
    widest = max([sum(own) for own in widths])
    padded = torch.nn.functional.pad(x, (0, widest - x.shape[-1])).contiguous()
    stacked = _Stack.apply(padded, group)
    pieces = [
        stacked[rank, ..., : sum(own)].split(list(own), -1) for rank, own in enumerate(widths)
    ]
    return torch.cat([own[part] for part in range(len(widths[0])) for own in pieces], -1)
