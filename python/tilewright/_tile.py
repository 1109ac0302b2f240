"""GPU targets, and the headers, for other build systems."""

import re
import shutil
import subprocess
from pathlib import Path

from tilewright._core import tile as _native


def include_dir() -> str:
    """The folder to pass to the compiler with -I, for `#include <tilewright/tile.cuh>`."""
    return str(Path(__file__).absolute().parent / "include")


def _checked_text(value: object, what: str) -> str:
    """`value` if it is a string, less what cannot be encoded, so that errors can quote it."""
    if not isinstance(value, str):
        raise TypeError(f"{what} must be a string, not {type(value).__name__}")
    return value.encode(errors="replace").decode()


def _spelled(target: object) -> str:
    if isinstance(target, tuple) and len(target) == 2 and all(type(x) is int for x in target):
        return "{}.{}".format(*target)  # torch.cuda.get_device_capability()
    if isinstance(target, Target) or type(target) in (int, float):
        return str(target)
    return _checked_text(target, "a target")


class Target:
    """What code is compiled for: `Target("12.0a")`, `Target("SM_121A")`, `Target((9, 0))`."""

    def __init__(self, target: "str | float | tuple[int, int] | Target") -> None:
        self._facts = _native.target(_spelled(target))

    @property
    def known(self) -> bool:
        """False for a well-formed target that tilewright has no facts about."""
        return bool(self._facts["known"])

    @property
    def features(self) -> frozenset[str]:
        return frozenset(self._facts["features"])

    def has(self, feature: str) -> bool:
        """Raises ValueError if the feature or the target is unknown."""
        return bool(_native.target_has(str(self), _checked_text(feature, "a feature")))

    def runs_on(self, device: "str | tuple[int, int] | Target") -> bool:
        """Whether machine code for this target loads on a device of that compute capability."""
        return bool(_native.runs_on(str(self), _spelled(device)))

    def __str__(self) -> str:
        return str(self._facts["target"])

    def __repr__(self) -> str:
        return f"Target({str(self)!r})" if self.known else f"<unknown Target {self}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Target) and str(self) == str(other)

    def __hash__(self) -> int:
        return hash(str(self))


def parse_targets(text: str) -> list[Target]:
    """The distinct targets of "80;90a", "8.0 12.0a+PTX" or nvidia-smi's CSV output."""
    return [Target(name) for name in _native.targets(_checked_text(text, "a list of targets"))]


def detect_targets() -> list[Target]:
    """The targets with every instruction of this machine's GPUs; empty if there are none."""
    if not shutil.which("nvidia-smi"):
        return []
    query = ["nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader"]
    report = subprocess.run(query, capture_output=True, text=True, check=False)
    found = re.findall(r"\d+\.\d", report.stdout) if report.returncode == 0 else []
    return [Target(_native.device_target(capability)) for capability in dict.fromkeys(found)]
