"""`grouped_linear` in the masked layout, where torch must see it."""

from typing import Any

import torch
from torch import Tensor

from .._linear import check_one_output
from .._packed import Packed
from .._unfused import Routing, flattened
from . import arguments, linear_op


def run(
    x: Tensor,
    w: Packed,
    *,
    counts: Tensor,
    out: Tensor | None,
    out_dtype: torch.dtype | None,
    **options: Any,
) -> Tensor:
    """torch's own ops close the gaps, so they also give the derivatives."""
    arguments.check_optional_tensors(out=out)
    check_one_output(out, out_dtype, None)
    experts, capacity = (torch.arange(size, device=x.device) for size in x.shape[:2])
    ids = torch.where(capacity < counts[:, None], experts[:, None], -1)
    routing = Routing.of(ids.view(-1, 1), x.shape[0])
    dtype = out_dtype if out is None else out.dtype
    rows = flattened(x)[routing.tokens]
    rows = linear_op.run(rows, w, offsets=routing.offsets, out_dtype=dtype, **options)
    y: Tensor = rows[routing.rows.view(ids.shape)]
    return y if out is None else arguments.fill(out, y)
