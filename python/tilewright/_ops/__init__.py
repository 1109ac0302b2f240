"""Registered torch ops, which serve torch.compile and autograd. Eager calls bypass them.

Each op takes its Packed and Quantized arguments apart, and puts them together again for the eager
call, which does the checking. Whoever uses one of these functions gets the ops registered.
"""

from .._linear import grouped_linear, linear
from .._matmul import matmul
from .._moe import moe
from . import linear_op, matmul_op, moe_op  # noqa: F401 (importing registers them)
from .quantize_op import quantize

__all__ = ["grouped_linear", "linear", "matmul", "moe", "quantize"]
