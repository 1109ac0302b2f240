"""Lets PEFT adapt packed experts.

PEFT looks for the stacks among a module's own parameters, and adds to them for the length of a
call with a torch parametrization. It is given zeros that take no memory, so what the module then
reads under a stack's name is the adapter's part alone.
"""

import itertools
from collections.abc import Callable, Iterator
from typing import Any, Self

import torch

_STACKS = ("gate_up_proj", "up_proj", "down_proj")


class _Unlisted(dict[str, Any]):
    """Buffers among which the zeros are found by name, but are not saved, counted or copied."""

    def items(self) -> Any:
        return [(name, t) for name, t in super().items() if name not in _STACKS]

    def __reduce__(self) -> Any:
        return _Unlisted, (dict(super().items()),)


class AdaptableStacks(torch.nn.Module):
    # The shape of each stack as the model held it. A pickle may not say.
    stack_shapes: dict[str, tuple[int, ...]] = {}  # noqa: RUF012
    was_transposed = False
    dtype: torch.dtype

    def _zero(self) -> torch.Tensor:
        raise NotImplementedError

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Any]]:
        yield from super().named_parameters(prefix, recurse, remove_duplicate)
        for name, shape in () if recurse else self.stack_shapes.items():
            if not hasattr(self, name):
                self._buffers = _Unlisted({**self._buffers, name: self._zero().expand(shape)})
            yield f"{prefix}.{name}".removeprefix("."), getattr(self, name)

    def parameters(self, recurse: bool = True) -> Iterator[Any]:
        yield from (parameter for _, parameter in super().named_parameters(recurse=recurse))
        if recurse:  # PEFT takes an adapter's device from the first
            yield from (self._buffers[name] for name in self.stack_shapes if name in self._buffers)

    def _apply(self, fn: Callable[[torch.Tensor], torch.Tensor], recurse: bool = True) -> Self:
        self.check_unmerged()
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        for name in self.stack_shapes.keys() & self._buffers.keys():
            self._buffers[name] = self._zero().expand(self.stack_shapes[name])
        return self

    def check_unmerged(self) -> None:
        for name in self.stack_shapes:
            if (zeros := self._buffers.get(name)) is not None and any(zeros.stride()):
                raise TypeError(f"an adapter was merged into {name}, but packed experts are frozen")

    def adapt(self, name: str, y: torch.Tensor, x: torch.Tensor, offsets: torch.Tensor) -> Any:
        """y, and the product of x with what an adapter adds to that stack."""
        if name not in self._modules.get("parametrizations", ()):  # type: ignore[operator]
            return y
        stack, bounds = getattr(self, name).to(x.dtype), offsets.tolist()
        experts = (stack if self.was_transposed else stack.mT).unbind()
        spans = itertools.pairwise(bounds)
        added = torch.cat([x[slice(*span)] @ w for span, w in zip(spans, experts, strict=True)])
        return y + torch.nn.functional.pad(added, (0, 0, bounds[0], len(y) - bounds[-1]))
