"""The commands that explain layouts, atoms and targets."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

from rich.console import Console
from typer import Argument, Option

from tilewright._core import tile as _native
from tilewright._tile import _checked_text, detect_targets, parse_targets
from tilewright.layout import Explanation, explain, explain_atoms, explain_mma, explain_targets

AsJson = Annotated[bool, Option("--json", help="Print JSON in place of text.")]
SvgFile = Annotated[
    Path | None, Option(metavar="FILE", help="Also write the picture to this file.")
]
OnTarget = Annotated[str | None, Option(metavar="T", help="A GPU target, such as sm_120a.")]


def _write_whole(path: Path, text: str) -> None:
    path = path.expanduser()
    if path.exists() and not path.is_file():  # such as /dev/stdout, which cannot be replaced
        path.write_text(text)
        return
    path = path.resolve()
    if not path.parent.is_dir():
        raise ValueError(f"cannot write {path}: its folder does not exist")
    with TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder, path.name)
        draft.write_text(text)
        draft.replace(path)


def _show(explanation: Explanation, as_json: bool, svg: Path | None) -> None:
    if svg:
        _write_whole(svg, explanation.svg())
    console = Console()
    color = console.color_system in ("256", "truecolor") and not console.no_color
    print(json.dumps(explanation.data) if as_json else explanation.text(color=color))


def layout(
    expression: Annotated[
        str, Argument(help='Such as "composition(20:2, (5,4):(4,1))", or what CuTe prints.')
    ],
    rows: Annotated[
        int | None,
        Option(help="Draw a (thread, value) layout over a matrix with this many rows."),
    ] = None,
    banks: Annotated[
        int | None,
        Option(
            metavar="BITS",
            help="Find the bank conflicts of a (thread, value) access to elements of this size.",
        ),
    ] = None,
    as_json: AsJson = False,
    svg: SvgFile = None,
) -> None:
    """Evaluate a layout expression and draw the result."""
    _show(explain(expression, rows=rows, element_bits=banks), as_json, svg)


def atoms(
    name: Annotated[
        str, Argument(help="An atom's id or CuTe name, or a part of the ids to list.")
    ] = "",
    target: OnTarget = None,
    as_json: AsJson = False,
    svg: SvgFile = None,
) -> None:
    """List the MMA and copy atoms, or explain one."""
    _show(explain_atoms(name, target=target), as_json, svg)


def mma(
    atom: Annotated[
        str,
        Argument(
            help="An id, CuTe's name or a cute::TiledMMA<...>. Add _amn, _bmn, _nega or _negb to "
            "an id for MN-major or negated operands."
        ),
    ],
    atoms: Annotated[
        str | None, Option(metavar="LAYOUT", help='The atoms over M, N and K, such as "(2,2,1)".')
    ] = None,
    permutation: Annotated[
        str | None, Option(metavar="TILER", help='Such as "<128,(8,2,2):(1,16,8),64>".')
    ] = None,
    tile: Annotated[str | None, Option(metavar="MxNxK", help="The block's tile.")] = None,
    thread: Annotated[int, Option(help="The thread whose elements to show.")] = 0,
    target: OnTarget = None,
    as_json: AsJson = False,
    svg: SvgFile = None,
) -> None:
    """Explain an MMA atom or a tiled MMA, and what a thread holds."""
    explanation = explain_mma(
        atom, atoms=atoms, permutation=permutation, tile=tile, thread=thread, target=target
    )
    _show(explanation, as_json, svg)


def _toolkit(version: str | None) -> int:
    """A CUDA version as 100 * major + minor: the one given, or nvcc's, or else 13.0."""
    if version is None and shutil.which("nvcc"):
        banner = subprocess.run(["nvcc", "--version"], capture_output=True, text=True, check=False)
        version = banner.stdout.partition("release ")[2].partition(",")[0] or None
    found = re.fullmatch(r"(\d\d?)(?:\.(\d\d?)(?:\.\d+)?)?", (version or "13.0").strip())
    if not found:
        raise ValueError(f"write the CUDA version like 12.8, not {version!r}")
    return 100 * int(found[1]) + int(found[2] or 0)


def _print_gencode(text: str, cuda: str | None, as_json: bool) -> None:
    text = text or os.environ.get("TILEWRIGHT_ARCHS") or " ".join(map(str, detect_targets()))
    if not text:
        raise ValueError("found no GPU; name the targets: tilewright targets 90a 120f --gencode")
    flags = _native.gencode_flags(_checked_text(text, "the targets"), _toolkit(cuda))
    for target in parse_targets(text):
        if not target.known:
            print(f"tilewright: {target} is unknown; its flag is unchecked", file=sys.stderr)
    print(
        json.dumps(explain_targets(text).data | {"gencode": flags}) if as_json else " ".join(flags)
    )


def targets(
    names: Annotated[
        list[str] | None,
        Argument(help="Targets in any usual spelling, or - to read them from stdin."),
    ] = None,
    gencode: Annotated[
        bool,
        Option(
            "--gencode", help="Print nvcc's flags; by default for TILEWRIGHT_ARCHS or these GPUs."
        ),
    ] = False,
    cuda: Annotated[
        str | None,
        Option(metavar="VERSION", help="The toolkit that the flags are for; by default nvcc's."),
    ] = None,
    as_json: AsJson = False,
    svg: SvgFile = None,
) -> None:
    """Say what a GPU target is, has and runs on."""
    text = sys.stdin.read(1 << 20) if names == ["-"] else "\n".join(names or [])
    if names and not text.strip():
        raise ValueError("the list of targets is empty; name one, such as sm_120a")
    if gencode and svg:
        raise ValueError("--gencode has no picture; leave out --svg")
    if cuda and not gencode:
        raise ValueError("--cuda chooses the toolkit for --gencode; add that or leave it out")
    if gencode:
        _print_gencode(text, cuda, as_json)
    else:
        _show(explain_targets(text or None), as_json, svg)
