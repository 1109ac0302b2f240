"""What the commands print and write alike."""

import os
import sys
from collections.abc import Iterable, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any, TypeVar

import typer
from rich.console import Console
from rich.progress import track
from rich.table import Column, Table

Item = TypeVar("Item")
# What `bench --json` prints, and one of its "points".
Report = dict[str, Any]
Point = dict[str, Any]

# Times that differ by less are taken as equal.
_TIE = 1.05


def installed_version() -> str | None:
    """None in a build tree."""
    return next((package.version for package in metadata.distributions(name="tilewright")), None)


def progress(items: Sequence[Item], doing: str) -> Iterable[Item]:
    return track(items, doing, console=Console(stderr=True))


def print_table(table: Table) -> None:
    """Names stay text, and a pipe gets whole lines."""
    Console(markup=False, emoji=False, width=None if sys.stdout.isatty() else 1000).print(table)


def exit_if_wrong(failed: Sequence[str]) -> None:
    if failed:
        print(f"tilewright: beyond output rounding: {', '.join(failed)}", file=sys.stderr)
        raise typer.Exit(1)


def check_destination(path: Path) -> None:
    """Before the work, which may take minutes."""
    if path.is_dir() or not path.parent.is_dir():
        raise ValueError(f"{path} must name a file in a folder that exists")
    if not os.access(path.parent, os.W_OK):
        raise ValueError(f"{path} is in a folder that cannot be written to")


def write_whole(path: Path, contents: bytes) -> None:
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        partial.write_bytes(contents)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _shape_name(point: Point) -> str:
    return point.get("layer") or f"{point['n']}x{point['k']}"


def by_shape(points: Sequence[Point]) -> dict[str, list[Point]]:
    shapes: dict[str, list[Point]] = {}
    for point in points:
        shapes.setdefault(_shape_name(point), []).append(point)
    return shapes


def print_speed_ups(report: Report) -> None:
    title = f"{report['format']} speed-up over {report['baseline']}, {report['device']}"
    print(f"{title} ({report['activations']} activations, {report['mode']}; µs in brackets)")
    means = report["speed_up"]
    table = Table("N x K", *(Column(f"M={m}", justify="right") for m in means), box=None)
    for shape, row in by_shape(report["points"]).items():
        table.add_row(shape, *(f"{p['speed_up']:.2f} ({p['us']:.1f})" for p in row))
    rows = {"geomean": means, "each alone": report["alone"], "tuned": report["tuned"]}
    rows |= {**report["peers"], "limit": report["limit"]}
    for name, own in rows.items():
        if own:
            cells = (f"{own[m]:.2f}" if m in own else "-" for m in means)
            table.add_row(name, *cells, style="bold" if own is means else None)
    print_table(table)
    for p in report["points"]:
        if p.get("peer_us", p["us"]) * _TIE < p["us"]:
            print(f"{p['peer']} is {p['us'] / p['peer_us']:.2f}x as fast at {point_name(p)}")


def point_name(point: Point) -> str:
    return f"{point['m']}x{_shape_name(point)}"


def wrong_points(report: Report) -> list[str]:
    failed = [point for point in report["points"] if not point["passed"]]
    return [" ".join([point_name(point), *point.get("wrong", [])]) for point in failed]
