"""The extension's table of formats. Imports no torch."""

from enum import IntEnum
from typing import Literal, NamedTuple

from ._core import gemm


class Scaling(IntEnum):
    """Which elements share a scale, as in block_format.hpp."""

    NONE = 0
    TENSOR = 1
    ROW = 2
    TILE = 3
    BLOCK = 4
    GROUP = 5


# Elements to a group, None for a whole row, or "auto" where the caller has not chosen.
GroupSize = int | Literal["auto"] | None


class Format(NamedTuple):
    id: int
    name: str
    element: str
    element_bits: int
    scale_type: str
    scaling: int
    depth_multiple: int  # what K must be a multiple of
    block: int

    @property
    def kind(self) -> str:
        """The name that formats which differ only in their groups share."""
        return self.name.partition("_")[0] if self.scaling == Scaling.GROUP else self.name

    @property
    def group_size(self) -> int | None:
        return self.block or None if self.scaling == Scaling.GROUP else None

    @property
    def cut_multiples(self) -> tuple[int, int]:
        """The rows and columns that share a scale or a byte, where a cut would part them."""
        rows = self.block if self.scaling == Scaling.TILE else 1
        return (rows, self.block or self.depth_multiple)

    def variants(self) -> list["Format"]:
        """What its name may stand for: "int4" has every size of group, from the default down."""
        alike = [f for f in FORMATS if f.kind == self.name] or [self]
        return sorted(alike, key=lambda f: -f.block)


# The last are only for x.
ACTIVATION_FORMATS = [Format(index, *row) for index, row in enumerate(gemm.formats)]
FORMATS = ACTIVATION_FORMATS[: gemm.stored_formats]


def find_format(name: str, argument: str = "format", group_size: GroupSize = "auto") -> Format:
    """The result's `name` also says its group size."""
    if not isinstance(name, str):
        raise TypeError(f"{argument} is {name!r}, but must be a name such as 'nvfp4'")
    try:
        found = ACTIVATION_FORMATS[int(gemm.parse_format(name))]
    except ValueError as error:
        raise ValueError(str(error).replace("format", argument, 1)) from None
    if found.id >= len(FORMATS) and argument != "activations":
        raise ValueError(f"{argument} is {found.name}, which is only for activations: use nvfp4")
    if isinstance(group_size, str) and group_size == "auto":
        return found
    if found.scaling != Scaling.GROUP:
        raise ValueError(
            f"group_size is given for {found.name}, but applies only to int4: leave it out"
        )
    for variant in found.variants():
        if isinstance(group_size, int | None) and variant.group_size == group_size:
            return variant
    sizes = " or ".join(str(f.group_size or "None (a whole row)") for f in found.variants())
    raise ValueError(f"group_size is {group_size!r}, but for {found.name} must be {sizes}")


def find_activations(name: str) -> Format:
    """A format to quantize x to, or bf16 or fp16 for x as it is."""
    return find_format(
        name.removeprefix("torch.") if isinstance(name, str) else name, "activations"
    )


def config_name(config: str | None) -> str:
    if config is not None and not isinstance(config, str):
        raise TypeError(f"config is {config!r}, but must be None or a name that explain lists")
    return config or ""
