"""Puts a written checkpoint in its folder, and removes no file but those that we wrote there."""

import fcntl
import hashlib
import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from .fields import read_json
from .folder import INDEX, OWN_CONFIG, SINGLE, weight_map
from .reading import load
from .tensors import read_metadata

# Each shard's header lists the files that were written with it, and their digests.
_RECORD = "tilewright_files"
_SHARD = re.compile(r"model(-\d{5}-of-\d{5})?\.safetensors")
# No other writer's config has these keys alone. It marks checkpoints that have no record.
_OUR_KEYS = {"quant_method", "format", "quantization_status", "version", "config_groups", "ignore"}
# The stage's folders: being written, complete, and replaced.
_NEW, _READY, _OLD = "tilewright-new", "tilewright-ready", "tilewright-old"


def record(folder: Path) -> dict[str, str]:
    """Digests for the shards' headers, once every other file but the index is in the folder."""
    return {_RECORD: json.dumps({file.name: _digest(file) for file in sorted(folder.iterdir())})}


def check_destination(out: Path, overwrite: bool) -> None:
    if out.suffix.lower() == ".safetensors":
        raise ValueError(f"{out} is named as a file, but a checkpoint is a folder: name a folder")
    if not out.exists():
        return
    if not out.is_dir():
        raise ValueError(f"{out} exists and is not a folder: name a new folder")
    if os.path.ismount(out):
        raise ValueError(f"{out} is a mount point: name a new folder inside it")
    if not any(out.iterdir()):
        return
    if not _written_by_us(out):
        raise ValueError(
            f"{out} is not empty, and --overwrite replaces nothing more than a checkpoint that "
            "tilewright quantize wrote: name a new folder"
        )
    if not overwrite:
        raise ValueError(f"{out} holds a checkpoint: name a new folder, or pass --overwrite")


def replaced_files(out: Path, new: Path) -> list[Path]:
    """The files in `out` that give way to the checkpoint in `new`, which may lack its shards."""
    if not out.exists():
        return []
    files, in_the_way = _written_by_us(out), []
    for file in sorted({*out.iterdir()} - {*files}):
        successor = new / file.name
        if _SHARD.fullmatch(file.name) or file.name in (INDEX, OWN_CONFIG):
            in_the_way.append(file.name)  # readers would take it for a part of the checkpoint
        elif successor.exists():
            if _digest(file) == _digest(successor):
                files.append(file)
            else:
                in_the_way.append(file.name)
    if in_the_way:
        raise ValueError(
            f"{out} has {', '.join(in_the_way)}, which tilewright quantize did not write, or "
            "cannot tell from your own changes: move that away, or name a new folder"
        )
    return files


def _is_plain(file: Path) -> bool:
    return file.is_file() and not file.is_symlink()


def _digest(file: Path) -> str | None:
    if not _is_plain(file):
        return None
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()


def _written_by_us(out: Path) -> list[Path]:
    present = {file.name: file for file in out.iterdir() if _is_plain(file)}
    ours: set[str] = set()
    for name in filter(_SHARD.fullmatch, present):
        with suppress(ValueError, KeyError, AttributeError):
            digests = json.loads(read_metadata(out / name)[_RECORD])
            unchanged = (n for n in digests.keys() & present if _digest(out / n) == digests[n])
            ours |= {name, *(n for n in unchanged if n not in ours)}
    ours = ours or _unrecorded(out)
    with suppress(ValueError):
        indexed = {*weight_map(out / INDEX).values()} & present.keys()
        if indexed and indexed <= ours - {SINGLE}:
            ours.add(INDEX)
    return [present[name] for name in sorted(ours & present.keys())]


def _unrecorded(out: Path) -> set[str]:
    """The config and shards of a checkpoint from release 0.1. Its other files may be anyone's."""
    with suppress(ValueError):
        section = read_json(out / "config.json").get("quantization_config")
        if isinstance(section, dict) and section.keys() == _OUR_KEYS:
            is_sharded = (out / INDEX).exists()
            entries = load(out / (INDEX if is_sharded else SINGLE))._entries.values()
            if section["version"] == "0.14.0" and any(entry.format for entry in entries):
                shards = {entry.parts["codes"].stored.file.name for entry in entries}
                return {"config.json", *filter(_SHARD.fullmatch, shards)}
    return set()


@contextmanager
def staged(out: Path, overwrite: bool) -> Iterator[Path]:
    """A hidden folder whose files become `out`'s checkpoint if the block ends well."""
    with _locked(out.with_name(f".{out.name}.partial"), out) as stage:
        _settle(stage, out)  # what a killed run left
        try:
            check_destination(out, overwrite)
            (stage / _NEW).mkdir()
            yield stage / _NEW
            for file in (stage / _NEW).iterdir():
                with file.open("rb") as written:
                    os.fsync(written.fileno())
            check_destination(out, overwrite)
            (stage / _OLD).mkdir()
            for file in replaced_files(out, stage / _NEW):
                file.rename(stage / _OLD / file.name)
            (stage / _NEW).rename(stage / _READY)
        finally:
            _settle(stage, out)


@contextmanager
def _locked(stage: Path, out: Path) -> Iterator[Path]:
    if stage.is_symlink() or stage.is_file():
        raise ValueError(f"{stage} is where the work goes, and is not a folder: move it away")
    stage.mkdir(parents=True, exist_ok=True)
    lock = os.open(stage, os.O_RDONLY)
    try:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ValueError(f"another run is writing {out}: wait for it, or stop it") from None
        try:
            yield stage
        finally:
            with suppress(OSError):  # it holds files of someone else's
                stage.rmdir()
    finally:
        os.close(lock)


def _settle(stage: Path, out: Path) -> None:
    """Leaves the new checkpoint in `out` if it is complete, and else the old one. It may be
    stopped at any point and called again."""
    chosen = stage / (_READY if (stage / _READY).exists() else _OLD)
    if chosen.name == _READY and not out.exists():
        chosen.rename(out)
    for file in sorted(chosen.iterdir()) if chosen.exists() else ():
        if os.path.lexists(out / file.name):
            raise ValueError(f"{file} cannot take its place in {out}: move one of the two away")
        file.rename(out / file.name)
    # An empty _READY says that _OLD is not wanted, so it goes last.
    for name in (_NEW, _OLD, _READY):
        if (stage / name).exists():
            shutil.rmtree(stage / name)
