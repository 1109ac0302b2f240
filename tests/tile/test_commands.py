"""The commands layout, atoms, mma and targets, as text, JSON and SVG."""

import json
import os
from xml.etree import ElementTree

import pytest
from tile.support import command

from tilewright import Layout
from tilewright.layout import explain, explain_mma

SM120 = [
    *("mma", "sm120_mxf4nvf4_m16n8k64_ue4m3_vs16", "--atoms", "(4,2,1):(1,4,0)"),
    *("--permutation", "<128,(8,2,2):(1,16,8),64>", "--tile", "128x128x128"),
]


def labels(svg):
    return [node.text for node in ElementTree.fromstring(svg).findall(".//{*}text")]


def test_layout_prints_its_offsets():
    lines = command("layout", "composition(20:2, (5,4):(4,1))").stdout.splitlines()
    assert lines[0] == "(5,4):(8,2)"
    assert lines[-1].split() == ["4", "|", "32", "34", "36", "38"]


def test_the_sm120_tiled_mma_is_explained():
    text = command(*SM120, "--thread", 37).stdout
    for sentence in [
        "The tiled MMA is 128x32x64 on 8 warps of one block",
        "It repeats 1x4x2 times (8 in all) over the tile of 128x128x128",
        "N: reorders each 32 as 0-7, 16-23, 8-15, 24-31",
        "cover 0-15 in place of 0-7, 16-23",
        "Thread 37 (warp 1, lane 5) holds",
        "A: 128 values in registers, at m = 17, 25, 81, 89 and k = 8-15, 40-47, 72-79, 104-111",
        "A scales: 16 values in registers, at m = 25, 89 and scale column = 0-7",
    ]:
        assert sentence in text


def test_a_pair_of_blocks_is_explained():
    text = str(explain_mma("sm100_f8f6f4_2cta_m256n128k32_e4m3_amn_negb", tile=(256, 128, 64)))
    assert (
        "A: e4m3 in shared memory, MN-major\n  B: e4m3 in shared memory, K-major, negated" in text
    )
    first, second = text.split("Block 0 holds")[1].split("Block 1 holds")
    assert "n = 0-63 and k = 0-63" in first and "m = 0-127 and n = 0-127" in first
    assert "n = 64-127 and k = 0-63" in second and "m = 128-255 and n = 0-127" in second


@pytest.mark.parametrize(
    ("arguments", "key", "value", "label"),
    [
        (["layout", "Sw<1,0,1> o (2,2):(2,1)"], "size", 4, "Sw<1,0,1> o (2,2):(2,1)"),
        (["layout", "cosize(4:3)"], "result", 10, "10"),
        (["layout", "(2,2):(1,2)", "--rows", 2], "result", "(2,2):(1,2)", "T1:0-1"),
        (SM120, "tile_mnk", [128, 32, 64], "T37:0-7"),
        (["mma", "sm89_sp_m16n8k64_e4m3", "--thread", 3], "metadata", [[8, 1]], "T3:0-7"),
        (["mma", "sm100_i8_sp_1cta_m128n16k64_s8"], "threads", 1, "T127:0-15"),
        (["atoms", "LDMATRIX_X4"], "mma", [], "T31:6-7"),
        (["atoms", "--target", "7.5"], "mma", [], "ldmatrix"),
        (["targets", "7.5", "9.0a"], "features", ["ldmatrix"], "90a"),
        (["targets", "sm_107a"], "known", False, "107a"),
    ],
)
def test_json_and_svg(arguments, key, value, label, tmp_path):
    run = command(*arguments, "--json", "--svg", tmp_path / "picture.svg")
    assert json.loads(run.stdout)[key] == value
    assert label in labels((tmp_path / "picture.svg").read_text())


def test_notebooks_get_a_picture():
    assert labels(Layout("(2,3):(30,7)")._repr_svg_())[-3:] == ["30", "37", "44"]
    assert "T31:2-3" in labels(explain_mma("sm80_m16n8k8_f32_f16_f16")._repr_svg_())
    assert "the first 128 x 128" in labels(Layout((10**9, 10**9))._repr_svg_())[0]


@pytest.mark.parametrize(
    ("access", "bits", "ways", "vector_bytes"),
    [
        ("32:1", 32, 1, 4),
        ("32:0", 32, 1, 4),
        ("32:1", 8, 1, 1),
        ("32:2", 32, 2, 4),
        ("32:32", 32, 32, 4),
        ("32:33", 32, 1, 4),
        ("32:1", 64, 1, 8),
        ("(32,4):(4,1)", 32, 1, 16),
        ("(32,8):(64,1)", 16, 8, 16),
        ("(32,8):(72,1)", 16, 1, 16),
        ("(32,8):(66,1)", 16, 1, 4),
        ("Sw<2,3,3> o (32,8):(64,1)", 16, 2, 16),
        ("shared_tile(128, K, 16, (32,64))", 16, 1, 16),
    ],
)
def test_bank_conflicts(access, bits, ways, vector_bytes):
    banks = explain(access, element_bits=bits).data["banks"]
    assert (banks["ways"], banks["vector_bytes"]) == (ways, vector_bytes)


def test_targets_reads_nvidia_smi_from_stdin():
    run = command("targets", "-", input="name, compute_cap\nNVIDIA GB10, 12.1\nNVIDIA L4, 8.9\n")
    assert "sm_121: GB10" in run.stdout and "sm_121a adds" in run.stdout
    assert "sm_89: RTX 40" in run.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["layout", "composition((4,6):(1,8), 6:1)"], "not a layout"),
        (["layout", "4:1", "--banks", 12], "in bits"),
        (["layout", "4:1", "--svg", "missing/picture.svg"], "folder does not exist"),
        (["layout", "(4,8):(8", "--svg", "picture.svg"], "character 9"),
        (["atoms", "volta"], "no atom"),
        ([*SM120, "--target", "sm_90a"], "sm_120a sm_120f sm_121a sm_121f"),
        (["targets", ""], "empty"),
    ],
)
def test_bad_input_exits_2(arguments, message, tmp_path):
    paths = os.pathsep.join(
        map(os.path.abspath, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    )
    run = command(*arguments, cwd=tmp_path, env=os.environ | {"PYTHONPATH": paths})
    assert (run.returncode, run.stdout, list(tmp_path.iterdir())) == (2, "", [])
    assert message in run.stderr and "Traceback" not in run.stderr


def test_commands_do_not_import_torch():
    run = command(*SM120, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in run.stderr.splitlines()}
    assert "typer" in imported and "torch" not in imported
