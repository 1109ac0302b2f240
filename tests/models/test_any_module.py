"""`tw.nn.quantize`, against the same module with dequantized weights."""

import copy
import pickle

import pytest
import safetensors.torch
import torch
import torch.nn.utils.prune
from models.support import assert_near, values
from torch import nn

import tilewright as tw
from gemm.oracle import as_model_weight, randn


def packed(module):
    return [name for name, layer in module.named_modules() if isinstance(layer, tw.nn.Linear)]


@torch.no_grad()
def dequantized(module, names, format="nvfp4"):
    twin = copy.deepcopy(module).float()
    for name in names:
        w = twin.get_submodule(name).weight
        w.copy_(values(as_model_weight(w, format)))
    return twin


def mlp(seed=0):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(128, 256), nn.GELU(), nn.Linear(256, 48, bias=False))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
@pytest.mark.parametrize("format", ["nvfp4", "mxfp4", "fp8_block"])
def test_layers_change_in_place(device, format, dtype):
    module, seen = mlp().to(device, dtype), []
    reference, first = dequantized(module, ["0", "2"], format), module[0]
    first.register_forward_hook(lambda *_: seen.append(1))
    assert tw.nn.quantize(module, format) is module
    assert module[0] is first and packed(module) == ["0", "2"]
    assert (first.weight.dtype, first.weight.size(1), first.weight.ndim) == (dtype, 128, 2)
    x = randn(5, 128, device=device).abs().to(dtype)
    assert_near(y := module(x), reference(x.float()), 3)
    assert y.dtype == dtype and seen == [1]


def test_a_lone_layer_and_its_options():
    plain = mlp()[0]
    options = {"activations": "fp8", "fast_accumulation": True, "batch_invariant": True}
    expected = tw.nn.Linear(tw.quantize(plain.weight, "fp8_row"), plain.bias, **options)
    tw.nn.quantize(plain, "fp8_row", **options)
    assert plain.fast_accumulation and plain.batch_invariant
    assert torch.equal(plain(x := randn(3, 128)), expected(x))


def test_a_second_call_takes_what_the_first_skipped():
    module = tw.nn.quantize(tw.nn.quantize(mlp(), "nvfp4", skip=["2"]), "mxfp8")
    assert [module[index].weight.format for index in (0, 2)] == ["nvfp4", "mxfp8"]


def test_it_saves_copies_and_compiles():
    module, other = (tw.nn.quantize(mlp(seed), "nvfp4") for seed in (0, 1))
    other.load_state_dict(safetensors.torch.load(safetensors.torch.save(module.state_dict())))
    fast = torch.compile(module, fullgraph=True, backend="aot_eager")
    x = randn(3, 128).float()
    for twin in (other, copy.deepcopy(module), pickle.loads(pickle.dumps(module)), fast):
        assert torch.equal(twin(x), module(x))


class Doubling(nn.Linear):
    def forward(self, x):
        return 2 * super().forward(x)


def test_layers_that_cannot_be_packed_stay_right_and_are_named():
    torch.manual_seed(0)
    layers = {name: nn.Linear(32, 32) for name in ("twice", "tied", "twin", "pruned", "normed")}
    layers |= {"again": layers["twice"], "own": Doubling(32, 32), "narrow": nn.Linear(32, 8)}
    layers |= {"odd": nn.Linear(8, 32), "wide": nn.Linear(32, 32, dtype=torch.float64)}
    layers["twin"].weight = layers["tied"].weight
    nn.utils.parametrizations.weight_norm(layers["normed"])
    with torch.no_grad():
        nn.utils.prune.l1_unstructured(layers["pruned"], "weight", 0.5)
    module = nn.ModuleDict(layers)
    reference = dequantized(module, ["twice", "narrow"])
    with pytest.warns(UserWarning, match="plain weights: normed; odd; own; pruned; wide$"):
        tw.nn.quantize(module, "nvfp4")
    assert packed(module) == ["twice", "narrow"] and module.twin.weight is module.tied.weight
    for name, layer in module.items():
        x = randn(3, layer.in_features).float()
        assert_near(layer(x.to(layer.weight.dtype)), reference[name](x), 2**-6)


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_torchs_own_transformer(mode):
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(32, 2, 64, batch_first=True)
    module, x = nn.TransformerEncoder(layer, 1).eval(), randn(2, 5, 32).float()
    padding = torch.tensor([[False] * 5, [False] * 3 + [True] * 2])
    reference = dequantized(module, ["layers.0.linear1", "layers.0.linear2"])
    expected = reference(x, src_key_padding_mask=padding)
    with pytest.warns(UserWarning, match="plain weights: layers.0.self_attn.out_proj$"):
        tw.nn.quantize(module, "nvfp4")
    with mode():
        assert_near(module(x, src_key_padding_mask=padding), expected, 2**-6)


