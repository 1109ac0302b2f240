"""The `tilewright` command."""

import sys
from importlib import import_module
from importlib.util import find_spec

import typer

app = typer.Typer(
    help="Multiply by block-scaled low-precision weights, and explain how.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.callback()(lambda: None)
for _module, _names in {
    "run": ["run"],
    "bench": ["bench"],
    "explain": ["explain"],
    "tile": ["layout", "atoms", "mma", "targets"],
    "sim": ["sim"],
}.items():
    if find_spec(f"{__name__}.{_module}"):
        for _name in _names:
            app.command()(getattr(import_module(f"{__name__}.{_module}"), _name))


def main() -> None:
    try:
        app(prog_name="tilewright")
    except (ValueError, TypeError, OSError) as error:
        print(f"tilewright: {error}", file=sys.stderr)
        sys.exit(2)
