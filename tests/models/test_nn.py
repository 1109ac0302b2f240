"""tilewright.nn."""

import copy
import pickle

import pytest
import safetensors.torch
import torch
from models import support
from models.support import assert_near, values, weights

import tilewright as tw
from gemm import oracle
from gemm.oracle import randn, random_weights


def mixture(device="cpu", seed=0):
    """A layer, its arguments and its exact result."""
    first = weights(4, 64, 32, device=device, seed=seed)
    second = weights(4, 32, 32, format="mxfp4", device=device, seed=seed + 1)
    bias, x = randn(4, 32, device=device, seed=seed), randn(9, 32, device=device)
    ids, shares = support.routing(9, experts=4, device=device)
    exact = support.moe(x.double(), values(first), values(second), ids, shares, second_bias=bias)
    return tw.nn.MoE(first, list(second), down_bias=bias), (x, ids, shares), exact


@oracle.all_formats
def test_state_is_canonical_and_survives_a_file(device, format, tmp_path):
    q, bias = random_weights(format, 40, 64, device), randn(40, device=device)
    state = tw.nn.Linear(q, bias).state_dict()
    parts = [state.pop(f"weight_{name}") for name in (f"{format}_codes", "scales", "global_scale")]
    zero_points = state.pop("weight_zero_points") if format in oracle.INT4 else None
    oracle.assert_same_bits(tw.Quantized(format, *parts, zero_points=zero_points), q)
    assert list(state) == ["bias"]

    safetensors.torch.save_file(tw.nn.Linear(q, bias).state_dict(), tmp_path / "layer")
    other = tw.nn.Linear(weights(40, 64, format=format, device=device), torch.zeros_like(bias))
    other.load_state_dict(safetensors.torch.load_file(tmp_path / "layer"))
    x = randn(5, 64, device=device)
    oracle.assert_product(other(x), x, oracle.multiplied(q, x.dtype), bias)


def test_calibration_is_saved_and_never_shared():
    q, x = weights(32, 64), randn(5, 64)
    q.input_scale = torch.tensor(0.001)
    saved = tw.nn.Linear(q, activations="nvfp4")
    q.input_scale = torch.tensor(0.5)
    loaded, state = tw.nn.Linear(q, activations="nvfp4"), saved.state_dict()
    assert not torch.equal(loaded(x), saved(x))
    loaded.load_state_dict(state)
    state["weight_input_scale"].fill_(7)
    assert torch.equal(loaded(x), saved(x))
    assert all(m.state_dict()["weight_input_scale"] == 0.001 for m in (saved, loaded))


def calibrated(*scales, device="cpu"):
    """Weights of ones. A scale of 1 / 2688 suits an x of at most 1."""
    parts = [tw.quantize(torch.ones(32, 64, device=device), "nvfp4") for _ in scales]
    for q, scale in zip(parts, scales, strict=True):
        q.input_scale = scale
    return parts


@pytest.mark.parametrize("other", [None, 0.0, 100 / 2688])
def test_no_part_is_clipped_by_anothers_input_scale(device, other):
    parts, nvfp4 = calibrated(1 / 2688, other, device=device), {"activations": "nvfp4"}
    x = torch.full((1, 64), 100, dtype=torch.bfloat16, device=device)
    offsets = torch.tensor([0, 0, 1], dtype=torch.int32, device=device)
    module = tw.nn.MoE(parts, weights(2, 8, 16, device=device), **nvfp4)
    for y in [
        tw.grouped_linear(x, tw.pack(parts, **nvfp4), offsets),
        tw.grouped_linear(x, module.gate_up, offsets),
        tw.grouped_linear(x, pickle.loads(pickle.dumps(module)).gate_up, offsets),
        tw.linear(x, tw.pack(tw.concat(parts), **nvfp4))[:, 32:],
    ]:
        assert y.unique().tolist() == [6400]


def test_a_reload_cannot_drop_an_experts_input_scale():
    p = tw.pack(calibrated(0.5, 0.25), activations="nvfp4")
    with pytest.raises(ValueError, match="both or neither"):
        tw.pack(calibrated(0.5, None), out=p)
    assert [q.input_scale for q in p.unpack()] == [0.5, 0.25]


def test_a_layer_made_in_inference_mode_reloads_outside_it():
    with torch.inference_mode():
        layer = tw.nn.Linear(*calibrated(1 / 2688), activations="nvfp4")
    layer.load_state_dict(tw.nn.Linear(*calibrated(100 / 2688)).state_dict())
    assert layer(torch.full((1, 64), 100.0)).unique().tolist() == pytest.approx([6400])


