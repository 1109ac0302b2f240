"""Finds a checkpoint's files, and which of them holds each tensor."""

import os
import re
from pathlib import Path, PurePosixPath

from .fields import read_json
from .tensors import Stored, list_tensors

INDEX = "model.safetensors.index.json"
SINGLE = "model.safetensors"
OWN_CONFIG = "hf_quant_config.json"  # ModelOpt's
# What a model needs beside its weights and config.json.
SIDE_FILES = (
    *("*_config.json", "tokenizer*.json", "special_tokens_map.json", "added_tokens.json"),
    *("vocab.*", "merges.txt", "*.model", "*.tiktoken", "chat_template.*", "LICENSE*"),
)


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


def locate(source: str | os.PathLike[str], revision: str | None) -> Path:
    if path := local_path(source):
        if revision is not None:
            raise ValueError(f"revision is given, but {source} is here and not on the hub")
        return path

    from huggingface_hub import snapshot_download

    wanted = ["*.safetensors", "*.safetensors.index.json", "config.json", *SIDE_FILES]
    try:
        # Subfolders hold the same weights again, in other forms.
        found = snapshot_download(
            str(source), revision=revision, allow_patterns=wanted, ignore_patterns="*/*"
        )
    except Exception as error:  # the hub's errors have no common base
        reason = str(error).strip().partition("\n")[0]
        raise ValueError(f"{source} is no file or folder, and the hub says: {reason}") from None
    return Path(found)


def find_tensors(path: Path) -> dict[str, Stored]:
    """Of a safetensors file, an index, or a folder."""
    if not path.is_dir():
        return _indexed(path) if path.suffix.lower() == ".json" else _gathered([path])
    # Names that start with a dot are a system's notes on other files.
    names = sorted(file.name for file in path.iterdir() if not file.name.startswith("."))
    indexes = [name for name in names if name.lower().endswith(".safetensors.index.json")]
    if SINGLE in names and (not indexes or SINGLE not in weight_map(path / indexes[0]).values()):
        indexes = []  # as in Transformers, which leaves an old index behind
        if INDEX in names:
            names = [SINGLE]
    if len(indexes) > 1 and INDEX not in indexes:
        raise ValueError(f"{path} has several indexes, {', '.join(indexes)}: give one's path")
    if indexes:
        return _indexed(path / (INDEX if INDEX in indexes else indexes[0]))
    shards = [name for name in names if name.lower().endswith(".safetensors")]
    if not shards:
        raise ValueError(f"{path} has no .safetensors file; other formats are not read")
    _check_numbering(path, shards)
    return _gathered([path / name for name in shards])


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


def _indexed(index: Path) -> dict[str, Stored]:
    places = weight_map(index)
    files = {file: _inside(index, file) for file in dict.fromkeys(places.values())}
    # Tensors that the index leaves out count too: one of them may change a product.
    held = {path: {t.name: t for t in list_tensors(path)} for path in dict.fromkeys(files.values())}
    tensors = {name: stored for in_file in held.values() for name, stored in in_file.items()}
    for name, file in places.items():
        if name not in held[files[file]]:
            raise ValueError(f"{index} puts {name} in {file}, but it is missing from that file")
        tensors[name] = held[files[file]][name]
    return tensors


def _inside(index: Path, file: str) -> Path:
    """The file itself may be a link, as each is in the hub's cache."""
    relative = PurePosixPath(file.replace("\\", "/"))
    path = index.parent / relative
    leaves = relative.is_absolute() or ".." in relative.parts or ":" in file or "\0" in file
    if leaves or not path.parent.resolve().is_relative_to(index.parent.resolve()):
        raise ValueError(f"{index} points to {file!r}, which is outside its folder")
    if not path.exists():
        raise ValueError(f"{index} points to {file!r}, which is missing")
    return path
