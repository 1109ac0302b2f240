"""The files that a model needs beside its weights and config.json. None of them is run."""

import re
from contextlib import suppress
from pathlib import Path

from .fields import read_json
from .folder import SIDE_CONFIGS

ADAPTER_CONFIG = "adapter_config.json"  # PEFT's
PATTERNS = (
    *("*_config.json", "LICENSE*", "chat_template.*", "*.jinja"),
    *("tokenizer*.json", "special_tokens_map.json", "added_tokens.json", "tekken.json"),
    *("vocab[._-]*", "*_vocab.json", "merges.txt", "bpe.codes", "normalizer.json"),
    *("*.model", "tokenizer.model.*", "*.spm", "*.tiktoken"),
    *("configuration_*.py", "modeling_*.py", "tokenization_*.py"),
)
# In a config's auto_map, `module.Class`; in code, a module beside it.
_MAPPED = re.compile(r"(\w+)\.\w+'")
_IMPORTED = re.compile(r"^\s*from\s+\.(?:(\w+)|\s*import\s+(\([^)]*\)|.*))", re.MULTILINE)


def find_side_files(folder: Path) -> set[Path]:
    """A folder may hold the user's scripts too, so code counts only if the model leads to it."""
    files = {file for pattern in PATTERNS for file in folder.glob(pattern) if file.is_file()}
    files -= {folder / name for name in (*SIDE_CONFIGS, ADAPTER_CONFIG)}
    modules = {file.stem for file in files if file.suffix == ".py"}
    for config in folder.glob("*config.json"):
        with suppress(ValueError):  # it is copied as it is, whatever it holds
            modules |= {*_MAPPED.findall(repr(read_json(config).get("auto_map")))}
    seen: set[str] = set()
    while unseen := modules - seen:
        seen |= unseen
        for file in filter(Path.is_file, (folder / f"{module}.py" for module in unseen)):
            files.add(file)
            for one, several in _IMPORTED.findall(file.read_text(errors="replace")):
                modules |= {*re.findall(r"\w+", one or several)}
    return files
