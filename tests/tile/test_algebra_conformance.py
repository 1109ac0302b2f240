"""The layout algebra, swizzles and scale layouts against CuTe's recorded answers."""

import pytest
from tile.support import Table, conformance, same_function, same_modes

from tilewright.layout import Layout, evaluate, scale_layout

EXACT = {"size", "cosize", "crd2idx", "flatten", "coalesce", "filter", "max_common_vector"}
REASONS = {
    "not_a_layout": "not a layout|cannot compose|no complement",
    "overlapping": "overlaps",
    "not_divisible": "multiple of the block|split a wide element",
    "no_unit_stride": "stride 1",
    "tiler_rank": "more entries",
}


def expression(case):
    return f"{case['op']}({', '.join(map(str, case['args']))})"


def agrees(case, result):
    op, args, expected = case["op"], case["args"], case["result"]
    if op in EXACT:
        return str(result) == str(expected)
    a, r = Table(args[0]), Table(result)
    if op == "right_inverse":
        return [a(i) for i in r.values()] == list(range(Table(expected).size))
    if op == "left_inverse":
        return r.size >= a.cosize and all(r(x) < a.size and a(r(x)) == x for x in a.values())
    whole = not str(args[-1]).startswith("<")
    single_leaf = op == "composition" and whole and len(Table(args[1]).leaves) == 1
    if op == "complement" or single_leaf or (whole and op.startswith(("tiled_", "flat_"))):
        return same_function(result, expected)
    return same_modes(result, expected)


def test_every_recorded_result():
    cases = [case for case in conformance("layout_algebra.jsonl") if "result" in case]
    wrong = [expression(case) for case in cases if not agrees(case, evaluate(expression(case)))]
    assert cases
    assert wrong == []


def test_every_recorded_error():
    for case in conformance("layout_algebra.jsonl"):
        if case.get("error"):
            with pytest.raises(ValueError, match=REASONS[case["why"]]):
                evaluate(expression(case))


def test_inputs_that_cute_gets_wrong():
    for case in conformance("layout_algebra_set_aside.jsonl"):
        if case["op"] == "downcast":
            assert str(evaluate(expression(case))) == "(14,(1,4),4):(1,(2,14),0)"
            continue
        with pytest.raises(ValueError, match=r"not a layout|no complement|overlap"):
            evaluate(expression(case))


def test_swizzles():
    for case in conformance("swizzle.jsonl"):
        if case["kind"] == "swizzle":
            swizzle = Layout("Sw<{},{},{}> o {}:1".format(*case["bms"], 2**40))
            for x, y in [*enumerate(case["table"]), *case["samples"]]:
                assert swizzle(x) == y, case["bms"]


def test_shared_memory_tiles():
    for case in conformance("swizzle.jsonl"):
        if case["kind"] == "swizzle":
            continue
        width = 16 if case["mode"] == "INTER" else int(case["mode"][2:])
        bits, order = case["element_bits"], case.get("order", [0, 1])
        tile = Layout(f"shared_tile({width}, {case['major']}, {bits}, {case['shape']}, {order})")
        assert same_modes(Layout(tile.shape, tile.stride), case["layout"])
        for *coordinate, byte in case["samples"]:
            assert tile(*coordinate) * bits // 8 == byte


def test_scale_layouts():
    for case in conformance("scale_layouts.jsonl"):
        layout = scale_layout(case["mn"], case["k"], block=case["sf_vec"], batches=case["batch"])
        assert layout.cosize == case["bytes"]
        for mode in range(3):
            assert same_function(layout[mode], Layout(case["layout"])[mode])
        for row, column, batch, offset in case["samples"]:
            assert layout(row, column * case["sf_vec"], batch) == offset
