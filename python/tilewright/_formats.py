"""The extension's table of formats. Imports no torch."""

from typing import NamedTuple

from ._core import gemm


class Format(NamedTuple):
    id: int
    name: str
    element_bits: int
    scale_type: str
    block: int


FORMATS = [Format(index, *row) for index, row in enumerate(gemm.formats)]


def find_format(name: str) -> Format:
    if not isinstance(name, str):
        raise TypeError(f"format is {name!r}, but must be a name such as 'nvfp4'")
    return FORMATS[int(gemm.parse_format(name))]


def config_name(config: str | None) -> str:
    if config is not None and not isinstance(config, str):
        raise TypeError(f"config is {config!r}, but must be None or a name that explain lists")
    return config or ""
