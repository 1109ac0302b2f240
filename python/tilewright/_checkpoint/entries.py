"""Groups a checkpoint's tensors into weights, by their producers' names. Reads only headers."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, NoReturn

import torch

from .._formats import Scaling, find_format
from .._stored import _from_128x4
from .._views import FLOAT_TYPES
from .orders import HIGH_FIRST, NOTE, ROW_MAJOR, SWIZZLED, Orders
from .schemes import COMPRESSED_TENSORS, DEEPSEEK, GPT_OSS, MODELOPT, Scheme
from .tensors import Stored

Shape = tuple[int, ...]
E4M3, E8M0 = torch.float8_e4m3fn, torch.float8_e8m0fnu

# What follows a weight's stem: the tensor's role, and the producers that use that name.
_COMPANIONS = {
    "weight_scale": ("scales", (MODELOPT, COMPRESSED_TENSORS, DEEPSEEK)),
    "weight_scale_inv": ("scales", (DEEPSEEK,)),  # it multiplies, despite its name
    "scale_inv": ("scales", (DEEPSEEK,)),
    "scale": ("scales", (DEEPSEEK,)),
    "scales": ("scales", (GPT_OSS,)),
    "weight_scale_2": ("global_scale", (MODELOPT,)),
    "weight_global_scale": ("global_divisor", (COMPRESSED_TENSORS,)),
    "input_scale": ("input_scale", (MODELOPT, COMPRESSED_TENSORS, DEEPSEEK)),
    "activation_scale": ("input_scale", (DEEPSEEK,)),
    "input_global_scale": ("input_divisor", (COMPRESSED_TENSORS,)),
    "weight_zero_point": ("weight_zeros", (COMPRESSED_TENSORS,)),
    "input_zero_point": ("input_zeros", (COMPRESSED_TENSORS,)),
    "weight_shape": ("shape", (COMPRESSED_TENSORS,)),
}
# Beside a quantized weight, only these leave its product alone: its bias and the KV cache's scales.
_HARMLESS = re.compile(
    r"(^|[._])bias$|(^|\.)([qkv]|kv|prob)_(scale|zero_point)$|[kv]_proj\.output_scale$"
)
# Wherever these are left over, some product needs them.
_CHANGES_A_PRODUCT = re.compile(
    r"(^|[._])(weight_(scale(_2|_inv)?|global_scale|zero_point|packed|codebook)|scale_inv|g_idx"
    r"|pre_quant_scale|svdquant_lora_[ab]|qweight|qzeros|SCB|weight\.absmax)$"
)
_SCALE_NAME = re.compile(r"(^|[._])(scales?(_2|_inv)?|zero_point)$")


class Part(NamedTuple):
    """A stored tensor, and the steps that give it its canonical shape."""

    stored: Stored
    shape: Shape
    transposed: bool = False
    repeats: int = 1
    swizzled: bool = False
    high_first: bool = False  # whoever reads it swaps the nibbles

    def arrange(self, tensor: torch.Tensor) -> torch.Tensor:
        if self.swizzled:
            tensor = _from_128x4(tensor.view(torch.uint8), self.shape)
        tensor = (tensor.mT if self.transposed else tensor).reshape(self.shape)
        if self.repeats == 1:
            return tensor
        return tensor.view(torch.uint8).repeat_interleave(self.repeats, dim=-1)


@dataclass(frozen=True)
class Entry:
    shape: Shape
    parts: dict[str, Part]  # by role; a plain tensor has only "codes"
    format: str | None = None

    @property
    def dtype(self) -> torch.dtype:
        return self.parts["codes"].stored.dtype


def find_entries(tensors: dict[str, Stored], scheme: Scheme, orders: Orders) -> dict[str, Entry]:
    tensors = {name: t for name, t in tensors.items() if name.rpartition(".")[2] != NOTE}
    entries: dict[str, Entry] = {}
    stems: dict[str, str] = {}
    for stored in filter(_holds_codes, tensors.values()):
        key, stem = _key_and_stem(stored.name)
        if key in entries:
            raise ValueError(f"{key} is stored twice: as {entries[key].parts['codes'].stored} too")
        roles = _companions(stored, stem, tensors, scheme)
        entries[key], stems[stem] = _entry(stored, roles, stem, scheme, orders), key

    used = {part.stored.name for entry in entries.values() for part in entry.parts.values()}
    for name, stored in tensors.items():
        if name in used:
            continue
        owner = next((stems[stem] for stem in _stems_of(name) if stem in stems), None)
        if name in entries or (owner and not _HARMLESS.search(name)):
            raise ValueError(
                f"{stored} may change the product of {owner or name}, and tilewright does not "
                "apply it"
            )
        is_byte_scale = stored.dtype in (torch.uint8, E8M0) and _SCALE_NAME.search(name)
        if is_byte_scale or _CHANGES_A_PRODUCT.search(name):
            raise ValueError(
                f"{stored} would change a product, but tilewright does not apply it: its weight "
                "is missing, or is not stored in a format that tilewright reads"
            )
        entries[name] = Entry(stored.shape, {"codes": Part(stored, stored.shape)})
    return dict(sorted(entries.items(), key=lambda item: _in_number_order(item[0])))


def _in_number_order(name: str) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(9), name)


def _holds_codes(stored: Stored) -> bool:
    if len(stored.shape) < 2 or stored.dtype in (*FLOAT_TYPES, torch.bool, torch.complex64):
        return False
    if stored.dtype.is_floating_point:
        return not _SCALE_NAME.search(stored.name)
    return bool(re.search(r"(^|[._])(weight|weight_packed|blocks|proj)$", stored.name))


def _key_and_stem(name: str) -> tuple[str, str]:
    """What users call the weight, and how its companions' names start."""
    if found := re.fullmatch(r"(.*\.|)weight(_packed)?", name, re.DOTALL):
        return found[1] + "weight", found[1]
    if found := re.fullmatch(r"(.*)([._])blocks", name, re.DOTALL):
        return found[1], found[1] + found[2]
    return name, name + "_"


