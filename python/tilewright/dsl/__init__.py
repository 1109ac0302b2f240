"""Kernels in Python. docs/python-kernels.md is the manual.

A kernel's function is read, not run. `_statements` and `_expressions` walk its syntax tree, work
out what is static, and write C++ for the rest, in which each primitive is one call into the tile
library. `_nvrtc` compiles that, and `_gpu` or `_simulator` runs it.
"""

from ._autotune import autotune
from ._copies import commit_copies, copy_async, fence_async_proxy, load, store, wait_copies
from ._errors import CompileError, SimulationError
from ._escapes import asm, extern
from ._fragments import elementwise, exp2, full, maximum, where
from ._kernel import Kernel, kernel
from ._mma import commit, mma, tensor_memory, wait_mma
from ._partition import Partition
from ._shared import barrier, multicast, ring, shared, shared_array
from ._simulator import simulate
from ._tensors import atomic_add
from ._threads import (
    arrive,
    block,
    blocks,
    cdiv,
    cluster_rank,
    shuffle,
    sync,
    sync_cluster,
    thread,
    warp,
    warps,
)
from ._tiles import Mma, Tile

__all__ = [
    "CompileError",
    "Kernel",
    "Mma",
    "Partition",
    "SimulationError",
    "Tile",
    "arrive",
    "asm",
    "atomic_add",
    "autotune",
    "barrier",
    "block",
    "blocks",
    "cdiv",
    "cluster_rank",
    "commit",
    "commit_copies",
    "copy_async",
    "elementwise",
    "exp2",
    "extern",
    "fence_async_proxy",
    "full",
    "kernel",
    "load",
    "maximum",
    "mma",
    "multicast",
    "ring",
    "shared",
    "shared_array",
    "shuffle",
    "simulate",
    "store",
    "sync",
    "sync_cluster",
    "tensor_memory",
    "thread",
    "wait_copies",
    "wait_mma",
    "warp",
    "warps",
    "where",
]
