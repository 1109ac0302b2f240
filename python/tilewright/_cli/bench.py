"""`tilewright bench`."""

import csv
import io
import json
import re
import statistics
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.table import Column, Table

from .._formats import find_format
from .options import ActivationsOption, DeviceOption, FormatOption, JsonOption
from .report import exit_if_wrong, print_table, progress

if TYPE_CHECKING:
    from .measure import Measurement

# The fused linear layers of Llama 3 8B and 70B. A CPU would take an hour over those.
SHAPES = {
    "cuda": "6144x4096 4096x4096 28672x4096 4096x14336 10240x8192 8192x8192 57344x8192 8192x28672",
    "cpu": "4096x4096",
}
TOKENS = {"cuda": "1 16 32 64 128 256 512 1024 4096", "cpu": "1 16 256"}
_LARGEST = 2**18
_PLOT_TYPES = (".png", ".svg", ".pdf")


def bench(
    format: FormatOption = "nvfp4",
    activations: ActivationsOption = None,
    shapes: Annotated[str | None, typer.Option(help="NxK, such as 4096x4096,768x3072.")] = None,
    tokens: Annotated[str | None, typer.Option(help="Values of M, such as 1,16,256.")] = None,
    device: DeviceOption = None,
    csv_path: Annotated[Path | None, typer.Option("--csv", help="Write every point here.")] = None,
    plot: Annotated[Path | None, typer.Option(help="Draw the speed-ups: .png, .svg, .pdf.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Time linear layers beside cuBLAS, or on a CPU beside torch."""
    found = find_format(format)
    for path in filter(None, (csv_path, plot)):
        if path.is_dir() or not path.parent.is_dir():
            raise ValueError(f"{path} must name a file in a folder that exists")
    if plot and plot.suffix.lower() not in _PLOT_TYPES:
        raise ValueError(f"--plot is {plot}, but must end in one of {', '.join(_PLOT_TYPES)}")
    import torch

    from . import timing
    from .measure import Workbench, activation_dtype

    dtype, where = activation_dtype(found.name, activations), timing.choose_device(device)
    sizes = parse_sizes("--shapes", shapes or SHAPES[where.type], "4096x4096")
    batches = [m for (m,) in parse_sizes("--tokens", tokens or TOKENS[where.type], "16")]

    points: list[Measurement] = []
    for size in progress(sizes, "Timing"):
        seeded = torch.Generator(where).manual_seed(0)
        weights = torch.randn(size, generator=seeded, device=where, dtype=dtype)
        points += map(Workbench(weights, found.name, activations).measure, batches)

    means = {m: statistics.geometric_mean(p.speed_up for p in points if p.m == m) for m in batches}
    against, _ = timing.baseline(where, dtype)
    machine = timing.device_name(where)
    title = f"{found.name} speed-up over {against}, {machine}"
    if as_json:
        facts = {"device": machine, "format": found.name, "baseline": against, "speed_up": means}
        print(json.dumps({**facts, "points": [asdict(point) for point in points]}, indent=2))
    else:
        print(f"{title} (µs in brackets)")
        print_table(_table(points, means))
    if csv_path:
        _write_whole(csv_path, _csv(points))
    if plot:
        _write_whole(plot, _plot(points, means, title, plot.suffix.lower()[1:]))
    exit_if_wrong([f"{p.m}x{p.n}x{p.k}" for p in points if not p.passed])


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


def _by_shape(points: Sequence["Measurement"]) -> dict[str, list["Measurement"]]:
    shapes: dict[str, list[Measurement]] = {}
    for point in points:
        shapes.setdefault(f"{point.n}x{point.k}", []).append(point)
    return shapes


def _table(points: Sequence["Measurement"], means: dict[int, float]) -> Table:
    table = Table("N x K", *(Column(f"M={m}", justify="right") for m in means), box=None)
    for shape, row in _by_shape(points).items():
        table.add_row(shape, *(f"{p.speed_up:.2f} ({p.us:.1f})" for p in row))
    table.add_row("geomean", *(f"{mean:.2f}" for mean in means.values()), style="bold")
    return table


def _csv(points: Sequence["Measurement"]) -> bytes:
    text = io.StringIO()
    writer = csv.DictWriter(text, list(asdict(points[0])))
    writer.writeheader()
    writer.writerows(map(asdict, points))
    return text.getvalue().encode()


def _plot(points: Sequence["Measurement"], means: dict[int, float], title: str, kind: str) -> bytes:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    for shape, row in _by_shape(points).items():
        line = sorted((p.m, p.speed_up) for p in row)
        axes.plot(*zip(*line, strict=True), linewidth=1, alpha=0.6, label=shape)
    axes.plot(*zip(*sorted(means.items()), strict=True), "ko-", label="geometric mean")
    axes.axhline(1, color="grey", linestyle=":")
    axes.set(xscale="log", xlabel="tokens (M)", ylabel="speed-up", ylim=(0, None), title=title)
    axes.set_xticks(list(means), map(str, means))
    axes.minorticks_off()
    axes.legend(fontsize="small")
    picture = io.BytesIO()
    figure.savefig(picture, format=kind)
    return picture.getvalue()


def _write_whole(path: Path, contents: bytes) -> None:
    partial = path.with_name(f".{path.name}.partial")
    try:
        partial.write_bytes(contents)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
