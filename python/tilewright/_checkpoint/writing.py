"""Writes a checkpoint's files, a shard at a time."""

import json
from collections.abc import Iterable
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import save_file

from .folder import INDEX, SINGLE

# A shard is held in memory until it is written.
SHARD_BYTES = 2**27


def write_json(file: Path, value: object) -> None:
    file.write_text(json.dumps(value, indent=2) + "\n")


def write_shards(
    folder: Path, groups: Iterable[dict[str, torch.Tensor]], metadata: dict[str, str]
) -> int:
    """Keeps each group's tensors in one file. Returns the bytes of all tensors."""
    shards: list[list[str]] = []
    pending: dict[str, torch.Tensor] = {}
    total = written = 0

    def flush() -> None:
        try:
            save_file(pending, folder / str(len(shards)), metadata={"format": "pt", **metadata})
        except SafetensorError as error:
            raise OSError(f"a shard cannot be written in {folder}: {error}") from None
        shards.append(list(pending))
        pending.clear()

    for group in groups:
        pending.update(group)
        total += sum(tensor.nbytes for tensor in group.values())
        group.clear()
        if total - written >= SHARD_BYTES:
            flush()
            written = total
    if pending:
        flush()

    # Only now is it known how many there are, which their names tell.
    weight_map: dict[str, str] = {}
    for number, names in enumerate(shards):
        file = f"model-{number + 1:05}-of-{len(shards):05}.safetensors"
        path = (folder / str(number)).rename(folder / (file if len(shards) > 1 else SINGLE))
        path.chmod(folder.stat().st_mode & 0o666)  # safetensors makes its files private
        weight_map |= dict.fromkeys(names, file)
    if len(shards) > 1:
        write_json(folder / INDEX, {"metadata": {"total_size": total}, "weight_map": weight_map})
    return total
