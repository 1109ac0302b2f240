"""What the user of an engine can choose."""

from dataclasses import dataclass
from typing import Any

from .._checkpoint.schemes import optional_format
from .._formats import find_activations

# For weights that are not quantized yet.
DEFAULT_FORMAT = "nvfp4"


@dataclass(frozen=True)
class Settings:
    format: str | None = None
    activations: str | None = None  # None follows the checkpoint
    skip: tuple[str, ...] = ()
    fuse: bool = True

    @staticmethod
    def parse(given: Any) -> "Settings":
        """From a JSON object."""
        known = ["format", "activations", "skip", "group_size", "fuse"]
        if not isinstance(given, dict) or not given.keys() <= {*known}:
            raise ValueError(
                f"tilewright's settings are {given!r}, but must be a JSON object with any of the "
                f"keys {', '.join(known)}"
            )
        format, activations, skip = (given.get(key) for key in known[:3])
        names = skip.replace(",", " ").split() if isinstance(skip, str) else skip or []
        if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
            raise ValueError(f"tilewright's skip is {skip!r}, but must be a list of layers' names")
        if not isinstance(fuse := given.get("fuse", True), bool):
            raise ValueError(f"tilewright's fuse is {fuse!r}, but must be true or false")
        return Settings(
            optional_format(format, given.get("group_size", "auto")),
            None if activations is None else find_activations(activations).name,
            tuple(names),
            fuse,
        )