def _stems_of(name: str) -> Iterator[str]:
    if "." not in name:
        yield ""
    yield from (name[: separator.end()] for separator in re.finditer("[._]", name))


def _companions(
    codes: Stored, stem: str, tensors: dict[str, Stored], scheme: Scheme
) -> dict[str, Stored]:
    """By role. They must all be one producer's, and that the config's."""
    producers = {scheme.producer} if scheme.producer else None
    roles: dict[str, Stored] = {}
    names = [
        (tensors[stem + end], *row) for end, row in _COMPANIONS.items() if stem + end in tensors
    ]
    if codes.name.endswith("weight_packed"):
        names.insert(0, (codes, "codes", (COMPRESSED_TENSORS,)))
    for stored, role, users in names:
        if role in roles or (producers is not None and producers.isdisjoint(users)):
            others = f"the config, {scheme.producer}" if scheme.producer else "its other tensors"
            raise ValueError(
                f"{stored} is a name from {' or '.join(users)} checkpoints, and does not go with "
                f"{roles.get(role, others)}: tilewright will not guess how it applies"
            )
        producers = set(users) if producers is None else producers & set(users)
        if role != "codes":
            roles[role] = stored
    if "scales" not in roles:
        wanted = "weight_scale_inv" if scheme.producer == DEEPSEEK else "weight_scale"
        wanted = "scales" if codes.name.endswith("blocks") else wanted
        raise ValueError(f"{codes} is quantized, but its scale, {stem}{wanted}, is missing")
    return roles


