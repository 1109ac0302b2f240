"""Linear layers whose `weight` answers what models ask of a tensor."""

import re
from collections.abc import Callable
from typing import Any, Self

import torch
from torch.utils._pytree import tree_map_only

from .._packed import Packed
from . import _layers

# What models call on a weight that they multiply by themselves.
_READS = (
    *("T", "mT", "t", "transpose", "permute", "view", "reshape", "squeeze", "unsqueeze", "chunk"),
    *("split", "contiguous", "float", "to", "type", "type_as", "clone", "detach", "cpu"),
)
_SIZES = ("size", "dim", "ndim", "numel", "requires_grad")
_WRITES = re.compile(r".*[^_]_|__(setitem|i(add|sub|mul|truediv|floordiv|div|mod|pow))__")


def _read(function: Any, args: Any, kwargs: Any) -> Any:
    """Calls a function of torch on dequantized weights, unless it would write to one."""
    is_in_place = _WRITES.fullmatch(function.__name__)
    target = (args or [*kwargs.values()])[0] if is_in_place else kwargs.get("out")
    if isinstance(target, ReadOnlyWeight | _View):
        # After a TypeError, Python would run `*=` as `*`.
        raise RuntimeError(f"a packed weight is frozen, but {function.__name__} would change it")
    args, kwargs = tree_map_only(ReadOnlyWeight, ReadOnlyWeight.dequantize, (args, kwargs))
    return function(*args, **kwargs)


class _View(torch.Tensor):
    """A view of a dequantized copy. A write to it would be lost, unlike one to a plain weight."""

    @classmethod
    def __torch_function__(cls, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        with torch._C.DisableTorchFunctionSubclass():
            result = _read(function, args, kwargs or {})
            return _guarded(result, args[0]) if args and isinstance(args[0], _View) else result


def _guarded(result: Any, values: torch.Tensor) -> Any:
    def guard(t: torch.Tensor) -> torch.Tensor:
        is_view = torch._C._is_alias_of(t, values)  # type: ignore[attr-defined]
        return t.as_subclass(_View) if is_view else t

    return result if torch.compiler.is_compiling() else tree_map_only(torch.Tensor, guard, result)


class ReadOnlyWeight:
    """Has the dtype of the weight that it replaced, which models cast x to. Code that computes
    with the weight itself gets a dequantized copy."""

    _dtype: torch.dtype
    unpack: Callable[[], Any]

    @property
    def dtype(self) -> torch.dtype:
        return self._dtype

    @property
    def data(self) -> Any:
        """A layer's values, as for any weight, and not the packed bytes."""
        return self

    @data.setter
    def data(self, _: Any) -> None:
        raise TypeError("a packed weight is frozen: nothing can be merged into it or replace it")

    def dequantize(self) -> torch.Tensor:
        values: torch.Tensor = self.unpack().dequantize()
        return values.to(self._dtype)

    def _readable(self) -> Any:
        values = self.dequantize()
        return _guarded(values, values)

    def __getattr__(self, name: str) -> Any:
        if name in _SIZES:
            return getattr(torch.empty(self.shape, device="meta"), name)
        if name not in _READS:
            raise AttributeError(f"a packed weight is frozen, and has no {name}")
        return getattr(self._readable(), name)

    def __getitem__(self, index: Any) -> Any:
        return self._readable()[index]

    @classmethod
    def __torch_function__(cls, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        return _read(function, args, kwargs or {})


class Weight(ReadOnlyWeight, Packed):
    pass


class FollowsCasts(torch.nn.Module):
    """Keeps the dtype that a plain weight would have."""

    dtype = torch.bfloat16

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Self:
        self.dtype = fn(torch.empty(0, dtype=self.dtype, device="cpu")).dtype
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        return self


class Linear(FollowsCasts, _layers.Linear):
    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name in ("weight", "dtype") and isinstance(weight := vars(self).get("weight"), Packed):
            weight.__class__ = Weight
            vars(weight)["_dtype"] = self.dtype
