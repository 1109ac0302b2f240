"""What the subclasses that replace a model's forward share."""

import threading
from collections.abc import Callable
from typing import Any, cast

import torch


def in_place_of(
    kind: Any, factory: Callable[..., type], *arguments: object
) -> type[torch.nn.Module]:
    """Gives a class its base's name, which device maps look for. A pickle of one of its modules
    makes the class again, as `factory(*arguments)`."""
    kind.__name__ = kind.__qualname__ = kind.__base__.__name__
    kind.__reduce_ex__ = lambda self, _: (_blank, (factory, arguments), self.__getstate__())
    return cast(type[torch.nn.Module], kind)


def _blank(factory: Callable[..., type], arguments: tuple[object, ...]) -> object:
    return object.__new__(factory(*arguments))


class OneCall:
    """What a module's children know for the length of one call. Other threads must not use it."""

    def __init__(self) -> None:
        self._thread = None if torch.compiler.is_compiling() else threading.get_ident()

    def is_ours(self) -> bool:
        return torch.compiler.is_compiling() or self._thread == threading.get_ident()
