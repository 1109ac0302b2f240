"""The plug-in in real vLLM, on small random models."""

import os
import shutil
import subprocess
import sys
from importlib.metadata import version
from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.torch
import torch
from checkpoints.saved import modelopt
from models.tiny import dequantized, store_as_modelopt
from serving.engines import Vllm, adapted_logits, apart, runs, vllm_logits
from serving.folders import (
    IDS,
    PRODUCERS,
    as_nvfp4,
    assert_logits,
    by_command,
    by_producer,
    check_lora_on_experts,
    in_transformers,
    named,
    plain,
    rewrite,
)

from tilewright._checkpoint.schemes import COMPRESSED

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("vllm")]


@pytest.mark.parametrize("kind", ["llama", "qwen2", "qwen3_moe", "qwen2_moe", "mixtral", "gpt_oss"])
def test_a_plain_model_is_quantized_as_it_loads(folder, kind):
    model = plain(folder, kind)
    logits, log = apart(vllm_logits, folder, IDS)
    assert_logits(logits, dequantized(model, "nvfp4", halves=True))
    assert log == [runs(12 if kind == "qwen2_moe" else 8, "nvfp4")]


def test_plain_weights_that_are_stored_transposed(folder):
    model = plain(folder, "gpt2")
    logits, _ = apart(vllm_logits, folder, IDS, {"format": "mxfp4"})
    assert_logits(logits, dequantized(model, "mxfp4"))


@pytest.mark.parametrize(
    ("kind", "format"),
    [
        *(("qwen3_moe", format) for format in [*COMPRESSED, "int4"]),
        ("gpt_oss", "int4"),
        *(
            (kind, "nvfp4")
            for kind in ("llama", "phi3", "gpt2", "gpt_neox", "qwen2_moe", "gpt_oss")
        ),
    ],
)
def test_what_the_quantize_command_writes(folder, kind, format):
    logits, log = apart(vllm_logits, by_command(folder, kind, format), IDS)
    assert_logits(logits, in_transformers(folder))
    assert log == [runs(12 if kind == "qwen2_moe" else 8, format)]


@pytest.mark.parametrize(
    ("kind", "producer", "count", "format"),
    [
        ("llama", "modelopt", 8, "nvfp4"),
        ("mixtral", "modelopt", 8, "nvfp4"),
        ("gpt_oss", "modelopt", 8, "nvfp4"),
        ("gpt_oss", "gpt_oss", 4, "mxfp4"),
        ("qwen3_moe", "deepseek", 8, "fp8_block"),
        ("llama", "quark", 8, "mxfp4"),
        ("llama", "mistral", 8, "fp8"),
        ("qwen2", "awq", 8, "int4"),
        ("qwen3_moe", "gptq", 8, "int4"),
        ("qwen3_moe", "act_order", 8, "int4"),
        ("mixtral", "compressed", 8, "int4"),
    ],
)
def test_each_producer(folder, kind, producer, count, format):
    logits, log = apart(vllm_logits, by_producer(folder, kind, producer), IDS)
    assert_logits(logits, in_transformers(folder))
    assert log == [runs(count, format)]


def without_mla(folder):
    os.environ["VLLM_MLA_DISABLE"] = "1"  # its kernels are not in the wheel
    return vllm_logits(folder, IDS)


@pytest.mark.parametrize("kind", ["deepseek_v3", "llama4_text"])
def test_shared_experts_and_other_routers(folder, kind):
    logits, (line,) = apart(without_mla, by_command(folder, kind, "nvfp4"))
    assert_logits(logits, in_transformers(folder))
    assert "nvfp4" in line and "bf16" not in line


def cache_scales(folder):
    def find(model):
        return [
            (m._k_scale_float, m._v_scale_float) for m in model.modules() if hasattr(m, "_k_scale")
        ]

    with Vllm(folder, kv_cache_dtype="fp8") as engine:
        return engine.llm.apply_model(find)[0]


