"""The releases of vLLM that the plug-in is tested on."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import vllm

TESTED = ("0.26", "0.36")


@contextmanager
def checked_release() -> Iterator[None]:
    """Around the imports of vLLM's parts, which move between its releases."""
    is_tested = ".".join(vllm.__version__.split(".")[:2]) in TESTED
    known = f"tilewright is tested on vLLM {' and '.join(TESTED)}, and this is {vllm.__version__}"
    try:
        yield
    except ImportError as error:
        if is_tested or not (error.name or "").startswith("vllm"):
            raise
        raise ValueError(
            f"{known}, which lacks a part that it needs ({error}): "
            f"pip install 'vllm=={TESTED[-1]}.*'"
        ) from None
    if not is_tested:
        warnings.warn(known, stacklevel=3)
