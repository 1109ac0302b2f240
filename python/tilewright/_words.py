"""Reading what people type, and saying where an error is."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase


def spelling(value: object) -> str:
    """The text without letter case or separators."""
    return "".join(filter(str.isalnum, str(value).lower()))


@contextmanager
def naming(place: object) -> Iterator[None]:
    """Puts the file, layer or expert before the message of a ValueError."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{place}: {error}") from None


def matches(name: str, pattern: str) -> bool:
    """Whether the pattern, with shell wildcards, is a run of the name's parts."""
    return fnmatchcase(f".{name}.", f"*.{pattern.removesuffix('.weight')}.*")


def listing(names: Collection[str]) -> str:
    """Names that differ only in their numbers count as one kind."""
    kinds: dict[str, list[str]] = {}
    for name in sorted(names):
        kinds.setdefault(re.sub(r"\.\d+\b", ".*", name), []).append(name)
    shown = [
        first + (f" and {len(rest)} like it" if rest else "") for first, *rest in kinds.values()
    ]
    return "; ".join(shown[:8]) + (f"; and {len(shown) - 8} other kinds" if shown[8:] else "")
