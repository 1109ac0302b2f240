"""The order of a checkpoint's bytes, which names and shapes do not show."""

from pathlib import Path
from typing import NamedTuple

from .._words import naming, spelling
from . import comfy
from .fields import Json, child, parse_json, refuse

LOW_FIRST, HIGH_FIRST = NIBBLE_ORDERS = "low_first", "high_first"
ROW_MAJOR, SWIZZLED = SCALE_LAYOUTS = "row_major", "128x4"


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


def find_orders(
    given: Order,
    sections: dict[Path, Json],
    headers: dict[Path, dict[str, str]],
    noted_formats: set[str],
) -> Orders:
    """The caller's word comes first, then a config's, and then the habits of the producer."""
    sections, is_export = dict(sections), not noted_formats <= {*comfy.FORMATS}
    for file, header in headers.items():
        if "quantization_config" in header:
            section = parse_json(header["quantization_config"], f"{file}'s quantization_config")
            if "quant_algo" in section or "modelopt" in spelling(section.get("quant_method")):
                sections[file], is_export = section, True

    # ModelOpt's single-file export swizzles NVFP4's scales on request, and does not say so.
    orders = Orders(set(), set(), set())
    if is_export or not noted_formats:
        orders = Orders({LOW_FIRST}, {ROW_MAJOR}, {*SCALE_LAYOUTS} if is_export else {ROW_MAJOR})
    if noted_formats:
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
