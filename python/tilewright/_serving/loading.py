"""The choices that hold for a whole model, and the account of what it runs."""

import hashlib
from collections import Counter
from collections.abc import Callable, Sequence
from logging import Logger
from pathlib import Path

import torch

from .._checkpoint import load
from .._checkpoint.exclusions import excludes, exclusions
from .._checkpoint.fields import Json
from .._checkpoint.folder import OWN_CONFIG, chosen_by_engine
from .._checkpoint.layers import is_kept_plain
from .._checkpoint.sections import find_scheme
from .._packed import Packed
from .._quantized import Quantized
from .._words import listing, matches
from .activations import fastest
from .settings import DEFAULT_FORMAT, Settings
from .stand_in import Weights, with_stand_ins

SIXTEEN_BITS = {torch.bfloat16: "bf16", torch.float16: "fp16"}


class Loading:
    """`format` is what plain weights are quantized to, and `declared` is their activations."""

    def __init__(
        self,
        settings: Settings,
        device: torch.device,
        dtype: torch.dtype,
        log: Logger,
        *,
        batch_invariant: bool,
    ) -> None:
        self.device, self.dtype, self.batch_invariant = device, dtype, batch_invariant
        self.format: str | None = settings.format or DEFAULT_FORMAT
        self.declared: str | None = None
        self._settings, self._log = settings, log
        self._excluded: list[str] = []
        self._names: set[str] = set()
        self._waiting: set[str] = set()
        self._counts: Counter[str] = Counter()
        self._digest = hashlib.sha256()
        self._dequantized: set[str] = set()
        self._unfit: set[str] = set()

    @property
    def fingerprint(self) -> str:
        """Of all that a compiled graph assumes about the layers so far."""
        return self._digest.hexdigest()

    def imitate(self, section: Json, rename: Callable[[str], str] = str) -> None:
        """Makes random weights take the form that a checkpoint's config describes. `rename` gives
        the engine's name for one of the checkpoint's."""
        scheme = find_scheme({Path("config.json"): section, Path(OWN_CONFIG): {}})
        if scheme.formats and self._settings.format is None:
            self.format, self._excluded = scheme.formats[0], [*map(rename, exclusions(section))]
            self.declared = scheme.activations(self.format)

    def stream(self, stored: Weights, files: Sequence[str], folder: str) -> Weights:
        """What the engine should load in place of the tensors that it has read from these files."""
        checkpoint = load(chosen_by_engine(Path(folder), files), device=self.device)
        if any(entry.format for entry in checkpoint._entries.values()):
            self.format = self._settings.format
        return with_stand_ins(stored, checkpoint, self.dtype, self.note_dequantized)

    def leaves_plain(self, layer: str, parts: Sequence[str] = ()) -> bool:
        """`parts` are the checkpoint's names for the layers that the engine has fused into it."""
        stem = layer.rpartition(".")[0]
        names = [layer, *(f"{stem}.{part}" for part in parts)]
        self._names.update(names)
        return is_kept_plain(layer) or any(
            any(excludes(p, name) for p in self._excluded)
            or any(matches(name, p) for p in self._settings.skip)
            for name in names
        )

    def activations(self, matrices: Sequence[Quantized], declared: str | None) -> str | None:
        if matrices[0].format in SIXTEEN_BITS.values():
            return None
        if self._settings.activations is not None:
            return self._settings.activations
        is_static = all(q.input_scale is not None and bool(q.input_scale > 0) for q in matrices)
        return fastest(
            matrices[0]._format.name,
            declared,
            torch.cuda.get_device_capability(self.device) if self.device.type == "cuda" else None,
            may_share_scale=is_static or not self.batch_invariant,
        )

    def note_dequantized(self, name: str) -> None:
        self._dequantized.add(name)

    def note_unfit(self, name: str) -> None:
        self._unfit.add(name)

    def expect(self, name: str) -> None:
        self._waiting.add(name)

    def record(self, name: str, packed: Sequence[Packed]) -> None:
        """That a weight is ready. After the last one, it logs what runs."""
        facts = [(p._format.name, p.shape, p.activations, p._column_order is None) for p in packed]
        self._digest.update(repr([name, facts]).encode())
        self._counts.update(
            {f"{p.format} with {p.activations or '16-bit'} activations" for p in packed}
        )
        self._waiting.discard(name)
        if not self._waiting:
            self._report()

    def _report(self) -> None:
        runs = "; ".join(f"{count} weights in {kind}" for kind, count in self._counts.most_common())
        self._log.info("tilewright runs %s", runs or "no weights")
        if self._dequantized:
            self._log.warning(
                "tilewright dequantized these, which are not in a linear layer that the engine "
                "lets it pack, or whose scales the engine's shards would part: %s",
                listing(self._dequantized),
            )
        if self._unfit:
            self._log.warning(
                "tilewright left these plain, since their format's block does not divide K: %s",
                listing(self._unfit),
            )
        for pattern in self._settings.skip:
            if not any(matches(name, pattern) for name in self._names):
                self._log.warning("tilewright's skip has %r, which names no layer here", pattern)


def loading_of(model: torch.nn.Module) -> Loading | None:
    """None if none of its layers are ours."""
    found = (getattr(getattr(m, "quant_method", None), "loading", None) for m in model.modules())
    return next((loading for loading in found if isinstance(loading, Loading)), None)
