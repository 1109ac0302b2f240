"""`tilewright check`."""

import json
import platform
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from .._core import tuning
from .._formats import FORMATS, find_format
from .options import DeviceOption, ShapesOption, TokensOption, parse_grid
from .report import (
    Report,
    check_destination,
    installed_version,
    print_speed_ups,
    progress,
    write_whole,
    wrong_points,
)

if TYPE_CHECKING:
    import torch

    from .suite import Case

_VERSION = 1
# Llama 3 8B's layers, which fit in any GPU's memory.
_SHAPES = {"cuda": "6144x4096 4096x4096 28672x4096 4096x14336", "cpu": "1024x1024"}
_TOKENS = {"cuda": "1 16 64 256 4096", "cpu": "1 16"}
# 16-bit, FP8 and FP4 tensor cores.
_TIMED_ACTIVATIONS = (None, "fp8", "nvfp4")
_FAILURES_SHOWN = 20


def check(
    report_path: Annotated[Path, typer.Option("--report", help="Write it here.")] = Path(
        "tilewright-report.json"
    ),
    format: Annotated[str | None, typer.Option(help="Only this one. Default: all.")] = None,
    bench: Annotated[bool, typer.Option(help="Time every candidate kernel too.")] = True,
    shapes: ShapesOption = None,
    tokens: TokensOption = None,
    device: DeviceOption = None,
) -> None:
    """Check every operation against float64 on this device, time it, and write a report."""
    formats = [found.name for found in (FORMATS if format is None else [find_format(format)])]
    check_destination(report_path)
    from . import suite, timing
    from .grid import measure_grid

    where = timing.choose_device(device)
    block = max(find_format(name or formats[0]).depth_multiple for name in _TIMED_ACTIVATIONS)
    grid = parse_grid(shapes or _SHAPES[where.type], tokens or _TOKENS[where.type], block)
    log = _Log(report_path, where)
    for name in progress(formats, "Checking"):
        log.run_all(name, suite.cases(name, where))
    for activations in _TIMED_ACTIVATIONS if bench else ():
        with log.step(f"the benchmark with {activations or 'bf16'} activations"):
            log.add(measure_grid(formats[0], activations, *grid, where, with_candidates=True))
    log.start(None)

    for failure in log.failures[:_FAILURES_SHOWN]:
        print(f"FAILED {failure}")
    counts = ", ".join(f"{count} of {kind}" for kind, count in log.passed.items())
    print(f"{log.passed.total()} cases passed ({counts}); {len(log.failures)} failed")
    print(f"{report_path} has the results, the device and software versions, and nothing else.")
    if log.failures:
        raise typer.Exit(1)


class _Log:
    """Saved before each step, so that the report names a kernel that hangs or ends the process."""

    def __init__(self, path: Path, device: "torch.device") -> None:
        self._path, self._device, self._machine = path, device, _machine(device)
        self._benchmarks: list[Report] = []
        self.passed: Counter[str] = Counter()
        self.failures: list[str] = []

    def start(self, step: str | None) -> None:
        report = {
            "version": _VERSION,
            "machine": self._machine,
            "stopped_in": step,
            "passed": self.passed,
            "failures": self.failures,
            "benchmarks": self._benchmarks,
        }
        write_whole(self._path, json.dumps(report, indent=1).encode())

    def run_all(self, format: str, cases: Iterable["Case"]) -> None:
        with self.step(f"preparing {format}"):
            for case in cases:
                with self.step(case.name):
                    if fault := case.find_fault():
                        raise ValueError(fault)
                    self.passed[case.kind] += 1

    @contextmanager
    def step(self, name: str) -> Iterator[None]:
        import torch

        self.start(name)
        try:
            yield
        except (ValueError, TypeError, RuntimeError) as error:
            self.failures.append(f"{name}: {error}".partition("\n")[0])
            self.start(name)
            if self._device.type == "cuda":
                torch.cuda.synchronize(self._device)  # raises if the GPU can run nothing more

    def add(self, benchmark: Report) -> None:
        print_speed_ups(benchmark)
        self._benchmarks.append(benchmark)
        formats = f"{benchmark['format']} {benchmark['activations']}"
        self.failures += [f"benchmark {formats} {point}" for point in wrong_points(benchmark)]


def _machine(device: "torch.device") -> dict[str, Any]:
    """No names of users, hosts or paths, and no serial numbers."""
    import torch

    from . import timing

    on_gpu = device.type == "cuda"
    return {
        "device": timing.device_name(device),
        "kind": tuning.device_kind(device.index or 0 if on_gpu else -1),
        "gib": round(torch.cuda.mem_get_info(device)[1] / 2**30) if on_gpu else None,
        "tilewright": installed_version(),
        "torch": torch.__version__,
        "cuda": torch.version.cuda,
        "python": platform.python_version(),
        "system": f"{platform.system()} {platform.machine()}",
    }
