"""tilewright.transformers, against Transformers' own modules on dequantized weights in fp32."""

import contextlib
import copy
import functools
import gc
import pickle
import weakref

import pytest
import safetensors.torch
import torch
import transformers
from models.support import assert_near, values
from models.tiny import (
    IDS,
    MODELS,
    QUANTIZED,
    assert_same_logits,
    dequantized,
    plain_matrices,
    store_as_modelopt,
    tiny,
)
from transformers import AutoModelForCausalLM

import tilewright as tw

PROMPTS = [
    "What is the capital of France?",
    "Write a haiku about rain.",
    "Explain why the sky is blue.",
    "def fib(n):",
    "What is 17 times 23?",
    "List three rivers in Asia.",
]


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize(("format", "fuse"), [("nvfp4", True), ("mxfp4", False)])
def test_a_loaded_model(device, kind, format, fuse):
    model = tiny(kind)
    reference = dequantized(model, format)
    assert tw.transformers.quantize(model.to(device), format, fuse=fuse) is model
    assert not plain_matrices(model)
    assert_same_logits(model, reference)
    tied = model.get_output_embeddings().weight is model.get_input_embeddings().weight
    assert tied == model.config.tie_word_embeddings


@pytest.mark.parametrize("kind", MODELS)
def test_quantizing_while_loading(device, kind, tmp_path):
    (original := tiny(kind)).save_pretrained(tmp_path, max_shard_size="100KB")
    model, report = AutoModelForCausalLM.from_pretrained(
        tmp_path,
        quantization_config=tw.transformers.Config("NVFP4"),
        device_map=device,
        output_loading_info=True,
    )
    assert not any(report.values()) and not plain_matrices(model)
    assert_same_logits(model, dequantized(original, "nvfp4", halves=True))


@pytest.mark.parametrize("kind", ["llama", "qwen3_moe", "mixtral"])
def test_a_modelopt_checkpoint(device, kind, tmp_path):
    (original := tiny(kind)).save_pretrained(tmp_path)
    store_as_modelopt(tmp_path)
    model = tw.transformers.load(tmp_path, device_map=device)
    assert_same_logits(model, dequantized(original, "nvfp4", halves=True))
    fused = tw.transformers.load(tmp_path, activations="nvfp4").model.layers[0].self_attn.qkv_proj
    assert (fused.weight.activations, fused.weight.unpack().input_scale) == (
        "nvfp4",
        0.003,
    )


def test_a_gpt_oss_checkpoint(device, tmp_path):
    model = tiny("gpt_oss")
    model.config.quantization_config = {"quant_method": "mxfp4", "modules_to_not_convert": []}
    model.config.save_pretrained(tmp_path)
    tensors = {name: t.clone() for name, t in model.state_dict().items()}
    model.float()
    for name, w in model.named_parameters():
        if w.dim() == 3:
            q = tw.quantize(tensors.pop(name).mT, "mxfp4")
            tensors |= {
                f"{name}_blocks": q.codes.unflatten(-1, (-1, 16)),
                f"{name}_scales": q.scales,
            }
            w.data = values(q).float().mT
    safetensors.torch.save_file(tensors, tmp_path / "model.safetensors", {"format": "pt"})
    assert_same_logits(tw.transformers.load(tmp_path, device_map=device), model)


@pytest.mark.parametrize(("kind", "format"), [("qwen2", "nvfp4"), ("llama", "fp8_row")])
def test_our_own_checkpoint_is_never_held_in_16_bits(kind, format, tmp_path, cli, monkeypatch):
    tiny(kind).save_pretrained(tmp_path / "plain")
    assert cli("quantize", tmp_path / "plain", tmp_path / "small", "--format", format)[0] == 0
    reference, stored = tiny(kind).float(), tw.load(tmp_path / "small")
    for name, w in reference.named_parameters():
        if QUANTIZED.search(name):
            w.data = values(stored[name]).float()

    def note(module, name, parameter):
        if parameter is not None and not parameter.is_meta and parameter.dim() > 1:
            held.append(parameter.shape)

    held = []
    monkeypatch.delattr(tw.Quantized, "dequantize")
    with torch.nn.modules.module.register_module_parameter_registration_hook(note):
        model = tw.transformers.load(tmp_path / "small")
    assert set(held) == {(100, 64)}, "only embeddings and the head are plain"
    assert_same_logits(model, reference)


