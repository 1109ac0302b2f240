"""Options that several commands share."""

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
