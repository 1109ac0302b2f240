"""Lets timings from the user's own GPU overrule the planner. Imports no torch."""

import os
from pathlib import Path

from ._core import tuning


def load_tuning(path: str | os.PathLike[str] | None) -> int:
    """Reads a file that `tilewright bench --tune` wrote; None forgets all that were read.

    Returns how many of its choices this release can use. Raises ValueError, changing nothing, if
    the file is damaged, newer than this release or for no device here.
    """
    if path is None:
        tuning.forget()
        return 0
    return int(tuning.load(str(Path(path).expanduser())))
