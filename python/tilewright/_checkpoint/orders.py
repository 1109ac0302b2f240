"""The order of a checkpoint's bytes, which names and shapes do not show."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import torch

from .._words import naming, spelling
from .fields import Json, child, children, parse_json, refuse
from .schemes import ALGORITHMS
from .tensors import Reader, Stored, read_metadata

LOW_FIRST, HIGH_FIRST = NIBBLE_ORDERS = "low_first", "high_first"
ROW_MAJOR, SWIZZLED = SCALE_LAYOUTS = "row_major", "128x4"

# ComfyUI describes each layer in JSON: in the header, or as the bytes of a tensor beside it.
NOTE = "comfy_quant"
_COMFY_FORMATS = ("float8_e4m3fn", "nvfp4", "mxfp8")
_NOTE_KEYS = (
    *("format", "full_precision_matrix_mult", "group_size"),
    *("num_experts", "orig_dtype", "orig_shape"),
)
_LONGEST_NOTE = 2**16


class Order(NamedTuple):
    """What is stated of FP4 codes and of block scales. None is no statement."""

    nibble_order: str | None = None
    scale_layout: str | None = None

    @staticmethod
    def given(nibble_order: object, scale_layout: object) -> "Order":
        def one_of(argument: str, value: object, choices: tuple[str, str]) -> str | None:
            found = [choice for choice in choices if spelling(choice) == spelling(value)]
            if value is not None and not found:
                raise ValueError(f"{argument} is {value!r}, but must be {' or '.join(choices)}")
            return found[0] if found else None

        return Order(
            one_of("nibble_order", nibble_order, NIBBLE_ORDERS),
            one_of("scale_layout", scale_layout, SCALE_LAYOUTS),
        )


class Orders(NamedTuple):
    """The orders that a checkpoint may be in."""

    nibble_orders: set[str]
    scale_layouts: set[str]
    nvfp4_scale_layouts: set[str]


def find_orders(tensors: dict[str, Stored], sections: dict[Path, Json], given: Order) -> Orders:
    """The caller's word comes first, then a config's, and then the habits of the producer."""
    sections, formats, is_export = dict(sections), set(), False
    for file in dict.fromkeys(stored.file for stored in tensors.values()):
        header = read_metadata(file)
        if "quantization_config" in header:
            section = parse_json(header["quantization_config"], f"{file}'s quantization_config")
            if "quant_algo" in section or "modelopt" in spelling(section.get("quant_method")):
                sections[file], is_export = section, True
        if "_quantization_metadata" in header:
            what = f"{file}'s _quantization_metadata"
            with naming(what):
                notes = children(parse_json(header["_quantization_metadata"], "it"), "layers")
                formats |= {_format(layer, note) for layer, note in notes.items()} or {"nvfp4"}
    formats |= {_format(name, note) for name, note in _tensor_notes(tensors)}
    is_export |= not formats <= {*_COMFY_FORMATS}

    # ModelOpt's single-file export swizzles NVFP4's scales on request, and does not say so.
    orders = Orders(set(), set(), set())
    if is_export or not formats:
        orders = Orders({LOW_FIRST}, {ROW_MAJOR}, {*SCALE_LAYOUTS} if is_export else {ROW_MAJOR})
    if formats:
        orders = Orders(*map(set.union, orders, ({HIGH_FIRST}, {SWIZZLED}, {SWIZZLED})))

    stated = [_stated(file, section) for file, section in sections.items()]
    nibbles, layouts = (
        {word} if word else {said for order in stated if (said := order[field])}
        for field, word in enumerate(given)
    )
    return Orders(
        nibbles or orders.nibble_orders,
        layouts or orders.scale_layouts,
        layouts or orders.nvfp4_scale_layouts,
    )


def _stated(file: Path, section: Json) -> Order:
    """SGLang's keys."""
    with naming(file):
        section = section | child(section, "quantization")
        return Order(
            _look_up(section, "swap_weight_nibbles", {"true": HIGH_FIRST, "false": LOW_FIRST}),
            _look_up(
                section,
                "checkpoint_weight_scale_layout",
                {"linear": ROW_MAJOR, "swizzled": SWIZZLED},
            ),
        )


def _look_up(section: Json, key: str, meanings: dict[str, str]) -> str | None:
    if (value := section.get(key)) is None:
        return None
    return meanings.get(spelling(value)) or refuse(key, value, " or ".join(meanings))


def _tensor_notes(tensors: dict[str, Stored]) -> Iterator[tuple[str, Json]]:
    reader = Reader()
    for name, stored in tensors.items():
        if name.rpartition(".")[2] == NOTE:
            is_text = stored.dtype == torch.uint8 and len(stored.shape) == 1
            if not is_text or stored.shape[0] > _LONGEST_NOTE:
                raise ValueError(f"{stored} must be JSON of at most {_LONGEST_NOTE} bytes")
            yield name, parse_json(reader.read(stored, torch.detach).numpy().tobytes(), name)


def _format(layer: str, note: Json) -> str:
    for key, value in note.items():
        if value and key not in _NOTE_KEYS:
            refuse(f"{layer}'s {key}", value, "layers that need only their scales")
    for name in (*_COMFY_FORMATS, *ALGORITHMS, "MIXED_PRECISION"):
        if spelling(name) == spelling(note.get("format")):
            return name
    refuse(f"{layer}'s format", note.get("format"), ", ".join(_COMFY_FORMATS))
