"""`tilewright bench`."""

import csv
import io
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from .._core import tuning
from .._formats import find_format
from .options import (
    ActivationsOption,
    DeviceOption,
    FormatOption,
    JsonOption,
    Mode,
    ShapesOption,
    TokensOption,
    parse_grid,
)
from .report import (
    Point,
    Report,
    check_destination,
    exit_if_wrong,
    print_speed_ups,
    write_whole,
    wrong_points,
)

# The fused linear layers of Llama 3 8B and 70B. A CPU would take an hour over those.
SHAPES = {
    "cuda": "6144x4096 4096x4096 28672x4096 4096x14336 10240x8192 8192x8192 57344x8192 8192x28672",
    "cpu": "4096x4096",
}
TOKENS = {"cuda": "1 16 32 48 64 128 200 256 512 700 1024 4096", "cpu": "1 16 256"}
_PLOT_TYPES = (".png", ".svg", ".pdf")


def bench(
    format: FormatOption = "nvfp4",
    activations: ActivationsOption = None,
    shapes: ShapesOption = None,
    tokens: TokensOption = None,
    device: DeviceOption = None,
    mode: Annotated[
        Mode,
        typer.Option(
            case_sensitive=False,
            help="Short bursts, bursts with an RMSNorm before each call, bursts of a layer's four "
            "products in turn, or sustained load.",
        ),
    ] = Mode.BURST,
    peers: Annotated[bool, typer.Option(help="Time humming-kernels too, if installed.")] = True,
    tune: Annotated[
        Path | None, typer.Option(help="Time every candidate, and write the fastest here.")
    ] = None,
    csv_path: Annotated[Path | None, typer.Option("--csv", help="Write every point here.")] = None,
    plot: Annotated[Path | None, typer.Option(help="Draw the speed-ups: .png, .svg, .pdf.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Time linear layers beside cuBLAS and installed peers, or on a CPU beside torch."""
    found = find_format(format)
    paths = [path for path in (tune, csv_path, plot) if path]
    for path in paths:
        check_destination(path)
    if len({path.resolve() for path in paths}) < len(paths):
        raise ValueError("--tune, --csv and --plot must name different files")
    if plot and plot.suffix.lower() not in _PLOT_TYPES:
        raise ValueError(f"--plot is {plot}, but must end in one of {', '.join(_PLOT_TYPES)}")
    if tune and mode not in (Mode.BURST, Mode.NORM):
        raise ValueError("--tune times each product in bursts of its own: use --mode burst or norm")
    from . import timing
    from .grid import measure_grid

    where = timing.choose_device(device)
    shapes, tokens = shapes or SHAPES[where.type], tokens or TOKENS[where.type]
    sizes, batches = parse_grid(shapes, tokens, found.depth_multiple)
    report = measure_grid(
        found.name,
        activations,
        sizes,
        batches,
        where,
        mode=mode,
        with_peers=peers,
        with_candidates=tune is not None,
    )

    if as_json:
        print(json.dumps(report, indent=2))
    else:
        print_speed_ups(report)
    if tune:
        gpu = -1 if where.type == "cpu" else where.index or 0
        write_whole(tune, _tuning_file(report, tuning.device_kind(gpu)))
        print(f"tilewright.load_tuning({str(tune)!r}) puts these choices to use", file=sys.stderr)
    if csv_path:
        write_whole(csv_path, _csv(report["points"]))
    if plot:
        from .plot import draw

        write_whole(plot, draw([report], plot.suffix.lower()[1:]))
    exit_if_wrong(wrong_points(report))


def _tuning_file(report: Report, device_kind: str) -> bytes:
    """The text that `load_tuning` reads."""
    formats = f"{report['format']} {report['activations']}"
    tuned = [point for point in report["points"] if "tuned" in point]
    lines = [f"{formats} {p['m']} {p['n']} {p['k']} {p['tuned']}" for p in tuned]
    header = [f"tilewright-tuning {tuning.version}", f"device {device_kind}"]
    return "\n".join([*header, *lines, "end\n"]).encode()


def _csv(points: Sequence[Point]) -> bytes:
    columns = {name: None for p in points for name in p if not isinstance(p[name], dict | list)}
    text = io.StringIO()
    writer = csv.DictWriter(text, columns, extrasaction="ignore")
    writer.writeheader()
    writer.writerows(points)
    return text.getvalue().encode()
