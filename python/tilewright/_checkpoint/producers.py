"""Reads the configs of ModelOpt, DeepSeek, Mistral, Quark, AWQ, GPTQ and AutoRound."""

import re

from .._words import naming, spelling
from .fields import Json, as_list, child, children, is_true, numbers, refuse
from .schemes import (
    AWQ,
    COMPRESSED_TENSORS,
    DEEPSEEK,
    GPTQ,
    GPTQ_V2,
    MODELOPT,
    Scheme,
    activations_of,
    int4,
    tiled_fp8,
    union,
)

# ModelOpt's quant_algo: the weights' format, the group sizes that we can hold, and the activations.
ALGORITHMS: dict[str, tuple[str, tuple[int, ...], str | None]] = {
    "NVFP4": ("nvfp4", (16,), "nvfp4"),
    "W4A16_NVFP4": ("nvfp4", (16,), None),
    "W4A8_NVFP4_FP8": ("nvfp4", (16, 32), "fp8"),
    "MXFP4": ("mxfp4", (32,), "mxfp4"),
    "W4A16_MXFP4": ("mxfp4", (32,), None),
    "W4A8_MXFP4_FP8": ("mxfp4", (32,), "fp8"),
    "MXFP8": ("mxfp8", (32,), "mxfp8"),
    "FP8": ("fp8", (), "fp8"),
    "W8A16_FP8": ("fp8", (), None),
    "FP8_PER_CHANNEL_PER_TOKEN": ("fp8_row", (), "fp8"),
    "FP8_PB_WO": ("fp8_block", (128,), None),
    "FP8_BLOCK_SCALES": ("fp8_block", (128,), "fp8"),
}
_E4M3 = ("e4m3", "e4m3fn", "fp8e4m3", "float8e4m3", "float8e4m3fn")
_ANY_FP8 = ("fp8_block", "fp8", "fp8_row")
_IN_THE_WEIGHTS = "transforms that are already in the weights"
GPTQ_FORMAT_KEYS = ("checkpoint_format", "format")
# The spellings of AutoRound's packing_format for each way to store integers.
_PACKINGS = {
    GPTQ: "auto|(autoround)?(auto)?gptq(exllamav2|tritonv2)?",
    GPTQ_V2: "autoround(gptqmodel|exllamav2|tritonv2)?",
    AWQ: "(autoround)?(auto)?awq(gemm)?",
    COMPRESSED_TENSORS: "(autoround)?llmcompressor",
}


def modelopt(section: Json) -> Scheme | None:
    """None if it names no algorithm."""
    section = child(section, "quantization") or section
    layers = [section] if section.get("quant_algo") is not None else []
    if spelling(section.get("quant_algo")) == "mixedprecision":
        layers = list(children(section, "quantized_layers").values())
    if section.get("moe_quant_algo") is not None:
        layers.append({"quant_algo": section["moe_quant_algo"]})
    # The layers that ModelOpt leaves alone in an FP8 release keep DeepSeek's form.
    left_alone = Scheme((DEEPSEEK,), ("fp8_block",))
    return union([*map(_modelopt_layer, layers), left_alone]) if layers else None


def _modelopt_layer(layer: Json) -> Scheme:
    algorithm, size = layer.get("quant_algo"), numbers(layer.get("group_size"))
    rows = [row for name, row in ALGORITHMS.items() if spelling(name) == spelling(algorithm)]
    if not rows:
        refuse("quant_algo", algorithm, ", ".join(ALGORITHMS))
    format, sizes, activations = rows[0]
    if sizes and size is not None and size not in sizes:
        refuse(f"{algorithm}'s group_size", size, " or ".join(map(str, sizes)))
    if format == "fp8_row":  # its stacks have a scale for each expert
        return Scheme((MODELOPT,), (format, "fp8")).declaring(activations)
    blocks = sizes if format == "nvfp4" else (16,)
    return Scheme((MODELOPT,), (format,), blocks).declaring(activations)


def deepseek(section: Json) -> Scheme:
    if spelling(section.get("fmt") or "e4m3") not in _E4M3:
        refuse("fmt", section["fmt"], "e4m3")
    activations = "fp8" if _quantizes_inputs(section) else None
    if section.get("weight_block_size") is None:
        return Scheme((DEEPSEEK,), _ANY_FP8).declaring(activations)
    tiles = tiled_fp8(DEEPSEEK, "weight_block_size", section["weight_block_size"])
    experts = Scheme((DEEPSEEK,), ("mxfp4",))  # DeepSeek-V4's
    return union([tiles, experts]).declaring(activations)


