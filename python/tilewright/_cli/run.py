"""`tilewright run`."""

import json
import statistics
from dataclasses import asdict
from typing import Annotated

import typer
from rich.table import Column, Table

from .._formats import find_format
from .._words import naming
from .options import ActivationsOption, DeviceOption, JsonOption
from .report import exit_if_wrong, print_table, progress


def run(
    model: Annotated[
        str | None,
        typer.Argument(help="A safetensors file, a folder or a hub name. Default: random weights."),
    ] = None,
    format: Annotated[
        str | None,
        typer.Option(help="For every layer. Default: a model's quantized layers, or else nvfp4."),
    ] = None,
    activations: ActivationsOption = None,
    tokens: Annotated[int, typer.Option(min=1, max=65536, help="Rows of x.")] = 16,
    layers: Annotated[int | None, typer.Option(min=1, help="Stop after this many.")] = None,
    nibble_order: Annotated[
        str | None, typer.Option(help="low_first or high_first, for a file that does not say.")
    ] = None,
    scale_layout: Annotated[
        str | None, typer.Option(help="row_major or 128x4, for a file that does not say.")
    ] = None,
    device: DeviceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Multiply by a model's linear layers, quantized, check against float64, and time each."""
    found = find_format("nvfp4" if format is None else format)
    from .._quantized import Quantized
    from . import timing
    from .layers import built_in_layers, checkpoint_layers
    from .measure import Workbench, activation_dtype

    dtype, where = activation_dtype(found.name, activations), timing.choose_device(device)
    every = (
        built_in_layers() if model is None else checkpoint_layers(model, nibble_order, scale_layout)
    )
    stored = [layer for layer in every if layer.format] if format is None else []
    skipped = [] if stored else [x.name for x in every if x.shape[1] % found.depth_multiple]
    usable = (stored or [x for x in every if x.shape[1] % found.depth_multiple == 0])[:layers]
    if not usable:
        raise ValueError(
            f"{every[0].name} has K = {every[0].shape[1]}, and no layer has the multiple of "
            f"{found.depth_multiple} that {found.name} needs"
        )

    results = []
    for layer in progress(usable, "Multiplying"):
        weights = layer.load().to(where)
        if isinstance(weights, Quantized) and not stored and weights.format != found.name:
            weights = weights.dequantize()
        with naming(layer.name):
            bench = Workbench(weights, found.name, activations)
        results.append((layer.name, bench.measure(tokens)))

    against, _ = timing.baseline(where, dtype)
    machine = timing.device_name(where)
    formats = ", ".join(sorted({str(layer.format) for layer in usable})) if stored else found.name
    if as_json:
        rows = [{"name": name, **asdict(result)} for name, result in results]
        facts = {"device": machine, "format": formats, "baseline": against}
        print(json.dumps({**facts, "layers": rows, "skipped": skipped}, indent=2))
    else:
        figures = ("error", "quantization", "µs", "speed-up")
        table = Table(
            *(Column(name, overflow="fold") for name in ("layer", "N x K", "kernel")),
            *(Column(name, justify="right", no_wrap=True) for name in figures),
            box=None,
        )
        for name, r in results:
            errors = f"{r.error:.1e}", f"{r.quantization_error:.1%}"
            table.add_row(
                name, f"{r.n}x{r.k}", r.kernel, *errors, f"{r.us:.1f}", f"{r.speed_up:.2f}"
            )
        print_table(table)
        mean = statistics.geometric_mean(result.speed_up for _, result in results)
        print(f"\n{formats}, {tokens} tokens, {machine}: {mean:.2f}x {against} (geometric mean)")
        print("error is against float64 on the quantized weights; quantization, on those stored")
        if skipped:
            print(
                f"skipped, as K is not a multiple of {found.depth_multiple}: {', '.join(skipped)}"
            )
    exit_if_wrong([name for name, result in results if not result.passed])