def test_the_scales_of_a_quantized_cache_reach_the_engine(folder):
    def convert(stem, w):
        scales = {"k_proj": {f"{stem}k_scale": 0.5}, "v_proj": {f"{stem}v_scale": 0.25}}
        own = scales.get(stem.split(".")[-2], {})
        return as_nvfp4(stem, w) | {name: torch.tensor(scale) for name, scale in own.items()}

    model = plain(folder, "qwen3")
    rewrite(folder, convert, modelopt("NVFP4"))
    assert apart(cache_scales, folder)[0] == [(0.5, 0.25)] * 2
    assert_logits(apart(vllm_logits, folder, IDS)[0], dequantized(model, "nvfp4"))


def test_a_scheme_in_modelopts_own_file(folder):
    plain(folder, "qwen3")
    store_as_modelopt(folder)
    assert_logits(apart(vllm_logits, folder, IDS)[0], in_transformers(folder))


def test_a_fused_layer_of_several_formats(folder):
    logits, (line,) = apart(vllm_logits, by_producer(folder, "qwen2", "mixed"), IDS)
    assert_logits(logits, in_transformers(folder))
    assert all(
        part in line for part in ("6 weights in nvfp4", "2 weights in fp8", "2 weights in bf16")
    )


@pytest.mark.parametrize(
    ("kind", "producer", "options"),
    [
        ("qwen2", "modelopt", {}),
        ("qwen3_moe", "modelopt", {}),
        ("qwen3_moe", "awq", {}),
        ("qwen3_moe", "modelopt", {"enable_expert_parallel": True}),
        ("gpt_oss", "gpt_oss", {}),
        ("gpt_oss", "gpt_oss", {"enable_expert_parallel": True}),
    ],
)
def test_two_processes(folder, kind, producer, options):
    by_producer(folder, kind, producer)
    logits, log = apart(vllm_logits, folder, IDS, tensor_parallel_size=2, **options)
    assert_logits(logits, in_transformers(folder))
    assert all(line.startswith("tilewright runs") for line in log)


def dispatched(folder, layout, ranks):
    os.environ["STAND_IN_DISPATCHER"] = layout
    return vllm_logits(folder, IDS, tensor_parallel_size=ranks, enable_expert_parallel=ranks > 1)


@pytest.mark.parametrize("layout", ["ids", "masked"])
@pytest.mark.parametrize(("kind", "ranks"), [("llama4_text", 1), ("gpt_oss", 1), ("gpt_oss", 2)])
def test_experts_behind_a_dispatcher(folder, kind, ranks, layout):
    logits, log = apart(dispatched, by_command(folder, kind, "nvfp4"), layout, ranks)
    assert_logits(logits, in_transformers(folder))
    assert log.count(f"tilewright is sent {layout}") == 2 * ranks


@pytest.mark.parametrize(
    ("back_end", "width", "message"),
    [
        ("moonep", 2880, "need one of: allgather_"),
        ("deepep_low_latency", 4096, "2880 values to 4096"),
    ],
)
def test_dispatchers_that_are_refused(back_end, width, message):
    with pytest.raises(ValueError, match=message):
        apart(check_back_end, back_end, width)


def check_back_end(name, width):
    from tilewright._vllm import dispatch

    parallel = SimpleNamespace(all2all_backend=name)
    dispatch.check_back_end(
        SimpleNamespace(moe_parallel_config=parallel, hidden_dim=width, hidden_dim_unpadded=2880)
    )


def test_shards_that_part_a_tile_run_dequantized(folder):
    by_producer(folder, "qwen3_moe", "deepseek")
    logits, log = apart(vllm_logits, folder, IDS, tensor_parallel_size=2)
    assert_logits(logits, in_transformers(folder))
    assert any("dequantized" in line and "experts.0.down_proj" in line for line in log)


def test_the_settings(folder):
    plain(folder, "qwen3_moe")
    settings = {"format": "mxfp4", "activations": "mxfp4", "skip": ["o_proj"]}
    logits, log = apart(vllm_logits, folder, IDS, settings)
    assert log == [runs(6, "mxfp4", "mxfp4")]
    with pytest.raises(AssertionError):
        assert_logits(logits, in_transformers(folder, "mxfp4", skip=["o_proj"]))


