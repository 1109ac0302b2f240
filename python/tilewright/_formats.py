"""The extension's table of formats. Imports no torch."""

from enum import IntEnum
from typing import NamedTuple

from ._core import gemm


class Scaling(IntEnum):
    """Which elements share a scale, as in block_format.hpp."""

    NONE = 0
    TENSOR = 1
    ROW = 2
    TILE = 3
    BLOCK = 4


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
    def cut_multiples(self) -> tuple[int, int]:
        """The rows and columns that share a scale, where a cut would otherwise part them."""
        return (self.block if self.scaling == Scaling.TILE else 1, self.block or 1)


FORMATS = [Format(index, *row) for index, row in enumerate(gemm.formats)]


def find_format(name: str, argument: str = "format") -> Format:
    if not isinstance(name, str):
        raise TypeError(f"{argument} is {name!r}, but must be a name such as 'nvfp4'")
    try:
        return FORMATS[int(gemm.parse_format(name))]
    except ValueError as error:
        raise ValueError(str(error).replace("format", argument, 1)) from None


def find_activations(name: str) -> Format:
    """A format to quantize x to, or bf16 or fp16 for x as it is."""
    return find_format(
        name.removeprefix("torch.") if isinstance(name, str) else name, "activations"
    )


def config_name(config: str | None) -> str:
    if config is not None and not isinstance(config, str):
        raise TypeError(f"config is {config!r}, but must be None or a name that explain lists")
    return config or ""
