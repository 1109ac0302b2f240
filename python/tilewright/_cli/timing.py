"""How `run` and `bench` measure. docs/performance.md describes the method."""

import copy
import math
import statistics
import time
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Protocol, TypeVar

import torch

from .._core import gemm


class Stored(Protocol):
    @property
    def device(self) -> torch.device: ...
    @property
    def nbytes(self) -> int: ...


Weights = TypeVar("Weights", bound=Stored)
Call = Callable[[], object]

# Five times an H100's L2, so that each call finds its weights cold.
_ROTATED_BYTES = 256_000_000
_FEWEST_COPIES = 3
_MOST_COPIES = 1000
# Long enough that starting a graph does not count, and short of sustained load.
_BURST_US = 1000
# After large products the clock stays low for a while, which would slow the next point.
_REST_S = 0.2
# Under sustained load, this long to let the clock settle, and as long again to time.
_SETTLE_S = 0.25


def choose_device(name: str | None) -> torch.device:
    if name is None:
        return torch.device("cuda" if gemm.has_gpu() and torch.cuda.is_available() else "cpu")
    try:
        device = torch.device(name.strip().lower().replace("gpu", "cuda"))
    except RuntimeError:
        device = torch.device("meta")
    if device.type not in ("cpu", "cuda"):
        raise ValueError(f"--device is {name!r}, but must be cpu, cuda or cuda:N")
    if device.type == "cuda":
        if (device.index or 0) >= torch.cuda.device_count():
            raise ValueError(
                f"--device is {name}, but torch finds {torch.cuda.device_count()} GPUs"
            )
        torch.cuda.set_device(device.index or 0)
    return device


def device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"CPU, {torch.get_num_threads()} threads"


def baseline(device: torch.device, dtype: torch.dtype) -> tuple[str, torch.dtype]:
    """What speed-ups are measured against, and its dtype."""
    if device.type == "cpu":
        return "torch fp32", torch.float32
    return f"cuBLAS {'bf16' if dtype == torch.bfloat16 else 'fp16'}", dtype


def cold_copies(weights: Weights) -> list[Weights]:
    if weights.device.type == "cpu":
        return [weights]
    count = min(max(math.ceil(_ROTATED_BYTES / weights.nbytes), _FEWEST_COPIES), _MOST_COPIES)
    return [weights, *(copy.deepcopy(weights) for _ in range(count - 1))]


def rest(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)
        time.sleep(_REST_S)


def calls(function: Callable[..., object], x: object, copies: Sequence[object]) -> list[Call]:
    return [partial(function, x, weights) for weights in copies]


def time_us(
    contenders: Sequence[Sequence[Call]], device: torch.device, replays: int = 7
) -> list[float]:
    """Each contender's median time for one call. They take turns, so they share the chip's heat."""
    timers = [(_graph_timer if device.type == "cuda" else _cpu_timer)(c) for c in contenders]
    rounds = [[timer() for timer in timers] for _ in range(replays)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def sustained_us(contenders: Sequence[Sequence[Call]], device: torch.device) -> list[float]:
    """As `time_us`, but each runs alone and without a pause, at the clock that its power allows."""
    medians = []
    for rotation in contenders:
        run = (
            _graph_timer(rotation, 10 * _BURST_US)
            if device.type == "cuda"
            else _cpu_timer(rotation)
        )
        settled, times = time.perf_counter() + _SETTLE_S, list[float]()
        while time.perf_counter() < settled:
            run()
        while not times or time.perf_counter() < settled + _SETTLE_S:
            times.append(run())
        medians.append(statistics.median(times))
    return medians


def _cpu_timer(rotation: Sequence[Call]) -> Callable[[], float]:
    def timer() -> float:
        # The other contender's threads spin for a while after it returns.
        warm_until = time.perf_counter() + 0.01
        while time.perf_counter() < warm_until:
            rotation[0]()
        start = time.perf_counter()
        for call in rotation:
            call()
        return (time.perf_counter() - start) * 1e6 / len(rotation)

    return timer


@cache
def _capture_place(device: int) -> tuple[torch.cuda.Stream, torch.cuda.CUDAGraph]:
    """A stream, and a graph whose memory pool all others share, so that memory does not pile up."""
    stream, keeper = torch.cuda.Stream(device), torch.cuda.CUDAGraph()
    with torch.cuda.graph(keeper, stream=stream):
        torch.zeros(1, device=device)
    return stream, keeper


def _graph_timer(rotation: Sequence[Call], burst_us: int = _BURST_US) -> Callable[[], float]:
    def capture(laps: int) -> Callable[[], float]:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.stream(stream):
            graph.capture_begin(keeper.pool())
            for call in [*rotation] * laps:
                call()
            graph.capture_end()

        def timer() -> float:
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            start.record()
            graph.replay()
            end.record()
            end.synchronize()
            return float(start.elapsed_time(end)) * 1000 / (laps * len(rotation))

        timer()
        return timer

    stream, keeper = _capture_place(torch.cuda.current_device())
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        rotation[0]()  # loads kernels and cuBLAS's workspace, which a capture cannot
    stream.synchronize()
    one_lap = capture(1)
    laps = math.ceil(burst_us / (one_lap() * len(rotation)))
    return one_lap if laps == 1 else capture(laps)
