"""Look-ups that run while tracing. Importing this loads the compiler, so only traced code does."""

import torch

from .._formats import find_format


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def format_id(name: str) -> int:
    return find_format(name).id
