"""The decorator, and calls of what it returns."""

import operator
from collections.abc import Callable, Collection, Hashable
from functools import partial, update_wrapper
from types import FunctionType
from typing import Any, NamedTuple

import torch

from . import _gpu, _simulator
from ._arguments import Leaf, flatten, values_of
from ._functions import parse
from ._lowering import lower
from ._threads import LARGEST_GRID
from ._values import constant
from ._variant import Variant

Grid = int | tuple[int, ...]
_MOST_REMEMBERED = 256
_OP_TYPES = {"int": "SymInt", "float": "float", "bool": "bool"}


class _Ready(NamedTuple):
    variant: Variant
    gpu: int
    bind: _gpu.Binder
    launches: dict[Hashable, _gpu.Launch]


def _remember(table: dict[Hashable, Any], key: Hashable, value: object) -> None:
    if len(table) >= _MOST_REMEMBERED:
        table.clear()
    table[key] = value


def _key(value: Any) -> Any:
    """Tells apart what is equal in Python but not in a kernel: 1, 1.0 and True, or 0.0 and -0.0."""
    if isinstance(value, tuple):
        return type(value), *map(_key, value)
    return type(value), value.hex() if isinstance(value, float) else value


def _form(value: Any) -> Any:
    """All that the checks of an argument depend on, but for its address."""
    if isinstance(value, torch.Tensor):
        return value.shape, value.stride(), value.dtype, value.get_device(), value.is_neg()
    return type(value), isinstance(value, int) and max(value, ~value).bit_length() // 32


def _content(value: Any) -> Any:
    return value.data_ptr() if isinstance(value, torch.Tensor) else _key(value)


def _extents(grid: Any, cluster: int) -> tuple[int, int, int]:
    try:
        x, y, z, *more = map(
            operator.index, (*(grid if isinstance(grid, tuple | list) else [grid]), 1, 1)
        )
    except (TypeError, ValueError):
        more = [0] * 3
    if len(more) > 2:
        raise TypeError(f"the grid is {grid!r:.80}, but must be one to three integers")
    if not all(0 <= n <= most for n, most in zip((x, y, z), LARGEST_GRID, strict=True)):
        raise ValueError(f"the grid is {grid}, but its extents must be from 0 to {LARGEST_GRID}")
    if x % cluster:
        raise ValueError(
            f"the grid is {grid}, but must start with a multiple of the cluster, {cluster}"
        )
    return x, y, z


def _device(leaves: list[Leaf]) -> torch.device:
    devices = {leaf.device for leaf in leaves if isinstance(leaf, torch.Tensor)}
    if len(devices) != 1 or (device := next(iter(devices))).type not in ("cpu", "cuda"):
        found = " and ".join(sorted(map(str, devices))) or "none"
        raise ValueError(
            f"a launch needs tensors on one GPU or on the CPU, but their devices are {found}"
        )
    return device


