"""Draws the output of several `tilewright bench --json` runs side by side, as the README has it."""

import json
from pathlib import Path

import typer

from tilewright._cli.plot import draw


def main(picture: Path, reports: list[Path]) -> None:
    loaded = [json.loads(path.read_bytes()) for path in reports]
    picture.write_bytes(draw(loaded, picture.suffix.lower()[1:]))


if __name__ == "__main__":
    typer.run(main)
