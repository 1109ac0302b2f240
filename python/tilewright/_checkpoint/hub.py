"""Fetches models from the Hugging Face hub, or finds them in its cache."""

import glob
import os
from collections.abc import Sequence
from pathlib import Path

from .folder import (
    INDEX,
    MISTRAL_CONFIG,
    MISTRAL_SHARDS,
    SIDE_CONFIGS,
    SINGLE,
    find_index,
    local_path,
    weight_map,
)

_CONFIGS = ("config.json", *SIDE_CONFIGS, MISTRAL_CONFIG)


def locate(source: str | os.PathLike[str], revision: str | None) -> Path:
    if path := local_path(source):
        if revision is not None:
            raise ValueError(f"revision is given, but {source} is here and not on the hub")
        return path
    name = str(source)
    folder, _ = fetch(name, revision, [*_CONFIGS, "*.safetensors.index.json", SINGLE])
    folder.mkdir(parents=True, exist_ok=True)  # nothing has made it if no file matched
    # A snapshot's folder is named for its commit, which the branch may since have left.
    if index := find_index(folder):
        shards = sorted(
            {glob.escape(file.removeprefix("./")) for file in weight_map(index).values()}
        )
        return fetch(name, folder.name, shards, ignored=[])[0]
    if (folder / INDEX).exists():
        return folder
    ignored = ["*/*", *[MISTRAL_SHARDS] * (folder / SINGLE).exists()]
    return fetch(name, folder.name, ["*.safetensors"], ignored)[0]


def fetch(
    name: str, revision: str | None, patterns: Sequence[str], ignored: Sequence[str] = ("*/*",)
) -> tuple[Path, bool]:
    """The snapshot's folder, and False if the hub is out of reach and the cache lacks a file.

    By default it leaves out subfolders, which hold the same weights again, in other forms."""
    from huggingface_hub import constants, errors, snapshot_download, try_to_load_from_cache

    try:
        found = snapshot_download(
            name, revision=revision, allow_patterns=[*patterns], ignore_patterns=[*ignored]
        )
        return Path(found), True
    except Exception as error:  # the hub's errors have no common base
        if any(isinstance(cause, errors.GatedRepoError) for cause in (error, error.__cause__)):
            raise ValueError(
                f"{name} is a gated model: ask for access at {constants.ENDPOINT}/{name}, and "
                "then log in with `hf auth login`, or set HF_TOKEN"
            ) from None
        if isinstance(error, errors.LocalEntryNotFoundError):
            for config in _CONFIGS:
                if isinstance(file := try_to_load_from_cache(name, config, revision=revision), str):
                    return Path(file).parent, False
        reason = str(error).strip().partition("\n")[0]
        raise ValueError(f"{name} is no file or folder, and the hub says: {reason}") from None