class Kernel:
    """`kernel[grid](*arguments)` launches it: on the GPU, or for CPU tensors in the simulator.

    Positional parameters take tensors, `tw.Quantized`, numbers and None. Keyword-only parameters
    are static, so the kernel is compiled for each of their values.
    """

    def __init__(self, function: Callable[..., None], *, warps: int, cluster: int = 1) -> None:
        if not isinstance(function, FunctionType):
            raise TypeError(f"td.kernel decorates a plain function, but got {function!r:.80}")
        self._warps = constant(warps, "`warps`", 1, 32)
        self._cluster = constant(cluster, "`cluster`", 1, 8)
        self._function = parse(function, is_new=True)
        self._parameters = self._function.signature.parameters
        if any(p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in self._parameters.values()):
            raise TypeError("a kernel names each of its parameters: it has no *args or **kwargs")
        self._static = {x for x, p in self._parameters.items() if p.kind == p.KEYWORD_ONLY}
        self._variants: dict[Hashable, Variant] = {}
        self._ready: dict[Hashable, _Ready] = {}
        update_wrapper(self, function)

    def __getitem__(self, grid: Grid) -> Callable[..., None]:
        if torch.compiler.is_dynamo_compiling():  # break the graph, and do not trace the compiler
            return partial(torch.compiler.disable(self._launch), grid)
        return partial(self._launch, grid)

    def __call__(self, *arguments: Any, **keywords: Any) -> None:
        raise TypeError(f"a launch needs a grid: {self._function.code}[blocks](...)")

    def specialize(self, /, *arguments: Any, **keywords: Any) -> Variant:
        """The kernel for arguments like these. Of a tensor, only dtype and rank count."""
        return self._specialize(arguments, keywords)[0]

    def source(self, /, *arguments: Any, **keywords: Any) -> str:
        """The `.cu` file for arguments like these."""
        return self.specialize(*arguments, **keywords).source

    def _specialize(
        self, arguments: tuple[Any, ...], keywords: dict[str, Any]
    ) -> tuple[Variant, list[Leaf]]:
        try:
            bound = self._function.signature.bind(*arguments, **keywords)
        except TypeError as error:
            raise TypeError(f"{self._function.code}{self._function.signature}: {error}") from None
        bound.apply_defaults()
        static = {x: value for x, value in bound.arguments.items() if x in self._static}
        given = {x: value for x, value in bound.arguments.items() if x not in static}
        for name, value in static.items():
            if isinstance(value, torch.Tensor) or not isinstance(value, Hashable):
                raise TypeError(
                    f"`{name}` is keyword-only and so static, which a {type(value).__name__} "
                    "cannot be: pass tensors by position, and tuples for lists"
                )
        kinds, leaves = flatten(given)
        key = kinds, _key(tuple(static.values()))
        variant = self._variants.get(key)
        if variant is None or not variant._is_current():
            named = dict(zip(given, kinds, strict=True))
            lowered = lower(self._function, self._warps, self._cluster, named, static)
            variant = self._variants[key] = Variant(lowered)
        return variant, leaves

    def _launch(self, grid: Grid, /, *arguments: Any, **keywords: Any) -> None:
        # Checking and packing take far longer than a launch, so both are remembered: the checks by
        # shapes and strides, and the packed arguments by addresses and numbers.
        key: Hashable
        try:
            key = (grid, *map(_form, arguments), *keywords, *map(_key, keywords.values()))
            ready = self._ready.get(key)
        except (TypeError, RuntimeError):  # `_launch_anew` says what is wrong
            key = ready = None
        if ready is None or ready.gpu != _gpu.current_device() or not ready.variant._is_current():
            return self._launch_anew(key, grid, arguments, keywords)
        contents = tuple(map(_content, arguments))
        launch = ready.launches.get(contents)
        if launch is None:
            leaves = [x for x in arguments if x is not None]
            launch = ready.bind(values_of(ready.variant._lowered.parameters, leaves))
            _remember(ready.launches, contents, launch)
        launch(_gpu.current_stream(ready.gpu))

    def _launch_anew(
        self, key: Hashable, grid: Grid, arguments: tuple[Any, ...], keywords: dict[str, Any]
    ) -> None:
        extents = _extents(grid, self._cluster)
        variant, leaves = self._specialize(arguments, keywords)
        device = _device(leaves)
        if 0 in extents:
            return
        if device.type == "cpu":
            return _simulator.run(variant, extents, leaves)
        with torch.cuda.device(device):
            values = values_of(variant._lowered.parameters, leaves)
            bind = _gpu.gpu(device.index).prepare(variant, extents, values)
            bind(values)(_gpu.current_stream(device.index))
        plain = [x for x in arguments if isinstance(x, torch.Tensor | int | float)]
        if key is not None and len(plain) == len(leaves):
            _remember(self._ready, key, _Ready(variant, device.index, bind, {}))

    def custom_op(
        self,
        name: str,
        *,
        grid: Callable[..., Grid],
        mutates: Collection[str],
        **static: Any,
    ) -> Callable[..., None]:
        """Registers the torch op `name`, such as "mine::gemm", which torch.compile keeps whole.

        The op takes the positional parameters, as does `grid`. They are tensors unless they are
        annotated as int, float or bool. `mutates` names the tensors that the kernel writes.
        """
        mutated = {mutates} if isinstance(mutates, str) else set(mutates)
        kinds = {
            x: _OP_TYPES.get(getattr(p.annotation, "__name__", p.annotation), "Tensor")
            for x, p in self._parameters.items()
            if x not in self._static
        }
        if not mutated or any(kinds.get(x) != "Tensor" for x in mutated):
            raise ValueError(f"`mutates` is {mutates!r}, but must name tensors among {list(kinds)}")

        def run(*arguments: Any) -> None:
            if missing := self.specialize(*arguments, **static)._lowered.written - mutated:
                raise ValueError(f"{name} writes {sorted(missing)}, so `mutates` must name them")
            self._launch(grid(*arguments), *arguments, **static)

        fields = [
            f"{kind}{f'(a{i}!)' * (x in mutated)} {x}" for i, (x, kind) in enumerate(kinds.items())
        ]
        schema = f"({', '.join(fields)}) -> ()"
        return torch.library.custom_op(name, run, mutates_args=mutated, schema=schema)


def kernel(*, warps: int, cluster: int = 1) -> Callable[[Callable[..., None]], Kernel]:
    """Makes a function a kernel, with so many `warps` in a block and blocks in a `cluster`."""
    return partial(Kernel, warps=warps, cluster=cluster)
