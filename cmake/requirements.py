"""Prints what the package and one of its extras need, for `pip install -r`."""

import sys
import tomllib
from pathlib import Path

file = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())
project = file["project"]
needed = file["build-system"]["requires"] + project["dependencies"]
print("\n".join(needed + project["optional-dependencies"][sys.argv[1]]))
