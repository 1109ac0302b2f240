"""What `run` and `bench` print alike."""

import sys
from collections.abc import Iterable, Sequence
from typing import TypeVar

import typer
from rich.console import Console
from rich.progress import track
from rich.table import Table

Item = TypeVar("Item")


def progress(items: Sequence[Item], doing: str) -> Iterable[Item]:
    return track(items, doing, console=Console(stderr=True))


def print_table(table: Table) -> None:
    """Names stay text, and a pipe gets whole lines."""
    Console(markup=False, emoji=False, width=None if sys.stdout.isatty() else 1000).print(table)


def exit_if_wrong(failed: Sequence[str]) -> None:
    if failed:
        print(f"tilewright: beyond output rounding: {', '.join(failed)}", file=sys.stderr)
        raise typer.Exit(1)
