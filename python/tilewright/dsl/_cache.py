"""Compiled kernels on disk. A file starts with the hash of the rest, and appears all at once."""

import hashlib
import os
import tempfile
import warnings
from pathlib import Path

_DIGEST_BYTES = 32


def _folder() -> Path:
    if chosen := os.environ.get("TILEWRIGHT_CACHE_DIR"):
        return Path(chosen).expanduser()
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "tilewright"


def _digest(key: str, payload: bytes) -> bytes:
    return hashlib.sha256(key.encode() + payload).digest()


def read(key: str) -> bytes | None:
    """None if the entry is absent, unreadable or damaged."""
    try:
        data = (_folder() / key).read_bytes()
    except OSError:
        return None
    payload = data[_DIGEST_BYTES:]
    return payload if data[:_DIGEST_BYTES] == _digest(key, payload) else None


def write(key: str, payload: bytes) -> None:
    folder = _folder()
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            draft = Path(scratch, key)
            draft.write_bytes(_digest(key, payload) + payload)
            draft.replace(folder / key)
    except OSError as error:
        advice = "set TILEWRIGHT_CACHE_DIR to a folder that can be written"
        warnings.warn(
            f"kernels are not cached in {folder} ({error.strerror}): {advice}", stacklevel=2
        )
