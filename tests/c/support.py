from pathlib import Path

import tilewright

ROOT = Path(__file__).parents[2]
# The package of a build tree lies in its folder python/.
LIBRARY = Path(tilewright.__file__).parents[2] / "src" / "c" / "libtilewright.so"