def mxfp8(section: Json) -> Scheme:
    activations = "mxfp8" if _quantizes_inputs(section) else None
    return Scheme((DEEPSEEK,), ("mxfp8",)).declaring(activations)


def _quantizes_inputs(section: Json) -> bool:
    return spelling(section.get("activation_scheme")) in ("dynamic", "static")


def mistral(section: Json) -> Scheme:
    if spelling(section["qformat_weight"]) not in _E4M3:
        refuse("qformat_weight", section["qformat_weight"], "fp8_e4m3")
    activations = "fp8" if section.get("qscheme_act") else None
    if spelling(section.get("qscheme_weight")) != "block":
        return Scheme((DEEPSEEK,), ("fp8", "fp8_row")).declaring(activations)
    tile = [section.get("block_size_out"), section.get("block_size_in")]
    return tiled_fp8(DEEPSEEK, "[block_size_out, block_size_in]", tile).declaring(activations)


def quark(section: Json) -> Scheme:
    for algorithm in as_list(section, "algo_config"):
        for key in ("online_r1_rotation", "r3", "r4"):
            if isinstance(algorithm, dict) and algorithm.get(key):
                refuse(f"algo_config's {key}", algorithm[key], _IN_THE_WEIGHTS)
    layers = {"global_quant_config": child(section, "global_quant_config")}
    layers |= children(section, "layer_type_quant_config") | children(section, "layer_quant_config")
    schemes = [Scheme((MODELOPT, DEEPSEEK), ())]
    for name, layer in layers.items():
        if stages := as_list(layer, "weight"):
            with naming(name):
                weights = _quark_weights([child({"weight": s}, "weight") for s in stages])
            schemes.append(weights.declaring(_quark_activations(as_list(layer, "input_tensors"))))
    scheme = union(schemes)
    if {"mxfp6_e2m3", "mxfp6_e3m2"} <= {*scheme.formats}:
        raise ValueError("it has both types of FP6, whose tensors cannot be told apart")
    return scheme


def _quark_weights(stages: list[Json]) -> Scheme:
    """A second stage quantizes the scales of the first."""
    kinds = [(spelling(s.get("dtype")), spelling(s.get("qscheme"))) for s in stages]
    first, size = stages[0], numbers(stages[0].get("group_size"))
    is_mx = size == 32 and spelling(first.get("scale_format")) == "e8m0"
    mx = {"fp4": "mxfp4", "fp6e2m3": "mxfp6_e2m3", "fp6e3m2": "mxfp6_e3m2", "fp8e4m3": "mxfp8"}
    match kinds, numbers(first.get("ch_axis")):
        case [("fp8e4m3", "pertensor")], _:
            format = "fp8"
        case [("fp8e4m3", "perchannel")], 0 | None:
            format = "fp8_row"
        case [("fp8e4m3", "perblock")], _:
            return tiled_fp8(MODELOPT, "block_size", first.get("block_size"))
        case [(dtype, "pergroup")], 1 | -1 | None if is_mx and dtype in mx:
            format = mx[dtype]
        case [("fp4", "pergroup"), ("fp8e4m3", "pertensor")], 1 | -1 | None if size == 16:
            format = "nvfp4"
        case _:
            keys = ("dtype", "qscheme", "ch_axis", "group_size", "scale_format")
            shown = [{key: stage.get(key) for key in keys} for stage in stages]
            refuse("weight", shown, "fp8_e4m3 by tensor, row or tile, MX formats and NVFP4")
    return Scheme((MODELOPT,), (format,))


def _quark_activations(stages: list[object]) -> str | None:
    first = stages[0] if stages and isinstance(stages[0], dict) else {}
    bits = re.match(r"fp(\d+)", spelling(first.get("dtype")))
    return activations_of(bits and bits[1], first.get("group_size"))


