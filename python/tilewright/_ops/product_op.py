"""The product with dequantized weights, or with their transpose, which derivatives are made of.

It never quantizes x, since in a derivative that counts as the identity.
"""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor

from .. import _dispatch
from .._packed import Facts, Packed
from .._unfused import flattened, settled
from .arguments import join_packed

# Weights dequantized at a time: 64 MiB in fp32.
SLAB_ELEMENTS = 2**24


class Call(NamedTuple):
    x: Tensor
    data: Tensor
    facts: Sequence[int]
    offsets: Tensor | None
    transposed: bool  # x @ w.T, as in `linear`, and not x @ w


def _multiply(x: Tensor, w: Packed, transposed: bool, out: Tensor) -> None:
    """Slabs run along out's columns, so each element is still one sum with one rounding."""
    q, axis, columns = w.unpack(), -2 if transposed else -1, out.shape[1]
    multiple = q._format.cut_multiples[axis]
    width = max(SLAB_ELEMENTS // max(x.shape[1], 1) // multiple, 1) * multiple
    for start in range(0, columns, width):
        slab = q._narrow(axis, start, min(start + width, columns)).dequantize().to(x.dtype)
        out[:, start : start + width] = x @ (slab.T if transposed else slab)


def _expert(w: Packed, index: int) -> Packed:
    return Packed(w._data.view(w._facts.experts, -1)[index], w._facts._replace(experts=0))


def _empty(call: Call) -> Tensor:
    facts = Facts(*call.facts)
    return call.x.new_empty((*call.x.shape[:-1], facts.n if call.transposed else facts.k))


def _run(call: Call) -> Tensor:
    w, result = join_packed(call.data, call.facts), _empty(call).zero_()
    x, out = flattened(call.x), flattened(result)
    if call.offsets is None:
        _multiply(x, w, call.transposed, out)
        return result
    bounds = itertools.pairwise(settled(call.offsets, len(x)).tolist())
    for expert, (start, stop) in enumerate(bounds):
        if stop > start:
            _multiply(x[start:stop], _expert(w, expert), call.transposed, out[start:stop])
    return result


def _backward(call: Call, wanted: Any, grad: Tensor) -> dict[str, Tensor]:
    return {"x": product(*call._replace(x=grad, transposed=not call.transposed))}


product: _dispatch.Op = _dispatch.define(
    "dequantized_product",
    Call,
    _run,
    _empty,
    derivatives=_dispatch.Derivatives(
        ("x",),
        _backward,
        tangent=lambda call, tangents: product(*call._replace(x=tangents.x)),
        kept=lambda call: call._replace(x=None),
    ),
    takes_batches=lambda call: call.offsets is None,
    waits=True,
)
