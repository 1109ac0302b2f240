"""Writes a checkpoint's folder a shard at a time, so that it appears whole or not at all."""

import fcntl
import json
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import save_file

from .folder import INDEX, SINGLE

# A shard is held in memory until it is written.
SHARD_BYTES = 2**27


def check_destination(out: Path, overwrite: bool) -> None:
    if out.suffix.lower() == ".safetensors":
        raise ValueError(f"{out} is named as a file, but a checkpoint is a folder: name a folder")
    if not out.exists():
        return
    if not out.is_dir():
        raise ValueError(f"{out} exists and is not a folder: name a new folder")
    if os.path.ismount(out) or out.samefile("."):
        raise ValueError(f"{out} is in use and cannot be replaced: name a new folder inside it")
    files = list(out.iterdir())
    if files and not overwrite:
        raise ValueError(f"{out} exists and is not empty: name a new folder, or pass --overwrite")
    is_checkpoint = any(file.suffix == ".safetensors" for file in files)
    if files and (not is_checkpoint or any(file.is_dir() for file in files)):
        raise ValueError(
            f"{out} holds more than a checkpoint, and --overwrite replaces nothing else: "
            "remove it yourself, or name a new folder"
        )


@contextmanager
def staged(out: Path, overwrite: bool) -> Iterator[Path]:
    """A hidden folder that takes `out`'s name if the block ends well."""
    out.parent.mkdir(parents=True, exist_ok=True)
    stage = out.with_name(f".{out.name}.partial")
    stage.mkdir(exist_ok=True)
    lock = os.open(stage, os.O_RDONLY | os.O_NOFOLLOW)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(lock)
        raise ValueError(f"another run is writing {out}: wait for it, or stop it") from None
    new, old = stage / "new", stage / "old"
    try:
        for left_by_a_kill in (new, old):
            shutil.rmtree(left_by_a_kill, ignore_errors=True)
        new.mkdir()
        yield new
        for file in new.iterdir():
            with file.open("rb") as written:
                os.fsync(written.fileno())
        check_destination(out, overwrite)
        if out.exists():
            out.rename(old)
        new.rename(out)
    finally:
        if old.exists() and not out.exists():
            old.rename(out)
        shutil.rmtree(stage, ignore_errors=True)
        os.close(lock)


def write_json(file: Path, value: object) -> None:
    file.write_text(json.dumps(value, indent=2) + "\n")


def write_shards(folder: Path, groups: Iterable[dict[str, torch.Tensor]]) -> int:
    """Keeps each group's tensors in one file. Returns the bytes of all tensors."""
    shards: list[list[str]] = []
    pending: dict[str, torch.Tensor] = {}
    total = written = 0

    def flush() -> None:
        try:
            save_file(pending, folder / str(len(shards)), metadata={"format": "pt"})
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
