"""Turns what CuTe, its Python DSL and C++ compilers print into tilewright's notation and ids."""

from .atoms import TiledMma, atom_id, tiled_mma
from .layouts import notation

__all__ = ["TiledMma", "atom_id", "notation", "tiled_mma"]
