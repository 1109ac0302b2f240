"""The decorator, and calls of what it returns."""

from collections.abc import Callable, Collection, Hashable, Sequence
from functools import partial, update_wrapper
from types import FunctionType
from typing import Any, NamedTuple

import torch
from torch.autograd.graph import increment_version

from .._core import dsl as _native
from . import _gpu, _simulator
from ._arguments import Kind, Leaf, QuantizedKind, flatten, values_of
from ._functions import MISSING, parse
from ._lowering import lower
from ._values import constant
from ._variant import Variant

Grid = int | tuple[int, ...]
_OP_TYPES = {"int": "SymInt", "float": "float", "bool": "bool"}


class _Ready(NamedTuple):
    """A variant that has run on a GPU."""

    launcher: _native.Launcher
    captured: Sequence[object]


def _key(value: Any) -> Any:
    """Tells apart what is equal in Python but not in a kernel: 1, 1.0 and True, or 0.0 and -0.0."""
    if isinstance(value, tuple):
        return type(value), *map(_key, value)
    return type(value), value.hex() if isinstance(value, float) else value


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
        self._positional = [x for x, p in self._parameters.items() if p.kind != p.KEYWORD_ONLY]
        self._static = [x for x in self._parameters if x not in self._positional]
        self._defaults = {x: p.default for x, p in self._parameters.items()}
        self._forms: set[Hashable] = set()  # of calls that suit the signature
        self._variants: dict[Hashable, Variant] = {}
        self._ready: dict[Hashable, tuple[_Ready, ...]] = {}
        update_wrapper(self, function)

    def __getitem__(self, grid: Grid) -> Callable[..., None]:
        if torch.compiler.is_dynamo_compiling():  # break the graph, and do not trace the compiler
            return partial(torch.compiler.disable(self._launch), grid)
        return partial(self._launch, grid)

    def __call__(self, *arguments: Any, **keywords: Any) -> None:
        raise TypeError(f"a launch needs a grid: {self._function.code}[blocks](...)")

    def specialize(self, /, *arguments: Any, **keywords: Any) -> Variant:
        """The kernel for arguments like these. Of a tensor, only dtype and rank count."""
        arguments, static = self._bind(arguments, keywords)
        return self._variant(self._flatten(arguments)[0], static)

    def source(self, /, *arguments: Any, **keywords: Any) -> str:
        """The `.cu` file for arguments like these."""
        return self.specialize(*arguments, **keywords).source

    def _bind(
        self, arguments: tuple[Any, ...], keywords: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The values of all positional parameters, and of all static ones."""
        signature, form = self._function.signature, (len(arguments), *keywords)
        if form not in self._forms:  # `bind` takes longer than a launch
            try:
                signature.bind(*arguments, **keywords)
            except TypeError as error:
                raise TypeError(f"{self._function.code}{signature}: {error}") from None
            self._forms.add(form)
        values = self._defaults | keywords
        rest = [values[name] for name in self._positional[len(arguments) :]]
        return (*arguments, *rest), {name: values[name] for name in self._static}

    def _flatten(self, arguments: tuple[Any, ...]) -> tuple[tuple[Kind, ...], list[Any]]:
        return flatten(dict(zip(self._positional, arguments, strict=True)))

    def _variant(self, kinds: tuple[Kind, ...], static: dict[str, Any]) -> Variant:
        for name, value in static.items():
            if isinstance(value, torch.Tensor) or not isinstance(value, Hashable):
                raise TypeError(
                    f"`{name}` is keyword-only and so static, which a {type(value).__name__} "
                    "cannot be: pass tensors by position, and tuples for lists"
                )
        key = kinds, _key(tuple(static.values()))
        variant = self._variants.get(key)
        if variant is None or not variant._is_current():
            named = dict(zip(self._positional, kinds, strict=True))
            lowered = lower(self._function, self._warps, self._cluster, named, static)
            variant = self._variants[key] = Variant(lowered)
        return variant

    def _launch(self, grid: Grid, /, *arguments: Any, **keywords: Any) -> None:
        # Python takes longer over the arguments than CUDA over a launch, so the extension checks
        # whether they suit a variant that has run before.
        if len(arguments) != len(self._positional):
            arguments, keywords = self._bind(arguments, keywords)
        key = (*keywords, *map(_key, keywords.values())) if keywords else ()
        try:
            known = self._ready.get(key, ())
        except TypeError:  # `_variant` says what is wrong
            known = ()
        if _native.try_launchers(known, MISSING, grid, arguments):
            return
        if ready := self._launch_anew(grid, *self._bind(arguments, keywords)):
            others = (x for x in known if x.launcher is not ready.launcher)
            self._ready[key] = (
                ready,
                *(x for x in others if _native.are_current(x.captured, MISSING)),
            )

    def _launch_anew(
        self, grid: Grid, arguments: tuple[Any, ...], static: dict[str, Any]
    ) -> _Ready | None:
        extents = _native.grid_extents(grid, self._cluster)
        kinds, leaves = self._flatten(arguments)
        variant, device = self._variant(kinds, static), _device(leaves)
        if 0 in extents:
            return None
        values, written = values_of(variant._lowered.parameters, leaves), variant._lowered.written
        # So that autograd refuses a backward pass that saved what these held.
        increment_version([leaves[index] for index in written.values()])
        if device.type == "cpu":
            _simulator.run(variant, extents, values)
            return None
        with torch.cuda.device(device):
            launcher = _gpu.gpu(device.index).launcher(variant)
            launcher.launch(extents, values)
        if any(isinstance(kind, QuantizedKind) for kind in kinds):
            return None
        return _Ready(launcher, variant._lowered.captured)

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
            if missing := self.specialize(*arguments, **static)._lowered.written.keys() - mutated:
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
