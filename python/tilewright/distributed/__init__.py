"""Layers split over the processes of a torch.distributed group.

Every rank is given the same whole weights, or the same checkpoint and names in it, and keeps its
own part. From a checkpoint it reads nothing else.
"""

from ._layers import ColumnParallelLinear, ExpertParallelMoE, RowParallelLinear

__all__ = ["ColumnParallelLinear", "ExpertParallelMoE", "RowParallelLinear"]
