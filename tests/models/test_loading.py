"""Every stored weight is used, packed or not, and every parameter is filled; or `load` raises."""

import json
import re
import warnings

import pytest
import safetensors.torch
import torch
import transformers
from models.support import assert_near
from models.tiny import IDS, SMALL, assert_same_logits, tiny

import tilewright as tw
from tilewright._checkpoint.tensors import Reader

ROUTED = {"num_experts_per_tok": 4, "moe_intermediate_size": 32}
KINDS = {
    "gemma4_text": {"enable_moe_block": True, "num_experts": 4, "top_k_experts": 4}
    | {"moe_intermediate_size": 32, "global_head_dim": 16, "hidden_size_per_layer_input": 0},
    "qwen3_moe": {"num_experts": 4, **ROUTED},
    "granitemoe": {"num_local_experts": 4, "num_experts_per_tok": 4},
    "gpt_oss": {"num_local_experts": 4, "num_experts_per_tok": 4},
    "llama4_text": {"num_local_experts": 2, "num_experts_per_tok": 2, "intermediate_size_mlp": 64},
    "nemotron_h": {"n_routed_experts": 4, **ROUTED, "layers_block_type": ["attention", "moe"]}
    | {"moe_shared_expert_intermediate_size": 32},
}


def exact(kind, **changes):
    """With weights that every format holds exactly, so that the plain model is the reference."""
    model = tiny(kind, **{**KINDS.get(kind, {}), **changes})
    for w in model.parameters():
        if w.dim() > 1:
            w.data.copy_(torch.randint(-2, 3, w.shape) / 16)
    return model