def test_copies_and_state_dicts_of_a_fused_model():
    model = tw.transformers.quantize(tiny("qwen3_moe"), "nvfp4")
    other = tw.transformers.quantize(tiny("qwen3_moe", initializer_range=0.02), "nvfp4")
    twin, expected = copy.deepcopy(other), other(IDS).logits
    twin.load_state_dict(model.state_dict())
    assert torch.equal(twin(IDS).logits, model(IDS).logits)
    assert torch.equal(other(IDS).logits, expected)


def test_a_compiled_model(device):
    model = tw.transformers.quantize(tiny("qwen3_moe").to(device), "nvfp4")
    model.set_attn_implementation("eager")  # SDPA's kernel may change under a compiler
    fast = torch.compile(model, fullgraph=True, backend="aot_eager")
    with torch.no_grad():
        for ids in (IDS.to(device), IDS.to(device) - 1):
            assert torch.equal(*(m(ids, use_cache=False).logits for m in (fast, model)))


def test_generate_compiles_one_graph_for_the_static_cache():
    model, graphs = tw.transformers.quantize(tiny("llama", num_hidden_layers=1), "nvfp4"), []
    how = transformers.CompileConfig(True, backend=lambda g, _: graphs.append(g) or g, mode=None)
    how._compile_all_devices = True
    generate = functools.partial(
        model.generate, IDS[:1], min_new_tokens=4, max_new_tokens=4, cache_implementation="static"
    )
    assert torch.equal(generate(compile_config=how), generate(disable_compile=True))
    (graph,) = graphs
    assert graph.code.count("torch.ops.tilewright.linear") == 4


@pytest.mark.parametrize("kind", ["llama", "gpt_oss"])
def test_gradients_reach_the_embeddings(device, kind):
    reference = dequantized(tiny(kind), "mxfp4")
    model = tw.transformers.quantize(tiny(kind).to(device), "mxfp4")
    for m in (model, reference):
        m(IDS.to(m.device), labels=IDS.to(m.device)).loss.backward()
    assert_near(*(m.get_input_embeddings().weight.grad.cpu() for m in (model, reference)), 12)


@pytest.mark.parametrize("skip", [["layers.0", "down_proj"], "*.0.*, mlp.down_proj.weight"])
def test_skip(skip):
    left = plain_matrices(tw.transformers.quantize(tiny("llama"), "nvfp4", skip=skip))
    assert left == {n for n in plain_matrices(tiny("llama")) if ".0." in n or "down" in n}


def test_layers_that_no_block_divides_are_named():
    with pytest.warns(UserWarning, match=r"2 layers.*layers.0.mlp.down_proj"):
        model = tw.transformers.quantize(tiny("llama", intermediate_size=80), "mxfp4")
    assert len(plain_matrices(model)) == 2


