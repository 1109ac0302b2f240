"""bench/serve.py."""

import json
import runpy
import subprocess
import sys

import pytest
from serving.engines import ROOT

SCRIPT = ROOT / "bench" / "serve.py"


def test_each_column_is_held_against_its_faster_stock_kernel():
    table = runpy.run_path(str(SCRIPT))["table"]
    times = {"bf16": None, "marlin": [3, 9], "humming": [4, 6], "tilewright": [2, 5]}
    assert table(["1", "64"], times).splitlines()[2:] == [
        "| bf16, ms | failed | failed |",
        "| marlin, ms | 3.00 | 9.00 |",
        "| humming, ms | 4.00 | 6.00 |",
        "| tilewright, ms | 2.00 | 5.00 |",
        "| tilewright over marlin and humming | 1.50 | 1.20 |",
    ]


def test_engines_start_together_while_they_fit():
    groups = runpy.run_path(str(SCRIPT))["groups"]
    names = ["bf16", "marlin", "humming", "tilewright"]
    assert groups("llama-3-8b", names, 80e9) == [names]
    assert groups("qwen3-30b-a3b", names, 80e9) == [names[:1], names[1:]]
    assert groups("qwen3-30b-a3b", names, 24e9) == [[name] for name in names]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "engines", "line"),
    [
        ("llama-3-8b", ["bf16", "marlin", "tilewright"], "4 weights in nvfp4 with 16-bit"),
        ("qwen3-30b-a3b", ["tilewright-fp8"], "4 weights in nvfp4 with fp8_row"),
    ],
)
def test_small_models_on_the_cpu(vllm, model, engines, line):
    """Marlin cannot start there."""
    config = {
        **dict.fromkeys(
            ("vocab_size", "hidden_size", "intermediate_size", "moe_intermediate_size"), 64
        ),
        **dict.fromkeys(("num_attention_heads", "num_key_value_heads", "num_experts_per_tok"), 2),
        **{"num_hidden_layers": 1, "num_experts": 4, "head_dim": 32},
    }
    options = {
        **{"enforce_eager": True, "compilation_config": {"custom_ops": ["none"]}},
        **{"kv_cache_memory_bytes": 1 << 24, "gpu_memory_utilization": 0.01},
    }
    sizes = ["--sequences", "1", "2", "--prompt", "40", "--steps", "4", "--rounds", "1"]
    given = ["--config", json.dumps(config), "--options", json.dumps(options)]
    command = [sys.executable, SCRIPT, "--models", model, "--engines", *engines, *sizes, *given]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert f"tilewright runs {line} activations" in done.stderr
    lines = (row.strip("| ").split(" | ") for row in done.stdout.splitlines() if "|" in row)
    rows = {name: cells for name, *cells in lines}
    assert rows["Sequences"] == ["1", "2", "a prompt of 40"]
    assert float(rows[f"{engines[-1]}, ms"][-1]) > 0
    if "marlin" in engines:
        assert rows["marlin, ms"] == ["failed"] * 3 and float(rows["tilewright over bf16"][-1]) > 0
