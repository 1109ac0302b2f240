"""What a file that was made for ComfyUI says of its layers."""

from collections.abc import Iterator
from pathlib import Path

import torch

from .._words import naming, spelling
from .fields import Json, children, parse_json, refuse
from .producers import ALGORITHMS
from .tensors import Reader, Stored

# ComfyUI describes each layer in JSON: in the header, or as the bytes of a tensor beside it.
NOTE = "comfy_quant"
FORMATS = ("float8_e4m3fn", "nvfp4", "mxfp8")
_NOTE_KEYS = (
    *("format", "full_precision_matrix_mult", "group_size"),
    *("num_experts", "orig_dtype", "orig_shape"),
)
_LONGEST_NOTE = 2**16


def noted_formats(tensors: dict[str, Stored], headers: dict[Path, dict[str, str]]) -> set[str]:
    """Empty unless the checkpoint is for ComfyUI. ModelOpt writes its own names for formats."""
    formats = {_format(name, note) for name, note in _tensor_notes(tensors)}
    for file, header in headers.items():
        if "_quantization_metadata" in header:
            with naming(f"{file}'s _quantization_metadata"):
                notes = children(parse_json(header["_quantization_metadata"], "it"), "layers")
                formats |= {_format(layer, note) for layer, note in notes.items()} or {*FORMATS}
    # Older files have only FP8, and one tensor that marks them.
    is_marked = any(name.rpartition(".")[2] == "scaled_fp8" for name in tensors)
    return formats | {"float8_e4m3fn"} if is_marked else formats


def _tensor_notes(tensors: dict[str, Stored]) -> Iterator[tuple[str, Json]]:
    reader = Reader()
    for name, stored in tensors.items():
        if name.rpartition(".")[2] == NOTE:
            is_text = stored.dtype == torch.uint8 and len(stored.shape) == 1
            if not is_text or stored.shape[0] > _LONGEST_NOTE:
                raise ValueError(f"{stored} must be JSON of at most {_LONGEST_NOTE} bytes")
            yield name, parse_json(reader.read(stored, torch.detach).numpy().tobytes(), name)


def _format(layer: str, note: Json) -> str:
    for key, value in note.items():
        if value and key not in _NOTE_KEYS:
            refuse(f"{layer}'s {key}", value, "layers that need only their scales")
    for name in (*FORMATS, *ALGORITHMS, "MIXED_PRECISION"):
        if spelling(name) == spelling(note.get("format")):
            return name
    refuse(f"{layer}'s format", note.get("format"), ", ".join(FORMATS))
