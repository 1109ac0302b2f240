"""What the engines ask alike of a linear layer's method."""

from typing import Any

import torch

from .loading import Loading
from .products import dense
from .slot import Slot


class LinearMethod:
    """It goes before the engine's own base class."""

    interleaves = False  # gate and up, for a compiler that then puts the gate in the product

    def __init__(self, loading: Loading, prefix: str) -> None:
        self.loading, self.prefix = loading, prefix

    def create_weights(
        self,
        layer: torch.nn.Module,
        input_size_per_partition: int,
        output_partition_sizes: list[int],
        input_size: int,
        output_size: int,
        params_dtype: torch.dtype,
        **attributes: Any,
    ) -> None:
        shape = sum(output_partition_sizes), input_size_per_partition
        interleaves = self.interleaves and output_partition_sizes == [shape[0] // 2] * 2
        self._slot = Slot(self.loading, f"{self.prefix}.weight", shape, interleaves=interleaves)
        self._slot.attach(layer, "weight", {"input_dim": 1, "output_dim": 0, **attributes})

    def apply(
        self, layer: torch.nn.Module, x: torch.Tensor, bias: torch.Tensor | None = None
    ) -> torch.Tensor:
        return dense(self._slot, x, bias, batch_invariant=self.loading.batch_invariant)
