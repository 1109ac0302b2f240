"""Reading what people type, and saying where an error is."""

from collections.abc import Iterator
from contextlib import contextmanager


def spelling(value: object) -> str:
    """Without letter case or separators."""
    return "".join(filter(str.isalnum, str(value).lower()))


@contextmanager
def naming(place: object) -> Iterator[None]:
    """Puts the file, layer or expert before the message of a ValueError."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{place}: {error}") from None
