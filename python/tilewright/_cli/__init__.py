"""The `tilewright` command."""

import sys

import typer

from . import bench, check, explain, quantize, run, sim, tile

app = typer.Typer(
    help="Multiply by block-scaled low-precision weights, and explain how.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for _command in (run.run, quantize.quantize, bench.bench, check.check, explain.explain):
    app.command()(_command)
for _tool in (tile.layout, tile.atoms, tile.mma, tile.targets, sim.sim):
    app.command()(_tool)


def main() -> None:
    try:
        app(prog_name="tilewright")
    except (ValueError, TypeError, OSError) as error:
        print(f"tilewright: {error}", file=sys.stderr)
        sys.exit(2)
    except (RuntimeError, MemoryError) as error:  # no kernel for the GPU, or no memory on it
        print(f"tilewright: {error or 'out of memory'}", file=sys.stderr)
        sys.exit(1)
