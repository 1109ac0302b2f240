"""Every language model that Transformers can build small, against its own plain logits."""

import pytest
import torch
import transformers
from models.support import assert_near
from transformers.models.auto import modeling_auto

import tilewright as tw

TABLES = (
    modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES,
    modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES,
    modeling_auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES,
    modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES,
)
CLASSES = {kind: name for table in TABLES for kind, name in table.items()}
SIZES = {
    64: "hidden_size d_model n_embd n_embed embed_dim emb_dim dim embedding_size out_hidden_size "
    "word_embed_proj_dim lru_width projection_dim attention_hidden_size",
    96: "intermediate_size ffn_dim d_ff n_inner encoder_ffn_dim decoder_ffn_dim ffn_hidden_size "
    "hidden_dim dff d_inner intermediate_size_mlp dense_intermediate_size",
    32: "head_dim d_kv d_head kv_channels global_head_dim moe_intermediate_size kv_lora_rank "
    "q_lora_rank o_lora_rank v_head_dim shared_expert_intermediate_size shared_intermediate_size "
    "moe_shared_expert_intermediate_size expert_ffn_hidden_size index_head_dim mamba_chunk_size "
    "linear_key_head_dim linear_value_head_dim hidden_size_per_layer_input chunk_size qk_head_dim",
    16: "qk_rope_head_dim qk_nope_head_dim rotary_dim mamba_d_state state_size ssm_state_size",
    4: "num_experts num_local_experts n_routed_experts moe_num_experts num_experts_per_tok moe_k "
    "top_k_experts moe_topk",
    2: "num_attention_heads num_key_value_heads n_head n_heads num_heads attention_heads "
    "encoder_attention_heads decoder_attention_heads index_n_heads o_groups "
    "linear_num_key_heads linear_num_value_heads",
    1: "n_group topk_group first_k_dense_replace",
    128: "vocab_size vocab_size_per_layer_input",
}
SMALL = {name: size for size, names in SIZES.items() for name in names.split()}
DEPTHS = ("num_hidden_layers", "num_layers", "n_layer", "n_layers", "depth")
DEPTHS += ("encoder_layers", "decoder_layers", "num_decoder_layers")
# What some configs need besides. The first that works is used.
VARIANTS = [
    {},
    {"fills": True},
    *({"mrope_section": parts} for parts in ([6, 5, 5], [4, 2, 2], [2, 1, 1])),
    {"fills": True, "mrope_section": [6, 5, 5]},
    {"mamba_n_heads": 8, "mamba_d_head": 16, "mamba_d_ssm": 128, "num_heads": 4, "n_groups": 1},
    {"layers": 64, "text_hidden_size": 64},
]
IDS = torch.arange(5, 17).view(2, 6)


def shrunk(config, layers=4, fills=False, **more):
    depth = next((config[name] for name in DEPTHS if isinstance(config.get(name), int)), None)
    small = {}
    for name, value in config.items():
        if isinstance(value, dict) and name.endswith(("config", "coder")):
            value = shrunk(value, layers, fills, **more)
        elif name == "rope_parameters" and value and "mrope_section" in more:
            value = {**value, "mrope_section": more["mrope_section"]}
        elif name in more or (fills and value is None):
            value = more.get(name, SMALL.get(name))
        elif isinstance(value, list) and len(value) == depth:
            value = value[:layers]
        elif type(value) is int and value > 0:
            if name.endswith(("token_id", "token_index")) and value >= SMALL["vocab_size"]:
                value = 100 + value % 28
            value = min(value, layers) if name in DEPTHS else SMALL.get(name, value)
        small[name] = value
    return small


def logits(model):
    decoder = {"decoder_input_ids": IDS} if model.config.is_encoder_decoder else {}
    return model(input_ids=IDS, use_cache=False, **decoder).logits


def build(kind, variant):
    """Its weights are exact in NVFP4, so that in float32 only a fault can change its logits."""
    config_class = transformers.CONFIG_MAPPING[kind]
    config = config_class.from_dict(shrunk(config_class().to_dict(), **variant))
    model_class = getattr(transformers, CLASSES[kind])
    with torch.device("meta"):
        if (size := model_class(config).num_parameters()) > 2e7:
            raise ValueError(f"it still has {size} parameters")
    torch.manual_seed(0)
    model = model_class(config).float().eval()
    for w in model.parameters():
        if w.dim() > 1:
            w.copy_(torch.randint(-2, 3, w.shape) / 16)
    return model


@pytest.mark.slow
@pytest.mark.parametrize("kind", sorted(CLASSES))
@torch.no_grad()
def test_an_architecture(kind, tmp_path, cli):

    plain, small = tmp_path / "plain", tmp_path / "small"
    for variant in VARIANTS:
        try:
            model = build(kind, variant)
            expected = logits(model)
            model.save_pretrained(plain)
            assert_near(logits(type(model).from_pretrained(plain)), expected, 2**-6)
            break
        except Exception as error:
            reason = repr(error)
    else:
        pytest.skip(f"Transformers cannot build, run and reload it small: {reason:.200}")
    if not any(
        isinstance(m, torch.nn.Linear | transformers.Conv1D) for m in model.base_model.modules()
    ):
        pytest.skip("it has no linear layer")

    def check(ours):
        assert any(isinstance(module, tw.nn.Linear) for module in ours.modules())
        assert_near(logits(ours), expected, 2**-2)

    check(tw.transformers.quantize(model, "nvfp4"))
    check(tw.transformers.load(plain, "nvfp4"))
    code, _, errors = cli("quantize", plain, small)
    assert not code, errors
    check(tw.transformers.load(small))
    model.save_pretrained(tmp_path / "saved")
    check(tw.transformers.load(tmp_path / "saved"))