def test_skipped_layers_of_a_quantized_checkpoint_run_dequantized(folder):
    by_command(folder, "llama", "nvfp4")
    logits, (first, second) = apart(vllm_logits, folder, IDS, {"skip": "k_proj"})
    assert_logits(logits, in_transformers(folder))
    assert first == runs(6, "nvfp4")
    assert "dequantized" in second and "v_proj" in second


@pytest.mark.parametrize(
    ("producer", "line"), [(None, runs(8, "nvfp4")), ("gpt_oss", runs(4, "mxfp4"))]
)
def test_dummy_weights(folder, producer, line):
    by_producer(folder, "gpt_oss", producer) if producer else plain(folder, "qwen3_moe")
    (folder / "model.safetensors").unlink()
    logits, log = apart(vllm_logits, folder, IDS, load_format="dummy")
    assert np.isfinite(logits).all()
    assert log == [line]


def reloaded(first, second, mode, from_memory):
    os.environ["VLLM_RELOAD_MODE"] = mode or "auto"

    def addresses(model):
        found = (vars(getattr(module, "quant_method", module)) for module in model.modules())
        return [p.data.data_ptr() for own in found if "_slot" in own for p in own["_slot"].packed]

    with Vllm(first) as engine:
        (before,) = engine.llm.apply_model(addresses)
        weights = safetensors.torch.load_file(second / "model.safetensors").items()
        how = {"weights_iterator": weights} if from_memory else {"weights_path": str(second)}
        if mode:
            engine.llm.collective_rpc("reload_weights", kwargs=how)
        else:
            engine.llm.apply_model(lambda model: model.load_weights(weights))
        assert before and [before] == engine.llm.apply_model(addresses)
        return engine.logits(IDS)


@pytest.mark.parametrize("mode", ["auto", "layerwise"])
@pytest.mark.parametrize(("kind", "producer"), [("qwen2", "mixed"), ("qwen3_moe", "modelopt")])
def test_reloading_a_checkpoint_in_place(tmp_path, kind, producer, mode):
    first, second = (by_producer(tmp_path / str(s), kind, producer, seed=s) for s in (0, 1))
    assert_logits(apart(reloaded, first, second, mode, False)[0], in_transformers(second))


@pytest.mark.parametrize("mode", ["auto", "layerwise", None])
def test_a_trainers_weights_are_quantized_in_place(tmp_path, mode):
    first = by_command(tmp_path / "first", "qwen3_moe", "mxfp4")
    model = plain(tmp_path / "second", "qwen3_moe", seed=1)
    logits, _ = apart(reloaded, first, tmp_path / "second", mode, True)
    assert_logits(logits, dequantized(model, "mxfp4"))


def test_a_reload_cannot_change_the_format(tmp_path):
    first, second = (by_command(tmp_path / f, "llama", f) for f in ("nvfp4", "mxfp4"))
    with pytest.raises(ValueError, match="are mxfp4, but the engine's graphs are for nvfp4"):
        apart(reloaded, first, second, "auto", False)


def test_lora(tmp_path, folder):
    import peft

    base = dequantized(plain(folder, "qwen3"), "nvfp4", halves=True)
    rewrite(folder, as_nvfp4, modelopt("NVFP4"))
    targets = ["q_proj", "v_proj", "up_proj", "down_proj"]
    tuned = peft.get_peft_model(
        base, peft.LoraConfig(target_modules=targets, init_lora_weights=False)
    )
    tuned.save_pretrained(tmp_path / "adapter")
    (with_it, without), _ = apart(adapted_logits, folder, IDS, tmp_path / "adapter")
    assert_logits(with_it, tuned)
    with tuned.disable_adapter():
        assert_logits(without, tuned)


@pytest.mark.parametrize(
    "options",
    [{}, {"tensor_parallel_size": 2}, {"tensor_parallel_size": 2, "enable_expert_parallel": True}],
)
def test_lora_on_experts(tmp_path, folder, options):
    check_lora_on_experts(folder, tmp_path / "adapter", options)


