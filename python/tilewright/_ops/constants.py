"""Look-ups that run while tracing. Importing this loads the compiler, so only traced code does."""

import torch

from .._formats import GroupSize, find_format


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def format_id(name: str, group_size: GroupSize = "auto") -> int:
    return find_format(name, group_size=group_size).id
