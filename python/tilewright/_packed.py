"""Weights in the order that a device's kernel reads them."""

from typing import NoReturn

import torch

from . import _views
from ._core import gemm
from ._formats import FORMATS
from ._quantized import Quantized, check_quantized, empty_quantized

_Facts = tuple[int, int, int, bool, int]  # format, N, K, a global scale per row, the order


class Packed:
    """What `pack` returns and `linear` takes.

    `data` is one byte tensor with no pointers in it, so a copy on the same kind of device can take
    its place. It is not a storage format: store `unpack()`'s tensors.
    """

    def __init__(self, data: torch.Tensor, facts: _Facts, input_scale: torch.Tensor | None) -> None:
        self._data = data
        self._facts = facts
        self._input_scale = input_scale

    @property
    def data(self) -> torch.Tensor:
        return self._data

    @data.setter
    def data(self, data: torch.Tensor) -> None:
        _views.check_tensor("data", data, [torch.uint8], dims=1)
        old = self._data
        if (data.shape, data.device.type) != (old.shape, old.device.type) or data.stride(0) != 1:
            raise ValueError(
                f"data is {data.numel()} bytes on {data.device.type} with stride {data.stride(0)}, "
                f"but must be {old.numel()} contiguous bytes on {old.device.type}"
            )
        if data.is_cuda:
            # linear reads weights early, so the copy must be over before the next call.
            torch.cuda.current_stream(data.device).synchronize()
        self._data = data

    @property
    def format(self) -> str:
        return FORMATS[self._facts[0]].name

    @property
    def shape(self) -> torch.Size:
        return torch.Size(self._facts[1:3])

    @property
    def device(self) -> torch.device:
        return self._data.device

    @property
    def nbytes(self) -> int:
        return self._data.nbytes

    @property
    def activations(self) -> str | None:
        """The format that x is quantized to; None leaves it as it is."""
        return None

    def unpack(self) -> Quantized:
        """The bits that were packed."""
        format, _, _, per_row, _ = self._facts
        q = empty_quantized(FORMATS[format], self.shape, self.device, scale_per_row=per_row)
        gemm.unpack(self._raw(), q._raw(), _views.stream(self._data))
        q.input_scale = self._input_scale
        return q

    def __repr__(self) -> str:
        return f"Packed({self.format}, {list(self.shape)}, {self.device})"

    def __deepcopy__(self, memo: object) -> "Packed":
        copy = Packed(self._data, self._facts, self._input_scale)
        copy.data = self._data.clone()
        return copy

    def __copy__(self) -> "Packed":
        return Packed(self._data, self._facts, self._input_scale)

    def __reduce__(self) -> NoReturn:
        raise TypeError("packed weights change between releases and GPUs: store unpack()'s tensors")

    def _raw(self) -> tuple[int, int, _Facts]:
        return (self._data.data_ptr(), self._data.get_device(), self._facts)


def check_packed(name: str, value: object) -> None:
    if not isinstance(value, Packed):
        raise TypeError(
            f"{name} is a {type(value).__name__}, but must be a Packed: see tilewright.pack"
        )


def pack(q: Quantized, *, activations: str | None = None, out: Packed | None = None) -> Packed:
    """Reorders q, on its device, for `linear`. Waits for the current stream.

    With `out`, refills that in place, so that CUDA graphs captured on it stay right; if they could
    not, it raises and leaves `out` as it was.
    """
    check_quantized("q", q)
    if activations is not None:
        raise ValueError(
            f"activations is {activations!r}, but must be None: x is used as it is, in bf16 or fp16"
        )
    stream = _views.stream(q.codes)
    if out is None:
        size = gemm.packed_bytes(q._format.id, *q.shape, q.codes.get_device())
        data = q.codes.new_empty(size)
        return Packed(data, gemm.pack(q._raw(), data.data_ptr(), size, stream), q.input_scale)
    check_packed("out", out)
    out._facts = gemm.repack(q._raw(), out._raw(), stream)
    out._input_scale = q.input_scale
    return out
