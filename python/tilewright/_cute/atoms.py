"""CuTe's atoms as ids, and its tiled MMAs as an atom, a layout of atoms and a permutation."""

import re
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from tilewright._core import tile as _native

from .cpp_types import Type, check_length, element, element_bits, find_types, without_sugar
from .layouts import expression, notation

_Found = TypeVar("_Found")
_NAMES = (
    r"(?:MMA_Atom|MMA_Traits|Copy_Atom|Copy_Traits)\s*<|G?MMA_\d+x"
    r"|SM\d+_(?:\d+x\d|MMA_|SPARSE_|TMEM_|TMA_|CP_ASYNC_CACHE|\w+_(?:LD|ST)SM_)"
)
_TYPE_IN_NAME = r"[BT]?F\d\d|[SU]\d+|E\dM\d"
# The K of tcgen05's dense kinds, which CuTe's names leave out.
_DEPTHS = {
    "TF32": 8,
    "F16BF16": 16,
    "S8": 32,
    "F8F6F4": 32,
    "MXF8F6F4": 32,
    "MXF4": 64,
    "MXF4NVF4": 64,
}


class TiledMma(NamedTuple):
    atom: str
    atoms: str | None = None
    permutation: str | None = None


def _lacking(name: str) -> ValueError:
    return ValueError(
        f"tilewright has no atom like CuTe's {name:.80}; `tilewright atoms` lists those that it has"
    )


def _family(sm: int, k: int, a: str, block: int) -> str:
    """Blackwell's families are PTX's kinds, which follow from what A keeps and its scales."""
    if sm < 100:
        return f"sm{max(sm, 80)}"
    if block:
        return f"sm{sm}_" + ("mxf8f6f4" if k == 32 else "mxf4" if block == 32 else "mxf4nvf4")
    kinds = {"f16": "f16", "bf16": "f16", "tf32": "tf32", "s8": "i8", "u8": "i8"}
    return f"sm{sm}_{kinds.get(a, 'f8f6f4')}"


