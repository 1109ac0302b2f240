"""Brings codes and scales, in the forms that checkpoints and libraries hold them, to one form."""

import math
from collections.abc import Collection
from numbers import Real

import torch

from . import _views
from ._core import gemm
from ._formats import Format, Scaling
from ._words import spelling

Scale = float | torch.Tensor

# The dtypes that each element or scale type may arrive in. The first is the canonical one.
DTYPES = {
    "e2m1": (torch.uint8, torch.int8, torch.float4_e2m1fn_x2),
    "u4": (torch.uint8,),
    "s8": (torch.int8, torch.uint8),
    "e2m3": (torch.uint8,),
    "e3m2": (torch.uint8,),
    "e4m3": (torch.float8_e4m3fn, torch.uint8),
    "bf16": (torch.bfloat16,),
    "f16": (torch.float16,),
    "ue4m3": (torch.float8_e4m3fn, torch.uint8),
    "ue8m0": (torch.uint8, torch.float8_e8m0fnu),
    "f32": (torch.float32, torch.bfloat16, torch.float16, torch.float64, torch.float8_e8m0fnu),
}


def depth(format: Format, codes: torch.Tensor) -> int:
    """K, from canonical codes."""
    return codes.shape[-1] * codes.element_size() * 8 // format.element_bits


