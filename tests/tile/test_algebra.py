"""The layout algebra against its definitions, on seeded random layouts, and its limits."""

import contextlib
import itertools
import random

import pytest
import torch
from tile.support import Table

from tilewright.layout import Layout, evaluate, scale_layout

ROUNDS = 1500


def random_layout(rng, most_leaves=4):
    """Half are gapless or padded; the others have any strides."""
    extents = [rng.choice([1, 2, 2, 3, 4, 4, 6]) for _ in range(rng.randint(1, most_leaves))]
    strides = [rng.choice([0, 1, 1, 2, 3, 4, 6, 8, 12, 24]) for _ in extents]
    if rng.random() < 0.5:
        step = 1
        for i in rng.sample(range(len(extents)), len(extents)):
            strides[i] = step * rng.choice([1, 1, 1, 2])
            step = strides[i] * extents[i]
    if len(extents) > 2 and rng.random() < 0.5:
        extents[:2], strides[:2] = [tuple(extents[:2])], [tuple(strides[:2])]
    return Layout(tuple(extents), tuple(strides))


def trials(template, most_leaves=4):
    """(A, B, result) as tables, where the result is None if the operation was refused."""
    rng = random.Random(template)
    accepted = 0
    for _ in range(ROUNDS):
        a, b, result = random_layout(rng, most_leaves), random_layout(rng, 3), None
        with contextlib.suppress(ValueError):
            result = evaluate(template.format(a=a, b=b))
            accepted += 1
        yield Table(a), Table(b), Table(result) if isinstance(result, Layout) else result
    assert accepted > ROUNDS // 5


def is_layout(values):
    """Whether some one-mode layout has this table of values."""
    return len(values) == 1 or any(
        len(values) % run == 0
        and all(v == values[i - i % run] + i % run * values[1] for i, v in enumerate(values))
        and is_layout(values[::run])
        for run in range(2, len(values) + 1)
    )


def test_composition_is_right_and_refuses_only_the_impossible():
    for a, b, result in trials("composition({a}, {b})"):
        wanted = [a(x) for x in b.values()]
        if result:
            assert (result.values(), result.mode_sizes) == (wanted, b.mode_sizes)
            continue
        columns = [[a(i * step) for i in range(extent)] for extent, step in b.leaves]
        sums = [sum(terms) for terms in itertools.product(*reversed(columns))]
        assert sums != wanted or not all(map(is_layout, columns))


def test_coalesce_keeps_the_function_with_no_leaf_to_spare():
    for a, _, result in trials("coalesce({a})"):
        assert result.values() == a.values()
        assert result.size == 1 or all(extent > 1 for extent, _ in result.leaves)
        assert all(e * s != after for (e, s), (_, after) in itertools.pairwise(result.leaves))


def test_complement_fills_the_gaps_once():
    for a, b, result in trials("complement({a}, size({b}))"):
        if result:
            covered = sorted(x + y for x in set(a.values()) for y in result.values())
            assert covered == list(range(len(covered)))
            assert len(covered) >= b.size
            assert result.values() == sorted(result.values())


def test_right_inverse_reaches_the_first_gap():
    for a, _, result in trials("right_inverse({a})"):
        if result:
            assert [a(i) for i in result.values()] == list(range(result.size))
            assert result.size not in a.values()


def test_left_inverse_finds_each_offset():
    for a, _, result in trials("left_inverse({a})"):
        if result:
            assert result.size >= a.cosize
            assert all(a(result(x)) == x for x in a.values())


def test_max_common_vector():
    for a, b, result in trials("max_common_vector({a}, {b})"):
        common = {x for x, y in zip(a.values(), b.values(), strict=False) if x == y}
        assert result == next(n for n in itertools.count() if n not in common)


def test_divide_starts_with_the_tile_and_misses_nothing():
    for a, b, result in trials("logical_divide({a}, {b})"):
        if result:
            assert result.values()[: b.size] == [a(x) for x in b.values()]
            assert set(a.values()) <= set(result.values())


def test_product_repeats_the_block_without_overlap():
    for a, b, result in trials("logical_product({a}, {b})", most_leaves=3):
        if result:
            assert result.values()[: a.size] == a.values()
            assert len(set(result.values())) == len(set(a.values())) * len(set(b.values()))


def test_recasts_cover_the_same_memory():
    for a, _, result in trials("upcast({a}, 2)"):
        if result:
            assert {2 * x + half for x in result.values() for half in (0, 1)} == set(a.values())
    for a, _, result in trials("downcast({a}, 3)"):
        if result:
            assert sorted(result.values()) == sorted(
                3 * x + i for x in a.values() for i in range(3)
            )


def test_slice_keeps_its_offset():
    layout = Layout((4, (2, 3)), (2, (1, 8)))
    part = layout.slice(3, (None, 2))
    assert str(part) == "22 + (2):(1)"
    assert [part(i) for i in range(2)] == [22, 23]
    assert Layout(str(part)) == part