def test_fast_accumulation_reaches_the_kernel(device):
    q, x = weights(2, 64, 64, format="fp8_row", device=device), randn(5, 64, device=device)
    routing, fast = support.routing(5, experts=2, device=device), {"fast_accumulation": True}
    layer = tw.nn.Linear(q[0], activations="fp8", **fast)
    assert torch.equal(layer(x), tw.linear(x, layer.weight, **fast))
    with pytest.raises(ValueError, match="fast_accumulation"):
        tw.nn.Linear(q[0], **fast)(x)
    with pytest.raises(ValueError, match="fast_accumulation"):
        tw.nn.MoE(q, q, activation="gelu", **fast)(x, *routing)


@pytest.mark.parametrize(
    ("state", "words"),
    [
        (lambda: tw.nn.Linear(weights(32, 64, format="mxfp6_e3m2")).state_dict(), "mxfp6_e2m3"),
        (lambda: tw.nn.Linear(weights(16, 64, format="mxfp6_e2m3")).state_dict(), "16, 64.*32, 64"),
        (lambda: torch.nn.Linear(64, 32, bias=False).state_dict(), "Missing.*weight_scales"),
    ],
)
def test_another_layers_state_is_refused(state, words):
    q = weights(32, 64, format="mxfp6_e2m3", seed=1)
    layer = tw.nn.Linear(q)
    with pytest.raises(RuntimeError, match=words):
        layer.load_state_dict(state())
    oracle.assert_same_bits(layer.weight.unpack(), q)


@pytest.mark.parametrize("format", ["nvfp4", "mxfp4", "fp8_block", "bf16"])
def test_casts_change_only_the_bias(device, format):
    q = random_weights(format, 40, 64, "cpu")
    model = torch.nn.Sequential(tw.nn.Linear(q, torch.ones(40)))
    model.half().float().to(device, torch.bfloat16).type(torch.float16)
    assert (model[0].weight.device.type, model[0].bias.dtype) == (device, torch.float16)
    x = randn(5, 64, device=device, dtype=torch.float16)
    oracle.assert_product(model(x), x, oracle.values(q).to(device), model[0].bias)
    oracle.assert_same_bits(model.cpu()[0].weight.unpack(), q)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_copies_stand_alone(device, clone):
    layer, arguments, exact = mixture(device)
    other, other_exact = mixture(device, seed=5)[::2]
    twin = clone(layer)
    layer.load_state_dict(other.state_dict())
    assert_near(twin(*arguments), exact, 3)
    assert_near(layer(*arguments), other_exact, 3)


@pytest.mark.gpu
def test_reload_under_a_captured_graph():
    (layer, arguments, _), graph = mixture("cuda"), torch.cuda.CUDAGraph()
    last = tw.nn.Linear(weights(48, 32, device="cuda"))
    with torch.cuda.graph(graph):
        y = last(layer(*arguments))
    for seed in (3, 6):
        (other, _, exact), q = mixture("cuda", seed), weights(48, 32, seed=seed)
        layer.load_state_dict(other.cpu().state_dict())
        last.load_state_dict(tw.nn.Linear(q).state_dict())
        graph.replay()
        assert_near(y, exact @ values(q).cuda().T, 4)


@pytest.mark.gpu
def test_a_compiled_layer_reloads_weights_of_any_spread():
    narrow, wide = (random_weights("mxfp4", 64, 64, "cuda") for _ in range(2))
    wide.scales[9, 0] = 30
    layer, state = tw.nn.Linear(narrow), tw.nn.Linear(wide).state_dict()
    x, fast = torch.eye(64, device="cuda").bfloat16(), torch.compile(layer, backend="aot_eager")
    oracle.assert_product(fast(x), x, oracle.values(narrow))
    layer.load_state_dict(state)
    oracle.assert_product(fast(x), x, oracle.values(wide))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: tw.nn.Linear(randn(8, 32)), "weight is a Tensor.*Quantized"),
        (lambda: tw.nn.Linear(weights(2, 8, 32)), "one matrix.*MoE"),
        (lambda: tw.nn.Linear(weights(8, 32), randn(9)), r"bias.*\[9\].*\[8\]"),
        (lambda: tw.nn.Linear(weights(8, 32), activation="mish"), "activation.*mish.*gelu"),
        (lambda: tw.nn.Linear(weights(8, 32), activation="fp8"), "`activations` that quantizes"),
        (lambda: tw.nn.Linear(weights(8, 32), activation=tw.SwiGLU(limit=None)), "limit=None"),
        (lambda: tw.nn.MoE(weights(8, 32), weights(2, 8, 32)), "gate_up.*stack"),
        (lambda: tw.nn.MoE(weights(2, 32, 32), weights(2, 8, 32)), r"down.*\[2, any, 16\]"),
    ],
)
def test_bad_arguments(call, words):
    with pytest.raises((TypeError, ValueError), match=words):
        call()
