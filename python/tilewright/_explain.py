"""Which kernel a call runs, and why. For a shape alone it imports no torch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ._core import gemm
from ._formats import config_name, find_activations, find_format

if TYPE_CHECKING:
    from . import _matmul
    from ._linear import Operand
    from ._packed import Packed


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


def explain(
    x: "Operand",
    w: "Packed",
    *,
    fast_accumulation: bool = False,
    batch_invariant: bool = False,
    config: str | None = None,
) -> Explanation:
    """What `linear` or `grouped_linear` would do with these arguments."""
    from ._linear import as_rows, raw_rows

    options = gemm.LinearOptions()
    options.fast_accumulation = bool(fast_accumulation)
    options.batch_invariant = bool(batch_invariant)
    options.config = config_name(config)
    return _explanation(*gemm.explain_call(raw_rows("x", as_rows(x, w)), w._view(), options))


def explain_matmul(
    a: "_matmul.Operand", b: "_matmul.Operand", *, tf32: bool = False
) -> Explanation:
    """What `matmul` would do with two matrices, or with the first two of batches."""
    from ._matmul import first_matrix

    options = gemm.MatmulOptions()
    options.tf32 = bool(tf32)
    return _explanation(*gemm.explain_matmul(first_matrix("a", a), first_matrix("b", b), options))


def explain_shape(
    m: int,
    n: int,
    k: int,
    format: str,
    *,
    activations: str | None = None,
    target: str = "",
    sm_count: int = 0,
    config: str = "",
    matmul: bool = False,
) -> Explanation:
    for name, value in {"M": m, "N": n, "K": k, "the SM count": sm_count}.items():
        if not 0 <= value < 2**31:
            raise ValueError(f"{name} is {value}, but must be from 0 to {2**31 - 1}")
    options = gemm.ExplainOptions()
    if activations is not None:
        options.activations = find_activations(activations).id
    options.target, options.sm_count, options.config = target, sm_count, config
    run = gemm.explain_matmul_shape if matmul else gemm.explain_shape
    return _explanation(*run(m, n, k, find_format(format).id, options))