def test_scale_layout_is_the_reshape_recipe():
    rows, columns = 256, 12
    order = torch.arange(rows * columns).view(2, 4, 32, 3, 4).permute(0, 3, 2, 1, 4).flatten()
    layout = scale_layout(200, 150, block=16)
    for offset, index in enumerate(order.tolist()):
        assert layout(index // columns, index % columns * 16, 0) == offset


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        (" ( 4 , 8 ) : ( 8 , 1 )\n", "(4,8):(8,1)"),
        ("(_4,_8):(_8,_1)", "(4,8):(8,1)"),
        ("[4, 8]:[8, 1]", "(4,8):(8,1)"),
        ("(4,):(2,)", "(4):(2)"),
        ("(4,8)", "(4,8):(1,4)"),
        ("make_layout((4,8), (8,1))", "(4,8):(8,1)"),
        ("make_layout(4:8, 8:1)", "(4,8):(8,1)"),
        ("COALESCE((2,4):(1,2))", "8:1"),
        ("right-inverse((4,8):(8,1))", "(8,4):(4,1)"),
        ("zipped_divide((8,8), (2,4))", "((2,4),(4,2)):((1,8),(2,32))"),
        ("zipped_divide((8,8), <_,4>)", "((4),(2,8)):((8),(32,1))"),
        ("Sw<3,3,3> o _0 o (8,64):(64,1)", "Sw<3,3,3> o (8,64):(64,1)"),
        ("composition(Swizzle(3,3,3), (8,64):(64,1))", "Sw<3,3,3> o (8,64):(64,1)"),
    ],
)
def test_spellings(typed, meant):
    assert str(evaluate(typed)) == meant


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "expected a number"),
        ("(4,8):(8)", "nest the same way"),
        ("(4,8):(8,1", "closing bracket"),
        ("4:1 4:1", "end of the text"),
        ("4:1\0", "end of the text"),
        ("4\ud800", "end of the text"),
        ("0:1", "at least 1"),
        ("4:-1", "negative"),
        ("4:_", "must be a number"),
        ("compose(4:1, 2:1)", "unknown operation.*composition"),
        ("coalesce()", r"write coalesce\(layout"),
        ("composition(4:1, <>)", "at least one mode"),
        ("composition(4:1, <0>)", "at least 1"),
        ("crd2idx(4, 4:1)", "less than"),
        ("crd2idx((1,1,1), (2,2):(1,2))", "each mode"),
        ("complement(4:1, 0)", "from 1"),
        ("upcast(4:1, 0)", "at least 1"),
        ("right_inverse(Sw<1,1,1> o 8:1)", "no swizzle"),
        ("Sw<3,3,1>", "shift"),
        ("Sw<3,99,3>", "31 bits"),
        ("<4,8>", "expected a layout"),
        ("9" * 30 + ":1", "overflow"),
        (f"{2**62 + 1}:1", "overflow"),
        ("(4294967296,4294967296):(1,1)", "overflow"),
        ("4294967296:4294967296", "overflow"),
        ("composition(2:4294967296, 2:4294967296)", "overflow"),
        ("logical_product(4294967296:1, 4294967296:1)", "overflow"),
        ("downcast(4294967296:1, 4294967296)", "overflow"),
        ("composition((3,999999999999):(1,4), 999999999998:1)", "cannot compose"),
        ("(" * 9 + "2" + ")" * 9, "8 deep"),
        ("(" * 5000, "8 deep"),
        ("<" * 5000, "32 deep"),
        ("flatten(" * 100 + "2" + ")" * 100, "32 deep"),
        ("make_layout(" * 9 + "2:1" + ")" * 9, "8 deep"),
        ("(" + "1," * 33 + ")", "32 leaves"),
        ("1" + " " * 10000, "10000 characters"),
    ],
    ids=lambda value: ascii(value)[1:41],
)
def test_refusals(text, message):
    with pytest.raises(ValueError, match=message):
        evaluate(text)


def test_damaged_expressions_give_a_value_or_a_refusal():
    rng = random.Random(0)
    text = "tiled_divide(Sw<1,2,3> o 4 + tile_to_shape((2,4):(4,1), (8,8), (1,0)), <(2,2):(1,2),_>)"
    accepted = 0
    for _ in range(5000):
        start = rng.randrange(len(text))
        patch = rng.choice(["", *"()<>,:_0 9", "2147483648", "999999999999999999"])
        with contextlib.suppress(ValueError):
            result = evaluate(text[:start] + patch + text[start + rng.randint(0, 3) :])
            assert evaluate(str(result)) == result
            accepted += 1
    assert accepted > 100


def test_layout_object():
    layout = Layout((4, (2, 3)), (2, (1, 8)))
    assert (layout.size, layout.cosize, layout.rank) == (24, 24, 2)
    assert (layout.shape, layout.stride) == ((4, (2, 3)), (2, (1, 8)))
    assert layout(3, (1, 2)) == layout(3, 5) == layout(23) == 23
    assert [str(mode) for mode in layout] == ["4:2", "(2,3):(1,8)"]
    assert {layout, Layout("(4,(2,3)):(2,(1,8))")} == {layout}
    assert Layout(8) == Layout(8, 1)
    with pytest.raises(TypeError):
        Layout((4, 2.5))
    with pytest.raises(TypeError, match="must be a string"):
        evaluate(None)


@pytest.mark.parametrize("size", [10**18, 2**62])
def test_the_largest_sizes_are_read_as_they_are_printed(size):
    layout = Layout(size, 1)
    assert str(layout) == f"{size}:1"
    assert Layout(str(layout)) == layout
