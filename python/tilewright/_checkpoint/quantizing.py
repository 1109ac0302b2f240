"""Quantizes a checkpoint into a compressed-tensors one, a tensor at a time."""

import math
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import torch

from .._formats import Format, Scaling
from .._quantized import Quantized, quantize
from .._recipes import chosen_rounding
from .._words import naming
from . import describing, destination, int4, writing
from .choosing import Choice
from .fields import Json
from .reading import Checkpoint
from .schemes import COMPRESSED
from .side_files import ADAPTER_CONFIG, find_side_files

_SLAB_ELEMENTS = 2**17
_WITH_GLOBAL_SCALE = ("nvfp4", "fp8")
# Under the global scale of weights this much larger, NVFP4's block scales turn subnormal.
_WIDEST_SHARING = 2**11


@dataclass
class Report:
    layers: list[Json] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)  # with the reason
    notes: list[str] = field(default_factory=list)
    bytes_in: int = 0
    bytes_out: int = 0


def check_writable(format: Format) -> None:
    known = (*COMPRESSED, "int8_row")
    if format.name not in known and format.scaling != Scaling.GROUP:
        raise ValueError(
            f"format is {format.name}, but compressed-tensors stores only {', '.join(known)} "
            "and int4"
        )


def compressed_tensors(q: Quantized, dtype: torch.dtype) -> dict[str, torch.Tensor]:
    """A matrix with one global scale, under the names that follow its layer's. `dtype` is the
    model's."""
    codes = "weight_packed" if q._format.element_bits < 8 else "weight"
    tensors = {codes: q.codes, "weight_scale": q.scales}
    if q._format.scaling == Scaling.GROUP:
        tensors = int4.compressed_tensors(q, dtype)
    if q.format == "fp8":
        tensors["weight_scale"] = (q.scales * q.global_scale).reshape(1)
    if q.format == "nvfp4":
        divisor = q.global_scale.reciprocal()
        if q._divisor is not None and q._divisor.reciprocal() == q.global_scale:
            divisor = q._divisor
        tensors["weight_global_scale"] = divisor.reshape(1)
    if q.input_scale is not None and q.input_scale > 0:
        scale = q.input_scale.reshape(1)
        is_divisor = q.format == "nvfp4"
        tensors |= {"input_global_scale": 1 / scale} if is_divisor else {"input_scale": scale}
    return tensors


