"""The product with dequantized weights, or with their transpose, which derivatives are made of.

It never quantizes x, since in a derivative that counts as the identity.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _dispatch, _views
from .._core import gemm
from .._packed import Facts, Packed
from .._unfused import flattened, settled
from .arguments import join_packed

# Weights dequantized at a time: 128 MiB in bf16.
SLAB_ELEMENTS = 2**26


class Call(NamedTuple):
    x: Tensor
    data: Tensor
    facts: Sequence[int]
    offsets: Tensor | None
    transposed: bool  # x @ w.T, as in `linear`, and not x @ w


def _slabs(
    x: Tensor, w: Packed, experts: range, transposed: bool
) -> Iterator[tuple[slice | None, Tensor]]:
    """Runs of the result's columns, or None for all, and the experts' weights for each, one above
    another. So each element is still one sum with one rounding."""
    depth, columns = x.shape[1], w._facts.n if transposed else w._facts.k
    slabs = max(math.ceil(len(experts) * depth * columns / SLAB_ELEMENTS), 1)
    width = _padded(max(math.ceil(columns / slabs), 1))
    view, stream = w._view(), _views.stream(x)
    for start in range(0, columns, width):
        own = min(width, columns - start)
        rows, cols = (own, depth) if transposed else (depth, own)
        slab = x.new_empty(len(experts) * rows, pitch := _padded(cols))
        slab = slab if pitch == cols else slab[:, :cols]
        corner = (start, 0) if transposed else (0, start)
        for index, expert in enumerate(experts):
            part = slab.narrow(0, index * rows, rows) if len(experts) > 1 else slab
            gemm.dequantize_packed(view, expert, *corner, _views.matrix(part), stream)
        yield None if own == columns else slice(start, start + own), slab


def _multiply(x: Tensor, w: Packed, expert: int, transposed: bool, out: Tensor) -> None:
    for columns, slab in _slabs(x, w, range(expert, expert + 1), transposed):
        torch.mm(x, slab.T if transposed else slab, out=out[:, columns] if columns else out)


def _multiply_all(x: Tensor, w: Packed, offsets: Tensor, transposed: bool, out: Tensor) -> None:
    """For a CUDA graph, whose host cannot know which experts have rows."""
    major, _ = torch.cuda.get_device_capability(x.device)
    if x.dtype != torch.bfloat16 or major not in (9, 10) or any(n % 8 for n in w.shape[1:]):
        raise RuntimeError(
            "a CUDA graph can hold the derivative of experts only with bf16 x, multiples of 8 for "
            "N and K, and an sm_90 or sm_100 GPU: leave this step out of the graph"
        )
    bounds, x = settled(offsets, len(x)).int(), x.contiguous()
    for columns, slab in _slabs(x, w, range(w.shape[0]), transposed):
        stack = torch.unflatten(slab, 0, (w.shape[0], -1))
        part = torch._grouped_mm(x, stack.mT if transposed else stack, bounds[1:])
        out[:, columns or slice(None)] = part
    rows = torch.arange(len(x), device=x.device)[:, None]
    out.masked_fill_((rows < bounds[0]) | (rows >= bounds[-1]), 0)


def _padded(count: int) -> int:
    alignment: int = gemm.window_alignment
    return math.ceil(count / alignment) * alignment


def _empty(call: Call) -> Tensor:
    facts = Facts(*call.facts)
    return call.x.new_empty(*call.x.shape[:-1], facts.n if call.transposed else facts.k)


def _run(call: Call) -> Tensor:
    w, result = join_packed(call.data, call.facts), _empty(call)
    x, out = flattened(call.x), flattened(result)
    if call.offsets is None:
        _multiply(x, w, 0, call.transposed, out)
        return result
    if x.is_cuda and torch.cuda.is_current_stream_capturing():
        _multiply_all(x, w, call.offsets, call.transposed, out)
        return result
    out.zero_()
    bounds = itertools.pairwise(settled(call.offsets, len(x)).tolist())
    for expert, (start, stop) in enumerate(bounds):
        if stop > start:
            _multiply(x[start:stop], w, expert, call.transposed, out[start:stop])
    return result


def _backward(call: Call, wanted: Any, grad: Tensor) -> dict[str, Tensor]:
    return {"x": product(*call._replace(x=grad, transposed=not call.transposed))}


_derivatives = _dispatch.Derivatives(
    ("x",),
    _backward,
    tangent=lambda call, tangents: product(*call._replace(x=tangents.x)),
    kept=lambda call: call._replace(x=None),
)
_dense = _dispatch.define(
    "dequantized_product",
    Call,
    _run,
    _empty,
    derivatives=_derivatives,
    takes_batches=lambda _: True,
)
# Outside a CUDA graph this one waits for the stream, so as to skip the experts without rows.
_grouped = _dispatch.define(
    "grouped_dequantized_product", Call, _run, _empty, derivatives=_derivatives, waits=True
)


def product(
    x: Tensor, data: Tensor, facts: Sequence[int], offsets: Tensor | None, transposed: bool
) -> Tensor:
    result: Tensor = (_dense if offsets is None else _grouped)(x, data, facts, offsets, transposed)
    return result
