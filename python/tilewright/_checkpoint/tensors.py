"""Tensors in safetensors files."""

import json
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors import SafetensorError, safe_open

_DTYPES = {
    "BOOL": torch.bool,
    **{f"U{bits}": getattr(torch, f"uint{bits}") for bits in (8, 16, 32, 64)},
    **{f"I{bits}": getattr(torch, f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"F{bits}": getattr(torch, f"float{bits}") for bits in (16, 32, 64)},
    "BF16": torch.bfloat16,
    "C64": torch.complex64,
    "F4": torch.float4_e2m1fn_x2,
    "F8_E4M3": torch.float8_e4m3fn,
    "F8_E5M2": torch.float8_e5m2,
    "F8_E8M0": torch.float8_e8m0fnu,
}
# Pages that were read stay resident while their file is mapped, so files close this often.
_MAPPED_BYTES = 2**24
_LONGEST_NAME = 1024


class Stored(NamedTuple):
    name: str
    dtype: torch.dtype
    shape: tuple[int, ...]  # as torch counts it
    file: Path
    stamp: tuple[int, ...]
    offset: int  # of its first byte in the file

    def __str__(self) -> str:
        return f"{self.name} ({str(self.dtype).removeprefix('torch.')} {list(self.shape)})"


def list_tensors(file: Path) -> list[Stored]:
    """Reads the header alone, which shows whether the file is whole."""
    file = file.absolute()
    names, stamp, tensors = _open(file).keys(), _stamp(file), []
    with file.open("rb") as opened:  # safetensors has checked the header, but tells no offsets
        header = json.loads(opened.read(int.from_bytes(opened.read(8), "little")))
        start = opened.tell()
    for name in names:
        if len(name) > _LONGEST_NAME:
            raise ValueError(f"{name:.80}... in {file} is longer than {_LONGEST_NAME} characters")
        about = header[name]
        dtype, shape, offset = about["dtype"], about["shape"], start + about["data_offsets"][0]
        if dtype not in _DTYPES:
            raise ValueError(f"{name} in {file} has dtype {dtype}, which tilewright does not read")
        if dtype == "F4":
            shape[-1] //= 2
        tensors.append(Stored(name, _DTYPES[dtype], tuple(shape), file, stamp, offset))
    return tensors


def read_metadata(file: Path) -> dict[str, str]:
    """The free text in a file's header."""
    return _open(file).metadata() or {}


def read_alike(tensors: Sequence[Stored]) -> torch.Tensor:
    """Tensors of one dtype and shape, stacked. It takes microseconds for each."""
    dtype = torch.uint8 if tensors[0].dtype == torch.float4_e2m1fn_x2 else tensors[0].dtype
    out = torch.empty((len(tensors), *tensors[0].shape), dtype=dtype, device="cpu")
    room, size = out.view(-1).view(torch.uint8).numpy().data, out[0].nbytes
    places = defaultdict(list)
    for index, stored in enumerate(tensors):
        places[stored.file].append(index)
    for file, indices in places.items():
        _check_unchanged(tensors[indices[0]])
        with file.open("rb") as opened:
            for index in indices:
                opened.seek(tensors[index].offset)
                opened.readinto(room[index * size : (index + 1) * size])
        _check_unchanged(tensors[indices[0]])
    return out


def _check_unchanged(stored: Stored) -> None:
    if _stamp(stored.file) != stored.stamp:
        raise ValueError(f"{stored.file} has changed since it was loaded: load it again")


class Reader:
    """Copies tensors out of their files, so that what it returns outlives them."""

    def __init__(self) -> None:
        self._opened: dict[Path, Any] = {}
        self._bytes_read = 0

    def __reduce__(self) -> tuple[type["Reader"], tuple[()]]:
        return Reader, ()

    def read(self, stored: Stored, select: Callable[[torch.Tensor], torch.Tensor]) -> torch.Tensor:
        """Touches only the bytes of the view that `select` takes."""
        _check_unchanged(stored)
        view = select(self._mapped(stored))
        out = torch.empty(view.shape, dtype=view.dtype, device="cpu")
        row_bytes = max(view.stride(0) if view.dim() else 1, 1) * view.element_size()
        step = max(_MAPPED_BYTES // row_bytes, 1)
        for first in range(0, len(torch.atleast_1d(out)), step):
            view = select(self._mapped(stored)) if first else view
            rows = torch.atleast_1d(view)[first : first + step]
            torch.atleast_1d(out)[first : first + step] = rows
            self._bytes_read += len(rows) * row_bytes
            if self._bytes_read >= _MAPPED_BYTES // 2:
                self._opened, self._bytes_read = {}, 0
        return out

    def _mapped(self, stored: Stored) -> torch.Tensor:
        opened = self._opened.get(stored.file) or _open(stored.file)
        self._opened[stored.file] = opened
        try:
            tensor: torch.Tensor = opened.get_tensor(stored.name)
        except SafetensorError as error:
            raise ValueError(f"{stored} cannot be read: {error}") from None
        # torch cannot copy pairs of FP4 codes.
        return tensor.view(torch.uint8) if tensor.dtype == torch.float4_e2m1fn_x2 else tensor


def _open(file: Path) -> Any:
    if not file.is_file():
        raise ValueError(f"{file} is missing, or is not a plain file")
    try:
        with torch.device("cpu"):
            return safe_open(file, "pt")
    except SafetensorError as error:
        raise ValueError(f"{file} is not a whole safetensors file: {_cause(file, error)}") from None


def _cause(file: Path, error: SafetensorError) -> str:
    with file.open("rb") as opened:
        start = opened.read(32)
    if start.startswith(b"version https://git-lfs"):
        return "it is a Git LFS pointer, so run git lfs pull"
    return f"it is truncated, or in another format, which is not read ({error})"


def _stamp(file: Path) -> tuple[int, ...]:
    if not file.exists():
        return ()
    status = file.stat()
    return status.st_size, status.st_mtime_ns
