"""Quantized weights as checkpoints store them."""

import math
from collections.abc import Iterable
from numbers import Real

import torch

from . import _views
from ._core import gemm
from ._formats import Format, find_format

Scale = float | torch.Tensor

_CODE_TYPES = (torch.uint8, torch.int8, torch.float4_e2m1fn_x2)
# The first is how checkpoints store them.
_SCALE_TYPES = {
    "ue4m3": (torch.float8_e4m3fn, torch.uint8),
    "ue8m0": (torch.uint8, torch.float8_e8m0fnu),
}


class Quantized:
    """An [N, K] matrix whose values are code x block scale x global scale.

    `codes` is [N, K / 2], with the even element in the low nibble. `scales` is [N, K / block],
    or with `scale_layout="128x4"` the padded, swizzled buffer of Blackwell's kernels.
    `global_scale` multiplies and `global_divisor` divides; either has one value or N.
    `input_scale` is a checkpoint's calibrated activation scale, kept for its owner.

    Tensors are shared, not copied. Their values are checked by `dequantize` and `pack`.
    """

    def __init__(
        self,
        format: str,
        codes: torch.Tensor,
        scales: torch.Tensor,
        global_scale: Scale | None = None,
        *,
        global_divisor: Scale | None = None,
        scale_layout: str = "row_major",
        input_scale: Scale | None = None,
    ) -> None:
        self._format = find_format(format)
        _views.check_tensor("codes", codes, _CODE_TYPES, dims=2)
        self.codes = codes.detach().view(torch.uint8)
        rows, cols = self.shape
        _check_depth("codes", cols, self._format)

        scale_types = _SCALE_TYPES[self._format.scale_type]
        _views.check_tensor("scales", scales, scale_types)
        _views.check_same_device("scales", scales, "codes", codes)
        scales = scales.detach().view(torch.uint8)
        self.scales = _row_major(scales, scale_layout, rows, cols // self._format.block).view(
            scale_types[0]
        )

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
        rows, row_bytes = self.codes.shape
        return torch.Size((rows, row_bytes * 8 // self._format.element_bits))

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
        codes, scales = _views.matrix(self.codes), _views.matrix(self.scales)
        return (self._format.id, codes, scales, _views.vector(self.global_scale))

    def _as_scale(self, name: str, scale: Scale) -> torch.Tensor:
        """float32, with no dimension or with one of N."""
        if isinstance(scale, Real):
            tensor = torch.tensor(float(scale), dtype=torch.float32, device="cpu")
            if not math.isfinite(tensor):
                raise ValueError(f"{name} is {scale}, but must be finite in float32")
            return tensor.to(self.device)
        _views.check_tensor(name, scale, _views.FLOAT_TYPES)
        assert isinstance(scale, torch.Tensor)
        rows = self.shape[0]
        if scale.numel() != 1 and scale.shape not in ((rows,), (rows, 1)):
            raise ValueError(
                f"{name} has shape {list(scale.shape)}, but must have one value or shape [{rows}]"
            )
        shape = () if scale.numel() == 1 else (rows,)
        return scale.detach().to(self.device, torch.float32).reshape(shape)


def _check_depth(name: str, cols: int, format: Format) -> None:
    if cols % format.block:
        raise ValueError(
            f"{name} has K = {cols}, but {format.name} needs a multiple of {format.block}: "
            f"pad K with zeros to {cols + -cols % format.block}"
        )


def _row_major(scales: torch.Tensor, layout: str, rows: int, cols: int) -> torch.Tensor:
    name = "".join(filter(str.isalnum, str(layout).lower()))
    if name == "rowmajor":
        if scales.shape != (rows, cols):
            raise ValueError(
                f"scales has shape {list(scales.shape)}, but the codes need {[rows, cols]}"
            )
        return scales
    if name != "128x4":
        raise ValueError(f"scale_layout is {layout!r}, but must be 'row_major' or '128x4'")
    down, across = math.ceil(rows / 128), math.ceil(cols / 4)
    if scales.numel() != down * across * 512:
        raise ValueError(
            f"scales has {scales.numel()} bytes, but {[rows, cols]} in the 128x4 layout "
            f"takes {down * across * 512}"
        )
    tiles = scales.reshape(down, across, 32, 4, 4).permute(0, 3, 2, 1, 4)
    return tiles.reshape(down * 128, across * 4)[:rows, :cols].contiguous()


def check_quantized(name: str, value: object) -> None:
    if not isinstance(value, Quantized):
        raise TypeError(
            f"{name} is a {type(value).__name__}, but must be a Quantized: see tilewright.quantize"
        )


def empty_quantized(
    format: Format, shape: torch.Size, device: torch.device, *, scale_per_row: bool = False
) -> Quantized:
    rows, cols = shape
    return Quantized(
        format.name,
        torch.empty(rows, cols * format.element_bits // 8, dtype=torch.uint8, device=device),
        torch.empty(rows, cols // format.block, dtype=torch.uint8, device=device),
        torch.empty(rows if scale_per_row else (), dtype=torch.float32, device=device),
    )


def quantize(w: torch.Tensor, format: str) -> Quantized:
    """Quantizes w, of shape [N, K], on its device."""
    found = find_format(format)
    _views.check_tensor("w", w, _views.FLOAT_TYPES, dims=2)
    _check_depth("w", w.shape[1], found)
    q = empty_quantized(found, w.shape, w.device)
    gemm.quantize(_views.matrix(w), q._raw(), _views.stream(w))
    return q


def concat(parts: Iterable[Quantized]) -> Quantized:
    """Stacks matrices along N. Each keeps its global scale, so no value changes."""
    parts = list(parts)
    if not parts:
        raise ValueError("parts has 0 items, but needs at least 1")
    first = parts[0]
    for index, part in enumerate(parts):
        name = f"parts[{index}]"
        check_quantized(name, part)
        if (part.format, part.shape[1]) != (first.format, first.shape[1]):
            raise ValueError(
                f"{name} is {part.format} with K = {part.shape[1]}, "
                f"but parts[0] is {first.format} with K = {first.shape[1]}"
            )
        _views.check_same_device(name, part.codes, "parts[0]", first.codes)
    # The parts see one input, so the scale that clips it least serves them all.
    input_scales = [part.input_scale for part in parts if part.input_scale is not None]
    return Quantized(
        first.format,
        torch.cat([part.codes for part in parts]),
        torch.cat([part.scales.view(torch.uint8) for part in parts]),
        torch.cat([part.global_scale.expand(part.shape[0]) for part in parts]),
        input_scale=torch.stack([s.max() for s in input_scales]).max() if input_scales else None,
    )