@pytest.mark.parametrize("kind", ["llama", "qwen3_moe"])
@pytest.mark.parametrize("fuse", [True, False])
def test_sizes_count_the_packed_weights(kind, fuse):
    plain = tiny(kind)
    model = tw.transformers.quantize(tiny(kind), "fp8_row", fuse=fuse)
    matrices = sum(w.numel() for name, w in plain.named_parameters() if QUANTIZED.search(name))
    for ours in (model, copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        weights = [w for m in ours.modules() for w in vars(m).values() if isinstance(w, tw.Packed)]
        packed = sum(w.data.nbytes for w in weights)
        assert packed > matrices
        for a, b in ((ours, plain), (ours.model, plain.model)):
            assert a.get_memory_footprint() == b.get_memory_footprint() - 2 * matrices + packed
            assert a.num_parameters() == b.num_parameters()
            assert a.num_parameters(only_trainable=True) == b.num_parameters() - matrices


def test_a_model_is_freed_without_the_garbage_collector():
    model = tw.transformers.quantize(tiny("qwen2"), "nvfp4")
    model(IDS)
    modules = [weakref.ref(module) for module in model.modules()]
    gc.disable()
    try:
        del model
        assert not any(module() for module in modules)
    finally:
        gc.enable()


def test_refusals(tmp_path):
    model = tiny("llama")
    model.save_pretrained(tmp_path)
    with pytest.raises(ValueError, match="no quantized layer: give a format"):
        tw.transformers.load(tmp_path)
    with pytest.raises(ValueError, match="skip has 'dwn_proj'"):
        tw.transformers.quantize(model, "nvfp4", skip=["dwn_proj"])
    with pytest.raises(TypeError, match=r"model is a str.*load"):
        tw.transformers.quantize("gpt2", "nvfp4")
    with pytest.raises(TypeError, match=r"w is a LlamaForCausalLM.*transformers.quantize"):
        tw.quantize(model, "nvfp4")
    for name, options, words in [
        (model, {}, "name is a model"),
        (tmp_path / "model.safetensors", {}, "is a file.*folder"),
        (tmp_path / "absent", {}, "does not exist"),
        (tmp_path, {"device": "cpu"}, "use device_map='cpu'"),
    ]:
        with pytest.raises((TypeError, ValueError), match=words):
            tw.transformers.load(name, "nvfp4", **options)
    model.model.layers[1].mlp.up_proj.weight.data[3, 4] = torch.nan
    with pytest.raises(ValueError, match=r"layers.1.mlp.up_proj.weight must be finite"):
        tw.transformers.quantize(model, "nvfp4")
    assert len(plain_matrices(model)) == 14

    store_as_modelopt(tmp_path)
    with pytest.raises(ValueError, match=r"layers.0.mlp.down_proj.*\[64, 96\].*\[64, 32\]"):
        tw.transformers.load(tmp_path, intermediate_size=32)
    model = tw.transformers.load(tmp_path)
    with pytest.raises(ValueError, match="already quantized"):
        tw.transformers.quantize(model, "nvfp4")


@torch.no_grad()
def test_a_real_model():
    """Rounding to bf16 moves one prompt's logits by 1% to 5%, differently with each CPU's kernels
    for the rest of the model. So the close comparisons are of each layer, and in float32."""
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        reference = dequantized(AutoModelForCausalLM.from_pretrained(name), "nvfp4")
    except OSError as error:
        pytest.skip(f"needs {name}: {error}")
    model = tw.transformers.load(name, "nvfp4")
    chat = [{"role": "user", "content": "What is the capital of France?"}]
    inputs = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
    assert "Paris" in tokenizer.decode(model.generate(**inputs, max_new_tokens=10)[0])

    prompts = [tokenizer(text, return_tensors="pt").input_ids for text in PROMPTS]
    exact = torch.cat([reference(ids).logits for ids in prompts], 1)

    def check(name, _, args, y):
        w = reference.get_submodule(name).weight
        assert_near(y, args[0].double() @ w.double().T)

    with contextlib.ExitStack() as hooks:
        for name, module in model.named_modules():
            if isinstance(module, torch.nn.Linear) and name.endswith("_proj"):
                hooks.enter_context(module.register_forward_hook(functools.partial(check, name)))
        model(prompts[0])
    for dtype, roundings in ((torch.bfloat16, 16), (torch.float32, 2**-6)):
        for parameter in model.parameters():
            parameter.data = parameter.data.to(dtype)
        logits = torch.cat([model(ids).logits for ids in prompts], 1)
        assert_near(logits, exact, roundings)
