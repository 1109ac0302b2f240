"""A layer's weight as the engine sees it: a tensor that takes copies and holds no values."""

from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch.utils._pytree import tree_leaves

aten = torch.ops.aten
# Gets each matrix that is copied in, after the number of its first row among all of the weight's.
Receiver = Callable[[int, torch.Tensor], None]


class Hollow(torch.Tensor):
    """[N, K] or [E, N, K], or a view of one. `_place` is the same view of a meta tensor."""

    _name: str
    _place: torch.Tensor
    _depth: int
    _receive: Receiver
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @staticmethod
    def __new__(
        cls, name: str, place: torch.Tensor, device: torch.device, depth: int, receive: Receiver
    ) -> "Hollow":
        self = torch.Tensor._make_wrapper_subclass(
            cls,
            place.shape,
            place.stride(),
            place.storage_offset(),
            dtype=place.dtype,
            device=device,
        )
        self._name, self._place, self._depth, self._receive = name, place, depth, receive
        return self

    def __repr__(self) -> str:  # type: ignore[override]
        return f"Hollow({self._name}, {list(self.shape)})"

    def notes(self) -> dict[str, Any]:
        """The attributes that the engine has set."""
        return {key: value for key, value in vars(self).items() if key not in self.__annotations__}

    def untyped_storage(self) -> torch.UntypedStorage:
        """Engines note where each parameter lies."""
        return torch.UntypedStorage(0, device=self.device)

    def data_ptr(self) -> NoReturn:
        self._refuse("a kernel")

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, op: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        # Inference mode leaves ops such as `to`, which may or may not return a view, in one piece.
        if (decomposed := op.decompose(*args, **kwargs)) is not NotImplemented:
            return decomposed
        self = next(t for t in tree_leaves((args, kwargs)) if isinstance(t, cls))
        if self is not args[0]:
            self._refuse(op)
        if op.is_view:
            found = op(self._place, *args[1:], **kwargs)
            return self._at(found) if isinstance(found, torch.Tensor) else [*map(self._at, found)]
        if op is aten._to_copy.default and kwargs.get("device") == torch.device("meta"):
            return op(self._place, **kwargs)
        if op is aten.copy_.default:
            if not isinstance(args[1], cls):  # a reload ends by copying each weight onto itself
                self._fill(args[1].expand(self.shape))
        elif op in (aten.uniform_.default, aten.normal_.default, aten.zero_.default):
            for matrix in self.unbind() if self.dim() == 3 else [self]:
                blank = torch.empty(matrix.shape, dtype=self.dtype, device=self.device)
                matrix.copy_(op(blank, *args[1:], **kwargs))
        else:
            self._refuse(op)
        return self

    def _at(self, place: torch.Tensor) -> "Hollow":
        with torch.inference_mode(self.is_inference()):  # a view is of its base's kind
            return Hollow(self._name, place, self.device, self._depth, self._receive)

    def _fill(self, values: torch.Tensor) -> None:
        if not self.numel():
            return
        if self.dim() > 2:
            for part, its_values in zip(self._place, values, strict=True):
                self._at(part)._fill(its_values)
            return
        first, rest = divmod(int(self._place.storage_offset()), self._depth)
        if rest or self.shape[1:] != (self._depth,) or not self._place.is_contiguous():
            self._refuse("a copy into part of a row")
        self._receive(first, values)

    def _refuse(self, use: object) -> NoReturn:
        raise ValueError(
            f"the engine's model needs the values of {self._name} for {use}, but they are packed: "
            "add that layer to tilewright's setting skip"
        )
