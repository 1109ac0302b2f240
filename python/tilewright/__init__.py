"""Fast multiplication by block-scaled low-precision weights."""

from importlib import import_module
from typing import Any

# Names load on first use, so that commands which need no tensors do not import torch.
_HOMES = {
    "Layout": "layout",
    "Target": "_tile",
    "include_dir": "_tile",
    "Quantized": "_quantized",
    "quantize": "_functional",
    "concat": "_quantized",
    "load": "_checkpoint",
    "Packed": "_packed",
    "pack": "_packed",
    "linear": "_functional",
    "matmul": "_functional",
    "grouped_linear": "_functional",
    "moe": "_functional",
    "SwiGLU": "_epilogue",
    "GeGLU": "_epilogue",
    "RMSNorm": "_norm",
    "explain": "_explain",
    "explain_matmul": "_explain",
    "load_tuning": "_tuning",
}
__all__ = [*_HOMES, "layout"]
# A star import must not hide the packages that these are named after.
_MODULES = ("layout", "nn", "distributed", "transformers", "dsl")


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f".{name}", __name__)
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f".{_HOMES[name]}", __name__), name)
    return value


def __dir__() -> list[str]:
    return sorted(__all__)
