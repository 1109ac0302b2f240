"""Quantized weights as checkpoints store them."""

from collections.abc import Iterable

import torch

from . import _stored, _views
from ._core import gemm
from ._formats import Format, find_format
from ._stored import Scale


class Quantized:
    """An [N, K] matrix whose values are code x scale x global scale.

    | format       | codes                            | scales                          |
    | FP4          | [N, K / 2], even element low     | [N, K / block]                  |
    | FP6          | [N, 3 K / 4], or one in a byte   | [N, K / 32]                     |
    | mxfp8        | [N, K]                           | [N, K / 32]                     |
    | fp8, fp8_row | [N, K]                           | one value; [N] or [N, 1]        |
    | fp8_block    | [N, K]                           | [ceil(N / 128), ceil(K / 128)]  |
    | bf16, fp16   | [N, K] of that dtype             | none                            |

    With `scale_layout="128x4"`, byte scales are the padded, swizzled buffer of Blackwell's kernels.
    `global_scale` multiplies and `global_divisor` divides; either has one value or N.
    `input_scale` is a checkpoint's calibrated activation scale, kept for its owner.

    Tensors in canonical form are shared, not copied. `dequantize` and `pack` check their values.
    """

    def __init__(
        self,
        format: str,
        codes: torch.Tensor,
        scales: Scale | None = None,
        global_scale: Scale | None = None,
        *,
        global_divisor: Scale | None = None,
        scale_layout: str = "row_major",
        input_scale: Scale | None = None,
    ) -> None:
        self._format = find_format(format)
        stored = _stored.canonical(self._format, codes, scales, scale_layout)
        self.codes, self.scales = map(_views.aligned, stored)

        if global_divisor is None:
            given = 1.0 if global_scale is None else global_scale
            self.global_scale = self._as_scale("global_scale", given)
        elif global_scale is None:
            self.global_scale = self._as_scale("global_divisor", global_divisor).reciprocal()
            if not (self.global_scale.isfinite() & (self.global_scale != 0)).all():
                raise ValueError(
                    f"global_divisor is {global_divisor}, but it and its reciprocal must be finite"
                )
        else:
            raise ValueError("global_scale and global_divisor are both given, but only one may be")
        self.input_scale = (
            None if input_scale is None else self._as_scale("input_scale", input_scale)
        )

    @property
    def format(self) -> str:
        return self._format.name

    @property
    def shape(self) -> torch.Size:
        return torch.Size((len(self.codes), _stored.depth(self._format, self.codes)))

    @property
    def device(self) -> torch.device:
        return self.codes.device

    @property
    def nbytes(self) -> int:
        return self.codes.nbytes + self.scales.nbytes + self.global_scale.nbytes

    def to(self, device: torch.device | str | int) -> "Quantized":
        if isinstance(device, torch.dtype):
            raise TypeError(f"device is {device}, but must be a device: codes have no other dtype")
        return Quantized(
            self.format,
            self.codes.to(device),
            self.scales.to(device),
            self.global_scale,
            input_scale=self.input_scale,
        )

    def dequantize(self) -> torch.Tensor:
        """The values, as float32 [N, K]."""
        out = self.codes.new_empty(self.shape, dtype=torch.float32)
        gemm.dequantize(self._raw(), _views.matrix(out), _views.stream(out))
        return out

    def __repr__(self) -> str:
        return f"Quantized({self.format}, {list(self.shape)}, {self.device})"

    def _raw(self) -> tuple[int, _views.RawMatrix, _views.RawMatrix, _views.RawMatrix]:
        as_matrix = _views.matrix if self.scales.dim() else _views.vector
        codes, scales = _views.matrix(self.codes), as_matrix(self.scales)
        return (self._format.id, codes, scales, _views.vector(self.global_scale))

    def _as_scale(self, name: str, scale: Scale) -> torch.Tensor:
        """float32, with no dimension or with one of N."""
        scale = _stored.as_float32(name, scale, self.device)
        rows = self.shape[0]
        if scale.numel() != 1 and scale.shape not in ((rows,), (rows, 1)):
            raise ValueError(
                f"{name} has shape {list(scale.shape)}, but must have one value or shape [{rows}]"
            )
        return _views.aligned(scale).reshape(() if scale.numel() == 1 else (rows,))


def check_quantized(name: str, value: object) -> None:
    if not isinstance(value, Quantized):
        raise TypeError(
            f"{name} is a {type(value).__name__}, but must be a Quantized: see tilewright.quantize"
        )


def empty_quantized(
    format: Format, shape: torch.Size, device: torch.device, *, scale_per_row: bool = False
) -> Quantized:
    # Skipping the constructor's checks saves more time than a small matrix takes to quantize.
    q = Quantized.__new__(Quantized)
    q._format, q.input_scale = format, None
    q.codes, q.scales = _stored.empty(format, shape, device)
    per_row = (shape[0],) if scale_per_row and shape[0] != 1 else ()
    q.global_scale = torch.empty(per_row, dtype=torch.float32, device=device)
    return q


def quantize(
    w: torch.Tensor, format: str, *, rounding: str | None = None, global_scale: Scale | None = None
) -> Quantized:
    """Quantizes w, of shape [N, K], on its device. Waits for the current stream.

    `rounding` is how an MX format picks each scale: "floor" (the default), "rceil", "even" or
    "ceil". `global_scale` is a calibrated scale for nvfp4 or fp8, used in place of the one that
    w's largest magnitude gives; weights beyond its range clip.
    """
    found = find_format(format)
    _views.check_tensor("w", w, _views.FLOAT_TYPES, dims=2)
    if rounding is not None and not isinstance(rounding, str):
        raise TypeError(f"rounding is {rounding!r}, but must be None or a name such as 'rceil'")
    if global_scale is not None:
        given = _stored.as_float32("global_scale", global_scale, torch.device("cpu"))
        if given.numel() != 1:
            raise ValueError(f"global_scale has shape {list(given.shape)}, but must have one value")
        global_scale = given.item()
    q = empty_quantized(found, w.shape, w.device)
    w = _views.aligned(w)
    gemm.quantize(_views.matrix(w), q._raw(), rounding, global_scale, _views.stream(w))
    return q


def concat(parts: Iterable[Quantized]) -> Quantized:
    """Stacks matrices along N. Each keeps its global scale, so no value changes.

    An fp8 part's one scale joins its global scale. fp8_block parts must start at multiples of 128.
    """
    if not isinstance(parts, Iterable):
        raise TypeError(f"parts is a {type(parts).__name__}, but must be a list of Quantized")
    parts = list(parts)
    for index, part in enumerate(parts):
        check_quantized(f"parts[{index}]", part)
    raw_parts = [part._raw() for part in parts]
    rows, first = gemm.check_parts(raw_parts), parts[0]
    shape = torch.Size((rows, first.shape[1]))
    whole = empty_quantized(first._format, shape, first.device, scale_per_row=True)
    gemm.concat(raw_parts, whole._raw(), _views.stream(first.codes))
    # The parts see one input, so the scale that clips it least serves them all.
    if inputs := [part.input_scale.max() for part in parts if part.input_scale is not None]:
        whole.input_scale = torch.stack(inputs).max()
    return whole
