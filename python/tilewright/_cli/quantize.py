"""`tilewright quantize`."""

import json
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from rich.table import Column, Table

from .._formats import GroupSize, find_format
from .options import DeviceOption, JsonOption
from .report import print_table, progress


def quantize(
    model: Annotated[str, typer.Argument(help="A safetensors file, a folder or a hub name.")],
    out: Annotated[Path, typer.Argument(help="The folder to make.")],
    format: Annotated[
        str, typer.Option(help="An FP4 or FP8 format, int4 or mxfp6_e2m3.")
    ] = "nvfp4",
    group_size: Annotated[
        int | None,
        typer.Option(
            help="For int4: 32, 64, 128, or -1 for a whole row. Default: 128 if it divides K."
        ),
    ] = None,
    rounding: Annotated[
        str | None,
        typer.Option(
            help="How block scales are picked: search, nearest (nvfp4 and int4), or floor, rceil, "
            "even or ceil (MX). Default: the format's best."
        ),
    ] = None,
    ignore: Annotated[
        list[str] | None,
        typer.Option(help="Leave these layers as they are: a name or a wildcard. May be repeated."),
    ] = None,
    output_layers: Annotated[
        bool, typer.Option("--output-layers", help="Quantize the output layers too.")
    ] = False,
    overwrite: Annotated[
        bool,
        typer.Option("--overwrite", "--force", help="Replace this command's checkpoint in OUT."),
    ] = False,
    device: DeviceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Quantize a model's linear layers, and write a compressed-tensors checkpoint."""
    meanings: dict[int | None, GroupSize] = {None: "auto", -1: None}
    found = find_format(format, group_size=meanings.get(group_size, group_size))
    from .._checkpoint import folder, hub, load, quantizing, side_files
    from .timing import choose_device

    out, where = out.expanduser().resolve(), choose_device(device)
    quantizing.check_writable(found)
    patterns = [part.strip() for given in ignore or () for part in given.split(",")]
    source, is_whole = load(model), True
    if folder.local_path(model) is None:
        _, is_whole = hub.fetch(model, source._folder.name, [*side_files.PATTERNS, "*.py"])
    conversion = quantizing.Conversion(
        source, found, rounding, patterns, output_layers, may_shrink_groups=group_size is None
    )
    with _signals_as_exits():
        report = conversion.write(
            out, overwrite, where, lambda names: progress(names, "Quantizing")
        )
    if not is_whole:
        report.notes.append(
            "the hub is out of reach, and its cache lacks some tokenizer or code files"
        )

    if as_json:
        print(json.dumps({"out": str(out), "format": found.kind, **asdict(report)}, indent=2))
        return
    columns = Column("layer", overflow="fold"), Column("N x K"), Column("error", justify="right")
    table = Table(*columns, box=None)
    for layer in report.layers:
        table.add_row(layer["name"], f"{layer['n']}x{layer['k']}", f"{layer['error']:.2%}")
    print_table(table)
    worst = max(report.layers, key=lambda layer: layer["error"])
    print(f"\nerror is |dequantized - w| / |w|; the most is {worst['error']:.2%}, {worst['name']}")
    for name, reason in report.skipped.items():
        print(f"left as it was: {name} ({reason})")
    for note in report.notes:
        print(f"note: {note}")
    sizes = f"{report.bytes_in / 1e6:.1f} MB to {report.bytes_out / 1e6:.1f} MB"
    print(f"{out}: {len(report.layers)} layers in {found.kind}, {sizes}")


@contextmanager
def _signals_as_exits() -> Iterator[None]:
    """Lets `kill` and a closed terminal clean up, as Ctrl-C does."""
    fatal = [s for s in (signal.SIGTERM, signal.SIGHUP) if signal.getsignal(s) == signal.SIG_DFL]
    for caught in fatal:
        signal.signal(caught, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        for caught in fatal:
            signal.signal(caught, signal.SIG_DFL)
