"""Fast multiplication by block-scaled low-precision weights."""

from importlib import import_module
from typing import Any

# Names load on first use, so that commands which need no tensors do not import torch.
_HOMES = {
    "Layout": "layout",
    "Target": "_tile",
    "include_dir": "_tile",
    "Quantized": "_quantized",
    "quantize": "_quantized",
    "concat": "_quantized",
    "Packed": "_packed",
    "pack": "_packed",
    "linear": "_linear",
    "matmul": "_matmul",
    "grouped_linear": "_linear",
    "SwiGLU": "_epilogue",
    "explain": "_explain",
}
__all__ = [*_HOMES, "layout"]


def __getattr__(name: str) -> Any:
    if name == "layout":
        return import_module(".layout", __name__)
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f".{_HOMES[name]}", __name__), name)
    return value


def __dir__() -> list[str]:
    return sorted(__all__)
