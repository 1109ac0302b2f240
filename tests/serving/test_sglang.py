"""The plug-in in real SGLang, on small random models."""

import json
import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch
from models.tiny import SMALL, dequantized
from serving.engines import centred, runs
from serving.folders import IDS, assert_logits, by_command, by_producer, in_transformers, plain

pytestmark = pytest.mark.slow
HERE = Path(__file__).parent


@pytest.fixture
def sglang(plugged_in, tmp_path):
    """Gives a folder's logits and the plug-in's log, or raises an error with all the output."""
    if find_spec("sglang") is None:
        pytest.skip("needs SGLang, which .ci/serve installs")

    def run(folder, settings=None, then=None, **options):
        options |= {
            "model_path": str(folder),
            "json_model_override_args": json.dumps({"tilewright": settings} if settings else {}),
        }
        job = {"ids": IDS.tolist(), "vocabulary": SMALL["vocab_size"], "options": options}
        (file := tmp_path / "job.json").write_text(json.dumps(job | {"then": then and str(then)}))
        own = {
            "PYTHONPATH": os.pathsep.join([os.environ["PYTHONPATH"], str(HERE / "absent")]),
            # torch's store would listen on every interface.
            "SGLANG_DISTRIBUTED_INIT_METHOD_OVERRIDE": f"file://{tmp_path}/store",
        }
        done = subprocess.run(
            [sys.executable, "-m", "serving.sglang_logits", file],
            env=os.environ | own,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=900,
            start_new_session=True,  # a failing engine kills its process group
        )
        if done.returncode:
            raise RuntimeError(done.stdout)
        logits = centred(torch.tensor(json.loads(file.read_text())))
        return logits, re.findall(r"\] (tilewright (?!quantization).*)", done.stdout)

    return run


@pytest.mark.parametrize("kind", ["llama", "qwen3_moe"])
def test_a_plain_model_is_quantized_as_it_loads(sglang, folder, kind):
    model = plain(folder, kind)
    logits, log = sglang(folder)
    assert_logits(logits, dequantized(model, "nvfp4", halves=True))
    assert log == [runs(8, "nvfp4")]


def test_shared_experts_from_the_quantize_command(sglang, folder):
    logits, log = sglang(by_command(folder, "qwen2_moe", "mxfp4"))
    assert_logits(logits, in_transformers(folder))
    assert log == [runs(12, "mxfp4")]


@pytest.mark.parametrize(
    ("kind", "producer"),
    [("qwen3_moe", "deepseek"), ("qwen2", "mixed"), ("qwen2", "awq"), ("qwen3_moe", "act_order")],
)
def test_other_producers(sglang, folder, kind, producer):
    logits, (line,) = sglang(by_producer(folder, kind, producer))
    assert_logits(logits, in_transformers(folder))
    assert line.startswith("tilewright runs")


@pytest.mark.parametrize("ep_size", [1, 2])
def test_two_processes(sglang, folder, ep_size):
    logits, log = sglang(by_producer(folder, "qwen3_moe", "modelopt"), tp_size=2, ep_size=ep_size)
    assert_logits(logits, in_transformers(folder))
    assert log == [runs(8, "nvfp4")] * 2


def test_reloading_a_checkpoint(sglang, tmp_path):
    first, second = (
        by_producer(tmp_path / str(s), "qwen3_moe", "modelopt", seed=s) for s in (0, 1)
    )
    assert_logits(sglang(first, then=second)[0], in_transformers(second))


def test_the_settings_with_dummy_weights(sglang, folder):
    by_command(folder, "qwen3_moe", "mxfp8")
    (folder / "model.safetensors").unlink()
    logits, log = sglang(folder, {"activations": "fp8", "skip": "k_proj"}, load_format="dummy")
    assert logits.isfinite().all()
    assert log == [runs(6, "mxfp8", "fp8_row")]


def test_experts_with_other_arithmetic_are_refused(sglang, folder):
    rope = {"rope_type": "yarn", "rope_theta": 1e4, "factor": 2.0}  # SGLang has no other on a CPU
    plain(folder, "deepseek_v3", rope_parameters=rope | {"original_max_position_embeddings": 2048})
    with pytest.raises(RuntimeError, match=r"experts, which has routed_scaling_factor=2\.5"):
        sglang(folder)


def test_an_option_that_is_refused(sglang, folder):
    plain(folder, "llama")
    with pytest.raises(RuntimeError, match="does not run in SGLang with --cpu-offload-gb"):
        sglang(folder, cpu_offload_gb=1)
