"""What the planner chooses on Blackwell. tests/native runs those kernels in the simulator."""

import itertools
import re
from pathlib import Path

import pytest

from tilewright._explain import explain_shape
from tilewright._formats import FORMATS

WEIGHTS = [format.name for format in FORMATS]


@pytest.mark.parametrize("target", ["sm_100f", "sm_103a", "sm_107a", "sm_110a"])
def test_many_tokens_never_take_mma_sync(target):
    for format, x, m in itertools.product(WEIGHTS, ("bf16", "fp16", "fp8"), (17, 128, 700, 4096)):
        plan = explain_shape(m, 2880, 2880, format, activations=x, target=target)
        assert all(c.instruction.startswith("tcgen05") for c in plan.candidates), (format, x, m)
        assert max(c.shared_bytes for c in plan.candidates) <= 227 * 1024


def test_either_family_can_be_asked_for():
    def instruction(m, config=""):
        return explain_shape(m, 4096, 4096, "nvfp4", target="100f", config=config).instruction

    assert instruction(16).startswith("mma.sync")
    assert instruction(16, "tcgen05").startswith("tcgen05")
    assert instruction(4096, "mma_sync").startswith("mma.sync")


@pytest.mark.parametrize("target", ["sm_120f", "sm_121a"])
def test_fp8_pairs_take_the_block_scaled_instruction(target):
    for format in set(WEIGHTS) - {"bf16", "fp16", "int4_g32", "int8_row"}:
        plan = explain_shape(512, 4096, 4096, format, activations="fp8", target=target)
        assert "mxf8f6f4.block_scale" in plan.instruction, format
    plan = explain_shape(512, 512, 512, "fp8_block", activations="fp8", target=target, matmul=True)
    assert "mxf8f6f4.block_scale" in plan.instruction


def test_the_manual_names_the_instruction_of_each_pairing():
    page = (Path(__file__).parents[2] / "docs" / "targets.md").read_text()
    table = re.search(r"^\| Weights \| Activations \| sm_80.*?\n\n", page, re.M | re.S)[0]
    head, _, *rows = (
        [c.strip() for c in line.split("|")[1:-1]] for line in table.splitlines()[:-1]
    )
    # What each word of the table stands for in an opcode.
    words = {
        "16-bit": r"(f16|bf16\.f32)$|f16\.f32$",
        "FP8": r"e4m3(\.f32)?$|::f8f6f4$",
        "INT8": r"s8\.s8",
        "`mxf8f6f4`": "mxf8f6f4",
        "`mxf4`": r"mxf4\.|mxf4nvf4.*ue8m0",
        "`mxf4nvf4`": r"mxf4nvf4.*(block16|ue4m3)",
    }
    assert len(rows) > 10
    for weights, activations, *cells in rows:
        names = (re.findall(r"`(\w+)`", cell) or WEIGHTS for cell in (weights, activations))
        for (format, x), (gpus, cell) in itertools.product(
            itertools.product(*names), zip(head[2:], cells, strict=True)
        ):
            target = re.search(r"sm_\d+", gpus)[0]
            plan = explain_shape(256, 4096, 4096, format, activations=x, target=target)
            assert re.search(words[cell.split(",")[0]], plan.instruction), (format, x, target)


@pytest.mark.parametrize(
    ("target", "sms"),
    [
        ("80", 108),
        ("89", 128),
        ("90a", 132),
        ("100f", 148),
        ("110a", 20),
        ("120f", 170),
        ("121", 48),
    ],
)
def test_a_target_stands_for_a_real_card(target, sms):
    assert f"on {sms} SMs" in explain_shape(64, 4096, 4096, "nvfp4", target=target).reason


@pytest.mark.parametrize(("target", "gb_per_s"), [("100f", 8000), ("120f", 1792), ("121", 273)])
def test_one_token_takes_about_as_long_as_reading_the_weights(target, gb_per_s):
    reading = 28672 * 8192 * 4.5 / 8 / gb_per_s / 1e3
    plan = explain_shape(1, 28672, 8192, "nvfp4", activations="nvfp4", target=target)
    assert reading < plan.estimated_us < 1.6 * reading


def test_a_long_prompt_on_a_b200_is_ranked_by_its_instructions():
    def time(format, x, config=""):
        return explain_shape(
            4096, 14336, 4096, format, activations=x, target="100f", config=config
        ).estimated_us

    assert time("nvfp4", "bf16") < 1.1 * time("bf16", "bf16")
    assert time("nvfp4", "nvfp4") < time("nvfp4", "nvfp4x2") < 0.6 * time("bf16", "bf16")
    # FP8 mma.sync is emulated there, and so no faster than the 16-bit one.
    assert time("nvfp4", "fp8", "mma_sync") > time("nvfp4", "bf16", "mma_sync")


def test_a_gpu_of_no_known_family_is_refused():
    with pytest.raises(ValueError, match="unknown"):
        explain_shape(1, 64, 64, "nvfp4", target="sm_130a")
