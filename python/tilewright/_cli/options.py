"""Options that several commands share."""

import re
from enum import StrEnum
from typing import Annotated

import typer

from .._formats import FORMATS

FormatOption = Annotated[str, typer.Option(help=" or ".join(format.name for format in FORMATS))]
ActivationsOption = Annotated[
    str | None,
    typer.Option(help="x as it is, bf16 (the default) or fp16, or a format to quantize it to."),
]
DeviceOption = Annotated[
    str | None, typer.Option(help="cpu, cuda or cuda:N. Default: the fastest.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
ShapesOption = Annotated[str | None, typer.Option(help="NxK, such as 4096x4096,768x3072.")]
TokensOption = Annotated[str | None, typer.Option(help="Values of M, such as 1,16,256.")]

_LARGEST = 2**18


class Mode(StrEnum):
    """How calls follow each other while they are timed."""

    BURST = "burst"
    NORM = "norm"
    LAYER = "layer"
    SUSTAINED = "sustained"


def parse_grid(shapes: str, tokens: str, block: int = 1) -> tuple[list[tuple[int, ...]], list[int]]:
    sizes = parse_sizes("--shapes", shapes, "4096x4096")
    for n, k in sizes:
        if k % block:
            raise ValueError(f"--shapes has {n}x{k}, but K must be a multiple of {block}")
    return sizes, [m for (m,) in parse_sizes("--tokens", tokens, "16")]


def parse_sizes(option: str, text: str, example: str) -> list[tuple[int, ...]]:
    joined = re.sub(r"\s*[xX*\N{MULTIPLICATION SIGN}]\s*", "x", text)
    sizes = []
    for item in re.findall(r"[^,;\s]+", joined) or [text]:
        parts = item.split("x")
        whole = all(re.fullmatch(r"[1-9][0-9]{0,5}", part) for part in parts)
        if not whole or len(parts) != example.count("x") + 1 or max(map(int, parts)) > _LARGEST:
            raise ValueError(
                f"{option} has {item!r}, but each must be like {example}, from 1 to {_LARGEST}"
            )
        sizes.append(tuple(map(int, parts)))
    return list(dict.fromkeys(sizes))
