"""`load`."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import cast

import torch

from .._cut import Cut
from .._formats import find_format
from .._quantized import Quantized, stack
from .._words import naming
from . import int4
from .comfy import noted_formats
from .drafts import is_draft, without_drafts
from .entries import Entry, find_entries
from .fields import Json, read_json
from .folder import find_tensors
from .hub import locate
from .orders import Order, find_orders
from .parts import Part, Shape
from .sections import find_scheme, find_sections
from .tensors import Reader, Stored, read_alike, read_metadata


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
        orders = find_orders(order, sections, headers, noted)
        entries = find_entries(tensors, scheme, orders, _stated_shapes(tensors.values()))
        for alike in _by_form(entries.values()):
            _check_zero_points(alike)
        return entries

    def __getitem__(self, name: str) -> Quantized | torch.Tensor:
        if self._draft_fault and name not in self._entries and self._is_draft(name):
            raise ValueError(self._draft_fault)
        return self._read_entry(name, None, self._device)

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
        if entry.integers is None or cut.dim < len(entry.shape) - 2:
            return self._read_entry(name, cut, self._device)
        # Integers' words and groups run across rows or columns, so each matrix is read whole.
        whole = cast(Quantized, self[name])
        with naming(name):
            return whole._narrow(dim, start, stop)

    def _read_entry(
        self, name: str, cut: Cut | None, device: torch.device
    ) -> Quantized | torch.Tensor:
        def read(role: str, part: Part) -> torch.Tensor:
            def select(tensor: torch.Tensor) -> torch.Tensor:
                return cut.apply(role, part.arrange(tensor)) if cut else part.arrange(tensor)

            return part.convert(self._reader.read(part.stored, select)).to(device)

        entry = self._entries[name]
        tensors = {role: read(role, part) for role, part in entry.needed.items()}
        return tensors["codes"] if entry.format is None else _quantized(name, entry, tensors)

    def _read_stack(self, names: Sequence[str], device: torch.device) -> Quantized:
        """Quantized matrices of one format and shape. Those stored alike are read together."""
        entries = [self._entries[name] for name in names]
        if len(_by_form(entries)) == 1:
            tensors = {}
            for role, part in entries[0].needed.items():
                stacked = read_alike([entry.parts[role].stored for entry in entries]).to(device)
                arranged = part._replace(shape=(len(names), *part.shape)).arrange(stacked)
                tensors[role] = part.convert(arranged.contiguous())
            with suppress(ValueError):  # read alone, the faulty one is named
                return _quantized(names[0], entries[0], tensors)
        return stack([cast(Quantized, self._read_entry(name, None, device)) for name in names])

    def _groups(self, names: Iterable[str]) -> dict[str, torch.Tensor]:
        """The group of each column, for those of the named matrices that store it."""
        stored = {n: e for n in names if "groups" in (e := self._entries[n]).parts}
        found: dict[int, torch.Tensor] = {}
        for alike in _by_form(stored.values()):
            groups = read_alike([entry.parts["groups"].stored for entry in alike])
            found |= dict(zip(map(id, alike), groups.long(), strict=True))
        return {name: found[id(entry)] for name, entry in stored.items()}


def _by_form(entries: Iterable[Entry]) -> list[list[Entry]]:
    groups = defaultdict(list)
    for entry in entries:
        groups[id(entry.form)].append(entry)
    return [*groups.values()]


def _stated_shapes(tensors: Iterable[Stored]) -> dict[str, Shape]:
    groups = defaultdict(list)
    for stored in tensors:
        is_shape = stored.dtype in (torch.int32, torch.int64) and stored.shape in ((2,), (3,))
        if is_shape and stored.name.endswith("weight_shape"):
            groups[stored.dtype, stored.shape].append(stored)
    return {
        stored.name: tuple(shape)
        for alike in groups.values()
        for stored, shape in zip(alike, read_alike(alike).tolist(), strict=True)
    }


def _check_zero_points(alike: Sequence[Entry]) -> None:
    # That of INT8 x serves only to quantize it, and x is then left in 16 bits.
    harmless = {"shape", *["input_zeros"] * (alike[0].format == "int8_row")}
    for role in alike[0].parts.keys() - alike[0].needed.keys() - harmless:
        for stored in (entry.parts[role].stored for entry in alike):
            if read_alike([stored]).float().any():
                raise ValueError(f"{stored} is not zero, and tilewright does not apply it")


def _quantized(name: str, entry: Entry, tensors: dict[str, torch.Tensor]) -> Quantized:
    for role, tensor in tensors.items():
        if role.endswith(("_scale", "_divisor")):
            _check_outer_scale(entry.parts[role].stored.name, tensor, role.endswith("divisor"))
    if "input_divisor" in tensors:
        tensors["input_scale"] = tensors.pop("input_divisor").float().reciprocal()
    with naming(f"{name}, whose scales are {entry.parts['scales'].stored.name}"):
        if entry.integers:
            q = int4.decode(entry.integers, entry.shape, tensors)
        else:
            q = Quantized(
                str(entry.format),
                tensors["codes"],
                tensors["scales"],
                tensors.get("global_scale"),
                global_divisor=tensors.get("global_divisor"),
                input_scale=tensors.get("input_scale"),
            )
        q._check_values()
    return q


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
