"""Linear layers whose `weight` answers what models ask of a tensor."""

from collections.abc import Callable
from typing import Any, Self

import torch
from torch.utils._pytree import tree_map_only

from .. import nn
from .._packed import Packed

# What models call on a weight that they multiply by themselves.
_READS = ("T", "mT", "t", "transpose", "permute", "view", "reshape", "squeeze", "unsqueeze")
_READS += ("chunk", "split", "contiguous", "float", "to", "type", "type_as")  # type: ignore[assignment]


class ReadOnlyWeight:
    """Has the dtype of the weight that it replaced, which models cast x to. Code that computes
    with the weight itself gets a dequantized copy."""

    _dtype: torch.dtype
    unpack: Callable[[], Any]

    @property
    def dtype(self) -> torch.dtype:
        return self._dtype

    def dequantize(self) -> torch.Tensor:
        values: torch.Tensor = self.unpack().dequantize()
        return values.to(self._dtype)

    def __getattr__(self, name: str) -> Any:
        if name not in _READS:
            raise AttributeError(f"a packed weight is frozen, and has no {name}")
        return getattr(self.dequantize(), name)

    def __getitem__(self, index: Any) -> torch.Tensor:
        return self.dequantize()[index]

    @classmethod
    def __torch_function__(cls, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        is_in_place = function.__name__.endswith("_") and not function.__name__.endswith("__")
        target = (args or [*kwargs.values()])[0] if is_in_place else kwargs.get("out")
        if isinstance(target, ReadOnlyWeight):
            raise TypeError(f"a packed weight is frozen, but {function.__name__} would change it")
        args, kwargs = tree_map_only(ReadOnlyWeight, ReadOnlyWeight.dequantize, (args, kwargs))
        return function(*args, **kwargs)


class Weight(ReadOnlyWeight, Packed):
    pass


class FollowsCasts(torch.nn.Module):
    """Keeps the dtype that a plain weight would have."""

    dtype = torch.bfloat16

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Self:
        self.dtype = fn(torch.empty(0, dtype=self.dtype, device="cpu")).dtype
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        return self


class Linear(FollowsCasts, nn.Linear):
    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name in ("weight", "dtype") and isinstance(weight := vars(self).get("weight"), Packed):
            weight.__class__ = Weight
            vars(weight)["_dtype"] = self.dtype
