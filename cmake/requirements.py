"""Prints, for `pip install -r`, what the build needs, or else the package and one of its extras."""

import sys
import tomllib
from pathlib import Path

file = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())
project = file["project"]
if sys.argv[1] == "build":
    needed = file["build-system"]["requires"]
else:
    needed = project["dependencies"] + project["optional-dependencies"][sys.argv[1]]
print("\n".join(needed))
