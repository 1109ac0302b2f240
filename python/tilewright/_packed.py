"""Weights in the order that a device's kernel reads them."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

import torch

from . import _stored, _views, _writes
from ._core import gemm
from ._dispatch import check_untraced
from ._formats import ACTIVATION_FORMATS, FORMATS, Format, find_activations
from ._quantized import (
    Quantized,
    check_quantized,
    empty_quantized,
    shared_input_scale,
    stacked_orders,
)

_SPARSITIES = (None, "2:4")


class Facts(NamedTuple):
    """Compiled graphs hold these as constants, so none may depend on the weights' values."""

    format: int
    n: int
    k: int
    activations: int  # a format, or -1 to leave x as it is
    experts: int  # 0 for a dense layer
    sparsity: int  # its place in _SPARSITIES


class _Origin(NamedTuple):
    """What only `unpack` needs to know."""

    scale_per_row: bool = True
    was_stack: bool = False
    divisors: Sequence[torch.Tensor | None] = ()
    input_scales: Sequence[torch.Tensor | None] = ()
    has_zero_points: bool = False


_NO_ORIGIN = _Origin()


def _staying(data: torch.Tensor) -> torch.Tensor:
    """Otherwise torch.compile's CUDA graphs copy the weights before each replay. This is
    `mark_static_address`, without the seconds that importing Dynamo takes."""
    data._dynamo_static_input_type = "unguarded"  # type: ignore[attr-defined]
    return data


class Packed:
    """What `pack` returns and `linear` takes.

    `data` is one byte tensor with no pointers in it, so a copy on the same kind of device can take
    its place. It is not a storage format: store `unpack()`'s tensors.
    """

    def __init__(
        self,
        data: torch.Tensor,
        facts: Facts,
        static_scale: torch.Tensor | None = None,
        origin: _Origin = _NO_ORIGIN,
        column_order: torch.Tensor | None = None,
    ) -> None:
        self._data = data
        self._facts = facts
        self._static_scale = static_scale  # x's global scale, if that is calibrated
        self._origin = origin
        self._column_order = column_order  # [K], or [E, K]

    @property
    def data(self) -> torch.Tensor:
        return _writes.hand_out(self._data)

    @data.setter
    def data(self, data: torch.Tensor) -> None:
        _views.check_tensor("data", data, [torch.uint8], dims=1)
        old = self._data
        if (data.shape, data.device.type) != (old.shape, old.device.type) or data.stride(0) != 1:
            raise ValueError(
                f"data is {data.numel()} bytes on {data.device.type} with stride {data.stride(0)}, "
                f"but must be {old.numel()} contiguous bytes on {old.device.type}"
            )
        self._data = _staying(_writes.take_in(data))

    @property
    def format(self) -> str:
        return self._format.kind

    @property
    def group_size(self) -> int | None:
        return self._format.group_size

    @property
    def _format(self) -> Format:
        return FORMATS[self._facts.format]

    @property
    def shape(self) -> torch.Size:
        """[N, K], or [E, N, K] for experts."""
        facts = self._facts
        matrix = (facts.n, facts.k)
        return torch.Size((facts.experts, *matrix) if facts.experts else matrix)

    @property
    def device(self) -> torch.device:
        return self._data.device

    @property
    def dtype(self) -> torch.dtype:
        """The dtype of `data`. Libraries ask it of a layer's weight."""
        return self._data.dtype

    @property
    def nbytes(self) -> int:
        return self._data.nbytes

    @property
    def activations(self) -> str | None:
        """The format that x is quantized to; None leaves it as it is."""
        chosen = self._facts.activations
        return None if chosen < 0 else ACTIVATION_FORMATS[chosen].name

    @property
    def sparsity(self) -> str | None:
        return _SPARSITIES[self._facts.sparsity]

    def unpack(self) -> Any:
        """What was last packed, bit for bit: a matrix, a stack or a list."""
        check_untraced("unpack")
        format, experts, origin = self._format, self._facts.experts, self._origin

        def empty(shape: torch.Size) -> Quantized:
            return empty_quantized(
                format,
                shape,
                self.device,
                scale_per_row=origin.scale_per_row,
                has_zero_points=origin.has_zero_points,
            )

        def moved(scale: torch.Tensor | None) -> torch.Tensor | None:
            return None if scale is None else scale.to(self.device)

        shapes = [self.shape] if origin.was_stack else [self.shape[-2:]] * max(experts, 1)
        wholes, view = [empty(shape) for shape in shapes], self._view()
        view.scale_per_row, view.has_zero_points = origin.scale_per_row, origin.has_zero_points
        for index, q in enumerate(q for whole in wholes for q in whole._matrices()):
            gemm.unpack(view, index, q._raw(), _views.stream(self._data))
        for whole, divisor in zip(wholes, origin.divisors, strict=False):
            whole._divisor = moved(divisor)
        if self._column_order is not None:
            orders = self._column_order.clone()
            is_list = experts and not origin.was_stack
            for whole, order in zip(wholes, orders if is_list else [orders], strict=True):
                whole.column_order = order
        for whole, input_scale in zip(wholes, origin.input_scales, strict=False):
            whole.input_scale = moved(input_scale)
        return wholes if experts and not origin.was_stack else wholes[0]

    def __repr__(self) -> str:
        return f"Packed({self._format.name}, {list(self.shape)}, {self.device})"

    def __deepcopy__(self, memo: object) -> "Packed":
        data = self._data.clone()
        if data.is_cuda:  # so that no call has to wait for the copy
            torch.cuda.current_stream(data.device).synchronize()
        return self._with_data(data)

    def __copy__(self) -> "Packed":
        return self._with_data(self._data)

    def _with_data(self, data: torch.Tensor) -> "Packed":
        scale = None if self._static_scale is None else self._static_scale.clone()
        order = None if self._column_order is None else self._column_order.clone()
        return Packed(_staying(data), self._facts, scale, self._origin, order)

    def __reduce__(self) -> NoReturn:
        raise TypeError("packed weights change between releases and GPUs: store unpack()'s tensors")

    def _view(self, *, multiplies: bool = False) -> gemm.PackedView:
        data = self._data
        was_written = multiplies and _writes.must_wait(data)
        return gemm.PackedView(data.data_ptr(), data.get_device(), *self._facts, was_written)


