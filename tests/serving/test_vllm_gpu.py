"""The plug-in on a GPU, compiled and in CUDA graphs, beside vLLM's own kernels."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from models.support import assert_near
from serving.compiled import ALL_FUSED, Compiled
from serving.engines import Vllm, apart, centred, runs
from serving.folders import IDS, assert_logits, by_command, check_lora_on_experts, in_transformers

pytestmark = [pytest.mark.slow, pytest.mark.gpu, pytest.mark.usefixtures("vllm_on_gpu")]
SIZES = {"hidden_size": 256, "head_dim": 128, "initializer_range": 0.035}


def stock(folder):
    with Vllm(folder, quantization=None, compilation_config={}) as engine:
        return engine.logits(IDS)


def ours(folder):
    # A prompt is longer than these, so that its products are called and can be counted.
    with Compiled(folder, compilation_config={"cudagraph_capture_sizes": [1, 2]}) as engine:
        return engine.logits(IDS), engine.decode(IDS), engine.products()


@pytest.mark.parametrize(("kind", "expected"), [("llama", ALL_FUSED), ("qwen3_moe", {"": 4})])
def test_logits_agree_with_stock_vllms(folder, kind, expected):
    by_command(folder, kind, "nvfp4", **SIZES)
    with ThreadPoolExecutor() as pool:  # each takes a minute to start
        (found, log), (theirs, their_log) = pool.map(apart, (ours, stock), [folder] * 2)
    logits, (ids, last), products = found
    assert (products, log, their_log) == ([expected], [runs(8, "nvfp4")], [])
    model = in_transformers(folder)
    assert_logits(logits, model)
    with torch.no_grad():
        assert_near(torch.as_tensor(last), centred(model(torch.as_tensor(ids)).logits[:, -2]), 5)
    assert_near(torch.as_tensor(logits), torch.as_tensor(theirs), roundings=5)


def test_lora_on_experts(tmp_path, folder):
    """Every step is a CUDA graph."""
    options = {"enforce_eager": False, "compilation_config": {"cudagraph_capture_sizes": [32]}}
    check_lora_on_experts(folder, tmp_path / "adapter", options, **SIZES)
