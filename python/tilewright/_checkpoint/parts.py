"""The stored tensors of a weight, and the steps that bring each to its canonical form."""

import math
from typing import NamedTuple

import torch

from .._formats import Format, Scaling
from .._stored import _from_128x4
from .._views import FLOAT_TYPES
from .orders import ROW_MAJOR, SWIZZLED
from .schemes import Scheme
from .tensors import Stored

Shape = tuple[int, ...]
E4M3, E8M0 = torch.float8_e4m3fn, torch.float8_e8m0fnu


class Part(NamedTuple):
    stored: Stored
    shape: Shape
    transposed: bool = False
    swizzled: bool = False
    repeats: tuple[int, int] = (1, 1)  # the rows and the blocks that each scale covers
    rows: int | None = None  # the rows of the weight, whose last tile may be short
    is_high_first: bool = False
    is_power_of_two: bool = False  # an MX scale that is stored as a float

    def arrange(self, tensor: torch.Tensor) -> torch.Tensor:
        """Into the canonical shape: a view, but for some scales."""
        if self.swizzled:
            tensor = _from_128x4(tensor.view(torch.uint8), self.shape)
        tensor = (tensor.mT if self.transposed else tensor).reshape(self.shape)
        if self.repeats == (1, 1):
            return tensor
        tensor = tensor.view(torch.uint8) if tensor.element_size() == 1 else tensor
        tall = tensor.repeat_interleave(self.repeats[0], dim=-2)[..., : self.rows, :]
        return tall.repeat_interleave(self.repeats[1], dim=-1)

    def convert(self, tensor: torch.Tensor) -> torch.Tensor:
        """Into the canonical bits, given a copy of any range of what `arrange` returns."""
        if self.is_high_first:
            pairs = tensor.view(torch.uint8)
            low = pairs << 4
            return pairs.bitwise_right_shift_(4).bitwise_or_(low)
        if self.is_power_of_two:
            powers = tensor.to(E8M0)
            if not torch.equal(powers.double(), tensor.double()):
                raise ValueError(
                    f"{self.stored} has scales that are not powers of two, as those of tiles "
                    "that are 32 wide must be"
                )
            return powers
        return tensor


def swapped(shape: Shape) -> Shape:
    return (*shape[:-2], shape[-1], shape[-2])


def scale_parts(
    format: Format, codes: Part, scales: Stored, layouts: set[str], scheme: Scheme
) -> set[Part]:
    """Each way in which the tensor can be these codes' scales in that format."""
    if format.scaling == Scaling.GROUP:
        return set()
    narrow = (torch.uint8, torch.float4_e2m1fn_x2, *[torch.int8] * (scales.dtype == E8M0))
    wide = (torch.int8 if format.element == "s8" else E4M3,)
    if codes.stored.dtype not in (wide if format.element_bits == 8 else narrow):
        return set()
    if format.scaling == Scaling.BLOCK:
        return _block_scales(format, codes, scales, layouts, scheme)
    found = _float_scales(format, codes, scales) if scales.dtype in (*FLOAT_TYPES, E8M0) else None
    return {found} if found else set()


def _float_scales(format: Format, codes: Part, scales: Stored) -> Part | None:
    (*experts, n, k), given = codes.shape, scales.shape
    if format.scaling == Scaling.TENSOR:
        if math.prod(given) == 1:
            return Part(scales, ())
        return Part(scales, (*experts,)) if given in ((*experts,), (*experts, 1, 1)) else None
    if format.scaling == Scaling.ROW:
        fits = given in ((*experts, n), (*experts, 1, n) if codes.transposed else (*experts, n, 1))
        # INT8 has no format with one scale for a matrix.
        if (
            not fits
            and format.element == "s8"
            and given in ((*experts,), (*experts, 1), (*experts, 1, 1))
        ):
            return Part(scales, (*experts, 1, 1), repeats=(n, 1), rows=n)
        return Part(scales, (*experts, n, 1)) if fits else None
    rows, cols = -(-n // format.block), -(-k // format.block)
    shape = (*experts, rows, cols)
    shapes = [swapped(shape)] if codes.transposed else [shape, (*experts, rows, 1, cols, 1)]
    return Part(scales, shape, codes.transposed) if given in shapes else None


def _block_scales(
    format: Format, codes: Part, scales: Stored, layouts: set[str], scheme: Scheme
) -> set[Part]:
    *experts, n, width = codes.shape
    is_nvfp4 = format.name == "nvfp4"
    is_float = format.name == "mxfp8" and scales.dtype in FLOAT_TYPES and bool(scheme.producers)
    if scales.dtype not in (E4M3 if is_nvfp4 else E8M0, torch.uint8) and not is_float:
        return set()
    found = set()
    tiles = (
        [(1, b) for b in scheme.nvfp4_blocks]
        if is_nvfp4
        else [(h, format.block) for h in scheme.mx_heights]
    )
    for height, block in tiles:
        blocks, rest = divmod(width * 8, block * format.element_bits)
        if rest or (height > 1 and n == 1):
            continue
        shape = (*experts, -(-n // height), blocks)
        repeats = height, block // format.block
        part = Part(scales, shape, repeats=repeats, rows=n, is_power_of_two=is_float)
        if ROW_MAJOR in layouts and scales.shape == (swapped(shape) if codes.transposed else shape):
            found.add(part._replace(transposed=codes.transposed))
        padded = (-(-n // 128) * 128, -(-blocks // 4) * 4)
        is_padded = scales.shape in ((*experts, *padded), (*experts, math.prod(padded)))
        if SWIZZLED in layouts and is_padded and height == 1 and not (codes.transposed or is_float):
            found.add(part._replace(swizzled=True))
    return found


def outer_part(stored: Stored, shape: Shape) -> Part:
    """A global or input scale, beside weights of that shape."""
    experts = shape[:-2]
    is_one = math.prod(stored.shape) == 1
    if stored.dtype not in FLOAT_TYPES or not (
        is_one or stored.shape in (experts, (*experts, 1), (*experts, 1, 1))
    ):
        raise ValueError(
            f"{stored} must be one float{' or one for each expert' if experts else ''}, "
            f"beside weights of shape {list(shape)}"
        )
    return Part(stored, () if is_one else experts)
