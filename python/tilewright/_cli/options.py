"""Options that several commands share."""

from typing import Annotated

import typer

from .._formats import FORMATS

FormatOption = Annotated[str, typer.Option(help=" or ".join(format.name for format in FORMATS))]
ActivationsOption = Annotated[str, typer.Option(help="The type of x: bf16 or fp16.")]
DeviceOption = Annotated[
    str | None, typer.Option(help="cpu, cuda or cuda:N. Default: the fastest.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
