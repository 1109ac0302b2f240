"""The `tilewright` command."""

import sys
from typing import Annotated

import typer

from . import bench, check, explain, quantize, run, sim, tile
from .report import installed_version

app = typer.Typer(
    help="Multiply by block-scaled low-precision weights, and explain how.",
    no_args_is_help=True,
    context_settings={"help_option_names": ["-h", "--help"]},
    add_completion=False,
    pretty_exceptions_enable=False,
)
for _command in (run.run, quantize.quantize, bench.bench, check.check, explain.explain):
    app.command()(_command)
for _tool in (tile.layout, tile.atoms, tile.mma, tile.targets, sim.sim):
    app.command()(_tool)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"tilewright {installed_version() or '(not installed)'}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    try:
        app(prog_name="tilewright")
    except (ValueError, TypeError, OSError) as error:
        print(f"tilewright: {error}", file=sys.stderr)
        sys.exit(2)
    except (RuntimeError, MemoryError) as error:  # no kernel for the GPU, or no memory on it
        print(f"tilewright: {error or 'out of memory'}", file=sys.stderr)
        sys.exit(1)
