"""Groups a checkpoint's tensors into weights, by their producers' names. Reads no file."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple, NoReturn

import torch

from .._formats import find_format
from .._views import FLOAT_TYPES
from . import int4
from .comfy import NOTE
from .orders import HIGH_FIRST, Orders
from .parts import E4M3, E8M0, Part, Shape, outer_part, scale_parts, swapped
from .schemes import AWQ, COMPRESSED_TENSORS, DEEPSEEK, GPT_OSS, GPTQ, MODELOPT, Integers, Scheme
from .tensors import Stored

# What follows a weight's stem: the tensor's role, and the producers that use that name.
_COMPANIONS = {
    "weight_scale": ("scales", (MODELOPT, COMPRESSED_TENSORS, DEEPSEEK)),
    "weight_scale_inv": ("scales", (DEEPSEEK,)),  # it multiplies, despite its name
    "scale_inv": ("scales", (DEEPSEEK,)),
    "scale": ("scales", (DEEPSEEK,)),
    "qscale_weight": ("scales", (COMPRESSED_TENSORS, DEEPSEEK)),  # Mistral's
    "scale_weight": ("scales", (MODELOPT,)),  # in ComfyUI's older files
    "scales": ("scales", (GPT_OSS, AWQ, GPTQ)),
    "weight_scale_2": ("global_scale", (MODELOPT,)),
    "weight_global_scale": ("global_divisor", (COMPRESSED_TENSORS,)),
    "input_scale": ("input_scale", (MODELOPT, COMPRESSED_TENSORS, DEEPSEEK)),
    "activation_scale": ("input_scale", (DEEPSEEK,)),
    "qscale_act": ("input_scale", (COMPRESSED_TENSORS, DEEPSEEK)),
    "scale_input": ("input_scale", (MODELOPT,)),
    "input_scale_2": ("input_scale", (MODELOPT,)),  # Quark's, for NVFP4
    "input_global_scale": ("input_divisor", (COMPRESSED_TENSORS,)),
    "weight_zero_point": ("weight_zeros", (COMPRESSED_TENSORS,)),
    "qzeros": ("weight_zeros", (AWQ, GPTQ)),
    "weight_g_idx": ("groups", (COMPRESSED_TENSORS,)),
    "g_idx": ("groups", (GPTQ,)),
    "input_zero_point": ("input_zeros", (COMPRESSED_TENSORS,)),
    "weight_shape": ("shape", (COMPRESSED_TENSORS,)),
}
# Beside a quantized weight, only these leave its product alone: its bias, the scales of attention
# and of the KV cache, and a bound for activations that are quantized.
_HARMLESS = re.compile(
    r"(^|[._])bias$|(^|\.)([qkv]|kv|prob)_(scale|zero_point)$|[qkv]_proj\.output_scale$"
    r"|\.input_scale_ub$"
)
# Wherever these are left over, some product needs them.
_CHANGES_A_PRODUCT = re.compile(
    r"(^|[._])(weight_(scale(_2|_inv)?|global_scale|zero_point|packed|codebook)|scale_inv|g_idx"
    r"|qscale_weight|scale_weight|pre_quant_scale|svdquant_lora_[ab]|qweight|qzeros|SCB|weight\.absmax)$"
)
_SCALE_NAME = re.compile(r"(^|[._])(scales?(_2|_inv)?|zero_point)$")
_CODES_NAME = re.compile(r"(^|[._])(q?weight|weight_packed|blocks|proj)$")
_PLAIN_TYPES = {*FLOAT_TYPES, torch.bool, torch.complex64}


class Entry(NamedTuple):
    shape: Shape
    parts: dict[str, Part]  # by role; a plain tensor has only "codes"
    format: str | None = None
    activations: str | None = None  # that the config declares
    integers: Integers | None = None
    form: object = None  # shared by the quantized entries that are stored alike

    @property
    def dtype(self) -> torch.dtype:
        return self.parts["codes"].stored.dtype

    @property
    def needed(self) -> dict[str, Part]:
        """The parts but those that say nothing new, once they are checked."""
        redundant = ("shape", "input_zeros", *["weight_zeros"] * (self.integers is None))
        return {role: part for role, part in self.parts.items() if role not in redundant}


def find_entries(
    tensors: dict[str, Stored], scheme: Scheme, orders: Orders, shapes: Mapping[str, Shape]
) -> dict[str, Entry]:
    """`shapes` has the values of the tensors named weight_shape."""
    tensors = {name: t for name, t in tensors.items() if name.rpartition(".")[2] != NOTE}
    entries: dict[str, Entry] = {}
    stems: dict[str, str] = {}
    # Thousands of experts are stored alike, and only the first needs to be examined.
    known: dict[object, tuple[Entry, list[str]]] = {}
    for stored in filter(_holds_codes, tensors.values()):
        key, stem = _key_and_stem(stored.name)
        own = {end: tensors[name] for end in _COMPANIONS if (name := stem + end) in tensors}
        if scheme.has_unscaled_fp8 and stored.dtype == E4M3 and not own:
            continue
        if key in entries:
            raise ValueError(f"{key} is stored twice: as {entries[key].parts['codes'].stored} too")
        stated = shapes.get(stem + "weight_shape")
        own[stored.name[len(stem) :]] = stored
        form = stem[-1:], stated, *[(end, t.dtype, t.shape) for end, t in own.items()]
        if form not in known:
            roles = _companions(stored, stem, tensors, scheme)
            first = _entry(stored, roles, stem, scheme, orders, stated)
            ends = [part.stored.name[len(stem) :] for part in first.parts.values()]
            known[form] = first._replace(form=form), ends
        first, ends = known[form]
        places = zip(first.parts.items(), ends, strict=True)
        parts = {role: Part(own[end], *part[1:]) for (role, part), end in places}
        entries[key], stems[stem] = Entry(first.shape, parts, *first[2:]), key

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
    pieces = re.split(r"(\d+)", name)
    pieces[1::2] = [digits.zfill(9) for digits in pieces[1::2]]
    return "".join(pieces)


def _holds_codes(stored: Stored) -> bool:
    if len(stored.shape) < 2 or stored.dtype in _PLAIN_TYPES:
        return False
    if stored.dtype.is_floating_point:
        return not _SCALE_NAME.search(stored.name)
    return bool(_CODES_NAME.search(stored.name))


def _key_and_stem(name: str) -> tuple[str, str]:
    """What users call the weight, and how its companions' names start."""
    layer, dot, own = name.rpartition(".")
    if own in ("weight", "weight_packed", "qweight"):
        return f"{layer}{dot}weight", layer + dot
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
    producers = {*scheme.producers} or None
    roles: dict[str, Stored] = {}
    names = [
        (tensors[stem + end], *row) for end, row in _COMPANIONS.items() if stem + end in tensors
    ]
    if codes.name.endswith("weight_packed"):
        names.insert(0, (codes, "codes", (COMPRESSED_TENSORS,)))
    if codes.name.endswith("qweight"):
        if not scheme.producers:
            raise ValueError(
                f"{codes} is AWQ's or GPTQ's, and only a config tells how its zero points are "
                "stored: put the model's config.json or quantize_config.json beside it"
            )
        names.insert(0, (codes, "codes", (AWQ, GPTQ)))
    for stored, role, users in names:
        if role in roles or (producers is not None and producers.isdisjoint(users)):
            others = (
                f"the config, {scheme.producers[0]}" if scheme.producers else "its other tensors"
            )
            raise ValueError(
                f"{stored} is a name from {' or '.join(users)} checkpoints, and does not go with "
                f"{roles.get(role, others)}: tilewright will not guess how it applies"
            )
        producers = set(users) if producers is None else producers & set(users)
        if role != "codes":
            roles[role] = stored
    if "scales" not in roles:
        wanted = "weight_scale_inv" if scheme.producers == (DEEPSEEK,) else "weight_scale"
        wanted = "scales" if codes.name.endswith(("blocks", "qweight")) else wanted
        raise ValueError(f"{codes} is quantized, but its scale, {stem}{wanted}, is missing")
    return roles