def compiled(folder, cache):
    os.environ["VLLM_CACHE_ROOT"] = str(cache)
    return vllm_logits(folder, IDS, enforce_eager=False)


def test_each_format_has_a_compiled_graph_of_its_own(folder, tmp_path):
    """The checkpoints have one path and one config. On a CPU, vLLM only stores its graphs."""
    counts = []
    for convert in (as_nvfp4, named("fp8", "weight_scale"), as_nvfp4):
        shutil.rmtree(folder, ignore_errors=True)
        plain(folder, "qwen3", num_hidden_layers=1)
        rewrite(folder, convert, PRODUCERS["mixed"][1])
        logits, _ = apart(compiled, folder, tmp_path / "cache")
        assert_logits(logits, in_transformers(folder))
        counts.append(len([*tmp_path.glob("cache/*/torch_aot_compile/*/rank_0_0")]))
    assert counts == [1, 2, 2]


def invariant(folder, settings):
    from vllm.v1.attention.backend import AttentionBackend

    AttentionBackend.supports_batch_invariance = classmethod(lambda _: True)  # as ours is
    os.environ["VLLM_BATCH_INVARIANT"] = "1"
    return vllm_logits(folder, IDS, settings)


@pytest.mark.parametrize("kind", ["qwen3", "qwen3_moe"])
def test_batch_invariance_reaches_the_products(folder, kind):
    """They refuse a scale that rows would share."""
    plain(folder, kind)
    with pytest.raises(ValueError, match="batch_invariant"):
        apart(invariant, folder, {"activations": "nvfp4", "skip": "self_attn"})


def test_pipeline_stages(folder):
    logits, _ = apart(
        vllm_logits, by_command(folder, "qwen3", "nvfp4"), IDS, pipeline_parallel_size=2
    )
    assert_logits(logits, in_transformers(folder))


def test_other_users_import_only_the_registration(folder):
    plain(folder, "qwen3")
    program = f"""
import sys, torch
from serving.engines import vllm_logits
vllm_logits({str(folder)!r}, torch.tensor([[3, 4]]), quantization=None)
print(*sorted(name for name in sys.modules if name.startswith("tilewright")))
"""
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    ours = ("", "._serving", "._serving.config", "._serving.release", "._vllm", "._vllm.config")
    assert " ".join(f"tilewright{name}" for name in ours) in printed.splitlines()


def in_another_release():
    from vllm.model_executor.layers import fused_moe

    from tilewright._serving import release
    from tilewright._vllm.config import Config

    release.version = lambda _: "0.11.2"
    del fused_moe.RoutedExperts
    Config().maybe_update_config("model")


def test_a_release_that_lacks_a_part_is_named():
    with pytest.raises(ValueError, match=r"tested on vLLM 0.26 and 0.36, and this is 0.11.2"):
        apart(in_another_release)


@pytest.mark.parametrize("kind", ["gemma4_text", "nemotron_h"])
def test_experts_with_geglu_or_without_a_gate(folder, kind):
    if version("vllm").startswith("0.26."):
        pytest.skip("that release cannot read these configs")
    logits, _ = apart(vllm_logits, by_command(folder, kind, "nvfp4"), IDS)
    assert_logits(logits, in_transformers(folder))


def test_a_missing_weight_is_refused(folder):
    plain(folder, "qwen3_moe")
    file = folder / "model.safetensors"
    tensors = safetensors.torch.load_file(file)
    del tensors["model.layers.1.mlp.experts.2.up_proj.weight"]
    safetensors.torch.save_file(tensors, file)
    with pytest.raises(ValueError, match=r"layers.1.mlp.experts.w13_weight .* row 128 of expert 2"):
        apart(vllm_logits, folder, IDS)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"settings": {"activation": "fp8"}}, "keys format, activations, skip"),
        ({"load_format": "sharded_state"}, "--load-format sharded_state"),
        ({"cpu_offload_gb": 1}, "cannot offload"),
    ],
)
def test_refusals(folder, options, message):
    plain(folder, "qwen3_moe")
    with pytest.raises(ValueError, match=message):
        apart(vllm_logits, folder, IDS, **options)
