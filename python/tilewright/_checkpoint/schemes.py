"""What a checkpoint's config says of its quantization."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from .._words import naming, spelling
from .fields import Json, as_list, child, children, numbers, read_json, refuse
from .folder import OWN_CONFIG

COMPRESSED_TENSORS, MODELOPT, GPT_OSS, DEEPSEEK = "compressed-tensors", "ModelOpt", "mxfp4", "fp8"


class Compressed(NamedTuple):
    """How compressed-tensors describes a format."""

    format: str
    num_bits: int
    strategy: str
    group_size: int | None = None
    block_structure: list[int] | None = None


COMPRESSED = {
    "nvfp4": Compressed("nvfp4-pack-quantized", 4, "tensor_group", 16),
    "mxfp4": Compressed("mxfp4-pack-quantized", 4, "group", 32),
    "mxfp6_e2m3": Compressed("mxfp6-pack-quantized", 6, "group", 32),
    "mxfp8": Compressed("mxfp8-quantized", 8, "group", 32),
    "fp8": Compressed("float-quantized", 8, "tensor"),
    "fp8_row": Compressed("float-quantized", 8, "channel"),
    "fp8_block": Compressed("float-quantized", 8, "block", None, [128, 128]),
}
# ModelOpt's quant_algo: the weights' format, and the group sizes that we can hold.
ALGORITHMS: dict[str, tuple[str, tuple[int, ...]]] = {
    "NVFP4": ("nvfp4", (16,)),
    "W4A16_NVFP4": ("nvfp4", (16,)),
    "W4A8_NVFP4_FP8": ("nvfp4", (16, 32)),
    "MXFP4": ("mxfp4", (32,)),
    "W4A16_MXFP4": ("mxfp4", (32,)),
    "W4A8_MXFP4_FP8": ("mxfp4", (32,)),
    "MXFP8": ("mxfp8", (32,)),
    "FP8": ("fp8", ()),
    "FP8_PER_CHANNEL_PER_TOKEN": ("fp8_row", ()),
    "FP8_PB_WO": ("fp8_block", (128,)),
}


@dataclass(frozen=True)
class Scheme:
    producer: str | None  # None if there is no config, and the tensors' names alone tell
    formats: Sequence[str]  # that weights may have
    nvfp4_blocks: tuple[int, ...] = (16,)


def find_sections(folder: Path, config: Json) -> dict[Path, Json]:
    """What config.json, and then ModelOpt's own file, say of quantization."""
    with naming(file := folder / "config.json"):
        section = (
            child(config, "quantization_config")
            or child(child(config, "text_config"), "quantization_config")
            or child(config, "compression_config")
        )
    return {file: section, folder / OWN_CONFIG: read_json(folder / OWN_CONFIG)}


def find_scheme(sections: dict[Path, Json]) -> Scheme:
    (file, section), (own_file, own) = sections.items()
    with naming(file):
        method = spelling(section.get("quant_method") or "")
        if method in _METHODS:
            return _METHODS[method](section)
        if method and not method.startswith("modelopt"):
            known = "modelopt, compressed-tensors, mxfp4, fp8"
            refuse("quant_method", section["quant_method"], known)
        scheme = _modelopt(section)

    with naming(own_file):
        own_scheme = _modelopt(own)
    if found := scheme or own_scheme:
        return found
    if section and not method:
        raise ValueError(f"{file}: quantization_config has no quant_method to name its producer")
    # Two types of FP6 have codes of one shape, so only a config can tell which.
    formats = [name for name in COMPRESSED if name != "mxfp6_e2m3"]
    return Scheme(MODELOPT if method else None, formats)


def _modelopt(section: Json) -> Scheme | None:
    section = child(section, "quantization") or section
    if section.get("quant_algo") is None:
        return None
    layers = [section]
    if spelling(section["quant_algo"]) == "mixedprecision":
        layers = list(children(section, "quantized_layers").values())
        if not layers:
            return None
    formats: list[str] = []
    blocks: set[int] = set()
    for layer in layers:
        algorithm, size = layer.get("quant_algo"), numbers(layer.get("group_size"))
        rows = [row for name, row in ALGORITHMS.items() if spelling(name) == spelling(algorithm)]
        if not rows:
            refuse("quant_algo", algorithm, ", ".join(ALGORITHMS))
        format, sizes = rows[0]
        if sizes and size is not None and size not in sizes:
            refuse(f"{algorithm}'s group_size", size, " or ".join(map(str, sizes)))
        formats.append(format)
        if format == "fp8_row":  # its stacks have a scale for each expert
            formats.append("fp8")
        if format == "nvfp4":
            blocks.update(sizes)
    return Scheme(MODELOPT, [*dict.fromkeys(formats)], tuple(sorted(blocks)))


def _gpt_oss(section: Json) -> Scheme:
    return Scheme(GPT_OSS, ["mxfp4"])


def _deepseek(section: Json) -> Scheme:
    if spelling(section.get("fmt") or "e4m3") not in ("e4m3", "e4m3fn"):
        refuse("fmt", section["fmt"], "e4m3")
    block = numbers(section.get("weight_block_size"))
    if block is None:
        return Scheme(DEEPSEEK, ["fp8_block", "fp8", "fp8_row"])
    if block == [1, 32]:
        return Scheme(DEEPSEEK, ["mxfp8"])
    if block != [128, 128]:
        refuse("weight_block_size", block, "[128, 128] or [1, 32]")
    return Scheme(DEEPSEEK, ["fp8_block", "mxfp4"])  # DeepSeek-V4's experts are MXFP4


def _compressed_tensors(section: Json) -> Scheme:
    _check_weights_stand_alone(section)
    formats: list[str] = []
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
            formats += _matching(f"{name}'s weights", child(group, "weights"), stored)
            _check_activations(name, child(group, "input_activations"))
    version = re.match(r"0\.(\d{1,9})\.", str(section.get("version")))
    if "mxfp4" in formats and version and int(version[1]) < 14:
        raise ValueError(
            f"version is {section['version']}, and before 0.14 compressed-tensors wrote MXFP4 "
            "scales with a bias of 125 or 127: save the model again with a later release"
        )
    return Scheme(COMPRESSED_TENSORS, [*dict.fromkeys(formats)])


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
    says_all = stored is None or spelling(stored) in ("mixedprecision", "naivequantized", "dense")
    rows = {
        n: row
        for n, row in COMPRESSED.items()
        if says_all or spelling(row.format) == spelling(stored)
    }
    if not rows:
        refuse("format", stored, ", ".join(dict.fromkeys(r.format for r in COMPRESSED.values())))
    for key, wanted in (("type", "float"), ("symmetric", "true")):
        if spelling(given.get(key, wanted)) != wanted:
            refuse(f"{key} of {what}", given[key], wanted)
    if spelling(given.get("actorder")) in ("group", "dynamic", "true"):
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


def _check_activations(name: str, given: Json) -> None:
    """The caller chooses the activations, but the checkpoint's must be among the choices."""
    if numbers(given.get("num_bits")) == 8 and numbers(given.get("group_size")) != 32:
        given = {**given, "strategy": "tensor", "group_size": None, "block_structure": None}
    _matching(f"{name}'s input_activations", given, None)


_METHODS = {"compressedtensors": _compressed_tensors, "mxfp4": _gpt_oss, "fp8": _deepseek}