def _entry(
    codes: Stored,
    roles: dict[str, Stored],
    stem: str,
    scheme: Scheme,
    orders: Orders,
    stated: Shape | None,
) -> Entry:
    entry = _integer_entry(codes, roles, stem, scheme, stated)
    entry = entry or _float_entry(codes, roles, stem, scheme, orders)
    if "shape" in roles and stated != entry.shape:
        raise ValueError(f"{roles['shape']} does not hold the codes' shape, {list(entry.shape)}")
    if "groups" in roles and not entry.integers:
        raise ValueError(
            f"{roles['groups']} reorders {entry.format} columns: tilewright does not apply it"
        )
    for role, stored in roles.items():
        if role.endswith(("_scale", "_divisor")):
            entry.parts[role] = outer_part(stored, entry.shape)
        else:
            entry.parts.setdefault(role, Part(stored, stored.shape))
    return entry._replace(activations=scheme.activations(str(entry.format)))


def _integer_entry(
    codes: Stored, roles: dict[str, Stored], stem: str, scheme: Scheme, stated: Shape | None
) -> Entry | None:
    # Without a config, signed bytes could as well be INT8's.
    is_known = scheme.producers or codes.dtype == torch.int32
    has_global = any(role.endswith(("global_scale", "_divisor")) for role in roles)
    if has_global or len(codes.shape) > 3 or not is_known:
        return None
    shapes = {kind: int4.weight_shape(kind, codes, roles, stated) for kind in scheme.integers}
    fitting = {kind: shape for kind, shape in shapes.items() if shape}
    # Signed bytes under a scale for each row mean the same in either width.
    is_int8 = codes.dtype == torch.int8 and roles["scales"].shape[-1:] == (1,)
    if not fitting or (is_int8 and "int8_row" in scheme.formats):
        return None
    whole = [kind for kind in fitting if not int4.missing_name(kind, roles)]
    if not whole:
        name = int4.missing_name(next(iter(fitting)), roles)
        raise ValueError(f"{codes} needs {stem}{name}, as its config says, but that is missing")
    kind, shape = whole[0], fitting[whole[0]]
    sizes = sorted({min(other.group_size or shape[-1], shape[-1]) for other in whole})
    if len(sizes) > 1:
        raise ValueError(f"{codes} fits several of the config's group sizes alike: {sizes}")
    kind = kind._replace(is_symmetric=bool(scheme.producers) and all(k.is_symmetric for k in whole))
    return Entry(shape, {"codes": Part(codes, codes.shape)}, kind.format, integers=kind)