def nvfp4(w):
    codes = torch.tensor([12, 10, 0, 2, 4], dtype=torch.uint8)[(w * 16).long() + 2]
    return {
        "": codes[..., 0::2] | codes[..., 1::2] << 4,
        "_scale": torch.full((*w.shape[:-1], w.shape[-1] // 16), 2.0).to(torch.float8_e4m3fn),
        "_scale_2": torch.tensor(1 / 32),
    }


def fp8_block(w):
    """Each tile has a scale of its own."""
    tiles = [-(-extent // 128) for extent in w.shape[-2:]]
    scales = 2.0 ** torch.randint(-8, -3, (*w.shape[:-2], *tiles))
    spread = scales.repeat_interleave(128, -1).repeat_interleave(128, -2)
    codes = w / spread[..., : w.shape[-2], : w.shape[-1]]
    return {"": codes.to(torch.float8_e4m3fn), "_scale_inv": scales}


SECTIONS = {
    nvfp4: {"quant_method": "modelopt", "quant_algo": "NVFP4"},
    fp8_block: {"quant_method": "fp8", "weight_block_size": [128, 128]},
}


def one_by_one(model):
    """Its state, with a matrix for each expert and projection."""
    kind, tensors = model.config.model_type, {}
    for name, t in model.state_dict().items():
        if not (found := re.fullmatch(r"(.*experts)\.(\w+_proj)(_bias)?", name)):
            tensors[name] = t
            continue
        end = "bias" if found[3] else "weight"
        for expert, w in enumerate(t):
            w = w.T if w.dim() == 2 and kind in ("gpt_oss", "llama4_text") else w
            parts = {found[2]: w}
            if found[2] == "gate_up_proj":
                gate, up = (w[0::2], w[1::2]) if kind == "gpt_oss" else w.chunk(2)
                parts = {"gate_proj": gate, "up_proj": up}
            tensors |= {f"{found[1]}.{expert}.{role}.{end}": p for role, p in parts.items()}
    return tensors


def publish(folder, model, pattern=r"_proj\.weight$", encode=nvfp4, tensors=None):
    stored = {}
    for name, t in (tensors or one_by_one(model)).items():
        parts = encode(t) if re.search(pattern, name) else {"": t}
        stored |= {name + end: part.contiguous().clone() for end, part in parts.items()}
    config = {**model.config.to_dict(), "architectures": [type(model).__name__]}
    config["quantization_config"] = SECTIONS[encode]
    (folder / "config.json").write_text(json.dumps(config))
    safetensors.torch.save_file(stored, folder / "model.safetensors", {"format": "pt"})
    return folder


def load(folder, **options):
    """The model, and our messages."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = tw.transformers.load(folder, **options)
    return model, [str(w.message) for w in caught if "packed" in str(w.message)]


def stacks(model):
    return [name for name, w in model.named_parameters() if w.dim() == 3]


@pytest.mark.parametrize("kind", KINDS)
def test_experts_stored_one_by_one(device, kind, tmp_path):
    original = exact(kind)
    model, messages = load(publish(tmp_path, original), device_map=device)
    assert_same_logits(model, original.float(), 8)
    assert not messages and not stacks(model)


@pytest.mark.parametrize("kind", ["gemma4_text", "nemotron_h"])
def test_experts_without_a_swiglu_compile_and_have_gradients(kind):
    model, reference = tw.transformers.quantize(exact(kind).float(), "bf16"), exact(kind).float()
    for m in (model, reference):
        m(IDS, labels=IDS).loss.backward()
    assert_near(*(m.get_input_embeddings().weight.grad for m in (model, reference)), 2**-4)
    experts = next(m for m in model.modules() if isinstance(m, tw.nn.MoE))
    call = torch.randn(5, 64).bfloat16(), torch.randint(0, 4, (5, 2)), torch.rand(5, 2)
    with torch.no_grad():
        fast = torch.compile(experts, fullgraph=True, backend="aot_eager")
        assert torch.equal(fast(*call), experts(*call))


@pytest.mark.parametrize("width", [64, 256])  # at 64, one stack is square
@pytest.mark.parametrize("is_turned", [False, True])
@pytest.mark.parametrize("kind", ["qwen3_moe", "gpt_oss"])
def test_stacks_in_either_order(kind, is_turned, width, tmp_path):
    original = exact(kind, moe_intermediate_size=width, intermediate_size=width)
    state = {n: t.mT if t.dim() == 3 and is_turned else t for n, t in original.state_dict().items()}
    model, messages = load(publish(tmp_path, original, r"experts.*_proj$", fp8_block, state))
    assert_same_logits(model, original.float(), 8)
    assert not messages and not stacks(model)


def test_more_experts_take_no_more_reads_or_weights(tmp_path, monkeypatch):
    """Each of those costs more than the bytes of a small expert do."""
    calls, counts = [], []
    for kind, name in ((tw.Quantized, "__init__"), (tw.Quantized, "_raw"), (Reader, "read")):
        real = getattr(kind, name)
        monkeypatch.setattr(kind, name, lambda *a, f=real, **k: calls.append(f) or f(*a, **k))
    for experts in (4, 12):
        publish(
            tmp_path,
            original := exact("qwen3_moe", num_experts=experts, num_experts_per_tok=experts),
        )
        calls.clear()
        model = load(tmp_path)[0]
        counts.append(len(calls))
        assert_same_logits(model, original.float(), 8)
    assert counts[0] == counts[1]


def test_experts_that_are_partly_plain(device, tmp_path):
    original = exact("qwen3_moe")
    publish(tmp_path, original, r"experts\.\d\.(gate|up)_proj")
    model, messages = load(tmp_path, device_map=device)
    assert_same_logits(model, original.float())
    assert not messages and not stacks(model)


@pytest.mark.parametrize(
    ("pattern", "encode", "named"),
    [
        (r"experts\.[01]\.", nvfp4, "model.layers.0.mlp.experts and 1 like it"),
        (r"_proj\.weight", fp8_block, "model.layers.0.mlp.experts and 1 like it"),  # 32 wide
        (r"embed|q_proj|1.mlp.gate\.", nvfp4, "model.embed_tokens; model.layers.1.mlp.gate"),
    ],
)
def test_what_cannot_be_packed_is_dequantized(device, pattern, encode, named, tmp_path):
    original = exact("qwen3_moe")
    model, messages = load(publish(tmp_path, original, pattern, encode), device_map=device)
    assert len(messages) == 1 and messages[0].endswith(f"plain weights: {named}")
    plain = dict(model.named_parameters())
    assert all(torch.equal(w.cpu(), original.get_parameter(name)) for name, w in plain.items())
    assert_same_logits(model, original.float())


def test_skip_dequantizes_a_stored_layer(tmp_path):
    original = exact("llama", tie_word_embeddings=False)
    model, messages = load(publish(tmp_path, original), skip=["k_proj"])
    ours, theirs = (m.model.layers[1].self_attn.k_proj.weight for m in (model, original))
    assert torch.equal(ours, theirs) and not messages
    assert_same_logits(model, original.float())


@pytest.mark.parametrize("stored", ["embed_tokens", "lm_head"])
def test_a_tied_weight_that_is_stored_quantized(stored, tmp_path):
    original = exact("llama")
    other = "lm_head" if stored == "embed_tokens" else "embed_tokens"
    state = {name: t for name, t in original.state_dict().items() if other not in name}
    model, _ = load(publish(tmp_path, original, f"{stored}|_proj", tensors=state))
    assert model.lm_head.weight is model.model.embed_tokens.weight
    assert_same_logits(model, original.float())


def test_a_quantized_head_beside_the_embedding_that_it_was_tied_to(tmp_path):
    original = exact("llama", tie_word_embeddings=False)
    original.config.tie_word_embeddings = True
    model, messages = load(publish(tmp_path, original, "lm_head|_proj"))
    model.tie_weights()
    assert isinstance(model.lm_head, tw.nn.Linear) and not messages
    assert_same_logits(model, original.float())


def test_no_part_borrows_another_s_input_scale(tmp_path):
    original, tiny_scale = exact("qwen3_moe"), torch.tensor(1e-6)
    state = one_by_one(original)
    for stem in ("self_attn.k_proj", "mlp.experts.0.gate_proj", "mlp.experts.1.down_proj"):
        state[f"model.layers.0.{stem}.input_scale"] = tiny_scale
    publish(tmp_path, original, tensors=state)
    x, routing = torch.ones(1, 64).bfloat16(), (torch.tensor([[2]]), torch.ones(1, 1))
    for activations in (None, "nvfp4"):
        layer = load(tmp_path, activations=activations)[0].model.layers[0]
        scales = {name for name in layer.state_dict() if "input_scale" in name}
        assert scales == {"self_attn.k_proj.weight_input_scale"}
        plain = original.model.layers[0]
        assert_near(layer.self_attn.q_proj(x), plain.self_attn.q_proj(x), 2)
        assert_near(layer.mlp.experts(x, *routing), plain.mlp.experts(x, *routing), 64)


@pytest.mark.parametrize(
    "name",
    [
        "model.layers.0.mlp.extra_proj.weight",
        "model.layers.0.mlp.extra.weight",  # plain
        "model.layers.0.self_attn.o_proj.bias",
        "model.layers.2.self_attn.o_proj.weight",
        "model.layers.0.mlp.experts.0.other_proj.weight",
        "model.extra_proj.weight",
    ],
)
def test_a_stored_weight_without_a_place_is_refused(name, tmp_path):
    original = exact("qwen3_moe")
    extra = torch.zeros(64) if name.endswith("bias") else torch.zeros(64, 64)
    publish(tmp_path, original, tensors=one_by_one(original) | {name: extra})
    with pytest.raises(ValueError, match=f"the checkpoint has {name}, but .* no place"):
        load(tmp_path)
    assert_same_logits(load(tmp_path, strict=False)[0], original.float())


@pytest.mark.parametrize("kind", ["qwen3_moe", "gemma4_text"])
@pytest.mark.parametrize(
    "absent", ["1.self_attn.k_proj", "model.norm", "experts", r"experts\.2", r"0\.up_proj"]
)
def test_a_missing_weight_is_refused(kind, absent, tmp_path):
    original = exact(kind, tie_word_embeddings=False)
    state = {name: t for name, t in one_by_one(original).items() if not re.search(absent, name)}
    with pytest.raises(ValueError, match=absent if "\\" not in absent else "experts"):
        load(publish(tmp_path, original, tensors=state))


def test_a_pickled_checkpoint_is_checked_too(tmp_path):
    original = exact("llama")
    original.config.save_pretrained(tmp_path)
    torch.save(state := original.state_dict(), tmp_path / "pytorch_model.bin")
    assert_same_logits(load(tmp_path, format="bf16")[0], original.float())
    del state["model.norm.weight"]
    torch.save(state, tmp_path / "pytorch_model.bin")
    with pytest.raises(ValueError, match=r"needs model.norm.weight"):
        load(tmp_path, format="nvfp4")


def test_draft_layers_and_cache_scales_are_not_needed(tmp_path):
    original = exact("qwen3_moe", num_nextn_predict_layers=1)
    extra = dict.fromkeys(
        ["model.layers.2.eh_proj.weight", "mtp.0.q_proj.weight"], torch.zeros(64, 64)
    )
    extra["model.layers.0.self_attn.k_proj.k_scale"] = torch.ones(())
    publish(tmp_path, original, tensors=one_by_one(original) | extra)
    model, report = load(tmp_path, output_loading_info=True)[0]
    assert not any(report.values())
    assert_same_logits(model, original.float())


def test_another_class_may_leave_a_head_out_but_not_make_one_up(tmp_path):
    publish(tmp_path, original := exact("qwen2"))
    base = load(tmp_path, model_class=transformers.AutoModel)[0]
    assert_near(base(IDS)[0], original.float().model(IDS)[0], 5)
    classifier = transformers.AutoModelForSequenceClassification
    with pytest.raises(ValueError, match=r"needs score.weight.*strict=False"):
        load(tmp_path, model_class=classifier)
    assert load(tmp_path, model_class=classifier, strict=False)[0](IDS).logits.isfinite().all()


def test_key_mapping(tmp_path):
    original = exact("qwen2")
    state = {name.replace("layers", "blocks"): t for name, t in original.state_dict().items()}
    publish(tmp_path, original, tensors=state)
    assert_same_logits(load(tmp_path, key_mapping={"blocks": "layers"})[0], original.float())


def test_a_multimodal_model_needs_no_class(tmp_path):
    text = {**SMALL, **KINDS["qwen3_moe"]}
    text["rope_parameters"] = {"rope_type": "default", "mrope_section": [4, 2, 2]}
    vision = {"depth": 1, "hidden_size": 32, "intermediate_size": 32, "num_heads": 2}
    vision |= {"out_hidden_size": 64, "deepstack_visual_indexes": []}
    config = transformers.Qwen3VLMoeConfig(text_config=text, vision_config=vision)
    original = transformers.Qwen3VLMoeForConditionalGeneration(config).eval()
    for w in original.parameters():
        if w.dim() > 1:
            w.data.copy_(torch.randint(-2, 3, w.shape) / 16)
    model, messages = load(
        publish(tmp_path, original, r"language.*_proj\.weight"), dtype="bfloat16"
    )
    assert type(model) is type(original) and not messages
    assert_same_logits(model, original)


class Doubling(torch.nn.Linear):
    def forward(self, x):
        return 2 * super().forward(x)


class Spelled(torch.nn.Linear):
    def forward(self, x):
        return x @ self.weight.T


def test_a_subclass_of_linear_is_packed_if_it_computes_the_same():
    model, reference = exact("llama"), exact("llama").float()
    for m in (model, reference):
        m.model.layers[0].mlp.down_proj.__class__ = Spelled
        m.model.layers[1].mlp.down_proj.__class__ = Doubling
    with pytest.warns(UserWarning, match=r"plain weights: model.layers.1.mlp.down_proj$"):
        tw.transformers.quantize(model, "bf16")
    assert isinstance(model.model.layers[0].mlp.down_proj, tw.nn.Linear)
    assert_same_logits(model, reference)


@pytest.mark.parametrize("name", ["self_attn.k_proj", "mlp.up_proj", "mlp.down_proj"])
def test_a_model_may_read_a_weight_but_not_change_it(name):
    model, name = tw.transformers.quantize(exact("llama"), "bf16"), f"model.layers.0.{name}"
    w, plain = model.get_submodule(name).weight, exact("llama").get_submodule(name).weight
    x = torch.randn(3, plain.shape[1]).to(w.dtype)
    assert (w.dtype, w.shape) == (plain.dtype, plain.shape) and torch.equal(w.T, plain.T)
    assert torch.equal(torch.nn.functional.linear(x, w), torch.nn.functional.linear(x, plain))
    with pytest.raises(RuntimeError, match="frozen"):
        torch.nn.init.normal_(w)
    assert model.to(torch.float16).get_submodule(name).weight.dtype == torch.float16


def test_each_variant_in_a_folder_loads_its_own_weights(tmp_path):
    models = {None: exact("llama"), "tuned": exact("llama")}
    for w in models["tuned"].parameters():
        w.data.copy_(w.flip(0))
    for variant, model in models.items():
        model.save_pretrained(tmp_path, max_shard_size="40KB", variant=variant)
    for variant, model in models.items():
        assert_same_logits(tw.transformers.load(tmp_path, "mxfp4", variant=variant), model.float())


@pytest.mark.parametrize("strict", [True, False])
def test_a_pickle_of_quantized_weights_is_refused(tmp_path, strict):
    model, key = tiny("llama"), "model.layers.0.mlp.up_proj.weight"
    state = model.state_dict()
    q = tw.quantize(state[key], "fp8_row")
    torch.save(state | {key: q.codes, f"{key}_scale": q.scales}, tmp_path / "pytorch_model.bin")
    model.config.save_pretrained(tmp_path)
    with pytest.raises(ValueError, match="only from safetensors"):
        tw.transformers.load(tmp_path, "mxfp4", strict=strict)
