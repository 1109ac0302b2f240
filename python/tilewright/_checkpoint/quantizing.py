"""Quantizes a checkpoint into a compressed-tensors one, a tensor at a time."""

import math
import shutil
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import torch

from .._formats import Format, Scaling
from .._quantized import Quantized, quantize
from .._words import naming
from . import layers, writing
from .folder import SIDE_FILES
from .reading import Checkpoint
from .schemes import COMPRESSED, Json

# Engines fuse each of these sets into one layer with one global scale.
_FUSED = (
    ("q_proj", "k_proj", "v_proj"),
    ("gate_proj", "up_proj"),
    ("w1", "w3"),
    ("q_a_proj", "kv_a_proj_with_mqa"),
)
_MODEL_CODE = ("configuration_*.py", "modeling_*.py", "tokenization_*.py")
_NVFP4_LARGEST = 6 * 448
_SLAB_ELEMENTS = 2**17


@dataclass
class Report:
    layers: list[Json] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)  # with the reason
    notes: list[str] = field(default_factory=list)
    bytes_in: int = 0
    bytes_out: int = 0


def check_writable(format: Format) -> None:
    if format.name not in COMPRESSED:
        raise ValueError(
            f"format is {format.name}, but compressed-tensors stores only {', '.join(COMPRESSED)}"
        )


