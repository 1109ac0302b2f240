"""The Python names, signatures and commands that releases promise, against python_surface.txt.

After adding one, show it in the manual and run this file. A line may only gain optional arguments.
"""

import inspect
import re
from pathlib import Path

import typer

import tilewright as tw
from tilewright._checkpoint import Checkpoint
from tilewright._cli import app
from tilewright._explain import Candidate, Explanation
from tilewright.dsl._variant import Variant

LISTED = Path(__file__).with_name("python_surface.txt")
# Users meet these as results.
RETURNED = {
    "load()": Checkpoint,
    "explain()": Explanation,
    "explain().candidates[]": Candidate,
    "dsl.Kernel.specialize()": Variant,
}
OPERATORS = ("__call__", "__contains__", "__getitem__", "__iter__", "__len__")


def signature(function):
    """Without annotations, which may be spelled in many ways, or the modules of classes."""
    parameters = inspect.signature(function).parameters.values()
    kept = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    return re.sub(r"<class '.*\.(\w+)'>", r"\1", str(inspect.Signature(kept)))


def members(name, kind):
    own = [base for base in reversed(kind.__mro__) if base.__module__.startswith("tilewright")]
    found = {key: None for base in own for key in inspect.get_annotations(base)}
    found |= {key: value for base in own for key, value in vars(base).items()}
    for key, value in sorted(found.items()):
        if key == "forward":  # torch's hooks are reached by calling or printing a module
            yield f"{name}.__call__{signature(value)}"
        elif key in OPERATORS or not (key.startswith("_") or key == "extra_repr"):
            yield f"{name}.{key}{signature(getattr(kind, key)) if callable(value) else ''}"


def names(prefix, module):
    for name in sorted(module.__all__):
        value = getattr(module, name)
        if module is not tw and value is getattr(tw, name, None):
            continue
        if callable(value) and value not in (tw.Packed, tw.layout.Explanation):  # only we make them
            yield f"{prefix}.{name}{signature(value)}"
        if inspect.isclass(value):
            yield from members(f"{prefix}.{name}", value)


def commands():
    group = typer.main.get_command(app)
    yield from (f"tilewright {p.opts[0]}" for p in group.params)
    for name, command in sorted(group.commands.items()):
        arguments = [p for p in command.params if p.param_type_name == "argument"]
        words = [p.name.upper() if p.required else f"[{p.name.upper()}]" for p in arguments]
        yield " ".join(["tilewright", name, *words])
        for p in command.params:
            if p not in arguments:
                default = "required" if p.required else getattr(p.default, "value", p.default)
                yield f"tilewright {name} {'/'.join([*p.opts, *p.secondary_opts])} ({default})"


def surface():
    yield from names("tw", tw)
    for name, kind in RETURNED.items():
        yield from members(f"tw.{name}", kind)
    for name in tw._MODULES:
        yield from names(f"tw.{name}", getattr(tw, name))
    yield from commands()


def test_the_surface_is_as_listed():
    assert list(surface()) == LISTED.read_text().splitlines()


def test_the_manual_shows_every_name():
    root = Path(__file__).parents[1]
    text = "".join(page.read_text() for page in [root / "README.md", *root.glob("docs/*.md")])
    shown = set(re.findall(r"\w+", " ".join(re.findall(r"(?s)```.*?```|`.*?`", text))))
    listed = re.findall(r"^tw\S*\.([a-zA-Z]\w*)(?:\(.*\))?$", LISTED.read_text(), re.MULTILINE)
    assert "estimated_us" in listed and set(listed) - shown == set()


if __name__ == "__main__":
    LISTED.write_text("".join(f"{line}\n" for line in surface()))