def check_packed(name: str, value: object) -> None:
    if not isinstance(value, Packed):
        raise TypeError(
            f"{name} is a {type(value).__name__}, but must be a Packed: see tilewright.pack"
        )


def _static_scale(facts: Facts, input_scales: Sequence[torch.Tensor | None]) -> torch.Tensor | None:
    if facts.activations < 0 or ACTIVATION_FORMATS[facts.activations].name != "nvfp4":
        return None
    largest = shared_input_scale(input_scales)
    if largest is not None and not 0 < largest < math.inf:
        raise ValueError(f"input_scale is {float(largest)}, but must be finite and above 0")
    return largest


def pack(
    q: Quantized | Sequence[Quantized],
    *,
    activations: str | None = None,
    sparsity: str | None = None,
    out: Packed | None = None,
) -> Packed:
    """Reorders q, on its device, for `linear`, or experts (a list or a stack) for `grouped_linear`.

    With `activations`, calls quantize x to that format; for nvfp4, with q's `input_scale` if it
    has one, or the experts' largest if each has one. With `sparsity="2:4"`, q must be pruned so,
    and a GPU keeps half of its values. With `out`, it refills that in place, and CUDA graphs
    captured on it stay right. Waits for the current stream.
    """
    check_untraced("pack")
    if sparsity not in _SPARSITIES:
        raise ValueError(f"sparsity is {sparsity!r}, but must be '2:4' or None")
    is_list = isinstance(q, list | tuple)
    given: list[Any] = [*q] if isinstance(q, list | tuple) else [q]
    for index, item in enumerate(given):
        check_quantized(f"q[{index}]" if is_list else "q", item)
    was_stack = not is_list and given[0]._is_stack
    raws = given[0]._raws() if was_stack else [part._raw() for part in given]
    if not raws:
        raise ValueError("q has 0 experts, but needs at least 1")
    first = given[0]
    input_scales, stream = [part._input_scale for part in given], _views.stream(first.codes)
    format, (n, k) = first._format.id, first.shape[-2:]
    wanted = -1
    if activations is not None:
        wanted = gemm.resolve_activations(format, k, find_activations(activations).id)
    experts = len(raws) if is_list or was_stack else 0
    facts = Facts(format, n, k, wanted, experts, _SPARSITIES.index(sparsity))
    order = _column_order(given, is_list)
    if out is None:
        gpu = first.codes.get_device()
        size = len(raws) * gemm.packed_bytes(format, n, k, gpu, wanted, facts.sparsity)
        scale = _static_scale(facts, input_scales)
        data = _staying(first.codes.new_empty(size, dtype=torch.uint8))
        out = Packed(data, facts, scale, _NO_ORIGIN, order)
    else:
        _check_refill(out, facts, activations)
        scale = _static_scale(out._facts, input_scales)
    if (scale is None) != (out._static_scale is None):
        raise ValueError(
            f"q's input_scale is {scale}, but out's is {out._static_scale}: "
            "both or neither must have one, so pack anew, or load the state with assign=True"
        )
    if (order is None) != (out._column_order is None):
        raise ValueError(
            f"only {'out' if order is None else 'q'} has a column_order, but both or neither must: "
            "pack anew, or load the state with assign=True"
        )
    view = out._view()
    gemm.pack(raws, view, stream)
    torch.autograd.graph.increment_version(out._data)
    divisors = [item._divisor for item in given]
    out._origin = _Origin(
        view.scale_per_row, was_stack, divisors, input_scales, view.has_zero_points
    )
    for own, new in ((out._static_scale, scale), (out._column_order, order)):
        if own is not None and new is not None and own is not new:
            with torch.inference_mode(own.is_inference()):
                own.copy_(new)
    return out


def _column_order(parts: Sequence[Quantized], is_list: bool) -> torch.Tensor | None:
    """A copy, which is checked again: a wrong index would stop a GPU."""
    if any((q.shape, q.device) != (parts[0].shape, parts[0].device) for q in parts):
        return None  # the extension refuses these
    for q in parts:
        if q.column_order is not None:
            _stored.column_order(q._format, q.column_order, q.codes)
    orders = stacked_orders(parts)
    return orders if orders is None or is_list else orders[0]


def _check_refill(out: Packed, facts: Facts, activations: str | None) -> None:
    """The extension compares the formats and shapes."""
    check_packed("out", out)
    if activations is not None and facts.activations != out._facts.activations:
        raise ValueError(f"activations is {activations}, but out was packed with {out.activations}")
    if facts.sparsity and not out.sparsity:
        raise ValueError("sparsity is 2:4, but out was packed without it")
    if facts.experts != out._facts.experts:
        raise ValueError(f"q has {facts.experts} experts, but out has {out._facts.experts}")
