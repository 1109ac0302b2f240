"""Gates, norms and residuals inside the products, in vLLM's compiled graphs."""

import os

import pytest
from serving import graphs
from serving.compiled import ALL_FUSED, Compiled
from serving.engines import apart
from serving.folders import IDS, assert_logits, by_command, by_producer, in_transformers

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("vllm")]


def test_only_what_nothing_else_reads_is_fused():
    apart(graphs.check_all)


def run(folder, settings=None, reload=None, cache=None, **options):
    if cache:
        os.environ["VLLM_CACHE_ROOT"] = str(cache)
    with Compiled(folder, settings, **options) as engine:
        if reload:
            engine.llm.collective_rpc("reload_weights", kwargs={"weights_path": str(reload)})
        return engine.logits(IDS), engine.products()


@pytest.mark.parametrize(
    ("kind", "format", "changes", "expected"),
    [
        ("llama", "nvfp4", {"mlp_bias": True}, ALL_FUSED),
        ("qwen3", "int4", {}, ALL_FUSED),
        # A tile's 128 rows share a scale. So gate and up stay apart, and v is a product of its own.
        ("qwen3", "fp8_block", {}, {"": 6, "norm": 2, "residual": 2}),
        # Its norms come before the additions too, and their weights are float32.
        ("gemma3_text", "mxfp4", {}, {"": 6, "activation": 2}),
        ("qwen3_moe", "nvfp4", {}, {"": 4}),
    ],
)
def test_what_fuses(folder, kind, format, changes, expected):
    (logits, products), _ = apart(run, by_command(folder, kind, format, **changes))
    assert_logits(logits, in_transformers(folder))
    assert products == [expected]


def test_an_all_reduce_keeps_the_additions_apart(folder):
    by_producer(folder, "qwen3", "modelopt")
    (logits, products), _ = apart(run, folder, tensor_parallel_size=2)
    assert_logits(logits, in_transformers(folder))
    assert products == [{"": 6, "activation": 2}] * 2


def test_a_reload_reaches_the_fused_products(tmp_path):
    first, second = (by_producer(tmp_path / str(s), "qwen3", "modelopt", seed=s) for s in (0, 1))
    (logits, products), _ = apart(run, first, reload=second)
    assert_logits(logits, in_transformers(second))
    assert products == [ALL_FUSED]


def test_cached_graphs_follow_the_setting(folder, tmp_path):
    by_producer(folder, "qwen3", "modelopt")
    for fuse in (True, False, True):
        (logits, products), _ = apart(run, folder, {"fuse": fuse}, cache=tmp_path / "cache")
        assert_logits(logits, in_transformers(folder))
        assert products == [ALL_FUSED if fuse else {"": 8}]
