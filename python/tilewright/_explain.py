"""Which kernel a call runs, and why. For a shape alone it imports no torch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ._core import gemm
from ._formats import config_name, find_format

if TYPE_CHECKING:
    import torch

    from ._packed import Packed

_ACTIVATIONS = {
    **dict.fromkeys(["bf16", "bfloat16"], "bf16"),
    **dict.fromkeys(["fp16", "f16", "float16", "half"], "f16"),
}


@dataclass(frozen=True)
class Candidate:
    config: str
    summary: str
    instruction: str
    shared_bytes: int
    workspace_bytes: int
    estimated_us: float


@dataclass(frozen=True)
class Explanation(Candidate):
    """The chosen candidate's fields, and all candidates with that one first."""

    target: str
    reason: str
    candidates: tuple[Candidate, ...]

    def __str__(self) -> str:
        return f"{self.config} on {self.target}: {self.summary} ({self.reason})"


def _explanation(target: str, reason: str, rows: Sequence[tuple[Any, ...]]) -> Explanation:
    candidates = tuple(Candidate(*row) for row in rows)
    return Explanation(**vars(candidates[0]), target=target, reason=reason, candidates=candidates)


def explain(x: "torch.Tensor", w: "Packed", *, config: str | None = None) -> Explanation:
    """What `linear` would do with these arguments."""
    from ._linear import as_rows
    from ._views import matrix

    return _explanation(*gemm.explain_call(matrix(as_rows(x, w)), w._raw(), config_name(config)))


def activation_type(name: str) -> str:
    plain = "".join(filter(str.isalnum, name.lower().removeprefix("torch.")))
    if plain not in _ACTIVATIONS:
        raise ValueError(f"activations is {name!r}, but must be bf16 or fp16")
    return _ACTIVATIONS[plain]


def explain_shape(
    m: int,
    n: int,
    k: int,
    format: str,
    *,
    activations: str = "bf16",
    target: str = "",
    sm_count: int = 0,
    config: str = "",
) -> Explanation:
    for name, value in {"M": m, "N": n, "K": k, "the SM count": sm_count}.items():
        if not 0 <= value < 2**31:
            raise ValueError(f"{name} is {value}, but must be from 0 to {2**31 - 1}")
    dtype = gemm.dtypes[activation_type(activations)]
    return _explanation(
        *gemm.explain_shape(m, n, k, find_format(format).id, dtype, target, sm_count, config)
    )
