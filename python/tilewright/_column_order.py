"""Act-order: weights whose columns are stored in another order, which x must then follow.

Only torch's own ops gather x, so tracing and derivatives need nothing more. An argument that does
not fit is left as it is, for the call to refuse.
"""

from typing import Any

import torch
from torch import Tensor

from ._norm import RMSNorm
from ._packed import Packed
from ._quantized import Quantized, stacked_orders
from ._unfused import flattened, owners


def _fits(x: object, order: Tensor) -> bool:
    if not isinstance(x, Tensor) or x.is_nested or x.layout is not torch.strided:
        return False
    return x.shape[-1:] == order.shape[-1:] and x.device == order.device


def for_linear(
    x: Tensor | Quantized, w: Packed, offsets: Tensor | None, norm: RMSNorm | None
) -> tuple[Tensor | Quantized, RMSNorm | None]:
    """x and its norm, in the order of w's columns."""
    if (order := w._column_order) is None:
        return x, norm
    if isinstance(x, Quantized):
        raise TypeError("x is a Quantized, but w has a column_order: pass the plain x")
    if not _fits(x, order):
        return x, norm
    if order.dim() == 1:
        if norm is not None and _fits(norm.weight, order):
            norm = RMSNorm(norm.weight.index_select(-1, order), eps=norm.eps)
        return x.index_select(-1, order), norm
    experts, rows = order.shape[0], flattened(x)
    if offsets is None or offsets.shape != (experts + 1,) or offsets.device != x.device:
        return x, norm
    own = owners(offsets, rows.shape[0]).clamp(0, experts - 1)
    return rows.gather(1, order[own]).view(x.shape), norm


def for_matmul(name: str, operand: Any, other_name: str, other: Any) -> Any:
    """The operand, in the order of the other's columns."""
    if isinstance(other, Quantized):
        order = other.column_order
    elif isinstance(other, (list, tuple)) and all(isinstance(q, Quantized) for q in other):
        is_batch = all(q.shape == other[0].shape and not q._is_stack for q in other)
        order = stacked_orders(other) if is_batch else None
    else:
        return operand
    if order is None:
        return operand
    if not isinstance(operand, Tensor):
        raise TypeError(f"{other_name} has a column_order, so {name} must be a plain tensor")
    if not _fits(operand, order) or operand.dim() < 2:
        return operand
    if order.dim() == 1:
        return operand.index_select(-1, order)
    if operand.shape[:-2] not in ((), order.shape[:1]):
        return operand
    shape = (order.shape[0], *operand.shape[-2:])
    return operand.expand(shape).gather(2, order[:, None].expand(shape))
