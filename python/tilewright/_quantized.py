"""Quantized weights as checkpoints store them."""

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import torch

from . import _stored, _views
from ._core import gemm
from ._cut import Cut
from ._dequantize import dequantize
from ._dispatch import check_untraced
from ._formats import Format, GroupSize, find_format
from ._stored import Scale
from ._words import naming

# What `_tensors` calls each attribute.
_TENSORS = {
    "codes": "codes",
    "scales": "scales",
    "global_scale": "global_scale",
    "global_divisor": "_divisor",
    "input_scale": "input_scale",
    "zero_points": "zero_points",
    "column_order": "column_order",
}
# What int4's codes count from where there are no zero points.
SYMMETRIC_ZERO = 8


class Quantized:
    """An [N, K] matrix whose values are code x scale x global scale.

    | format       | codes                            | scales                          |
    | FP4          | [N, K / 2], even element low     | [N, K / block]                  |
    | FP6          | [N, 3 K / 4], or one in a byte   | [N, K / 32]                     |
    | mxfp8        | [N, K]                           | [N, K / 32]                     |
    | fp8, fp8_row | [N, K]                           | one value; [N] or [N, 1]        |
    | int8_row     | [N, K], signed                   | [N] or [N, 1]                   |
    | fp8_block    | [N, K]                           | [ceil(N / 128), ceil(K / 128)]  |
    | bf16, fp16   | [N, K] of that dtype             | none                            |
    | int4         | [N, K / 2], even element low     | [N, ceil(K / group_size)]       |

    int4's codes count from `zero_points`, which are uint8 in the scales' shape, or else from 8.
    `group_size` is 32, 64, 128 or None for a whole row, and by default follows from the shapes.
    With `column_order` (act-order), stored column i is column `column_order[i]` of the matrix.

    As `linear`'s x, fp8_block may instead have a scale for every 128 of a row: [M, ceil(K / 128)].
    With `scale_layout="128x4"`, byte scales are the padded, swizzled buffer of Blackwell's kernels.
    `global_scale` multiplies and `global_divisor` divides; either has one value or N.
    `input_scale` is a checkpoint's calibrated activation scale, kept for its owner.

    A stack of experts is [E, N, K]: each tensor gains a first axis, and `q[e]` is one expert.

    Tensors in canonical form are shared, not copied. `dequantize` and `pack` check their values.
    """

    codes: torch.Tensor
    scales: torch.Tensor
    global_scale: torch.Tensor
    input_scale: torch.Tensor | None = None
    zero_points: torch.Tensor | None = None
    column_order: torch.Tensor | None = None
    # Dividing rounds otherwise than multiplying by the reciprocal, so `dequantize` divides wherever
    # `global_scale` is still the reciprocal of this.
    _divisor: torch.Tensor | None = None

    def __init__(
        self,
        format: str,
        codes: torch.Tensor,
        scales: Scale | None = None,
        global_scale: Scale | None = None,
        *,
        global_divisor: Scale | None = None,
        scale_layout: str = "row_major",
        input_scale: Scale | None = None,
        zero_points: torch.Tensor | None = None,
        group_size: GroupSize = "auto",
        column_order: torch.Tensor | None = None,
    ) -> None:
        self._format = find_format(format, group_size=group_size)
        if group_size == "auto":
            self._format = _stored.with_fitting_groups(self._format, codes, scales)
        stored = _stored.canonical(self._format, codes, scales, scale_layout)
        self.codes, self.scales = map(_views.aligned, stored)
        if zero_points is not None:
            self.zero_points = _stored.zero_points(self._format, zero_points, self.scales)
        if column_order is not None:
            self.column_order = _stored.column_order(self._format, column_order, self.codes)

        if global_divisor is None:
            given = 1.0 if global_scale is None else global_scale
            self.global_scale = _stored.outer_scale("global_scale", given, self.codes)
        elif global_scale is None:
            self._divisor = _stored.outer_scale("global_divisor", global_divisor, self.codes)
            self.global_scale = self._divisor.reciprocal()
            if not (self.global_scale.isfinite() & (self.global_scale != 0)).all():
                raise ValueError(
                    f"global_divisor is {global_divisor}, but it and its reciprocal must be finite"
                )
        else:
            raise ValueError("global_scale and global_divisor are both given, but only one may be")
        if input_scale is not None:
            self.input_scale = _stored.outer_scale("input_scale", input_scale, self.codes)

    @property
    def format(self) -> str:
        return self._format.kind

    @property
    def group_size(self) -> int | None:
        """How many of an int4 row share a scale. None is the whole row, or another format."""
        return self._format.group_size

    @property
    def shape(self) -> torch.Size:
        """[N, K], or [E, N, K] for a stack."""
        return torch.Size((*self.codes.shape[:-1], _stored.depth(self._format, self.codes)))

    @property
    def device(self) -> torch.device:
        return self.codes.device

    @property
    def nbytes(self) -> int:
        held = (self.codes, self.scales, self.global_scale, self.zero_points, self.column_order)
        return sum(tensor.nbytes for tensor in held if tensor is not None)

    def to(self, device: torch.device | str | int) -> "Quantized":
        if isinstance(device, torch.dtype):
            raise TypeError(f"device is {device}, but must be a device: codes have no other dtype")
        moved = {name: tensor.to(device) for name, tensor in self._tensors().items()}
        return Quantized._from_tensors(self._format.name, moved)

    def dequantize(self) -> torch.Tensor:
        """The values, as float32."""
        values = dequantize(
            self._format,
            self.codes,
            self.scales,
            self.global_scale,
            self._divisor,
            self.zero_points,
        )
        if self.column_order is None:
            return values
        return values.gather(-1, self.column_order.argsort().unsqueeze(-2).expand(values.shape))

    def __getitem__(self, index: int | slice) -> "Quantized":
        """An expert of a stack, or a smaller stack. Shares memory."""
        if not self._is_stack:
            raise TypeError(f"{self} is one matrix, but only a stack of experts can be indexed")
        if not isinstance(index, slice):
            index, experts = operator.index(index), len(self.codes)
            if not -experts <= index < experts:
                raise IndexError(f"the expert is {index}, but the stack has {experts}")
        parts = {name: t[index] if t.dim() else t for name, t in self._tensors().items()}
        return assemble(self._format, parts)

    def __repr__(self) -> str:
        return f"Quantized({self._format.name}, {list(self.shape)}, {self.device})"

    @property
    def _is_stack(self) -> bool:
        return self.codes.dim() == 3

    @property
    def _input_scale(self) -> torch.Tensor | None:
        """`input_scale` as a tensor beside the codes, whatever was assigned to it."""
        scale = self.input_scale
        return None if scale is None else _stored.as_float32("input_scale", scale, self.device)

    def _matrices(self) -> Iterator["Quantized"]:
        """The experts, or this matrix alone."""
        return (self[e] for e in range(len(self.codes))) if self._is_stack else iter([self])

    def _tensors(self) -> dict[str, torch.Tensor]:
        """All that there is to store, beside the format."""
        found = {name: getattr(self, attribute) for name, attribute in _TENSORS.items()}
        found["input_scale"] = self._input_scale
        return {name: tensor for name, tensor in found.items() if tensor is not None}

    @staticmethod
    def _from_tensors(format: str, tensors: Mapping[str, torch.Tensor]) -> "Quantized":
        q = Quantized(
            format,
            tensors["codes"],
            tensors["scales"],
            tensors["global_scale"],
            input_scale=tensors.get("input_scale"),
            zero_points=tensors.get("zero_points"),
            column_order=tensors.get("column_order"),
        )
        if "global_divisor" in tensors:
            q._divisor = _stored.outer_scale("global_divisor", tensors["global_divisor"], q.codes)
        return q

    def _narrow(self, dim: int, start: int, stop: int) -> "Quantized":
        """A range of experts, rows or columns that parts no scale. Shares memory."""
        cut = Cut.of(self._format, self.shape, dim, start, stop)
        tensors = {role: cut.apply(role, tensor) for role, tensor in self._tensors().items()}
        return Quantized._from_tensors(self._format.name, tensors)

    def _check_values(self) -> None:
        """Refuses what `dequantize` and `pack` would."""
        if self._is_stack:
            raws, stream = self._raws(), _views.stream(self.codes)
            _for_each_expert(len(raws), lambda e: gemm.check_values(raws[e], stream))
        else:
            gemm.check_values(self._raw(), _views.stream(self.codes))

    def _raw(self) -> _views.RawQuantized:
        if self.codes.dim() == 3:
            raise ValueError(f"{self} is a stack, but one matrix is needed here: index an expert")
        return _views.quantized(
            self._format.id, self.codes, self.scales, self.global_scale, self.zero_points
        )

    def _raws(self) -> list[_views.RawQuantized]:
        """Of each of `_matrices`, without the time that indexing each expert's tensors takes."""
        if not self._is_stack or len(self.codes) < 2:
            return [q._raw() for q in self._matrices()]
        count = len(self.codes)
        (format, *first), (_, *last) = self[0]._raw(), self[count - 1]._raw()
        views = [_views.evenly_spaced(a, b, count) for a, b in zip(first, last, strict=True)]
        return [*zip([format] * count, *views, strict=True)]

    def _all_zero_points(self) -> torch.Tensor:
        if self.zero_points is not None:
            return self.zero_points
        return torch.full_like(self.scales, SYMMETRIC_ZERO, dtype=torch.uint8)


