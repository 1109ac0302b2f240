"""Times the variants of a launch, and keeps the fastest."""

import statistics
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial, update_wrapper
from typing import Any

import torch

from .._quantized import Quantized
from ._errors import CompileError

_LAUNCHES = 10  # in one graph, so that the host's time does not count
_REPLAYS = 5


def _time_us(run: Callable[[], object]) -> float:
    run()  # compiles and loads
    graph, times = torch.cuda.CUDAGraph(), []
    with torch.cuda.graph(graph):
        for _ in range(_LAUNCHES):
            run()
    for _ in range(_REPLAYS):
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        times.append(1000 * start.elapsed_time(end) / _LAUNCHES)
    return float(statistics.median(times))


def _scratch(value: object) -> object:
    """A tensor's copy with its strides and alignment, which the trials may write to."""
    if not isinstance(value, torch.Tensor):
        return value
    storage = value.untyped_storage().clone()
    return value.new_empty(0).set_(storage, value.storage_offset(), value.shape, value.stride())


def _facts(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.device, value.dtype, value.shape, value.stride()
    return repr(value) if isinstance(value, Quantized) else type(value)


class Autotuned:
    """What `autotune` returns. `chosen` has the variant that was kept for each key."""

    chosen: dict[Hashable, Mapping[str, Any]]

    def __init__(
        self,
        function: Callable[..., Any],
        variants: Sequence[Mapping[str, Any]],
        key: Callable[..., Hashable] | None,
    ) -> None:
        self._function, self._variants, self._key, self.chosen = function, variants, key, {}
        update_wrapper(self, function)

    def __call__(self, *arguments: Any) -> Any:
        devices = [x.device for x in arguments if isinstance(x, torch.Tensor | Quantized)]
        if not devices:
            raise TypeError("a tuned function needs a tensor among its arguments")
        key = devices[0], self._key(*arguments) if self._key else tuple(map(_facts, arguments))
        if key not in self.chosen:
            self.chosen[key] = self._choose(devices[0], arguments)
        return self._function(*arguments, **self.chosen[key])

    def _choose(self, device: torch.device, arguments: Sequence[Any]) -> Mapping[str, Any]:
        if device.type == "cuda" and torch.cuda.is_current_stream_capturing():
            raise RuntimeError("call a tuned function once before capturing it in a CUDA graph")
        copies, times, refusals = [_scratch(x) for x in arguments], {}, []
        for index, variant in enumerate(self._variants):
            try:
                time = measure(partial(self._function, *copies, **variant), device)
            except CompileError as error:
                refusals.append(error)
                continue
            if time is None:
                return variant
            times[index] = time
        if not times:
            raise refusals[0]
        return self._variants[min(times, key=times.__getitem__)]


def measure(run: Callable[[], object], device: torch.device) -> float | None:
    """None in the simulator, which has no clock."""
    if device.type != "cuda":
        run()
        return None
    with torch.cuda.device(device):
        return _time_us(run)


def autotune(
    variants: Sequence[Mapping[str, Any]], *, key: Callable[..., Hashable] | None = None
) -> Callable[[Callable[..., Any]], Autotuned]:
    """Decorates a function that launches kernels, to call it with its fastest variant's keywords.

    It times them once for each `key(*arguments)`: by default, for each set of dtypes, shapes and
    strides. It passes over variants that are refused for this GPU. The simulator takes the first.
    """
    variants = list(variants)
    if not variants or not all(isinstance(variant, Mapping) for variant in variants):
        raise TypeError("the variants must be one or more dicts of keyword arguments")
    return partial(Autotuned, variants=variants, key=key)
