"""Which packed bytes a kernel of the user's may be writing.

A product starts to load its weights while the kernel ahead of it still runs. It waits instead for
as long as the user holds a tensor on those bytes, and once more after that.
"""

import weakref

import torch

# By storage, since an op is given the tensor and not its Packed.
_shared: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()


def take_in(data: torch.Tensor) -> torch.Tensor:
    """Another tensor on the same bytes, so that the storage's users can be counted."""
    if data.is_cuda:
        _shared.add(data.untyped_storage())
    return data.detach()


def hand_out(data: torch.Tensor) -> torch.Tensor:
    return data if torch.compiler.is_compiling() else take_in(data)


def must_wait(data: torch.Tensor) -> bool:
    if not _shared or (storage := data.untyped_storage()) not in _shared:
        return False
    # The Packed's own tensor and `storage` are two users.
    if torch._C._storage_Use_Count(storage._cdata) <= 2:
        _shared.discard(storage)
    return True