class Conversion:
    def __init__(
        self,
        source: Checkpoint,
        format: Format,
        rounding: str | None,
        ignore: Sequence[str],
        output_layers: bool = False,
        may_shrink_groups: bool = False,
    ) -> None:
        self._source = source
        self._report = Report()
        self._rounding = chosen_rounding(format, rounding)
        if source._draft_fault:
            raise ValueError(source._draft_fault)
        if (source._path / ADAPTER_CONFIG).exists():
            raise ValueError(
                f"{source._path} holds an adapter, which Transformers applies as it loads: merge "
                "it into the model, or give the path of the model's own file or index"
            )
        for name, entry in source._entries.items():
            if entry.format is not None:
                raise ValueError(
                    f"{name} is already {entry.format}, and would lose precision a second time: "
                    "start from the original model"
                )
        smaller = [f for f in format.variants() if may_shrink_groups and 0 < f.block < format.block]
        self._choice = Choice(source, [format, *smaller], ignore, output_layers)
        self._format = self._choice.format
        if self._format != format:
            self._report.notes.append(
                f"the groups have {self._format.block} weights, since {format.block} does not "
                "divide the K of many layers"
            )
        self._global_scales: dict[str, float] = {}

    def write(
        self,
        out: Path,
        overwrite: bool,
        device: torch.device,
        progress: Callable[[Sequence[str]], Iterable[str]],
    ) -> Report:
        source, report = self._source, self._report
        side_files = find_side_files(source._folder)
        shards = {entry.parts["codes"].stored.file for entry in source._entries.values()}
        for file in (*shards, *side_files, source._folder / "config.json"):
            if out in (file.parent.resolve(), file.resolve().parent):
                raise ValueError(
                    f"{out} holds the input, which is never replaced: name a new folder"
                )
        with destination.staged(out, overwrite) as folder:
            for file in side_files:
                shutil.copyfile(file, folder / file.name)
            destination.replaced_files(out, folder)  # refuses now, and not after the work
            self._share_global_scales()
            self._choice.check_any()
            report.skipped = {n.removesuffix(".weight"): w for n, w in self._choice.kept.items()}
            section, notes = describing.describe(self._choice, self._format)
            report.notes += notes
            config = {**source._config, "quantization_config": section}
            writing.write_json(folder / "config.json", config)
            groups = (
                layer for name in progress(list(source)) for layer in self._convert(name, device)
            )
            report.bytes_out = writing.write_shards(folder, groups, destination.record(folder))
        return report

    def _convert(self, name: str, device: torch.device) -> Iterator[dict[str, torch.Tensor]]:
        """Yields the tensors of a layer at a time."""
        entry, matrix = self._source._entries[name], self._choice.chosen.get(name)
        self._report.bytes_in += math.prod(entry.shape) * entry.dtype.itemsize
        if matrix is None:
            yield {name: _plain(self._source[name])}
            return
        count = len(matrix.projections)
        for expert in range(entry.shape[0] if count else 1):
            w = self._source._read(name, 0, expert, expert + 1)[0] if count else self._source[name]
            w = (_plain(w).T if matrix.is_transposed else _plain(w)).to(device)
            parts, scale = [w], self._global_scales.get(name)
            if count == 2:
                parts = [w[0::2], w[1::2]] if matrix.is_interleaved else [*w.chunk(2)]
                scale = self._global_scale(_largest(w))
            for layer, part in zip(matrix.layers(name, expert), parts, strict=True):
                yield self._quantized(layer, part, scale)

    def _quantized(
        self, layer: str, w: torch.Tensor, scale: float | None
    ) -> dict[str, torch.Tensor]:
        with naming(f"{layer}.weight"):
            q = quantize(w, self._format.name, rounding=self._rounding, global_scale=scale)
        tensors = compressed_tensors(q, w.dtype)
        if (divisor := tensors.get("weight_global_scale")) is not None:
            q = Quantized(q.format, q.codes, q.scales, global_divisor=divisor)
        n, k = w.shape
        self._report.layers.append({"name": layer, "n": n, "k": k, "error": _relative_error(q, w)})
        return {f"{layer}.{end}": tensor.cpu() for end, tensor in tensors.items()}

    def _share_global_scales(self) -> None:
        """Engines keep one scale for the layers that they fuse."""
        for names in self._choice.fusable() if self._format.name in _WITH_GLOBAL_SCALE else ():
            sizes = [_largest(_plain(self._source[name])) for name in names]
            if (scale := self._global_scale(max(sizes))) is None:
                continue
            if max(sizes) > _WIDEST_SHARING * min(filter(None, sizes)):
                why = "layers that engines may fuse with it differ too much to share a scale"
                self._choice.keep(names, why)
            self._global_scales |= dict.fromkeys(names, scale)

    def _global_scale(self, largest: float) -> float | None:
        """What the quantizer picks for weights of that size. None leaves each layer its own."""
        if self._format.name not in _WITH_GLOBAL_SCALE or not 0 < largest < math.inf:
            return None
        block = torch.full((1, self._format.depth_multiple), largest)
        q = quantize(block, self._format.name, rounding=self._rounding)
        return float(q.global_scale * (q.scales if self._format.name == "fp8" else 1))


def _largest(w: torch.Tensor) -> float:
    """Infinite if there is a NaN."""
    return float(torch.stack(w.aminmax()).float().abs().max().nan_to_num(math.inf, math.inf))


def _plain(value: Quantized | torch.Tensor) -> torch.Tensor:
    assert isinstance(value, torch.Tensor)
    return value


def _relative_error(q: Quantized, w: torch.Tensor) -> float:
    """The norm of the difference over the norm of w."""
    rows = math.ceil(_SLAB_ELEMENTS / w.shape[1] / 128) * 128
    wrong = whole = 0.0
    for first in range(0, len(w), rows):
        exact = w[first : first + rows].double()
        whole += exact.norm().item() ** 2
        values = q._narrow(0, first, first + len(exact)).dequantize()
        wrong += (exact - values).norm().item() ** 2
    return math.sqrt(wrong / whole) if whole else 0.0
