"""The releases of each serving engine that its plug-in is tested on."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version

TESTED = {"vLLM": ("0.26", "0.36"), "SGLang": ("1.0",)}


@contextmanager
def checked_release(engine: str) -> Iterator[None]:
    """Around the imports of an engine's parts, which move between its releases."""
    package, tested = engine.lower(), TESTED[engine]
    found = version(package)
    is_tested = ".".join(found.split(".")[:2]) in tested
    known = f"tilewright is tested on {engine} {' and '.join(tested)}, and this is {found}"
    try:
        yield
    except ImportError as error:
        if is_tested or not (error.name or "").startswith(package):
            raise
        raise ValueError(
            f"{known}, which lacks a part that it needs ({error}): "
            f"pip install '{package}=={tested[-1]}.*'"
        ) from None
    if not is_tested:
        warnings.warn(known, stacklevel=3)