def check_quantized(name: str, value: object) -> None:
    if not isinstance(value, Quantized):
        raise TypeError(
            f"{name} is a {type(value).__name__}, but must be a Quantized: see tilewright.quantize"
        )


def assemble(format: Format, tensors: Mapping[str, torch.Tensor]) -> Quantized:
    """A Quantized of tensors that are known to be canonical."""
    q = Quantized.__new__(Quantized)
    q._format = format
    for name, tensor in tensors.items():
        setattr(q, _TENSORS[name], tensor)
    return q


def _for_each_expert(count: int, act: Callable[[int], object]) -> None:
    for expert in range(count):
        with naming(f"expert {expert}"):
            act(expert)


def empty_quantized(
    format: Format,
    shape: torch.Size,
    device: torch.device,
    *,
    scale_per_row: bool = False,
    has_zero_points: bool = False,
) -> Quantized:
    # Skipping the constructor's checks saves more time than a small matrix takes to quantize.
    q = Quantized.__new__(Quantized)
    q._format = format
    q.codes, q.scales = _stored.empty(format, shape, device)
    outer = shape[:-1] if scale_per_row and shape[-2] != 1 else shape[:-2]
    q.global_scale = torch.empty(outer, dtype=torch.float32, device=device)
    if has_zero_points:
        q.zero_points = torch.empty_like(q.scales, dtype=torch.uint8)
    return q


