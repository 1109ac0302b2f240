"""Finds a checkpoint's files, and which of them holds each tensor."""

import os
import re
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from .fields import read_json
from .tensors import Stored, list_tensors

INDEX = "model.safetensors.index.json"
SINGLE = "model.safetensors"
OWN_CONFIG = "hf_quant_config.json"  # ModelOpt's
# GPTQ and AWQ may describe their weights only in a file of their own.
INTEGER_CONFIGS = ("quantize_config.json", "quant_config.json")
SIDE_CONFIGS = (OWN_CONFIG, *INTEGER_CONFIGS)
# Mistral publishes a model in its own form too, beside the form for Transformers.
MISTRAL_CONFIG, MISTRAL_SHARDS = "params.json", "consolidated*.safetensors"


def local_path(source: str | os.PathLike[str]) -> Path | None:
    """None for what can only be a name on the hub."""
    if not isinstance(source, str | os.PathLike):
        raise TypeError(f"path is a {type(source).__name__}, but must be a path or a hub name")
    if source == "":
        raise ValueError("path is empty: give a file, a folder or a hub name")
    path = Path(os.path.expanduser(source))
    if path.exists():
        return path
    is_name = isinstance(source, str) and re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", source)
    if not is_name or path.suffix.lower() in (".safetensors", ".json"):
        raise ValueError(f"{source} does not exist: give a file, a folder or a hub name")
    return None


def find_tensors(path: Path, is_optional: Callable[[str], bool]) -> dict[str, Stored]:
    """The tensors of a safetensors file, index or folder. Optional ones may be missing."""
    if not path.is_dir():
        return _indexed(path, is_optional) if path.suffix.lower() == ".json" else _gathered([path])
    if index := find_index(path):
        return _indexed(index, is_optional)
    shards = [name for name in _listing(path) if name.lower().endswith(".safetensors")]
    if SINGLE in shards and (path / INDEX).exists():
        shards = [SINGLE]
    if SINGLE in shards:
        shards = [name for name in shards if not fnmatchcase(name, MISTRAL_SHARDS)]
    if not shards:
        raise ValueError(f"{path} has no .safetensors file; other formats are not read")
    _check_numbering(path, shards)
    return _gathered([path / name for name in shards])


def find_index(folder: Path) -> Path | None:
    """As in Transformers, a single file outranks the old index that it leaves behind."""
    names = _listing(folder)
    indexes = [name for name in names if name.lower().endswith(".safetensors.index.json")]
    indexes = [INDEX] if INDEX in indexes else indexes
    if not indexes or (SINGLE in names and SINGLE not in weight_map(folder / indexes[0]).values()):
        return None
    if len(indexes) > 1:
        raise ValueError(f"{folder} has several indexes, {', '.join(indexes)}: give one's path")
    return folder / indexes[0]


def chosen_by_engine(folder: Path, files: Sequence[str]) -> Path:
    """What to `load` for those files. An engine may prefer Mistral's form, where there are two."""
    if not fnmatchcase(Path(files[0]).name, MISTRAL_SHARDS):
        return folder
    return Path(files[0]) if len(files) == 1 else folder / "consolidated.safetensors.index.json"


def _listing(folder: Path) -> list[str]:
    # Names that start with a dot are a system's notes on other files.
    return sorted(file.name for file in folder.iterdir() if not file.name.startswith("."))


def _check_numbering(folder: Path, shards: list[str]) -> None:
    numbered = [found for name in shards if (found := re.search(r"-\d+-of-(\d{1,9})\.", name))]
    if numbered and len(numbered) < int(numbered[0][1]):
        raise ValueError(
            f"{folder} has {len(numbered)} of the {int(numbered[0][1])} shards that the name "
            f"{numbered[0].string} promises: the rest are missing"
        )


def _gathered(files: list[Path]) -> dict[str, Stored]:
    tensors: dict[str, Stored] = {}
    for file in files:
        for stored in list_tensors(file):
            first = tensors.setdefault(stored.name, stored)
            if first is not stored:
                raise ValueError(
                    f"{stored.name} is in both {first.file} and {file.name}: give one file's path, "
                    "or keep one model in a folder"
                )
    return tensors


def weight_map(index: Path) -> dict[str, str]:
    files = read_json(index).get("weight_map")
    if not files or not isinstance(files, dict):
        raise ValueError(f"{index} has no weight_map from tensors' names to files")
    for name, file in files.items():
        if not isinstance(file, str):
            raise ValueError(f"{index} puts {name} in {file!r}, which is not a file's name")
    return files


def _indexed(index: Path, is_optional: Callable[[str], bool]) -> dict[str, Stored]:
    places = weight_map(index)
    files = {file: _inside(index, file) for file in dict.fromkeys(places.values())}
    needed = {name: file for name, file in places.items() if not is_optional(name)} or places
    for file in dict.fromkeys(needed.values()):
        if not files[file].exists():
            raise ValueError(f"{index} points to {file!r}, which is missing")
    # Tensors that the index leaves out count too: one of them may change a product.
    held = {
        path: {t.name: t for t in list_tensors(path)}
        for path in dict.fromkeys(files.values())
        if path.exists()
    }
    tensors = {name: stored for in_file in held.values() for name, stored in in_file.items()}
    for name, file in places.items():
        if name in held.get(files[file], ()):
            tensors[name] = held[files[file]][name]
        elif name in needed:
            raise ValueError(f"{index} puts {name} in {file}, but it is missing from that file")
    return tensors


def _inside(index: Path, file: str) -> Path:
    """The file itself may be a link, as each is in the hub's cache."""
    relative = PurePosixPath(file.replace("\\", "/"))
    path = index.parent / relative
    leaves = relative.is_absolute() or ".." in relative.parts or ":" in file or "\0" in file
    if leaves or not path.parent.resolve().is_relative_to(index.parent.resolve()):
        raise ValueError(f"{index} points to {file!r}, which is outside its folder")
    return path
