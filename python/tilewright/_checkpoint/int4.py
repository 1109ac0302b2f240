"""The layouts of INT4 weights, which all mean (code - zero point) x scale.

|                    | codes                       | scales | zero points         |
| compressed-tensors | int32 [N, K / 8], or signed | [N, G] | int32 [N / 8, G],   |
|                    | int8 [N, K]                 |        | or signed int8      |
| AWQ                | int32 [K, N / 8]            | [G, N] | int32 [G, N / 8]    |
| GPTQ               | int32 [K / 8, N]            | [G, N] | int32 [G, N / 8]    |

Any of them may have a first axis for experts.
"""

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad

from .._formats import find_format
from .._quantized import SYMMETRIC_ZERO, Quantized
from .._views import FLOAT_TYPES
from .parts import Shape, swapped
from .schemes import AWQ, COMPRESSED_TENSORS, GPTQ, Integers
from .tensors import Stored

# The nibble of a word that holds each of eight neighbours.
_AWQ_NIBBLES = [0, 4, 1, 5, 2, 6, 3, 7]


def _words(nibbles: int) -> int:
    return -(-nibbles // 8)


def weight_shape(
    kind: Integers, codes: Stored, roles: Mapping[str, Stored], stated: Sequence[int] | None
) -> Shape | None:
    """[..., N, K], if the tensors are of that kind. `stated` is what weight_shape holds."""
    *experts, height, width = codes.shape
    is_packed = codes.dtype == torch.int32
    if codes.name.endswith("qweight") == (kind.packing == COMPRESSED_TENSORS):
        return None
    if kind.packing != COMPRESSED_TENSORS:
        n, k = (8 * width, height) if kind.packing == AWQ else (width, 8 * height)
    elif not is_packed:
        n, k = height, width
    elif stated and _words(stated[-1]) == width:
        n, k = height, stated[-1]
    else:
        return None
    scales = (*experts, n, -(-k // kind.group_size) if kind.group_size else 1)
    zeros = {(torch.int32, (*experts, _words(n), scales[-1])), (torch.int8, scales)}
    if kind.packing != COMPRESSED_TENSORS:
        scales, zeros = swapped(scales), {(torch.int32, (*experts, scales[-1], _words(n)))}
    allowed = {
        "scales": {(dtype, scales) for dtype in FLOAT_TYPES},
        "weight_zeros": zeros,
        "groups": {(dtype, (*experts, k)) for dtype in (torch.int32, torch.int64)},
    }
    fits = all((t.dtype, t.shape) in allowed[role] for role, t in roles.items() if role in allowed)
    holds_codes = is_packed or (codes.dtype == torch.int8 and kind.packing == COMPRESSED_TENSORS)
    return (*experts, n, k) if fits and holds_codes and k % 2 == 0 else None


def missing_name(kind: Integers, roles: Mapping[str, Stored]) -> str | None:
    """The end of the name of a tensor that such weights cannot do without."""
    is_compressed = kind.packing == COMPRESSED_TENSORS
    if "weight_zeros" not in roles and not (is_compressed and kind.is_symmetric):
        return "weight_zero_point" if is_compressed else "qzeros"
    if "groups" not in roles and kind.is_reordered and kind.group_size:
        return "weight_g_idx" if is_compressed else "g_idx"
    return None


def decode(kind: Integers, shape: Shape, stored: Mapping[str, Tensor]) -> Quantized:
    """From the stored tensors, by their roles."""
    (n, k), scales = shape[-2:], stored["scales"]
    codes, zeros = _codes(kind, stored["codes"])[..., : k // 2], None
    if "weight_zeros" in stored:
        zeros = _zero_points(kind, stored["weight_zeros"], n)
    if (order := _column_order(kind, stored.get("groups"))) is not None:
        codes = _take_columns(codes, order)

    scales = scales if kind.packing == COMPRESSED_TENSORS else scales.mT
    sizes = kind.group_size, find_format(kind.format).block, k
    return Quantized(
        kind.format,
        codes.contiguous(),
        _repeated(scales, *sizes),
        input_scale=stored.get("input_scale"),
        zero_points=None if zeros is None else _repeated(zeros, *sizes),
        column_order=order,
    )


def _repeated(t: Tensor, old: int, new: int, k: int) -> Tensor:
    """A value for each group of the old size, as one for each group of a size that divides it."""
    if old == new:
        return t.contiguous()
    return t[..., torch.arange(0, k, new, device=t.device) // min(old, k)]


def _column_order(kind: Integers, groups: Tensor | None) -> Tensor | None:
    """The columns, sorted by the group that g_idx gives each. None if they already are."""
    if groups is None or (groups == -1).all():  # compressed-tensors' mark for no order
        return None
    k = groups.shape[-1]
    usual = torch.arange(k, device=groups.device) // (kind.group_size or k)
    if (groups == usual).all():
        return None
    found, order = groups.sort(stable=True)
    if (found != usual).any():
        raise ValueError(
            f"g_idx must give each group {kind.group_size or k} columns, and the last the rest: "
            "tilewright does not read uneven groups"
        )
    return order


def as_one_scheme(matrices: Mapping[str, Quantized]) -> dict[str, Quantized]:
    """The same values, as compressed-tensors best describes them: in groups that divide K, and
    with zero points or a column order for all or for none."""
    sizes = [format.block for format in find_format("int4").variants() if format.block]
    depths = [q.shape[-1] for q in matrices.values() if q.group_size]
    largest = math.gcd(max(sizes), *(k for k in depths if k % min(sizes) == 0))
    has_zeros = any(q.zero_points is not None for q in matrices.values())
    has_order = any(q.column_order is not None for q in matrices.values())

    def changed(q: Quantized) -> Quantized:
        k, tensors = q.shape[-1], q._tensors()
        format = find_format("int4", group_size=q.group_size and min(q.group_size, largest))
        change = q._format.block, format.block, k
        tensors["scales"] = _repeated(q.scales, *change)
        if has_zeros:
            tensors["zero_points"] = _repeated(q._all_zero_points(), *change)
        if has_order and q.group_size:
            tensors.setdefault("column_order", torch.arange(k, device=q.device))
        return Quantized._from_tensors(format.name, tensors)

    return {name: changed(q) for name, q in matrices.items()}


def compressed_tensors(q: Quantized, dtype: torch.dtype) -> dict[str, Tensor]:
    """A matrix as pack-quantized. Its scales have that dtype, unless they would be rounded."""
    types = (dtype, torch.bfloat16, torch.float16, torch.float32)
    codes, k = q.codes, q.shape[-1]
    tensors = {
        "weight_scale": next(
            s for t in types if torch.equal((s := q.scales.to(t)).float(), q.scales)
        ),
        "weight_shape": torch.tensor(q.shape, device="cpu"),
    }
    if q.column_order is not None:
        places = q.column_order.argsort()
        codes = _take_columns(codes, places)
        tensors["weight_g_idx"] = (places // (q.group_size or k)).int()
    if q.zero_points is not None:
        zeros = pad(q.zero_points.T, (0, len(q.zero_points) % 2))
        tensors["weight_zero_point"] = _as_words(_pairs(zeros)).T.contiguous()
    return {"weight_packed": _as_words(codes), **tensors}


def _codes(kind: Integers, stored: Tensor) -> Tensor:
    if stored.dtype == torch.int8:
        return _pairs(_unsigned("codes", stored))
    if kind.packing == COMPRESSED_TENSORS:
        return _as_bytes(stored)
    if kind.packing != AWQ:
        return _as_bytes(stored.mT)
    # Pairing the nibbles of neighbouring rows first leaves whole bytes to transpose. Half h of
    # byte 2a + b of word j is then row 8j + 4b + 2h + a of the result.
    even, odd = (_as_bytes(stored)[..., turn::2, :] for turn in (0, 1))
    halves = torch.stack([even & 15 | odd << 4, even >> 4 | odd & 240], -3)
    by_byte = torch.unflatten(halves, -1, (-1, 2, 2))
    return torch.einsum("...hkjab->...jbhak", by_byte).flatten(-5, -2)


def _zero_points(kind: Integers, stored: Tensor, n: int) -> Tensor | None:
    """As [..., N, G]. None if they are all 8."""
    if stored.dtype == torch.int8:
        zeros = _unsigned("zero points", stored)
    else:
        if kind.packing == GPTQ:
            # The writer takes this from the whole word, so a zero point of 0 borrows from the next.
            stored = (stored.long() + 0x11111111).int()
        zeros = _nibbles(_as_bytes(stored.mT if kind.packing == COMPRESSED_TENSORS else stored))
        if kind.packing == AWQ:
            zeros = zeros.unflatten(-1, (-1, 8))[..., _AWQ_NIBBLES].flatten(-2)
        zeros = zeros[..., :n].mT
    values = {*map(int, zeros.aminmax())} if zeros.numel() else {SYMMETRIC_ZERO}
    if values == {SYMMETRIC_ZERO}:
        return None
    if len(values) == 1 and kind.is_symmetric:
        raise ValueError(
            f"every zero point reads as {values.pop()}, but the config says that the weights are "
            "symmetric, about 8: check its checkpoint_format or packing_format"
        )
    return zeros


def _unsigned(what: str, signed: Tensor) -> Tensor:
    shifted = signed.view(torch.uint8) + SYMMETRIC_ZERO
    if shifted.numel() and shifted.max() > 15:
        raise ValueError(f"{what} of 4 bits are -8 to 7, but one is {int(signed[shifted > 15][0])}")
    return shifted


def _as_bytes(words: Tensor) -> Tensor:
    return words.reshape(-1).view(torch.uint8).view(*words.shape[:-1], 4 * words.shape[-1])


def _as_words(pairs: Tensor) -> Tensor:
    return pad(pairs, (0, -pairs.shape[-1] % 4)).contiguous().view(torch.int32)


def _nibbles(pairs: Tensor) -> Tensor:
    return torch.stack([pairs & 15, pairs >> 4], -1).flatten(-2)


def _pairs(nibbles: Tensor) -> Tensor:
    return nibbles[..., 0::2] | nibbles[..., 1::2] << 4


def _take_columns(codes: Tensor, columns: Tensor) -> Tensor:
    def take(own: Tensor) -> Tensor:
        """Each of those columns' codes, in the low nibble of a byte."""
        own = own.long().unsqueeze(-2)
        pairs = codes.gather(-1, (own >> 1).expand(codes.shape))
        return pairs.bitwise_right_shift_((own & 1).byte() * 4)

    low, high = take(columns[..., 0::2]), take(columns[..., 1::2])
    return low.bitwise_and_(15).add_(high, alpha=16)
