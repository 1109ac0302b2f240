"""Counts packed weights, which are neither parameters nor buffers, in a model's size."""

import copy
import functools
import math
from collections.abc import Iterator
from typing import Any

from transformers import PreTrainedModel

from .._module import PackedModule
from .._packed import Packed


def count_packed(model: PreTrainedModel) -> None:
    for module in model.modules():
        if isinstance(module, PreTrainedModel):
            # It has the same children. Binding the module itself would keep it in memory after
            # its last user has gone, until the garbage collector runs.
            twin = copy.copy(module)
            for method in (get_memory_footprint, num_parameters):
                vars(module)[method.__name__] = functools.partial(method, twin)


def _packed(model: Any) -> Iterator[Packed]:
    return (w for m in model.modules() if isinstance(m, PackedModule) for _, w in m._packed())


def get_memory_footprint(model: Any, return_buffers: bool = True) -> int:
    plain: int = type(model).get_memory_footprint(model, return_buffers)
    return plain + sum(w.nbytes for w in _packed(model))


def num_parameters(
    model: Any, only_trainable: bool = False, exclude_embeddings: bool = False
) -> int:
    plain: int = type(model).num_parameters(model, only_trainable, exclude_embeddings)
    return plain + (0 if only_trainable else sum(math.prod(w.shape) for w in _packed(model)))