def _float_entry(
    codes: Stored, roles: dict[str, Stored], stem: str, scheme: Scheme, orders: Orders
) -> Entry:
    scales, code_shape = roles["scales"], codes.shape
    if scales.name == stem + "scales" and len(code_shape) > 2 and code_shape[-1] == 16:
        code_shape = (*code_shape[:-2], code_shape[-2] * 16)  # gpt-oss has an axis for a block
    # ModelOpt keeps stacked experts as their modules do, [E, K, N].
    transposed = len(code_shape) == 3 and scales.name == codes.name + "_weight_scale"
    code_shape = swapped(code_shape) if transposed else code_shape
    code_part = Part(codes, code_shape, transposed)

    has_global = "global_scale" in roles or "global_divisor" in roles
    for format in scheme.formats if len(code_shape) in (2, 3) else ():
        if (format == "nvfp4") != (has_global or scales.dtype == E4M3):
            continue
        layouts = orders.nvfp4_scale_layouts if format == "nvfp4" else orders.scale_layouts
        if readings := scale_parts(find_format(format), code_part, scales, layouts, scheme):
            break
    else:
        raise ValueError(
            f"{codes} with {' and '.join(map(str, roles.values()))} fits no format that "
            f"{'the config names' if scheme.producers else 'tilewright reads'}: "
            f"{', '.join(scheme.formats) or 'none'}"
        )
    if format == "nvfp4" and not has_global:
        name = "weight_global_scale" if codes.name.endswith("packed") else "weight_scale_2"
        raise ValueError(f"{codes} is nvfp4, but its global scale, {stem}{name}, is missing")

    bits = find_format(format).element_bits
    nibbles = orders.nibble_orders if bits == 4 else set()
    if len(nibbles) > 1 or len(readings) > 1:
        _refuse_order(codes, len(nibbles) > 1, len(readings) > 1)

    shape = (*code_shape[:-1], code_shape[-1] * 8 // bits)
    code_part = code_part._replace(is_high_first=HIGH_FIRST in nibbles)
    return Entry(shape, {"codes": code_part, "scales": readings.pop()}, format)


def _refuse_order(codes: Stored, nibbles: bool, scales: bool) -> NoReturn:
    needed = [
        *["nibble_order ('low_first' as ModelOpt writes, 'high_first' as ComfyUI reads)"] * nibbles,
        *["scale_layout ('row_major', or '128x4' if the scales were swizzled)"] * scales,
    ]
    raise ValueError(
        f"{codes.name} may be in either of two byte orders, which its producer describes alike, "
        f"and the wrong one reads as noise: give tilewright.load {' and '.join(needed)}"
    )
