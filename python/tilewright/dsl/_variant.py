"""A kernel for certain kinds of arguments: its source, its targets and its binaries."""

from functools import cache

from .._core import dsl as _native
from .._tile import Target
from ..layout import explain_targets
from ._errors import CompileError
from ._functions import MISSING
from ._lowering import Lowered
from ._nvrtc import Binary, compile_for


@cache
def _known_targets() -> dict[str, tuple[frozenset[str], int]]:
    """The features of each, and the shared memory that a block can have."""
    rows = explain_targets().data["targets"]
    return {x["target"]: (frozenset(x["features"]), x["shared_bytes_per_block"]) for x in rows}


class Variant:
    """What `Kernel.specialize` returns."""

    def __init__(self, lowered: Lowered) -> None:
        self._lowered = lowered
        self._binaries: dict[str, Binary] = {}

    @property
    def source(self) -> str:
        """The text of a `.cu` file."""
        return self._lowered.source(with_lines=False)

    @property
    def shared_bytes(self) -> int:
        return self._lowered.shared_bytes

    @property
    def targets(self) -> list[Target]:
        """Those that have its instructions, and enough shared memory."""
        return [
            Target(name)
            for name, (features, limit) in _known_targets().items()
            if features.issuperset(self._lowered.features) and self.shared_bytes <= limit
        ]

    def compile(self, target: Target | str) -> Binary:
        """Its cubin as `image`, and ptxas's account of registers and spills as `log`."""
        return self._binary(Target(target), "sm")

    def _binary(self, target: Target, kind: str) -> Binary:
        architecture = str(target).replace("sm", kind)
        if architecture not in self._binaries:
            self._check(target)
            self._binaries[architecture] = compile_for(self._lowered, architecture)
        return self._binaries[architecture]

    def _check(self, target: Target) -> None:
        if not target.known:
            raise ValueError(
                f"the target is {target}, but must be one of {', '.join(_known_targets())}"
            )
        features, limit = _known_targets()[str(target)]
        fitting = ", ".join(map(str, self.targets))
        advice = f"the kernel needs one of {fitting}" if fitting else "no target can run the kernel"
        for feature, (what, lines) in self._lowered.features.items():
            if feature not in features:
                raise CompileError(f"{what} is not available on {target}; {advice}", lines)
        if self.shared_bytes > limit:
            raise CompileError(
                f"the kernel has {self.shared_bytes} bytes of shared memory, but {target} allows "
                f"{limit}: use fewer stages or smaller tiles; {advice}",
                [self._lowered.line],
            )

    def _first_target(self) -> Target:
        """The oldest that fits, from Ampere on."""
        fitting = [target for target in self.targets if target.has("cp_async")]
        if fitting:
            return fitting[0]
        needed, known = self._lowered.features, _known_targets()
        return Target(
            max(known, key=lambda x: (len(known[x][0].intersection(needed)), known[x][1]))
        )

    def _is_current(self) -> bool:
        """False once a global that the kernel read has been assigned another object."""
        return bool(_native.are_current(self._lowered.captured, MISSING))