def typed(
    format: Format, codes: torch.Tensor, scales: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """The codes and scales in their canonical dtypes, if they came as bytes."""
    return codes.view(DTYPES[format.element][0]), scales.view(DTYPES[format.scale_type][0])


def check_matrices(name: str, value: torch.Tensor, dtypes: Collection[torch.dtype]) -> None:
    _views.check_tensor(name, value, dtypes)
    if value.dim() not in (2, 3):
        raise ValueError(
            f"{name} has shape {list(value.shape)}, but must have 2 dimensions, or 3 for experts"
        )


def empty(
    format: Format, shape: torch.Size, device: torch.device
) -> tuple[torch.Tensor, torch.Tensor]:
    *experts, rows, cols = shape
    code_shape, scale_shape = gemm.stored_shapes("w", format.id, rows, cols)
    if format.scaling == Scaling.TENSOR:
        scale_shape = ()
    return (
        torch.empty((*experts, *code_shape), dtype=DTYPES[format.element][0], device=device),
        torch.empty((*experts, *scale_shape), dtype=DTYPES[format.scale_type][0], device=device),
    )


def as_float32(name: str, scale: object, device: torch.device) -> torch.Tensor:
    if isinstance(scale, Real):
        tensor = torch.tensor(float(scale), dtype=torch.float32, device="cpu")
        if not math.isfinite(tensor):
            raise ValueError(f"{name} is {scale}, but must be finite in float32")
        return tensor.to(device)
    _views.check_tensor(name, scale, DTYPES["f32"])
    assert isinstance(scale, torch.Tensor)
    return scale.detach().to(device, torch.float32)


def outer_scale(name: str, scale: Scale, codes: torch.Tensor) -> torch.Tensor:
    """float32, with one value for each matrix or for each row."""
    wide, experts, rows = as_float32(name, scale, codes.device), codes.shape[:-2], codes.shape[:-1]
    wide = _views.aligned(wide)
    if wide.numel() == 1:
        return wide.reshape(()).expand(experts).contiguous()
    if wide.shape in (experts, (*experts, 1), (*experts, 1, 1)):
        return wide.reshape(experts)
    if wide.shape in (rows, (*rows, 1)):
        return wide.reshape(rows)
    shapes = " or ".join(str(list(shape)) for shape in (experts, rows) if shape)
    raise ValueError(
        f"{name} has shape {list(wide.shape)}, but must have one value or shape {shapes}"
    )


def canonical(
    format: Format, codes: torch.Tensor, scales: Scale | None, layout: str
) -> tuple[torch.Tensor, torch.Tensor]:
    check_matrices("codes", codes, DTYPES[format.element])
    codes = codes.detach().view(DTYPES[format.element][0])
    swizzled = _is_swizzled(format, layout)
    if format.scaling != Scaling.BLOCK:
        return codes, _float_scales(format, codes, scales)

    _views.check_tensor("scales", scales, DTYPES[format.scale_type])
    assert isinstance(scales, torch.Tensor)
    _views.check_same_device("scales", scales, "codes", codes)
    scales = scales.detach().view(torch.uint8)
    if format.element_bits == 6 and _has_a_code_per_byte(format, codes, scales, swizzled):
        codes = _dense_fp6(codes)
    shape = _scale_shape(format, codes)
    if swizzled:
        scales = _from_128x4(scales, shape)
    _check_scale_shape(scales, [shape])
    return codes, scales.view(DTYPES[format.scale_type][0])


def with_fitting_groups(format: Format, codes: torch.Tensor, scales: Scale | None) -> Format:
    """The variant that has as many groups as there are scales. Only one group fits several."""
    variants = format.variants()
    if len(variants) == 1 or not isinstance(scales, torch.Tensor):
        return format
    check_matrices("codes", codes, DTYPES[format.element])
    shapes = [_scale_shape(variant, codes) for variant in variants]
    for variant, shape in zip(variants, shapes, strict=True):
        if scales.shape == shape or (shape[-1] == 1 and scales.shape == shape[:-1]):
            return variant
    needs = (
        f"{list(shape)} for group_size={variant.group_size}"
        for variant, shape in zip(variants, shapes, strict=True)
    )
    raise ValueError(
        f"scales has shape {list(scales.shape)}, but the codes need {' or '.join(needs)}"
    )


def zero_points(format: Format, given: torch.Tensor, scales: torch.Tensor) -> torch.Tensor:
    _check_has_groups("zero_points", format)
    _views.check_tensor("zero_points", given, [torch.uint8])
    _views.check_same_device("zero_points", given, "codes", scales)
    if given.shape != scales.shape and (*given.shape, 1) != scales.shape:
        raise ValueError(
            f"zero_points has shape {list(given.shape)}, but must have the scales' "
            f"{list(scales.shape)}"
        )
    return given.reshape(scales.shape)


def column_order(format: Format, given: torch.Tensor, codes: torch.Tensor) -> torch.Tensor:
    """int32, with a row for each expert."""
    _check_has_groups("column_order", format)
    _views.check_tensor("column_order", given, [torch.int32, torch.int64])
    _views.check_same_device("column_order", given, "codes", codes)
    shape = (*codes.shape[:-2], k := depth(format, codes))
    if given.shape not in (shape, (k,)):
        raise ValueError(f"column_order has shape {list(given.shape)}, but must have {list(shape)}")
    given = _views.aligned(given)
    if (given.sort().values != torch.arange(k, device=given.device)).any():
        raise ValueError(
            f"column_order must hold each of 0 to {k - 1} once: for GPTQ, it is "
            "g_idx.argsort(stable=True), and the codes' columns follow it"
        )
    return given.int().expand(shape).contiguous()


def _check_has_groups(name: str, format: Format) -> None:
    if format.scaling != Scaling.GROUP:
        raise ValueError(f"{name} is given for {format.name}, but applies only to int4")


def _with_room_for_zero_points(scales: torch.Tensor) -> torch.Tensor:
    """Rounds off the four lowest bits, which 16-bit scales do not have."""
    bits = _views.aligned(scales).view(torch.int32)
    if not (bits & 15).any():
        return scales
    return torch.where(scales.isfinite(), (bits + 8 & -16).view(torch.float32), scales)


def _scale_shape(format: Format, codes: torch.Tensor) -> tuple[int, ...]:
    _, shape = gemm.stored_shapes("codes", format.id, codes.shape[-2], depth(format, codes))
    return (*codes.shape[:-2], *shape)


def _check_scale_shape(scales: torch.Tensor, shapes: list[tuple[int, ...]]) -> None:
    if scales.shape not in shapes:
        raise ValueError(
            f"scales has shape {list(scales.shape)}, but the codes need {list(shapes[0])}"
        )


def _float_scales(format: Format, codes: torch.Tensor, scales: Scale | None) -> torch.Tensor:
    *experts, rows, cols = shape = _scale_shape(format, codes)
    if format.scaling == Scaling.NONE:
        if scales is not None and not (isinstance(scales, torch.Tensor) and scales.numel() == 0):
            raise ValueError(
                f"scales is given, but {format.name} has none: leave it out, or pass global_scale"
            )
        return codes.new_empty(shape, dtype=torch.float32)
    if format.scaling == Scaling.TENSOR:
        wide = as_float32("scales", scales, codes.device)
        if wide.numel() == 1:
            return wide.reshape(()).expand(experts).contiguous()
        if wide.shape not in (shape, shape[:-1], shape[:-2]):
            raise ValueError(
                f"scales has shape {list(wide.shape)}, but {format.name} has one value"
                f"{' for each expert' if experts else ''}: see fp8_row and fp8_block"
            )
        return wide.reshape(experts)
    _views.check_tensor("scales", scales, DTYPES[format.scale_type])
    assert isinstance(scales, torch.Tensor)
    _views.check_same_device("scales", scales, "codes", codes)
    if format.scaling == Scaling.TILE and not experts and scales.shape == (len(codes), cols):
        return scales.detach().float()
    if format.scaling == Scaling.GROUP:
        _check_scale_shape(scales, [shape, shape[:-1]] if cols == 1 else [shape])
        return _with_room_for_zero_points(scales.detach().float().reshape(shape))
    # torch._scaled_mm holds row scales as [1, N], and ModelOpt keeps an axis for within a tile.
    others = [(rows,), (1, rows)] if format.scaling == Scaling.ROW else [(rows, 1, cols, 1)]
    _check_scale_shape(scales, [shape, *((*experts, *other) for other in others)])
    return scales.detach().float().reshape(shape)


def _is_swizzled(format: Format, layout: str) -> bool:
    name = spelling(layout)
    if name not in ("rowmajor", "128x4"):
        raise ValueError(f"scale_layout is {layout!r}, but must be 'row_major' or '128x4'")
    if name == "128x4" and format.scaling != Scaling.BLOCK:
        raise ValueError(
            f"scale_layout is {layout!r}, but {format.name} has no byte scales: leave it out"
        )
    return name == "128x4"


def _swizzled_bytes(shape: tuple[int, ...]) -> int:
    """Each expert is padded alone."""
    *experts, rows, cols = shape
    return math.prod(experts) * math.ceil(rows / 128) * math.ceil(cols / 4) * 512


def _from_128x4(scales: torch.Tensor, shape: tuple[int, ...]) -> torch.Tensor:
    if scales.numel() != _swizzled_bytes(shape):
        raise ValueError(
            f"scales has {scales.numel()} bytes, but {list(shape)} in the 128x4 layout "
            f"takes {_swizzled_bytes(shape)}"
        )
    *experts, rows, cols = shape
    down, across = math.ceil(rows / 128), math.ceil(cols / 4)
    tiles = scales.reshape(*experts, down, across, 32, 4, 4).transpose(-4, -2)
    return tiles.reshape(*experts, down * 128, across * 4)[..., :rows, :cols].contiguous()


def _has_a_code_per_byte(
    format: Format, codes: torch.Tensor, scales: torch.Tensor, swizzled: bool
) -> bool:
    """Tells FP6's two forms apart by the number of scales."""
    *rows, width = codes.shape

    def matches(block_bytes: int) -> bool:
        blocks, rest = divmod(width, block_bytes)
        if swizzled:
            return rest == 0 and scales.numel() == _swizzled_bytes((*rows, blocks))
        return rest == 0 and scales.shape == (*rows, blocks)

    block = format.depth_multiple
    spread, dense = matches(block), matches(block * 3 // 4)
    if not spread and not dense:
        raise ValueError(
            f"scales has shape {list(scales.shape)}, but codes of shape {[*rows, width]} need one "
            f"for every {block * 3 // 4} bytes of a row, or every {block} with a code in each byte"
        )
    if not spread or width == 0:
        return False
    too_wide = codes >= 64
    if not too_wide.any():
        if dense:
            raise ValueError(
                f"codes of shape {[*rows, width]} are ambiguous: padded 128x4 scales fit both "
                f"K = {width * 4 // 3} and, with a code in each byte, K = {width}: "
                "pass row-major scales"
            )
        return True
    if not dense:
        where = too_wide.nonzero()[0].tolist()
        raise ValueError(
            f"codes{where} is {int(codes[*where])}, but with a code in each byte, "
            "as the shape of scales says, it must be below 64"
        )
    return False


def _dense_fp6(codes: torch.Tensor) -> torch.Tensor:
    a, b, c, d = codes.unflatten(-1, (codes.shape[-1] // 4, 4)).unbind(-1)
    return torch.stack([a | b << 6, b >> 2 | c << 4, c >> 4 | d << 2], dim=-1).flatten(-2)