def _entry(
    codes: Stored, roles: dict[str, Stored], stem: str, scheme: Scheme, orders: Orders
) -> Entry:
    scales, code_shape = roles["scales"], codes.shape
    if scales.name == stem + "scales" and len(code_shape) > 2 and code_shape[-1] == 16:
        code_shape = (*code_shape[:-2], code_shape[-2] * 16)  # gpt-oss has an axis for a block
    # ModelOpt keeps stacked experts as their modules do, [E, K, N].
    transposed = len(code_shape) == 3 and scales.name == codes.name + "_weight_scale"
    if transposed:
        code_shape = _swapped(code_shape)

    has_global = "global_scale" in roles or "global_divisor" in roles
    for format in scheme.formats if len(code_shape) in (2, 3) else ():
        if (format == "nvfp4") != (has_global or scales.dtype == E4M3):
            continue
        layouts = orders.nvfp4_scale_layouts if format == "nvfp4" else orders.scale_layouts
        scale_parts = {
            part
            for layout in layouts
            if (part := _scale_part(format, codes, code_shape, scales, transposed, layout, scheme))
        }
        if scale_parts:
            break
    else:
        raise ValueError(
            f"{codes} with {' and '.join(map(str, roles.values()))} fits no format that "
            f"{'the config names' if scheme.producer else 'tilewright reads'}: "
            f"{', '.join(scheme.formats) or 'none'}"
        )
    if format == "nvfp4" and not has_global:
        name = "weight_global_scale" if codes.name.endswith("packed") else "weight_scale_2"
        raise ValueError(f"{codes} is nvfp4, but its global scale, {stem}{name}, is missing")

    bits = find_format(format).element_bits
    nibbles = orders.nibble_orders if bits == 4 else set()
    if len(nibbles) > 1 or len(scale_parts) > 1:
        _refuse_order(codes, len(nibbles) > 1, len(scale_parts) > 1)

    shape = (*code_shape[:-1], code_shape[-1] * 8 // bits)
    code_part = Part(codes, code_shape, transposed, high_first=HIGH_FIRST in nibbles)
    parts = {"codes": code_part, "scales": scale_parts.pop()}
    for role, stored in roles.items():
        if role.endswith(("_scale", "_divisor")):
            parts[role] = _outer_part(stored, shape)
        elif role != "scales":
            parts[role] = Part(stored, stored.shape)
    return Entry(shape, parts, format)


def _refuse_order(codes: Stored, nibbles: bool, scales: bool) -> NoReturn:
    needed = [
        *["nibble_order ('low_first' as ModelOpt writes, 'high_first' as ComfyUI reads)"] * nibbles,
        *["scale_layout ('row_major', or '128x4' if the scales were swizzled)"] * scales,
    ]
    raise ValueError(
        f"{codes.name} may be in either of two byte orders, which its producer describes alike, "
        f"and the wrong one reads as noise: give tilewright.load {' and '.join(needed)}"
    )


def _swapped(shape: Shape) -> Shape:
    return (*shape[:-2], shape[-1], shape[-2])


def _scale_part(
    name: str,
    codes: Stored,
    code_shape: Shape,
    scales: Stored,
    transposed: bool,
    layout: str,
    scheme: Scheme,
) -> Part | None:
    """None unless the types and shapes are that format's."""
    format = find_format(name)
    narrow = (torch.uint8, torch.float4_e2m1fn_x2, *[torch.int8] * (scales.dtype == E8M0))
    scale_types = {"ue4m3": (E4M3, torch.uint8), "ue8m0": (E8M0, torch.uint8)}
    if codes.dtype not in ((E4M3,) if format.element_bits == 8 else narrow):
        return None
    if scales.dtype not in scale_types.get(format.scale_type, (*FLOAT_TYPES, E8M0)):
        return None

    *experts, n, width = code_shape
    k, given = width * 8 // format.element_bits, scales.shape
    if format.scaling == Scaling.TENSOR:
        if math.prod(given) == 1:
            return Part(scales, ())
        return Part(scales, (*experts,)) if given in ((*experts,), (*experts, 1, 1)) else None
    if format.scaling == Scaling.ROW:
        fits = given in ((*experts, n), (*experts, 1, n) if transposed else (*experts, n, 1))
        return Part(scales, (*experts, n, 1)) if fits else None

    if transposed and len(given) == 3:
        given = _swapped(given)
    elif transposed:
        return None
    if format.scaling == Scaling.TILE:
        rows, cols = -(-n // format.block), -(-k // format.block)
        fits = given in ((*experts, rows, cols), (*experts, rows, 1, cols, 1))
        return Part(scales, (*experts, rows, cols), transposed) if fits else None
    for block in scheme.nvfp4_blocks if name == "nvfp4" else (format.block,):
        if width * 8 % (block * format.element_bits):
            continue
        shape, repeats = (*experts, n, k // block), block // format.block
        if layout == ROW_MAJOR and given == shape:
            return Part(scales, shape, transposed, repeats)
        padded = (*experts, -(-n // 128) * 128, -(-shape[-1] // 4) * 4)
        is_padded = given in (padded, (*experts, math.prod(padded[-2:])))
        if layout == SWIZZLED and is_padded and not transposed:
            return Part(scales, shape, repeats=repeats, swizzled=True)
    return None


def _outer_part(stored: Stored, shape: Shape) -> Part:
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
