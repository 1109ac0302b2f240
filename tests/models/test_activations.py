"""A model's activations run inside its products, where they are ones that `linear` has."""

import copy
import pickle

import pytest
import torch
import transformers
from models.support import assert_near
from models.tiny import SMALL
from transformers.models.auto.configuration_auto import model_type_to_module_name

import tilewright as tw
from gemm.oracle import randn
from tilewright import _linear

GEGLU, TANH = (tw.GeGLU(interleaved=True, approximate=own) for own in (False, True))
LIMIT, FIRST = {"swiglu_limit": 1.5}, {"layer_idx": 0}
CLAMPED = tw.SwiGLU(interleaved=True, limit=1.5)
CAPPED = tw.SwiGLU(interleaved=True, limit=1.5, limits_output=True)
OFFSET = {"alpha": 1.702, "offset": 1.0, "limit": 1.5}


def holding(kind, name, settings, **arguments):
    """A model that has one module of that class, whose sums reach past the limits."""
    folder = model_type_to_module_name(kind)
    code = pytest.importorskip(f"transformers.models.{folder}.modeling_{folder}")
    config = transformers.CONFIG_MAPPING[kind]()
    sizes = {"hidden_size": 64, "intermediate_size": 32, "moe_intermediate_size": 32}
    counts = dict.fromkeys(("num_experts", "num_local_experts", "n_routed_experts"), 2)
    for key, value in (sizes | counts | {"dense_intermediate_size": 32} | settings).items():
        setattr(config, key, value)
    model = transformers.LlamaModel(transformers.LlamaConfig(**SMALL | {"num_hidden_layers": 0}))
    model.part = getattr(code, name)(config, **arguments)
    for seed, w in enumerate(model.part.parameters()):
        w.data = (randn(*w.shape, seed=seed) / 4).bfloat16().float()
    return model.eval()


@pytest.fixture
def activations(monkeypatch):
    """Those of the dense products that are launched."""
    found, real = [], _linear.run

    def run(x, w, **options):
        found.append(options["activation"])
        return real(x, w, **options)

    monkeypatch.setattr(_linear, "run", run)
    return found


@pytest.mark.parametrize(
    ("kind", "name", "settings", "arguments", "expected"),
    [
        ("gemma", "GemmaMLP", {}, {}, TANH),
        ("llama", "LlamaMLP", {"hidden_act": "gelu", "mlp_bias": True}, {}, GEGLU),
        ("llama", "LlamaMLP", {"hidden_act": "quick_gelu"}, {}, None),
        ("llama", "LlamaMLP", {"hidden_act": "relu"}, {}, None),
        ("deepseek_v4", "DeepseekV4MLP", LIMIT, {}, CLAMPED),
        ("glm5_next_text", "Glm5NextTextMLP", LIMIT, {}, CLAMPED),
        ("bailing_hybrid", "BailingHybridMLP", {"swiglu_limits_shared": [1.5]}, FIRST, CAPPED),
        ("minimax_m3_vl_text", "MiniMaxM3VLDenseMLP", LIMIT, {}, tw.SwiGLU(**OFFSET)),
        ("phi3", "Phi3MLP", {}, {}, tw.SwiGLU()),
        ("nemotron", "NemotronMLP", {}, {}, "relu2"),
        ("phi", "PhiMLP", {"hidden_act": "relu"}, {}, "relu"),
        ("phi", "PhiMLP", {}, {}, "gelu_tanh"),
        ("phi", "PhiMLP", {"hidden_act": "relu6"}, {}, None),
        ("falcon_h1", "FalconH1MLP", {"mlp_multipliers": [1.0, 2.0]}, {}, None),
        ("seed_oss", "SeedOssMLP", {}, {}, None),  # it has dropout
        ("bitnet", "BitNetMLP", {}, {}, None),  # it has a norm
    ],
)
@torch.no_grad()
def test_an_mlp(activations, device, kind, name, settings, arguments, expected):
    plain, x = holding(kind, name, settings, **arguments), randn(5, 64).float()
    ours = tw.transformers.quantize(copy.deepcopy(plain).to(device), "bf16").part
    for twin in (ours, pickle.loads(pickle.dumps(ours))):
        activations.clear()
        assert_near(twin(x.to(device)).cpu(), plain.part(x), 2**-4)
        assert activations == [expected, None]


@pytest.mark.parametrize(
    ("kind", "name", "settings", "arguments", "expected"),
    [
        ("gemma4_text", "Gemma4TextExperts", {}, {}, TANH),
        ("mixtral", "MixtralExperts", {"hidden_act": "gelu"}, {}, GEGLU),
        ("mixtral", "MixtralExperts", {"hidden_act": "mish"}, {}, None),
        ("nemotron_h", "NemotronHExperts", {}, {}, "relu2"),
        ("nemotron_h", "NemotronHExperts", {"mlp_hidden_act": "relu"}, {}, "relu"),
        ("deepseek_v4", "DeepseekV4Experts", LIMIT, {}, CLAMPED),
        ("bailing_hybrid", "BailingHybridExperts", {"swiglu_limits": [1.5]}, FIRST, CAPPED),
        (
            "minimax_m3_vl_text",
            "MiniMaxM3VLExperts",
            LIMIT,
            {},
            tw.SwiGLU(interleaved=True, **OFFSET),
        ),
    ],
)
@torch.no_grad()
def test_experts(device, kind, name, settings, arguments, expected):
    plain = holding(kind, name, settings, **arguments)
    ours = tw.transformers.quantize(copy.deepcopy(plain).to(device), "bf16").part
    call = randn(5, 64).float(), torch.tensor([[0, 1]] * 5), randn(5, 2, seed=1).float()
    assert ours.activation == expected
    assert_near(ours(*(t.to(device) for t in call)).cpu(), plain.part(*call), 2**-4)


CHANGES = {
    "hook": lambda mlp: mlp.up_proj.register_forward_hook(lambda _, args, y: -y),
    "activation's hook": lambda mlp: mlp.act_fn.register_forward_hook(lambda _, args, y: y + 1),
    "activation": lambda mlp: setattr(mlp, "act_fn", torch.nn.Tanh()),
    "wrapper": lambda mlp: setattr(
        mlp, "up_proj", torch.nn.Sequential(torch.nn.ReLU(), mlp.up_proj)
    ),
}


@pytest.mark.parametrize("change", CHANGES)
def test_an_mlp_without_a_gate_follows_changes_and_has_gradients(change):
    plain = holding("nemotron", "NemotronMLP", {})
    ours, x = tw.transformers.quantize(copy.deepcopy(plain), "bf16"), randn(5, 64).float()
    for _ in range(2):
        results = [model.part(x.requires_grad_()) for model in (ours, plain)]
        assert_near(*results, 2**-4)
        assert_near(*(torch.autograd.grad(y.sum(), x)[0] for y in results), 2**-4)
        for model in (ours, plain):
            CHANGES[change](model.part)