class Conversion:
    def __init__(
        self, source: Checkpoint, format: Format, rounding: str | None, ignore: Sequence[str]
    ) -> None:
        self._source, self._format, self._rounding = source, format, rounding
        self._global_scales: dict[str, float | None] = {}
        self._report = Report()
        quantize(torch.zeros(1, format.depth_multiple), format.name, rounding=rounding)
        for name, entry in source._entries.items():
            if entry.format is not None:
                raise ValueError(
                    f"{name} is already {entry.format}, and would lose precision a second time: "
                    "start from the original model"
                )
        self._chosen = self._choose(ignore)

    def write(
        self,
        out: Path,
        overwrite: bool,
        device: torch.device,
        progress: Callable[[Sequence[str]], Iterable[str]],
    ) -> Report:
        source = self._source
        files = {entry.parts["codes"].stored.file for entry in source._entries.values()}
        if any(out in (file.parent.resolve(), file.resolve().parent) for file in files):
            raise ValueError(f"{out} holds the input, which is never replaced: name a new folder")
        with writing.staged(out, overwrite) as folder:
            groups = (self._convert(name, device) for name in progress(list(source)))
            self._report.bytes_out = writing.write_shards(folder, groups)
            for pattern in (*SIDE_FILES, *_MODEL_CODE):
                for file in source._folder.glob(pattern):
                    if file.is_file() and file.name != "hf_quant_config.json":
                        shutil.copyfile(file, folder / file.name)
            config = {**source._config, "quantization_config": self._quantization_config()}
            writing.write_json(folder / "config.json", config)
        return self._report

    def _choose(self, ignore: Sequence[str]) -> set[str]:
        source, skipped, multiple = self._source, self._report.skipped, self._format.depth_multiple
        shapes, chosen = layers.linear_shapes(source), set()
        ignored = set()
        for pattern in ignore:
            found = {name for name in source if layers.matches(name, pattern)}
            if not found:
                raise ValueError(f"--ignore is {pattern!r}, which matches no tensor's name")
            ignored |= found
        for name, entry in source._entries.items():
            layer = name.removesuffix(".weight")
            if name not in shapes:
                if len(entry.shape) == 3 and "experts" in name:
                    skipped[layer] = "compressed-tensors has no form for stacked experts"
            elif name in ignored:
                skipped[layer] = "--ignore"
            elif layer == name:
                skipped[layer] = "its name does not end in .weight"
            elif layers.is_kept_plain(layer):
                skipped[layer] = "an output layer or a router"
            elif shapes[name][1] % multiple:
                skipped[layer] = f"K = {shapes[name][1]} is not a multiple of {multiple}"
            else:
                chosen.add(name)
        if not chosen:
            first = "".join(f"; {name}: {why}" for name, why in list(skipped.items())[:1])
            raise ValueError(f"{source._path} has no linear layer to quantize{first}")
        if any(layers.is_transposed(source, name) for name in chosen):
            self._report.notes.append(
                "this model's layers are Conv1D, which compressed-tensors cannot load: "
                "they are stored as [N, K], for tilewright"
            )
        if self._format.name == "nvfp4" and any(".experts." in name for name in chosen):
            self._report.notes.append(
                "Transformers 5.27's own loader drops the global scales of NVFP4 experts, and then "
                "gives wrong results: load this with tilewright, or choose mxfp4 or fp8_row"
            )
        return chosen

    def _convert(self, name: str, device: torch.device) -> dict[str, torch.Tensor]:
        entry = self._source._entries[name]
        self._report.bytes_in += math.prod(entry.shape) * entry.dtype.itemsize
        if name not in self._chosen:
            return {name: _plain(self._source[name])}
        layer = name.removesuffix(".weight")
        scale = self._shared_global_scale(name) if self._format.name == "nvfp4" else None
        w = _plain(layers.read_linear(self._source, name)).to(device)
        with naming(name):
            q = quantize(w, self._format.name, rounding=self._rounding, global_scale=scale)

        codes = "weight_packed" if self._format.element_bits < 8 else "weight"
        tensors = {codes: q.codes, "weight_scale": torch.atleast_1d(q.scales)}
        if self._format.name == "nvfp4":
            tensors["weight_global_scale"] = divisor = q.global_scale.reciprocal().reshape(1)
            q = Quantized(q.format, q.codes, q.scales, global_divisor=divisor)
        n, k = w.shape
        self._report.layers.append({"name": layer, "n": n, "k": k, "error": _relative_error(q, w)})
        return {f"{layer}.{end}": tensor.cpu() for end, tensor in tensors.items()}

    def _shared_global_scale(self, name: str) -> float | None:
        """None leaves it to the quantizer."""
        parent, dot, own = name.removesuffix(".weight").rpartition(".")
        family = next((ends for ends in _FUSED if own in ends), ())
        names = [n for end in family if (n := f"{parent}{dot}{end}.weight") in self._chosen]
        if len(names) > 1 and name not in self._global_scales:
            ends = (torch.stack(_plain(self._source[n]).aminmax()).float() for n in names)
            scale = (torch.cat(list(ends)).abs().max() / _NVFP4_LARGEST).item()
            usable = torch.finfo(torch.float32).tiny <= scale < math.inf
            self._global_scales |= dict.fromkeys(names, scale if usable else None)
        return self._global_scales.get(name)

    def _quantization_config(self) -> Json:
        row = COMPRESSED[self._format.name]
        weights = {**row._asdict(), "type": "float", "symmetric": True, "dynamic": False}
        del weights["format"]
        if self._format.scaling == Scaling.BLOCK:
            is_mx = self._format.scale_type == "ue8m0"
            weights["scale_dtype"] = "torch.uint8" if is_mx else "torch.float8_e4m3fn"
        plain = [
            name.removesuffix(".weight")
            for name, entry in self._source._entries.items()
            if len(entry.shape) == 2 and name.endswith(".weight") and name not in self._chosen
        ]
        group = {"targets": ["Linear"], "weights": weights, "input_activations": None}
        return {
            "quant_method": "compressed-tensors",
            "format": row.format,
            "quantization_status": "compressed",
            # Of compressed-tensors' conventions, which changed for MXFP4 in this release.
            "version": "0.14.0",
            "config_groups": {"group_0": {**group, "format": row.format}},
            # An output layer that is tied to the embedding has no tensor of its own.
            "ignore": list(dict.fromkeys([*plain, "lm_head"])),
        }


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