def quantize(
    w: torch.Tensor,
    format: str,
    *,
    rounding: str | None = None,
    global_scale: Scale | None = None,
    group_size: GroupSize = "auto",
) -> Quantized:
    """`tilewright.quantize`, for plain eager calls."""
    found = find_format(format, group_size=group_size)
    if isinstance(w, torch.nn.Module):
        raise TypeError(
            f"w is a {type(w).__name__}, but must be a torch.Tensor: pass a layer's weight, or "
            "a model to tilewright.transformers.quantize"
        )
    _stored.check_matrices("w", w, _views.FLOAT_TYPES)
    if rounding is not None and not isinstance(rounding, str):
        raise TypeError(f"rounding is {rounding!r}, but must be None or a name such as 'rceil'")
    count = len(w) if w.dim() == 3 else 1
    scales: Sequence[float | None] = [None] * count
    if global_scale is not None:
        given = _stored.as_float32("global_scale", global_scale, torch.device("cpu"))
        if given.numel() not in (1, count):
            raise ValueError(
                f"global_scale has shape {list(given.shape)}, but must have one value"
                + (f" or {count}" if count != 1 else "")
            )
        scales = given.flatten().expand(count).tolist()
    q = empty_quantized(found, w.shape, w.device)
    w, stream = _views.aligned(w), _views.stream(w)
    if w.dim() == 2:
        gemm.quantize(_views.matrix(w), q._raw(), rounding, scales[0], stream)
    else:
        _for_each_expert(
            count,
            lambda e: gemm.quantize(_views.matrix(w[e]), q[e]._raw(), rounding, scales[e], stream),
        )
    return q


