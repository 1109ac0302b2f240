"""Reads JSON that people and other programs wrote."""

import json
import os
import re
from pathlib import Path
from typing import Any, NoReturn

from .._words import spelling

Json = dict[str, Any]
_LARGEST_JSON = 2**28


def read_json(file: Path) -> Json:
    """Empty if there is no such file."""
    if not os.path.lexists(file):
        return {}
    if not file.is_file() or file.stat().st_size > _LARGEST_JSON:
        raise ValueError(f"{file} must be a plain file of at most {_LARGEST_JSON >> 20} MiB")
    return parse_json(file.read_bytes(), file)


def parse_json(text: str | bytes, what: object) -> Json:
    try:
        found = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{what} is not a JSON object: {error}") from None
    if not isinstance(found, dict):
        raise ValueError(f"{what} is not a JSON object, but a {type(found).__name__}")
    return found


def numbers(value: object) -> Any:
    """The value, with numbers that were saved as text turned back."""
    if isinstance(value, list):
        return [item if isinstance(item, list) else numbers(item) for item in value]
    return int(value) if isinstance(value, str) and re.fullmatch(r"-?\d{1,9}", value) else value


def is_true(value: object) -> bool:
    return spelling(value) in ("true", "1")


def child(parent: Json, key: str) -> Json:
    value = parent.get(key)
    if value is not None and not isinstance(value, dict):
        raise ValueError(f"{key} is {value!r:.80}, but must be a JSON object")
    return value or {}


def children(parent: Json, key: str) -> dict[str, Json]:
    children = child(parent, key)
    return {name: child(children, name) for name in children}


def as_list(parent: Json, key: str) -> list[Any]:
    value = parent.get(key)
    return value if isinstance(value, list) else [] if value is None else [value]


def refuse(key: str, value: object, known: str) -> NoReturn:
    raise ValueError(f"{key} is {value!r:.300}, which tilewright does not apply: it reads {known}")
