"""Finds the linear layers of an unquantized safetensors checkpoint."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open

_FLOAT_TYPES = ("BF16", "F16", "F32", "F64")
# Matrices that are looked up or that scale others, and are never multiplied by.
_NOT_LINEAR = re.compile(r"embed(?!.*(proj|dense))|(^|\.)(wte|wpe|shared)\.|bias|scale")
# These store a layer as [K, N].
_TRANSPOSED_MODELS = ("gpt2", "openai-gpt")
_BUILT_IN = {"qkv": (3072, 2048), "o": (2048, 2048), "gate_up": (8192, 2048), "down": (2048, 4096)}


@dataclass(frozen=True)
class Layer:
    name: str
    shape: tuple[int, int]
    load: Callable[[], torch.Tensor]


def built_in_layers() -> list[Layer]:
    def weights(shape: tuple[int, int]) -> torch.Tensor:
        return torch.randn(shape, generator=torch.Generator().manual_seed(0)) * 0.02

    return [Layer(name, shape, partial(weights, shape)) for name, shape in _BUILT_IN.items()]


def checkpoint_layers(model: str) -> list[Layer]:
    path = _locate(model)
    files = [path] if path.is_file() else sorted(path.glob("*.safetensors"))
    if not files:
        raise ValueError(f"{model} has no .safetensors file; other formats are not read")
    transposed = _model_type(files[0].parent / "config.json") in _TRANSPOSED_MODELS
    layers = [layer for file in files for layer in _file_layers(file, transposed)]
    if not layers:
        raise ValueError(f"{model} has no linear layer with bf16, fp16, fp32 or fp64 weights")
    return sorted(layers, key=lambda layer: re.sub(r"\d+", lambda n: n[0].zfill(9), layer.name))


def _locate(model: str) -> Path:
    path = Path(model).expanduser()
    if path.exists():
        return path
    if not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", model) or path.suffix.lower() == ".safetensors":
        raise ValueError(f"{model} does not exist: give a file, a folder or a hub name")

    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(model, allow_patterns=["*.safetensors", "config.json"]))
    except Exception as error:  # the hub's errors have no common base
        reason = str(error).strip().partition("\n")[0]
        raise ValueError(f"{model} is no file or folder, and the hub says: {reason}") from None


def _model_type(config: Path) -> object:
    if not config.is_file():
        return None
    try:
        return json.loads(config.read_bytes()).get("model_type")
    except (ValueError, AttributeError, RecursionError) as error:
        raise ValueError(f"{config} is not a JSON object: {error}") from None


def _file_layers(file: Path, transposed_model: bool) -> list[Layer]:
    def load(name: str, transposed: bool) -> torch.Tensor:
        with safe_open(file, "pt") as tensors:
            weights: torch.Tensor = tensors.get_tensor(name)
        return weights.T if transposed else weights

    layers = []
    try:
        with safe_open(file, "pt") as tensors:
            for name in tensors.keys():  # noqa: SIM118 (it is not a dict)
                found = tensors.get_slice(name)
                shape = found.get_shape()
                if len(shape) != 2 or 0 in shape or found.get_dtype() not in _FLOAT_TYPES:
                    continue
                if _NOT_LINEAR.search(name.lower()):
                    continue
                transposed = transposed_model and ".c_" in name
                n, k = reversed(shape) if transposed else shape
                layers.append(
                    Layer(name.removesuffix(".weight"), (n, k), partial(load, name, transposed))
                )
    except SafetensorError as error:
        raise ValueError(f"{file} is not a whole safetensors file: {error}") from None
    return layers