def concat(parts: Iterable[Quantized]) -> Quantized:
    """Joins matrices, or each expert of stacks, along N. Each keeps its global scale, so no value
    changes.

    The result has the largest `input_scale`, or none if a part has none.
    An fp8 part's one scale joins its global scale. fp8_block parts must start at multiples of 128.
    int4 parts must have one `group_size` and one `column_order`.
    """
    if not isinstance(parts, Iterable):
        raise TypeError(f"parts is a {type(parts).__name__}, but must be a list of Quantized")
    check_untraced("concat")
    parts = list(parts)
    for index, part in enumerate(parts):
        check_quantized(f"parts[{index}]", part)
        if part.shape[:-2] != parts[0].shape[:-2]:
            raise ValueError(
                f"parts[{index}] has shape {list(part.shape)}, but parts[0] has "
                f"{list(parts[0].shape)}: all must be matrices, or stacks of as many experts"
            )
    raw_parts = [*map(list, zip(*(part._raws() for part in parts), strict=True))]  # by expert
    if parts and not raw_parts:
        raise ValueError("there are 0 experts, but a stack needs at least 1")
    rows, first = gemm.check_parts(raw_parts[0] if parts else []), parts[0]
    experts = first.shape[:-2]
    shape = torch.Size((*experts, rows, first.shape[-1]))
    whole = empty_quantized(
        first._format,
        shape,
        first.device,
        scale_per_row=True,
        has_zero_points=any(part.zero_points is not None for part in parts),
    )
    if (orders := stacked_orders(parts)) is not None:
        if (orders != orders[0]).any():
            raise ValueError(
                "the parts differ in column_order, but rows of one matrix share theirs: "
                "multiply by each part alone"
            )
        whole.column_order = orders[0].clone()
    stream = _views.stream(first.codes)
    for own, out in zip(raw_parts, whole._raws(), strict=True):
        gemm.concat(own, out, stream)
    if divisors := _divisors(parts):
        spread = [
            _by_expert(d, experts).expand(part.shape[:-1])
            for d, part in zip(divisors, parts, strict=True)
        ]
        whole._divisor = torch.cat(spread, -1).reshape(whole.global_scale.shape)
    whole.input_scale = shared_input_scale([part._input_scale for part in parts], experts)
    return whole


def stack(experts: Sequence[Quantized]) -> Quantized:
    """Copies matrices of one format and shape into an [E, N, K] stack. It has input scales only
    if every expert has one."""
    if not experts:
        raise ValueError("there are 0 experts, but a stack needs at least 1")
    first = experts[0]
    for index, q in enumerate(experts):
        if (q._format, q.shape, q.device) != (first._format, first.shape[-2:], first.device):
            raise ValueError(f"expert {index} is {q}, but all must be matrices like {first}")
    input_scales = [scale for q in experts if (scale := q._input_scale) is not None]
    tensors = {
        "codes": [q.codes for q in experts],
        "scales": [q.scales for q in experts],
        "global_scale": [q.global_scale for q in experts],
        "global_divisor": _divisors(experts),
        "input_scale": input_scales if len(input_scales) == len(experts) else [],
    }
    if any(q.zero_points is not None for q in experts):
        tensors["zero_points"] = [q._all_zero_points() for q in experts]
    whole = assemble(
        first._format,
        {name: torch.stack(torch.broadcast_tensors(*ts)) for name, ts in tensors.items() if ts},
    )
    whole.column_order = stacked_orders(experts)
    return whole


def stacked_orders(matrices: Sequence[Quantized]) -> torch.Tensor | None:
    """A copy of their column orders, stacked, if any has one. All have one K."""
    given = [q.column_order for q in matrices if q.column_order is not None]
    if not given:
        return None
    plain = torch.arange(given[0].shape[-1], dtype=torch.int32, device=given[0].device)
    plain = plain.expand(given[0].shape)
    return torch.stack([plain if q.column_order is None else q.column_order for q in matrices])


def _by_expert(scale: torch.Tensor, experts: Sequence[int]) -> torch.Tensor:
    """An outer scale, with one more axis than `experts` for each one's values."""
    return scale.reshape(*experts, -1) if scale.dim() else scale.expand(*experts, 1)


def shared_input_scale(
    scales: Sequence[torch.Tensor | None], experts: Sequence[int] = ()
) -> torch.Tensor | None:
    """The input scale that parts or experts share: the largest, which clips none of their inputs.

    Nothing bounds the inputs of one without a scale, or with the 0 of an expert that calibration
    never reached. Then there is none, and each call finds x's own. Parts that are stacks,
    of shape `experts`, share one for each expert.
    """
    given = [_by_expert(scale, experts) for scale in scales if scale is not None]
    if len(given) < len(scales):
        return None
    least, largest = torch.cat(given, -1).aminmax(dim=-1)
    return None if ((least <= 0) & (largest > 0)).any() else largest


def _divisors(parts: Sequence[Quantized]) -> list[torch.Tensor]:
    """Empty if no part has one. A part that multiplies gets 0, which is no scale's reciprocal."""
    if all(part._divisor is None for part in parts):
        return []
    return [p.global_scale.new_zeros(()) if p._divisor is None else p._divisor for p in parts]
