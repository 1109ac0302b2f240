"""Times a grid of shapes and token counts. The result is what `bench --json` prints."""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import cache, partial
from typing import Any

import torch

from .._explain import explain
from . import timing
from .measure import Workbench, activation_dtype
from .options import Mode
from .peers import Humming, find_peer
from .report import Point, Report, progress

# A transformer layer's: QKV, the attention's output, gate and up, and down.
_LAYER_PRODUCTS = 4


def measure_grid(
    format: str,
    activations: str | None,
    sizes: Sequence[tuple[int, ...]],
    batches: Sequence[int],
    device: torch.device,
    *,
    mode: Mode = Mode.BURST,
    with_peers: bool = False,
    with_candidates: bool = False,
) -> Report:
    dtype = activation_dtype(format, activations)
    points: list[Point] = []

    def random_weights(size: tuple[int, ...]) -> torch.Tensor:
        seeded = torch.Generator(device).manual_seed(0)
        return torch.randn(size, generator=seeded, device=device, dtype=dtype)

    if mode is Mode.LAYER:
        layers = [sizes[i : i + _LAYER_PRODUCTS] for i in range(0, len(sizes), _LAYER_PRODUCTS)]
        for layer in progress(layers, f"Timing {format}"):
            benches = [Workbench(random_weights(size), format, activations) for size in layer]
            packed_for = benches[0].packed.activations
            points += [_layer_point(benches, m) for m in batches]
            del benches  # before the next layer needs the memory
    else:
        for size in progress(sizes, f"Timing {format}"):
            weights = random_weights(size)
            bench = Workbench(weights, format, activations)
            packed_for, inputs = bench.packed.activations, [bench.input(m) for m in batches]
            peer = find_peer(weights, format, packed_for) if with_peers else None
            if peer:
                peer.compile((x, None) for x in inputs)
            points += [_point(bench, x, peer, mode, with_candidates) for x in inputs]
            del bench, peer, inputs

    def speed_ups(time_of: Callable[[Point], float | None]) -> dict[int, float]:
        """The mean speed-up for each M at which every shape has a time."""
        means = {}
        for m in batches:
            pairs = [(p["baseline_us"], time_of(p)) for p in points if p["m"] == m]
            ratios = [baseline / us for baseline, us in pairs if us]
            if len(ratios) == len(pairs):
                means[m] = statistics.geometric_mean(ratios)
        return means

    def peer_us(name: str, point: Point) -> Any:
        return point["peer_us"] if point.get("peer") == name else None

    peers = sorted({point["peer"] for point in points if "peer" in point})
    return {
        "device": timing.device_name(device),
        "format": format,
        "activations": packed_for or ("fp16" if dtype == torch.float16 else "bf16"),
        "mode": mode.value,
        "baseline": timing.baseline(device, dtype)[0],
        "speed_up": speed_ups(lambda p: p["us"]),
        "peers": {name: speed_ups(partial(peer_us, name)) for name in peers},
        "limit": speed_ups(lambda p: p.get("limit_us")),
        "alone": speed_ups(lambda p: p.get("alone_us")),
        "tuned": speed_ups(lambda p: p.get("tuned_us")),
        "points": points,
    }


def _point(
    bench: Workbench, x: torch.Tensor, peer: Humming | None, mode: Mode, with_candidates: bool
) -> Point:
    measured, others = bench.compare(x, peer.contenders(x) if peer else [], mode)
    point = asdict(measured)
    if peer and others:
        point |= {"peer": peer.name, "peer_us": min(others)}
    if x.is_cuda and mode is Mode.BURST and _bytes_per_us(x.device):
        point["limit_us"] = _limit_us(bench, x)
    if with_candidates:
        times, wrong = bench.time_candidates(x, mode)
        point |= {"candidates": times, "wrong": wrong, "passed": measured.passed and not wrong}
        if measured.kernel in times:
            best = min(times, key=times.__getitem__)
            point |= {"tuned": best, "tuned_us": measured.us * times[best] / times[measured.kernel]}
    return point


def _layer_point(benches: Sequence[Workbench], m: int) -> Point:
    """The time of all the products in turn, and the sum of each one's when it repeats alone."""
    device, alone = benches[0].packed.device, [bench.measure(m) for bench in benches]
    sides = zip(*(bench.rotations(bench.input(m), Mode.BURST) for bench in benches), strict=True)
    in_turn = [[call for lap in zip(*side, strict=False) for call in lap] for side in sides]
    timing.rest(device)
    us, baseline_us = (len(benches) * each for each in timing.time_us(in_turn, device))
    return {
        "m": m,
        "layer": "+".join(f"{point.n}x{point.k}" for point in alone),
        "passed": all(point.passed for point in alone),
        "us": us,
        "alone_us": sum(point.us for point in alone),
        "baseline_us": baseline_us,
        "speed_up": baseline_us / us,
    }


def _limit_us(bench: Workbench, x: torch.Tensor) -> float:
    """The longer of reading the weights at the rated bandwidth, and of the tensor cores' work."""
    instruction = explain(x, bench.packed).instruction
    rate = 4 if "kind::mxf4" in instruction else 2 if ".e4m3" in instruction else 1
    products = len(x) * bench.packed.shape.numel() / (rate * _products_per_us(x.device))
    return max(bench.packed.nbytes / _bytes_per_us(x.device), products)


def _bytes_per_us(device: torch.device) -> float:
    """0 where torch or the driver does not say."""
    facts = torch.cuda.get_device_properties(device)
    kilohertz, bits = (getattr(facts, f"memory_{name}", 0) for name in ("clock_rate", "bus_width"))
    return 2 * kilohertz * bits / 8000


@cache
def _products_per_us(device: torch.device) -> float:
    """cuBLAS's in bf16 on zeros, which draw too little power to lower the clock."""
    zeros = torch.zeros(8192, 8192, dtype=torch.bfloat16, device=device)
    timing.rest(device)
    (us,) = timing.time_us([timing.calls(torch.nn.functional.linear, zeros, [zeros])], device)
    return len(zeros) ** 3 / us