def awq(section: Json) -> Scheme:
    for key in ("version", *GPTQ_FORMAT_KEYS):
        if spelling(section.get(key) or "gemm") not in ("gemm", "awqlinearversiongemm"):
            refuse(key, section[key], "gemm")
    if spelling(section.get("backend")) == "llmawq":
        refuse("backend", section["backend"], "AutoAWQ's gemm")
    # AutoAWQ's own file has the second name of each.
    names = {"bits": section.get("w_bit", 4), "group_size": section.get("q_group_size", 128)}
    return _with_overrides(AWQ, names | section | {"sym": False, "desc_act": False})


def gptq(section: Json) -> Scheme:
    packings = set()
    for key in filter(section.get, GPTQ_FORMAT_KEYS):
        found = [name for name in (GPTQ, GPTQ_V2) if spelling(name) == spelling(section[key])]
        packings.add(found[0] if found else refuse(key, section[key], f"{GPTQ} or {GPTQ_V2}"))
    if len(packings) > 1:
        raise ValueError(
            f"its format is given as both {GPTQ} and {GPTQ_V2}, whose zero points differ by 1: "
            "keep the right one"
        )
    if is_true(section.get("is_marlin_format")):
        refuse("is_marlin_format", section["is_marlin_format"], f"{GPTQ} or {GPTQ_V2}")
    return _with_overrides(packings.pop() if packings else GPTQ, section)


def _with_overrides(packing: str, section: Json) -> Scheme:
    """GPTQModel's `dynamic` changes some layers' settings, or after "-:" leaves them plain."""
    _check_no_transforms(section)
    if section.get("adapter"):
        refuse("adapter", section["adapter"], "weights that need no adapter")
    dynamic = child(section, "dynamic")
    schemes = [_int4_layer(packing, section)]
    for pattern in [pattern for pattern in dynamic if not pattern.startswith("-:")]:
        with naming(f"dynamic's {pattern}"):
            schemes.append(_int4_layer(packing, section | child(dynamic, pattern)))
    return union(schemes)


def _int4_layer(packing: str, layer: Json) -> Scheme:
    # With static groups, act-order leaves each column in its own group.
    is_reordered = is_true(layer.get("desc_act")) and not is_true(layer.get("static_groups"))
    bits, size = layer.get("bits"), layer.get("group_size", -1)
    return int4(packing, bits, size, is_true(layer.get("sym")), is_reordered)


def _check_no_transforms(section: Json) -> None:
    for key, value in section.items():
        if value and re.search("rotation|hadamard|spinquant|transform(?!ers)", key):
            refuse(key, value, _IN_THE_WEIGHTS)


def _auto_round_packing(section: Json) -> str:
    """Older releases name it as their backend."""
    given = section.get("packing_format") or section.get("backend") or "auto"
    found = [name for name, known in _PACKINGS.items() if re.fullmatch(known, spelling(given))]
    known = "auto_round, alone or with :auto_gptq, :gptqmodel, :auto_awq or :llm_compressor"
    return found[0] if found else refuse("packing_format", given, known)


def auto_round(section: Json) -> Scheme:
    _check_no_transforms(section)
    schemes = [Scheme((COMPRESSED_TENSORS, DEEPSEEK), ())]
    for name, changes in {"the model": {}, **children(section, "extra_config")}.items():
        layer = section | changes
        kind, bits = spelling(layer.get("data_type")), numbers(layer.get("bits"))
        if bits in (16, 32):
            continue
        if kind in ("int", "intsym", "intasym", "none"):
            with naming(name):
                schemes.append(_int4_layer(_auto_round_packing(section), layer))
            continue
        if bits in (4, 8) and re.fullmatch("mxfp[48]?(e2m1|e4m3)?(rceil)?", kind):
            formats: tuple[str, ...] = (f"mxfp{bits}",)
        elif bits == 4 and re.fullmatch("nvfp4?(withstaticgs)?", kind):
            formats = ("nvfp4",)
        elif bits == 8 and re.fullmatch("fp8?(e4m3|sym)?", kind):
            formats = _ANY_FP8
        else:
            found = layer.get("data_type"), layer.get("bits")
            refuse(f"(data_type, bits) of {name}", found, "int, mx_fp, nv_fp and 8-bit fp")
        is_float = "fp" in spelling(layer.get("act_data_type"))
        activations = activations_of(layer.get("act_bits"), layer.get("act_group_size"))
        schemes.append(Scheme((), formats).declaring(activations if is_float else None))
    return union(schemes)
