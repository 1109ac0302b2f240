"""What a checkpoint's config allows its weights to be."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

from .._formats import GroupSize, find_format
from .fields import numbers, refuse

# Other producers use the tensor names of these four.
COMPRESSED_TENSORS, MODELOPT, GPT_OSS, DEEPSEEK = "compressed-tensors", "ModelOpt", "mxfp4", "fp8"
# These have names of their own. The first version of GPTQ stores each zero point less 1.
AWQ, GPTQ, GPTQ_V2 = "awq", "gptq", "gptq_v2"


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
COMPRESSED_INT8 = Compressed("int-quantized", 8, "channel")


class Integers(NamedTuple):
    """A way in which INT4 weights are stored."""

    packing: str  # COMPRESSED_TENSORS, AWQ, GPTQ or GPTQ_V2
    group_size: int  # 0 is a whole row
    is_symmetric: bool
    is_reordered: bool = False

    @property
    def format(self) -> str:
        """The one with the largest groups that divide these."""
        if not self.group_size:
            return find_format("int4", group_size=None).name
        return next(
            f.name for f in find_format("int4").variants() if self.group_size % f.block == 0
        )


# What x may be quantized to, the most precise first. None is 16 bits, and "fp8" has float scales.
ACTIVATIONS = (None, "int8", "fp8", "mxfp8", "mxfp6", "nvfp4", "mxfp4")


def most_precise(activations: Iterable[str | None]) -> str | None:
    return min(activations, key=ACTIVATIONS.index, default=None)


def activations_of(bits: object, block: object) -> str | None:
    """For floats of that width, of which `block` share a scale."""
    match numbers(bits), numbers(block):
        case 8 | 6 | 4 as width, 32:
            return f"mxfp{width}"
        case 8, _:
            return "fp8"
        case 4, 16:
            return "nvfp4"
    return None


@dataclass(frozen=True)
class Scheme:
    producers: tuple[str, ...]  # whose names its tensors have; none if only those names tell
    formats: tuple[str, ...]  # that weights may have
    nvfp4_blocks: tuple[int, ...] = (16,)
    mx_heights: tuple[int, ...] = (1,)  # how many rows may share an MX scale
    has_unscaled_fp8: bool = False  # whether FP8 values may stand without a scale
    pairings: tuple[tuple[str, str | None], ...] = ()  # a format, and activations declared for it
    integers: tuple[Integers, ...] = ()

    def declaring(self, activations: str | None) -> "Scheme":
        return replace(self, pairings=tuple((format, activations) for format in self.formats))

    def activations(self, format: str) -> str | None:
        """What the producer meant x to be beside such weights. Where layers differ, the best."""
        return most_precise(x for weights, x in self.pairings if weights == format)


def union(schemes: Iterable[Scheme]) -> Scheme:
    """The scheme of a checkpoint whose layers may be of any of them."""
    schemes = list(schemes)
    return Scheme(
        tuple(dict.fromkeys(name for s in schemes for name in s.producers)),
        tuple(dict.fromkeys(name for s in schemes for name in s.formats)),
        tuple({size for s in schemes for size in s.nvfp4_blocks}),
        tuple({height for s in schemes for height in s.mx_heights}),
        pairings=tuple(dict.fromkeys(pairing for s in schemes for pairing in s.pairings)),
        integers=tuple(dict.fromkeys(kind for s in schemes for kind in s.integers)),
    )


def optional_format(name: str | None, group_size: GroupSize) -> str | None:
    """The format that a user asks plain weights to be quantized to, if any."""
    if name is None and group_size != "auto":
        raise ValueError("group_size is given without a format, and a checkpoint keeps its own")
    return None if name is None else find_format(name, group_size=group_size).name


def int4(
    packing: str, bits: object, group_size: object, is_symmetric: bool, is_reordered: bool = False
) -> Scheme:
    """A group size of -1 is a whole row."""
    if numbers(bits) != 4:
        refuse("the integers' width", bits, "4 bits")
    size = numbers(group_size)
    if type(size) is not int or not (size == -1 or (size > 0 and size % 32 == 0)):
        refuse("group_size", group_size, "multiples of 32, or -1 for a whole row")
    kind = Integers(packing, max(size, 0), is_symmetric, is_reordered)
    return Scheme((GPTQ if packing == GPTQ_V2 else packing,), (kind.format,), integers=(kind,))


def tiled_fp8(producer: str, key: str, tile: object) -> Scheme:
    """FP8 with a scale for each tile. Tiles that are 32 wide are MXFP8 with repeated scales."""
    match numbers(tile):
        case [128, 128]:
            return Scheme((producer,), ("fp8_block",))
        case [int(height), 32] if 0 < height <= 128:
            return Scheme((producer,), ("mxfp8",), mx_heights=(1, height))
    refuse(key, tile, "[128, 128], or tiles of up to 128 rows and 32 columns")
