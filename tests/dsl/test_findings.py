"""What goes wrong at run time is an exception in the simulator, which names the Python lines."""

import linecache

import pytest
import torch
from dsl.support import EXAMPLES, integers

import tilewright.dsl as td


def texts(finding):
    return {linecache.getline(*line).strip() for line in finding.lines}


def put(cells, value):
    cells[td.thread()] = value


@td.kernel(warps=2)
def reverse(x, waits):
    cells = td.shared_array(torch.float32, 64)
    put(cells, 0)
    td.sync()
    put(cells, x[td.thread()])
    if waits:
        td.sync()
    x[td.thread()] = cells[63 - td.thread()]


@pytest.mark.parametrize("seed", [0, 1])
def test_a_race_names_both_lines_and_leaves_the_process_usable(seed):
    with td.simulate(seed=seed), pytest.raises(td.SimulationError) as caught:
        reverse[1](torch.arange(64.0), False)
    finding = caught.value.findings[0]
    both = {"cells[td.thread()] = value", "x[td.thread()] = cells[63 - td.thread()]"}
    assert finding.kind == "shared-memory race" and texts(finding) == both
    assert all(text in str(caught.value) for text in (*both, f"sm_80, with seed {seed}", __file__))
    with td.simulate(mute=[finding.kind]):
        reverse[1](torch.arange(64.0), False)
    reverse[1](x := torch.arange(64.0), True)
    assert x.tolist() == list(range(63, -1, -1))


@pytest.mark.parametrize(
    ("removed", "kind", "line"),
    [
        ("td.wait_mma(1)", "asynchronous hazard", "td.mma(MMA, acc, *ring.wait(), add=k > 0)"),
        ("ring.release()", "deadlock", "ring.fill(a.tile(i, k), b.tile(j, k))"),
    ],
)
def test_a_gemm_without_one_of_its_lines(module_of, monkeypatch, removed, kind, line):
    monkeypatch.syspath_prepend(EXAMPLES)
    module = module_of((EXAMPLES / "3_hopper_gemm.py").read_text().replace(removed, "pass"))
    with pytest.raises(td.SimulationError) as caught:
        module.gemm[1](integers(8, 384), integers(8, 384), integers(8, 8))
    assert any(found.kind == kind and line in texts(found) for found in caught.value.findings)


@td.kernel(warps=1)
def faulty(x, case, n, real):
    if td.thread() > 0:
        return
    if case == 0:
        x[0] = 7 // n
    if case == 1:
        x[n] = 1
    if case == 2:
        x[0] = n * 2**40
    if case == 3:
        x[0] = n + (2**63 - 1)
    if case == 4:
        x[0] = 1 << n
    if case == 5:
        assert n > 0, "n is a count"
    if case == 6:
        x[0] = int(real)
    if case == 7:
        x[0] = n - (2**63 - 1)


@pytest.mark.parametrize(
    ("case", "n", "real", "kind", "line"),
    [
        (0, 0, 0.0, "a divisor or a range's step is zero", "x[0] = 7 // n"),
        (1, 4, 0.0, "an index is out of range", "x[n] = 1"),
        (1, -5, 0.0, "an index is out of range", "x[n] = 1"),
        (2, 2**23, 0.0, "an integer does not fit in 64 bits", "x[0] = n * 2**40"),
        (3, 1, 0.0, "an integer does not fit in 64 bits", "x[0] = n + (2**63 - 1)"),
        (4, 63, 0.0, "an integer does not fit in 64 bits", "x[0] = 1 << n"),
        (4, -1, 0.0, "a shift's count is negative", "x[0] = 1 << n"),
        (5, 0, 0.0, "an assert failed", 'assert n > 0, "n is a count"'),
        (6, 0, float("nan"), "an integer does not fit in 64 bits", "x[0] = int(real)"),
        (7, -2, 0.0, "an integer does not fit in 64 bits", "x[0] = n - (2**63 - 1)"),
    ],
)
def test_the_launch_fails_where_python_would_raise_or_need_more_bits(case, n, real, kind, line):
    with pytest.raises(td.SimulationError) as caught:
        faulty[1](torch.zeros(4, dtype=torch.int64), case, n, real)
    assert (caught.value.findings[0].kind, texts(caught.value.findings[0])) == (kind, {line})


def test_the_librarys_checks_give_their_advice():
    tile = td.Tile(torch.float32, (8, 8))

    @td.kernel(warps=1)
    def kernel(x, column):
        td.copy_async(td.shared(tile), x.at(0, column))
        td.commit_copies()
        td.wait_copies()

    with pytest.raises(td.SimulationError, match="start a tile at a multiple of 16 bytes"):
        kernel[1](torch.zeros(8, 32), 1)


def test_an_instruction_that_is_not_modelled_raises():
    @td.kernel(warps=1)
    def kernel(x):
        x[0] = td.asm("vadd.s32.s32.s32 %0, %1, %1;", "=r,r", td.thread())

    with pytest.raises(td.SimulationError, match=r"could not be simulated.*vadd"):
        kernel[1](torch.zeros(1, dtype=torch.int32))