class Reader(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(32, 16)

    def forward(self, x):
        return self.fc(x) @ self.fc.weight + self.fc.weight.T[:, 0]


@pytest.mark.parametrize("is_compiled", [False, True])
def test_a_module_that_reads_a_weight_itself(is_compiled):
    module, x = Reader(), randn(3, 32).float()
    expected = dequantized(module, ["fc"])(x)
    tw.nn.quantize(module, "nvfp4")
    y = (torch.compile(module, backend="aot_eager") if is_compiled else module)(x)
    assert_near(y, expected, 2**-6)


def test_a_refusal_changes_nothing():
    broken = mlp()
    broken[2].weight.data[3, 4] = torch.inf
    for module, options, words in [
        (broken, {}, "2.weight must be finite"),
        (mlp().to("meta"), {}, "0.weight must be finite, and on the CPU"),
        (mlp().append(nn.LazyLinear(4)), {}, "3: it is lazy"),
        (mlp(), {"skip": ["fc"]}, "no module of the model has that name"),
        (mlp(), {"activations": "nvfp5"}, "nvfp5"),
        (nn.Conv2d(32, 32, 1), {}, "no layer that can be quantized"),
    ]:
        with pytest.raises(ValueError, match=words):
            tw.nn.quantize(module, "fp8_row", **options)
        assert packed(module) == []
    with pytest.raises(TypeError, match=r"must be a torch\.nn\.Module"):
        tw.nn.quantize(torch.ones(32, 32), "nvfp4")


@pytest.mark.slow
def test_flux_runs_takes_a_lora_and_reloads(device, tmp_path):
    diffusers, peft = pytest.importorskip("diffusers"), pytest.importorskip("peft")

    def flux(seed):
        torch.manual_seed(seed)
        model = diffusers.FluxTransformer2DModel(
            in_channels=16,
            num_layers=1,
            num_single_layers=1,
            attention_head_dim=16,
            num_attention_heads=2,
            joint_attention_dim=32,
            pooled_projection_dim=32,
            axes_dims_rope=(4, 4, 8),
        )
        return model.to(device).eval()

    def run(model):
        return model(
            hidden_states=randn(2, 12, 16, device=device).float(),
            encoder_hidden_states=randn(2, 5, 32, device=device, seed=1).float(),
            pooled_projections=randn(2, 32, device=device, seed=2).float(),
            timestep=torch.full((2,), 0.5, device=device),
            img_ids=torch.arange(36.0, device=device).view(12, 3),
            txt_ids=torch.zeros(5, 3, device=device),
        ).sample

    model = flux(0)
    names = [name for name, layer in model.named_modules() if isinstance(layer, nn.Linear)]
    reference = dequantized(model, names)
    assert packed(tw.nn.quantize(model, "nvfp4")) == names
    assert_near(before := run(model), run(reference), 2**-4)

    safetensors.torch.save_file(model.state_dict(), tmp_path / "state.safetensors")
    again = tw.nn.quantize(flux(1), "nvfp4")
    again.load_state_dict(safetensors.torch.load_file(tmp_path / "state.safetensors"))
    assert torch.equal(run(again), before)

    targets = ["to_q", "to_v", "to_out.0", "proj_mlp", "net.2"]
    reference.add_adapter(peft.LoraConfig(target_modules=targets, init_lora_weights=False))
    reference.save_lora_adapter(tmp_path)
    model.load_lora_adapter(tmp_path, prefix=None, use_safetensors=True, adapter_name="default")
    assert_near(after := run(model), expected := run(reference), 2**-4)
    assert (after - before).norm() > 0.01 * before.norm()
    ours, theirs = (
        torch.autograd.grad(y.square().sum(), [p for n, p in m.named_parameters() if "lora" in n])
        for m, y in ((model, after), (reference, expected))
    )
    assert_near(*(torch.cat([g.flatten() for g in grads]) for grads in (ours, theirs)), 2**-4)