def _mma_id(
    name: str,
    sm: int,
    shape: Sequence[int],
    types: Sequence[str],
    *,
    block: int = 0,
    ctas: int = 1,
    storage: str = "",
    sparse: bool = False,
    options: Sequence[str] = (),
) -> str:
    """`types` are those of A, B and C, and then of the scales if `block` elements share one."""
    (m, n, k), (a, b, c, *scale) = shape, types
    if sm not in (75, 80, 89, 90, 100, 120) or storage == "ts":
        raise _lacking(name)
    is_wgmma, kept = sm != 100 and bool(storage), 2 if sparse else 1
    words = [_family(sm, k // kept, a, block // kept), *["wgmma"] * is_wgmma, *["sp"] * sparse]
    words += [f"{ctas}cta"] if sm == 100 else [storage] * is_wgmma
    words += [f"m{m}n{n}k{k}", c, a, b, *scale, *([f"vs{block}"] if block else []), *options]
    return "_".join(words)


def _options(operation: Type) -> list[str]:
    """A demangler gives an enumerator's number, and Neg is -1 for wgmma but 1 for tcgen05."""
    values = {
        enum: [value.name for value in operation.arguments if value.scope == enum]
        for enum in ("Major", "ScaleIn", "Saturate")
    }
    if {"True", "1"} & set(values["Saturate"]):
        raise _lacking(f"{operation.name} with saturation")
    negated = ("Neg", "1" if operation.name.startswith("SM100") else "-1")
    majors, signs = (zip("ab", values[enum], strict=False) for enum in ("Major", "ScaleIn"))
    return [f"{operand}mn" for operand, major in majors if major in ("MN", "1")] + [
        f"neg{operand}" for operand, sign in signs if sign in negated
    ]


def _template_arguments(operation: Type, types: int, numbers: int) -> tuple[list[str], list[int]]:
    """So many element types, and then so many integers."""
    given = operation.given(types + numbers, types + numbers + 5)
    names = [element(argument.name) for argument in given[:types]]
    return names, [number.integer() for number in given[types : types + numbers]]


def _mma(operation: Type) -> str:
    name = operation.name
    sparse = name.startswith("GMMA") or "_SPARSE" in name
    shape = r"(\d{1,4})x(\d{1,4})x(\d{1,4})"
    named_types = f"({_TYPE_IN_NAME})" * 3 + f"(?:{_TYPE_IN_NAME})?"
    if found := re.fullmatch(
        rf"(?:SM(\d\d)|G?MMA)_{shape}_{named_types}(?=_)_?(SS|RS)?(?:_?TN)?", name
    ):
        c, a, b = (word.lower() for word in found.groups()[4:7])
        if a in ("s4", "u4", "u1"):
            raise _lacking(name)
        extents, storage = [int(n) for n in found.groups()[1:4]], (found[8] or "").lower()
        sm, options = int(found[1] or 90), _options(operation)
        return _mma_id(
            name, sm, extents, (a, b, c), storage=storage, sparse=sparse, options=options
        )
    if found := re.fullmatch(rf"SM120_(?:SPARSE_)?{shape}_TN(_VS)?", name):
        scaled = bool(found[4])
        types, blocks = _template_arguments(operation, 3 + scaled, scaled)
        extents = [int(n) for n in found.groups()[:3]]
        return _mma_id(name, 120, extents, types, block=sum(blocks), sparse=sparse)
    if found := re.fullmatch(rf"SM100_MMA_({'|'.join(_DEPTHS)})(_2x1SM)?_SS(?:_SPARSE)?", name):
        kind, scaled = found[1], found[1].startswith("MX")
        types, (m, n, *blocks) = _template_arguments(
            operation, 3 + scaled, 2 + kind.startswith("MXF4")
        )
        if kind == "TF32":  # which also takes float
            types[:2] = "tf32", "tf32"
        block, k = blocks[0] if blocks else 32 * scaled << sparse, _DEPTHS[kind] << sparse
        ctas, options = 2 if found[2] else 1, _options(operation)
        return _mma_id(
            name, 100, (m, n, k), types, block=block, ctas=ctas, sparse=sparse, options=options
        )
    raise _lacking(name)


def _copy(operation: Type) -> str | None:
    name = operation.name
    if found := re.fullmatch(r"SM(?:75|90)_U(?:32x([124])_(..)SM_N|16x([248])_(..)SM_T)", name):
        instruction = f"{(found[2] or found[4]).lower()}matrix"
        return instruction + (f"_x{found[1]}" if found[1] else f"_x{int(found[3]) // 2}_trans")
    if found := re.fullmatch(r"SM100_SU([46])_DU8x16_(x[124])_LDSM_N", name):
        return f"ldmatrix_{found[2]}_" + ("b4x16_p64" if found[1] == "4" else "b6x16_p32")
    if found := re.fullmatch(r"SM100_TMEM_(LOAD|STORE)_(16|32)dp(\d+)b(\d+)x", name):
        form = f"{found[2]}x{found[3]}b".replace("16x32b", "16x32bx2")
        return f"tcgen05_{'ld' if found[1] == 'LOAD' else 'st'}_{form}_x{found[4]}"
    if re.fullmatch(r"SM80_CP_ASYNC_CACHE(ALWAYS|GLOBAL)(_ZFILL)?", name):
        return f"cp_async_x{element_bits(operation.given(1, 2)[0]) // 32}"
    return None


def _atom(found: Type) -> str:
    while found.name in ("MMA_Atom", "MMA_Traits", "Copy_Atom", "Copy_Traits"):
        operation, *rest = found.given(1, 16)
        # Some operations are no templates, and their traits have the arguments.
        has_them = found.name == "MMA_Traits" and not operation.arguments
        found = Type(operation.name, tuple(rest)) if has_them else operation
    return _copy(found) or _mma(found)


def _tiled(found: Type) -> TiledMma:
    atom, *layouts = found.given(2, 3)
    return TiledMma(_atom(atom), *map(expression, layouts))


def _dsl_tiled(text: str) -> TiledMma:
    """From the type of the DSL's tiled MMA."""
    operation = re.search(r"(?i:sm)(\d{2,3})\.(\w+)<(\d{1,4})x(\d{1,4})x(\d{1,4})", text)
    fields = dict(re.findall(r'\b(\w+) = (?:<"|\()?((?<=")[^"]*|(?<=\()[\w, ]*|\w+)', text))
    types = [element(name) for name in fields.get("elem_type", "").split(", ")]
    numbers = fields.get("vec_size", "0"), fields.get("num_cta", "1")
    is_whole = len(types) == 3 and "atom_layout_MNK" in fields and all(map(str.isdecimal, numbers))
    if not operation or not is_whole:
        raise ValueError("the DSL's type is cut short; paste all that print(tiled_mma.type) gives")
    name = f"sm{operation[1]}.{operation[2]} {fields.get('frag_kind', '')}".strip()
    if operation[2] not in ("mma", "mma_bs"):
        raise _lacking(name)
    if "sf_type" in fields:  # the DSL has no unsigned e4m3
        types.append("u" + element(fields["sf_type"]).removeprefix("u"))
    majors = zip("ab", fields.get("ab_major", "").split(", "), strict=False)
    atom = _mma_id(
        name,
        int(operation[1]),
        [int(n) for n in operation.groups()[2:]],
        types,
        block=int(numbers[0]),
        ctas=int(numbers[1]),
        storage=fields.get("frag_kind", ""),
        options=[f"{operand}mn" for operand, major in majors if major == "mn"],
    )
    return TiledMma(atom, fields["atom_layout_MNK"], notation(fields.get("permutation_MNK", "_")))


def _refuse_printout(text: str) -> None:
    """print() of a tiled MMA gives its layouts, which many atoms share, and no name."""
    if "ThrID:" not in text:
        return
    advice = "CuTe's printout does not name the atom; paste the type, or name the atom"
    threads = re.search(r"Thr ?Layout ?VMNK: +(.+)", text)
    permutation = re.search(r"Permutation ?MNK: +(.+)", text)
    if threads and permutation:
        layout = notation(threads[1])
        modes = ", ".join(f"mode({layout}, {mode})" for mode in (1, 2, 3))
        lanes = _native.evaluate(f"size(mode({layout}, 0))")["result"]
        groups = f"({lanes},1024):(0,1)"  # a thread to the number of its atom
        atoms = _native.evaluate(f"composition({groups}, make_layout({modes}))")["result"]
        advice += f" and add --atoms '{atoms}' --permutation '{notation(permutation[1])}'"
    raise ValueError(advice)


def _only(found: set[_Found], what: str) -> _Found:
    if len(found) > 1:
        raise ValueError(f"the text has {len(found)} different {what}; paste one of them")
    return found.pop()


def atom_id(text: str) -> str:
    """The id of the atom that CuTe names so. Any other text passes unchanged."""
    check_length(text)
    _refuse_printout(text)
    atoms = {_atom(found) for *_, found in find_types(without_sugar(text), _NAMES)}
    return _only(atoms, "atoms") if atoms else text


def tiled_mma(text: str) -> TiledMma:
    """The tiled MMA of a type, which a longer type or message may hold, or else of an atom."""
    check_length(text)
    if "!cute.tiled_mma<" in text:
        return _dsl_tiled(text)
    found = {_tiled(found) for *_, found in find_types(without_sugar(text), r"TiledMMA\s*<")}
    return _only(found, "tiled MMAs") if found else TiledMma(atom_id(text))
