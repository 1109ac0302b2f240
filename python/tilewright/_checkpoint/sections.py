"""Finds what a checkpoint's configs say of quantization, and who wrote them."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from .._words import naming, spelling
from . import producers
from .compressed import compressed_tensors
from .fields import Json, child, read_json, refuse
from .folder import INTEGER_CONFIGS, MISTRAL_CONFIG, OWN_CONFIG
from .schemes import (
    AWQ,
    COMPRESSED,
    COMPRESSED_TENSORS,
    DEEPSEEK,
    GPT_OSS,
    GPTQ,
    MODELOPT,
    Scheme,
    int4,
    union,
)

_METHODS: dict[str, Callable[[Json], Scheme]] = {
    "compressed-tensors": compressed_tensors,
    "mxfp4": lambda _: Scheme((GPT_OSS,), ("mxfp4",)),
    "mxfp8": producers.mxfp8,
    "fp8": producers.deepseek,
    "fbgemm_fp8": lambda _: Scheme((DEEPSEEK,), ("fp8_row",)).declaring("fp8"),
    "quark": producers.quark,
    "auto-round": producers.auto_round,
    AWQ: producers.awq,
    GPTQ: producers.gptq,
}


def find_sections(folder: Path, config: Json) -> dict[Path, Json]:
    """The quantization sections from the model's config, and then from ModelOpt's own."""
    with naming(file := folder / "config.json"):
        section = (
            child(config, "quantization_config")
            or child(child(config, "text_config"), "quantization_config")
            or child(config, "compression_config")
        )
    if not section:
        with suppress(ValueError):  # other programs write files of this name too
            params = read_json(folder / MISTRAL_CONFIG)
            found = child(params, "quantization_config") or child(params, "quantization")
            if found.keys() & {"quant_method", "qformat_weight"}:
                file, section = folder / MISTRAL_CONFIG, found
    if not section or spelling(section.get("quant_method")) == GPTQ:
        file, section = _with_integer_config(folder, file, section)
    return {file: section, folder / OWN_CONFIG: read_json(folder / OWN_CONFIG)}


def _with_integer_config(folder: Path, file: Path, section: Json) -> tuple[Path, Json]:
    for name in INTEGER_CONFIGS:
        own = read_json(folder / name)
        if not own.keys() & {"bits", "w_bit"}:  # other programs write files of these names too
            continue
        if not section:
            is_awq = own.keys() & {"w_bit", "zero_point"}
            return folder / name, {"quant_method": AWQ if is_awq else GPTQ} | own
        # The model's config may not say which version of GPTQ it is. If both do, they must agree.
        said = [
            next(filter(None, map(s.get, producers.GPTQ_FORMAT_KEYS)), None) for s in (section, own)
        ]
        if said[1]:
            return file, section | dict(zip(producers.GPTQ_FORMAT_KEYS, said, strict=True))
    return file, section


def find_scheme(sections: dict[Path, Json]) -> Scheme:
    (file, section), (own_file, own) = sections.items()
    method = spelling(section.get("quant_method") or "")
    with naming(file):
        schemes = [read(section) for name, read in _METHODS.items() if spelling(name) == method]
        if not method and "qformat_weight" in section:
            schemes.append(producers.mistral(section))
        if method and not schemes and not method.startswith("modelopt"):
            refuse("quant_method", section["quant_method"], ", ".join(["modelopt", *_METHODS]))
        # ModelOpt may redo some layers of a release, and keep its quant_method.
        if schemes and method not in ("fp8", "mxfp4", "mxfp8"):
            return schemes[0]
        redone = [producers.modelopt(section)]
    with naming(own_file):
        redone.append(producers.modelopt(own))
    if found := [*schemes, *filter(None, redone)]:
        return union(found)
    if section and not method:
        raise ValueError(f"{file}: quantization_config has no quant_method to name its producer")
    # Two types of FP6 have codes of one shape, so only a config can tell which.
    formats = tuple(name for name in COMPRESSED if name != "mxfp6_e2m3")
    if method:
        return Scheme((MODELOPT, DEEPSEEK), formats)
    packed = [int4(COMPRESSED_TENSORS, 4, size, is_symmetric=True) for size in (128, 64, 32, -1)]
    return replace(union([Scheme((), formats), *packed]), producers=())
