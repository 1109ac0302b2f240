"""`tilewright explain`."""

import json
from dataclasses import asdict
from typing import Annotated

import typer
from rich.console import Console
from rich.table import Column, Table

from .._explain import explain_shape
from .options import ActivationsOption, FormatOption, JsonOption

_SHOWN = 8


def explain(
    m: Annotated[int, typer.Argument(help="Tokens.")],
    n: Annotated[int, typer.Argument(help="Output features.")],
    k: Annotated[int, typer.Argument(help="Input features.")],
    format: FormatOption = "nvfp4",
    activations: ActivationsOption = None,
    target: Annotated[
        str, typer.Option(help="Such as sm_90a, or cpu. Default: the GPU here, else sm_90a.")
    ] = "",
    sms: Annotated[int, typer.Option(help="SMs. Default: the target's card's.")] = 0,
    config: Annotated[str, typer.Option(help="Force this candidate.")] = "",
    matmul: Annotated[
        bool, typer.Option("--matmul", help="For matmul, whose a has the activations' format.")
    ] = False,
    show_all: Annotated[bool, typer.Option("--all", help="List every candidate.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Show the kernel that a call would use, and why. Needs no GPU."""
    found = explain_shape(
        m,
        n,
        k,
        format,
        activations=activations,
        target=target,
        sm_count=sms,
        config=config,
        matmul=matmul,
    )
    if as_json:
        print(json.dumps(asdict(found), indent=2))
        return
    print(f"{found.config} on {found.target}: {found.reason}")
    print(f"  {found.summary}")
    print(f"  {found.instruction}")
    print(f"  {found.shared_bytes} bytes of shared memory, {found.workspace_bytes} of workspace\n")

    figures = (Column(name, justify="right") for name in ("estimated µs", "shared", "workspace"))
    table = Table(Column("candidate", no_wrap=True), *figures, box=None)
    for c in found.candidates[: None if show_all else _SHOWN]:
        estimate = f"{c.estimated_us:.1f}" if c.estimated_us else "-"
        table.add_row(c.config, estimate, str(c.shared_bytes), str(c.workspace_bytes))
    Console().print(table)
    if table.row_count < len(found.candidates):
        print(f" and {len(found.candidates) - table.row_count} more (--all)")
