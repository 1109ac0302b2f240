"""`load`."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

from .._cut import Cut
from .._formats import find_format
from .._quantized import Quantized
from .._words import naming
from .comfy import noted_formats
from .drafts import is_draft, without_drafts
from .entries import Entry, find_entries
from .fields import Json, read_json
from .folder import find_tensors
from .hub import locate
from .orders import Order, find_orders
from .parts import Part
from .sections import find_scheme, find_sections
from .tensors import Reader, Stored, read_metadata

# Tensors that say nothing new, once they are checked.
_REDUNDANT = ("weight_zeros", "input_zeros", "shape")


class Checkpoint(Mapping[str, Quantized | torch.Tensor]):
    """What `load` returns. Each look-up reads from the files, and nothing is kept."""

    def __init__(self, path: Path, device: torch.device, order: Order) -> None:
        self._path, self._device, self._reader = path, device, Reader()
        self._folder = path if path.is_dir() else path.parent
        self._config = read_json(self._folder / "config.json")
        self._is_draft = partial(is_draft, config=self._config)
        sections, tensors = (
            find_sections(self._folder, self._config),
            find_tensors(path, self._is_draft),
        )
        drafts = {name: tensors.pop(name) for name in [*tensors] if self._is_draft(name)}
        pruned = {file: without_drafts(section, self._config) for file, section in sections.items()}
        self._entries = self._find_entries(tensors, pruned, order)
        # Draft layers that cannot be read are left out, and this says why.
        self._draft_fault: str | None = None
        try:
            self._entries |= self._find_entries(drafts, sections, order) if drafts else {}
        except ValueError as error:
            if not tensors:
                raise
            self._draft_fault = str(error)

    def _find_entries(
        self, tensors: dict[str, Stored], sections: dict[Path, Json], order: Order
    ) -> dict[str, Entry]:
        headers = {file: read_metadata(file) for file in {t.file for t in tensors.values()}}
        scheme, noted = find_scheme(sections), noted_formats(tensors, headers)
        # ComfyUI only casts an FP8 weight that has no scale.
        scheme = replace(scheme, has_unscaled_fp8=bool(noted) and "mxfp8" not in noted)
        entries = find_entries(tensors, scheme, find_orders(order, sections, headers, noted))
        for entry in entries.values():
            self._check_redundant(entry)
        return entries

    def __getitem__(self, name: str) -> Quantized | torch.Tensor:
        if self._draft_fault and name not in self._entries and self._is_draft(name):
            raise ValueError(self._draft_fault)
        return self._read_entry(name, None)

    def __contains__(self, name: object) -> bool:
        return name in self._entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __repr__(self) -> str:
        quantized = sum(entry.format is not None for entry in self._entries.values())
        return f"Checkpoint({self._path}, {quantized} quantized, {len(self) - quantized} plain)"

    def _read(self, name: str, dim: int, start: int, stop: int) -> Quantized | torch.Tensor:
        """Only that range of experts, rows or columns."""
        entry = self._entries[name]
        format = None if entry.format is None else find_format(entry.format)
        with naming(name):
            cut = Cut.of(format, entry.shape, dim, start, stop)
        return self._read_entry(name, cut)

    def _read_part(self, role: str, part: Part, cut: Cut | None = None) -> torch.Tensor:
        def select(tensor: torch.Tensor) -> torch.Tensor:
            return part.arrange(tensor) if cut is None else cut.apply(role, part.arrange(tensor))

        return part.convert(self._reader.read(part.stored, select))

    def _read_entry(self, name: str, cut: Cut | None) -> Quantized | torch.Tensor:
        entry = self._entries[name]
        parts = {role: part for role, part in entry.parts.items() if role not in _REDUNDANT}
        tensors = {role: self._read_part(role, part, cut) for role, part in parts.items()}
        if entry.format is None:
            return tensors["codes"].to(self._device)
        for role, tensor in tensors.items():
            if role not in ("codes", "scales"):
                _check_outer_scale(parts[role].stored.name, tensor, role.endswith("divisor"))
        if "input_divisor" in tensors:
            tensors["input_scale"] = tensors.pop("input_divisor").float().reciprocal()
        with naming(f"{name}, whose scales are {parts['scales'].stored.name}"):
            q = Quantized(
                entry.format,
                tensors["codes"].to(self._device),
                tensors["scales"].to(self._device),
                tensors.get("global_scale"),
                global_divisor=tensors.get("global_divisor"),
                input_scale=tensors.get("input_scale"),
            )
            q._check_values()
        return q

    def _check_redundant(self, entry: Entry) -> None:
        for role in entry.parts.keys() & _REDUNDANT:
            part = entry.parts[role]
            tensor = self._read_part(role, part)
            if role == "shape" and tensor.tolist() != list(entry.shape):
                raise ValueError(
                    f"{part.stored} does not hold the codes' shape, {list(entry.shape)}"
                )
            if role != "shape" and tensor.float().any():
                raise ValueError(f"{part.stored} is not zero, and tilewright does not apply it")


def _check_outer_scale(name: str, scale: torch.Tensor, divides: bool) -> None:
    scale = scale.float()
    good = scale.isfinite() & (scale >= 0) & (scale.reciprocal().isfinite() | (not divides))
    if not good.all():
        value = scale[~good][0].item()
        raise ValueError(
            f"{name} is {str(value).replace('nan', 'NaN')}, but must be finite and "
            + ("above 0" if divides else "not negative")
        )


def load(
    path: str | os.PathLike[str],
    *,
    device: torch.device | str | int = "cpu",
    revision: str | None = None,
    nibble_order: str | None = None,
    scale_layout: str | None = None,
) -> Checkpoint:
    """Opens a safetensors file, a folder of them, an index, or a model on the Hugging Face hub.

    Returns a mapping from names to `Quantized` weights and plain tensors, each read to `device`
    when it is looked up. A ValueError names what is missing or cannot be applied: at once if
    headers and configs show it, and at the look-up if it is a value, such as a NaN scale.

    `nibble_order` ("low_first" or "high_first") and `scale_layout` ("row_major" or "128x4") state
    the order of FP4 codes and of block scales, for files that do not.
    """
    try:
        where = torch.device(device)
    except RuntimeError:
        where = torch.device("meta")
    if where.type != "cpu" and not (
        where.type == "cuda" and (where.index or 0) < torch.cuda.device_count()
    ):
        raise ValueError(f"device is {device!r}, but must be cpu or a GPU that is present")
    order = Order.given(nibble_order, scale_layout)
    return Checkpoint(locate(path, revision).absolute(), where, order)
