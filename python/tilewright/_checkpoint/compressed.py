"""Reads the config of compressed-tensors."""

import re

from .._words import naming, spelling
from .fields import Json, as_list, child, children, is_true, numbers, refuse
from .schemes import (
    COMPRESSED,
    COMPRESSED_TENSORS,
    Compressed,
    Scheme,
    activations_of,
    int4,
    tiled_fp8,
    union,
)

_ANY_FORMAT = ("none", "mixedprecision", "naivequantized", "dense")
# With FP8 activations, it may call integer weights float-quantized.
_INTEGER_FORMATS = (*_ANY_FORMAT, "packquantized", "intquantized", "floatquantized")


def compressed_tensors(section: Json) -> Scheme:
    _check_weights_stand_alone(section)
    schemes = [Scheme((COMPRESSED_TENSORS,), ())]
    # With no groups, the format's name is all that there is to go by.
    lone: dict[str, Json] = (
        {}
        if spelling(section.get("format", "dense")) == "dense"
        else {"the config": {"weights": {}}}
    )
    for name, group in (children(section, "config_groups") or lone).items():
        is_cache = all(re.search("[kv]_proj", str(target)) for target in as_list(group, "targets"))
        if group.get("output_activations") and not (is_cache and group.get("targets")):
            refuse(f"{name}'s output_activations", group["output_activations"], "null")
        if group.get("weights") is not None:
            stored = group.get("format") or section.get("format")
            weights = _weights(f"{name}'s weights", child(group, "weights"), stored)
            inputs = child(group, "input_activations")
            schemes.append(weights.declaring(_activations(name, inputs, weights)))
    scheme = union(schemes)
    version = re.match(r"0\.(\d{1,9})\.", str(section.get("version")))
    if "mxfp4" in scheme.formats and version and int(version[1]) < 14:
        raise ValueError(
            f"version is {section['version']}, and before 0.14 compressed-tensors wrote MXFP4 "
            "scales with a bias of 125 or 127: save the model again with a later release"
        )
    return scheme


def _weights(what: str, given: Json, stored: object) -> Scheme:
    if spelling(given.get("type")) == "int" and spelling(stored) in _INTEGER_FORMATS:
        with naming(what):
            return _int8(given, stored) if numbers(given.get("num_bits")) == 8 else _int4(given)
    tile = given.get("block_structure")
    formats = _matching(what, {**given, "block_structure": None}, stored)
    if tile is not None and "fp8_block" in formats:
        return tiled_fp8(COMPRESSED_TENSORS, f"block_structure of {what}", tile)
    return Scheme((COMPRESSED_TENSORS,), tuple(formats))


def _strategy(given: Json, usual: str) -> str:
    size = numbers(given.get("group_size"))
    return spelling(
        given.get("strategy") or ("channel" if size == -1 else "group" if size else usual)
    )


def _int8(given: Json, stored: object) -> Scheme:
    if spelling(stored) == "packquantized":
        refuse("the format of 8-bit integers", stored, "int-quantized")
    if _strategy(given, "tensor") not in ("channel", "tensor"):
        refuse("the strategy of 8-bit integers", _strategy(given, "tensor"), "channel or tensor")
    if not is_true(given.get("symmetric", True)):
        refuse("symmetric", given["symmetric"], "8-bit integers without zero points")
    return Scheme((COMPRESSED_TENSORS,), ("int8_row",))


def _int4(given: Json) -> Scheme:
    size, strategy = given.get("group_size"), _strategy(given, "group")
    if strategy not in ("group", "channel"):
        refuse("strategy", given["strategy"], "group or channel")
    return int4(
        COMPRESSED_TENSORS,
        given.get("num_bits"),
        size if strategy == "group" else -1,
        is_true(given.get("symmetric", True)),
        _is_reordered(given),
    )


def _is_reordered(given: Json) -> bool:
    return spelling(given.get("actorder")) in ("group", "dynamic", "true")


def _check_weights_stand_alone(section: Json) -> None:
    sparsity = child(section, "sparsity_config").get("format")
    if sparsity is not None and spelling(sparsity) != "dense":
        refuse("sparsity_config's format", sparsity, "dense")
    if section.get("moe_sparsity_config"):
        refuse("moe_sparsity_config", section["moe_sparsity_config"], "null")
    transforms = child(section, "transform_config")
    if transforms and not children(transforms, "config_groups"):
        refuse("transform_config", transforms, "transforms that are already in the weights")
    for name, transform in children(transforms, "config_groups").items():
        for use in as_list(transform, "apply") or [None]:
            location = use.get("location") if isinstance(use, dict) else use
            if spelling(location) not in ("weightinput", "weightoutput"):
                where = f"the location of transform_config's {name}"
                refuse(where, location, "transforms that are already in the weights")


def _matching(what: str, given: Json, stored: object) -> list[str]:
    """The formats that agree with every field that is given."""
    says_all = spelling(stored) in _ANY_FORMAT
    rows = {
        n: row
        for n, row in COMPRESSED.items()
        if says_all or spelling(row.format) == spelling(stored)
    }
    if not rows:
        known = ", ".join(dict.fromkeys(r.format for r in COMPRESSED.values()))
        refuse("format", stored, f"{known}, and for integers pack-quantized or int-quantized")
    for key, wanted in (("type", "float"), ("symmetric", "true")):
        if spelling(given.get(key, wanted)) != wanted:
            refuse(f"{key} of {what}", given[key], wanted)
    if _is_reordered(given):
        refuse(f"actorder of {what}", given["actorder"], "columns in their own order")

    def plain(value: object) -> object:
        return spelling(value).replace("tensorgroup", "group") if isinstance(value, str) else value

    given = {key: numbers(value) for key, value in given.items()}
    for key in Compressed._fields[1:]:
        if given.get(key) in (None, -1):
            continue
        known = " or ".join(dict.fromkeys(str(getattr(row, key)) for row in rows.values()))
        rows = {n: row for n, row in rows.items() if plain(getattr(row, key)) == plain(given[key])}
        if not rows:
            refuse(f"{key} of {what}", given[key], known)
    return list(rows)


def _activations(name: str, given: Json, weights: Scheme) -> str | None:
    """The caller chooses the activations, but the checkpoint's must be among the choices."""
    is_int8 = weights.formats == ("int8_row",)
    if (is_int8 or weights.integers) and spelling(given.get("type")) == "int":
        # A scale for each token stands in for a static one, and 16 bits for all other integers.
        is_symmetric = is_true(given.get("symmetric", True))
        is_alike = numbers(given.get("num_bits")) == 8 and _strategy(given, "token") != "group"
        return "int8" if is_int8 and is_symmetric and is_alike else None
    if numbers(given.get("num_bits")) == 8 and numbers(given.get("group_size")) != 32:
        given = {**given, "strategy": "tensor", "group_size": None, "block_structure": None}
    _matching(f"{name}'s input_activations", given, None)
    return activations_of(given.get("num_bits"), given.get("group_size"))
