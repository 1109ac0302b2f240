"""A fused model behaves as the plain one does, under hooks, adapters and any order of calls."""

import copy
import itertools
import pickle
import threading
from pathlib import Path

import accelerate.hooks
import pytest
import torch
from models.support import assert_near
from models.tiny import IDS, assert_same_logits, dequantized, tiny

import tilewright as tw
from gemm.oracle import randn
from tilewright import _linear
from tilewright._core import gemm

PROJECTIONS = ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"]
MODES = [torch.enable_grad, torch.no_grad, torch.inference_mode]
STORED = Path(__file__).parent / "stored"


@pytest.fixture
def products(monkeypatch):
    """The width of each product that is launched."""
    widths, real = [], gemm.linear

    def linear(x, w, *rest):
        if not (needed := real(x, w, *rest)):
            widths.append(w.rows)
        return needed

    monkeypatch.setattr(gemm, "linear", linear)
    return widths


def pair(kind="qwen2", format="nvfp4", device="cpu", **changes):
    plain = tiny(kind, **changes)
    reference = dequantized(plain, format)
    return tw.transformers.quantize(plain.to(device), format), reference


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("kind", "format"), [("qwen2", "nvfp4"), ("gemma", "fp8"), ("llama", "fp8_block")]
)
def test_a_layer_has_four_products(products, kind, format, mode):
    model, reference = pair(kind, format, head_dim=64, intermediate_size=128)
    assert_same_logits(model, reference)
    for twin in (model, copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        products.clear()
        with mode():
            twin(IDS)
        assert products == [512, 64, 256, 64] * 2


@pytest.fixture
def extras(monkeypatch):
    """For each product that is launched, "n" if it has a norm, "r" a residual, and else "-"."""
    found, real = [], _linear.run

    def run(x, w, **options):
        found.append("n" if options["norm"] else "-" if options["residual"] is None else "r")
        return real(x, w, **options)

    monkeypatch.setattr(_linear, "run", run)
    return found


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        *((kind, "nrnr") for kind in ("llama", "qwen2", "qwen3", "mistral")),
        ("mixtral", "nr"),
        ("gemma", "-r--"),  # its norms add 1 to their weights
        ("gemma2", "----"),  # it has norms before its additions
        ("granite", "----"),  # it scales what it adds
    ],
)
def test_norms_and_residuals_join_the_products(extras, device, kind, expected, mode):
    plain = tiny(kind)
    for name, weight in plain.named_parameters():
        if "layernorm" in name:
            weight.data.uniform_(0.5, 1.5)
    reference = dequantized(plain, "nvfp4")
    model = tw.transformers.quantize(plain.to(device), "nvfp4")
    with mode():
        model(IDS.to(device))
    assert "".join(extras) == expected * 2
    assert_same_logits(model, reference)


@pytest.mark.parametrize(
    "name", ["input_layernorm", "self_attn", "post_attention_layernorm", "mlp"]
)
def test_a_hook_gets_a_module_s_own_result(name):
    def halve(module, inputs, result):
        return (result[0] / 2, *result[1:]) if isinstance(result, tuple) else result / 2

    model, reference = pair()
    for each in (model, reference):
        each.model.layers[1].get_submodule(name).register_forward_hook(halve)
    assert_same_logits(model, reference)


@pytest.mark.parametrize("mode", MODES[1:])
def test_a_compiled_layer_has_four_products_and_no_silu(mode):
    def backend(graph, _):
        graphs.append([str(node.target) for node in graph.graph.nodes])
        return graph

    (model, _), graphs = pair(), []
    model.set_attn_implementation("eager")  # SDPA's kernel may change under a compiler
    torch.compiler.reset()
    with mode():
        fast = torch.compile(model, fullgraph=True, backend=backend)
        for ids in (IDS, IDS - 1):
            assert torch.equal(*(m(ids, use_cache=False).logits for m in (fast, model)))
    assert {sum("tilewright" in target for target in graph) for graph in graphs} == {4 * 2}
    assert not any("silu" in target for graph in graphs for target in graph)


@pytest.mark.gpu
@torch.no_grad()
def test_a_cuda_graph_has_four_products_and_follows_x(products):
    def step():
        return layer(x, position_embeddings=rotation)

    model, _ = pair(device="cuda")
    layer, x = model.model.layers[0], randn(1, 5, 64, device="cuda").bfloat16()
    rotation = model.model.rotary_emb(x, torch.arange(5, device="cuda")[None])
    step()
    products.clear()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = step()
    assert len(products) == 4
    x.neg_()
    graph.replay()
    assert_near(y, step())


def test_accelerate_s_device_hooks_keep_the_four_products(products):
    model = tiny("qwen2")
    reference = dequantized(model, "nvfp4")
    accelerate.hooks.attach_execution_device_hook(model, "cpu")
    assert_same_logits(tw.transformers.quantize(model, "nvfp4"), reference)
    assert len(products) == 4 * 2
    assert hasattr(model.model.layers[0].mlp.down_proj, "_hf_hook")


def record(model, names):
    def note(module, args, y):
        seen.append((name_of[module], y[0] if isinstance(y, tuple) else y))

    seen, name_of = [], {model.get_submodule(name): name for name in names}
    return seen, [module.register_forward_hook(note) for module in name_of]


@pytest.mark.parametrize("kind", ["qwen2", "gemma", "gpt2"])
@pytest.mark.parametrize("is_early", [True, False])
@torch.no_grad()
def test_a_hook_on_any_one_module_sees_its_values(device, kind, is_early):
    reference = dequantized(tiny(kind), "nvfp4")
    for name in [name for name, _ in reference.named_modules() if ".0." in name]:
        model = tiny(kind).to(device)
        if not is_early:
            tw.transformers.quantize(model, "nvfp4")
        (seen, handles), (expected, _) = record(model, [name]), record(reference, [name])
        if is_early:
            tw.transformers.quantize(model, "nvfp4")
        model(IDS.to(device)), reference(IDS)
        assert len(seen) == len(expected), name
        for (_, ours), (_, theirs) in zip(seen, expected, strict=True):
            assert_near(ours.cpu(), theirs, 5)
        handles[0].remove()
        model(IDS.to(device))
        assert len(seen) == len(expected)


@pytest.mark.parametrize("name", ["experts", "experts.act_fn"])
@torch.no_grad()
def test_hooks_on_experts(device, name):
    model = tiny("qwen3_moe")
    reference, calls = dequantized(model, "nvfp4"), []
    for m in (model, reference):
        module = m.get_submodule(f"model.layers.0.mlp.{name}")
        module.register_forward_hook(lambda _, args, y: calls.append(1) or -3 * y)
    tw.transformers.quantize(model.to(device), "nvfp4")
    assert not calls
    assert_same_logits(model, reference, 8)


CHANGES = {
    "x in place": lambda m: m.register_forward_pre_hook(lambda _, args: args[0].mul_(2)),
    "x's data": lambda m: m.register_forward_pre_hook(lambda _, a: (a[0].data.mul_(2), None)[1]),
    "x afterwards": lambda m: m.register_forward_hook(lambda _, a, y: (a[0].neg_(), y)[1]),
    "y in place": lambda m: m.register_forward_hook(lambda _, a, y: y.view(-1).neg_().view_as(y)),
    "forward": lambda m: setattr(m, "forward", lambda x, f=m.forward: f(x.neg_())),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("mode", MODES[1:])
def test_hooks_that_change_values(change, mode):
    for name in ("self_attn.q_proj", "self_attn.k_proj", "mlp.gate_proj", "mlp.up_proj"):
        model, reference = pair()
        for m in (model, reference):
            CHANGES[change](m.get_submodule(f"model.layers.0.{name}"))
        with mode():
            assert_same_logits(model, reference, 8)


def test_global_and_backward_hooks():
    (model, reference), seen, gradients = pair(), [], []
    with torch.nn.modules.module.register_module_forward_hook(lambda m, *_: seen.append(m)):
        model(IDS)
    assert {*model.model.layers[0].mlp.children()} <= {*seen}
    for m in (model, reference):
        up = m.model.layers[1].mlp.up_proj
        up.register_full_backward_hook(lambda _, by_x, by_y: gradients.append(by_x[0]))
        m(IDS, labels=IDS).loss.backward()
    assert_near(*gradients, 12)


@pytest.mark.parametrize("name", ["self_attn.k_proj", "mlp.gate_proj", "mlp.act_fn"])
@torch.inference_mode()
def test_a_module_that_is_wrapped_afterwards(name):
    model, reference = pair()
    for m in (model, reference):
        inner = m.get_submodule(f"model.layers.0.{name}")
        m.set_submodule(f"model.layers.0.{name}", torch.nn.Sequential(torch.nn.ReLU(True), inner))
    assert_same_logits(model, reference, 8)


@pytest.mark.parametrize("mode", MODES)
def test_parts_called_alone_and_in_any_order(device, mode):
    model, reference = pair(device=device)
    model(IDS.to(device))
    for group in (["self_attn." + n for n in PROJECTIONS[:3]], ["mlp.gate_proj", "mlp.up_proj"]):
        for order in itertools.permutations(group):
            with mode():
                x = randn(3, 64, device=device).bfloat16()
                for name in (*order, order[0]):
                    x.data.neg_()
                    y = model.model.layers[0].get_submodule(name)(x)
                    expected = reference.model.layers[0].get_submodule(name)(x.cpu().float())
                    assert_near(y.cpu(), expected)


class Unusual(torch.nn.Module):
    """Asks for its projections twice and out of order, and changes x and a result on the way."""

    def __init__(self, attention):
        super().__init__()
        self.q_proj, self.k_proj, self.v_proj = (getattr(attention, n) for n in PROJECTIONS[:3])

    def forward(self, x):
        x = x.clone()
        v, again = self.v_proj(x).neg_(), self.v_proj(x)
        q = self.q_proj(x)
        x.neg_()
        return torch.cat([v, again, q, self.k_proj(x), self.q_proj(2 * x)], -1)


@pytest.mark.parametrize("mode", MODES[1:])
@pytest.mark.parametrize("is_compiled", [False, True])
def test_a_parent_with_code_of_its_own(mode, is_compiled):
    model = tiny("qwen2")
    model.model.layers[0].self_attn = Unusual(model.model.layers[0].self_attn)
    reference = dequantized(model, "nvfp4").model.layers[0].self_attn
    ours = tw.transformers.quantize(model, "nvfp4").model.layers[0].self_attn
    assert hasattr(ours, "qkv_proj") and isinstance(ours, Unusual)
    if is_compiled:
        ours = torch.compile(ours, fullgraph=True, backend="aot_eager")
    with mode():
        x = randn(3, 64).bfloat16()
        assert_near(ours(x), reference(x.float()))


@torch.inference_mode()
def test_nothing_is_kept_after_an_error_or_shared_between_threads():
    def alone():
        attention.q_proj(x)
        results.append(attention.k_proj(x.neg_()))
        expected.append(reference.model.layers[0].self_attn.k_proj(x.float()))

    def interrupt(*_):
        thread = threading.Thread(target=torch.inference_mode()(alone))
        thread.start()
        thread.join()
        raise KeyboardInterrupt

    (model, reference), x, results, expected = pair(), randn(3, 64).bfloat16(), [], []
    attention = model.model.layers[0].self_attn
    attention.o_proj.register_forward_hook(interrupt)
    with pytest.raises(KeyboardInterrupt):
        model(IDS)
    alone()
    assert len(results) == 2
    assert_near(torch.stack(results), torch.stack(expected))


@pytest.mark.parametrize("target", PROJECTIONS)
def test_an_adapter_of_the_plain_model_on_any_projection(device, target, products, tmp_path):
    peft = pytest.importorskip("peft")
    model, reference = pair(device=device)
    config = peft.LoraConfig(target_modules=[target], init_lora_weights=False, lora_alpha=16)
    reference = peft.get_peft_model(reference, config)
    reference.save_pretrained(tmp_path)
    model = peft.PeftModel.from_pretrained(model, tmp_path, is_trainable=True)
    assert_same_logits(model, reference, 8)
    assert len(products) == 4 * 2
    gradients = []
    for m in (model, reference):
        m(IDS.to(m.device), labels=IDS.to(m.device)).loss.backward()
        gradients.append({n: p.grad.cpu() for n, p in m.named_parameters() if p.requires_grad})
    assert gradients[0].keys() == gradients[1].keys()
    assert_near(*(torch.cat([g.flatten() for g in found.values()]) for found in gradients), 16)


@pytest.mark.parametrize(
    ("kind", "targets"),
    [
        ("qwen3_moe", {"target_modules": PROJECTIONS}),
        ("gpt_oss", {"target_modules": [], "target_parameters": ["gate_up_proj", "down_proj"]}),
    ],
)
def test_an_adapter_on_experts(device, kind, targets, tmp_path):
    peft = pytest.importorskip("peft")
    reference = dequantized(tiny(kind), "nvfp4")
    model = tw.transformers.quantize(tiny(kind).float(), "nvfp4")
    keys, size = set(model.state_dict()), model.get_memory_footprint()
    reference = peft.get_peft_model(reference, peft.LoraConfig(**targets, init_lora_weights=False))
    reference.save_pretrained(tmp_path)
    model = peft.PeftModel.from_pretrained(model, tmp_path, is_trainable=True)
    model, gradients = copy.deepcopy(model).to(device), []
    assert_same_logits(model, reference, 2**-2)
    for m in (model, reference):
        m(IDS.to(m.device), labels=IDS.to(m.device)).loss.backward()
        gradients.append({n: p.grad.cpu() for n, p in m.named_parameters() if p.requires_grad})
    assert gradients[0].keys() == gradients[1].keys() and "experts" in str(gradients[0].keys())
    for name, expected in gradients[1].items():
        assert_near(gradients[0][name], expected)
    bare = copy.deepcopy(model).unload().cpu()
    assert (set(bare.state_dict()), bare.get_memory_footprint()) == (keys, size)
    if kind == "gpt_oss":
        with pytest.raises(TypeError, match="frozen"):
            model.merge_and_unload(safe_merge=True)(IDS.to(device))


@pytest.mark.parametrize("recomputes", [False, True])
def test_peft_trains_and_saves_adapters(recomputes, tmp_path):
    peft = pytest.importorskip("peft")
    model = pair()[0].train()
    if recomputes:
        model.gradient_checkpointing_enable()
    config = peft.LoraConfig(target_modules="all-linear", bias="lora_only")
    model = peft.get_peft_model(model, config)
    trained = [p for p in model.parameters() if p.requires_grad]
    assert len(trained) == 2 * (2 * 7 + 3)
    optimizer, losses = torch.optim.Adam(trained, lr=0.01), []
    for _ in range(10):
        optimizer.zero_grad()
        losses.append(model(IDS, labels=IDS).loss)
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < losses[0] / 2 and all(p.grad is not None for p in trained)
    model.save_pretrained(tmp_path)
    fresh = peft.PeftModel.from_pretrained(pair()[0], tmp_path)
    assert torch.equal(fresh(IDS).logits, model(IDS).logits)


@pytest.mark.parametrize("target", ["k_proj", "down_proj"])
@pytest.mark.parametrize("safe_merge", [False, True])
def test_merging_an_adapter_is_refused(target, safe_merge):
    peft = pytest.importorskip("peft")
    config = peft.LoraConfig(target_modules=[target], init_lora_weights=False)
    model = peft.get_peft_model(pair()[0], config)
    expected = model(IDS).logits
    with pytest.raises((TypeError, AttributeError), match="frozen"):
        model.merge_and_unload(safe_merge=safe_merge)
    assert torch.equal(model(IDS).logits, expected)


def test_the_first_release_s_states_and_pickles():
    """Each sample has a layer's children, pickled and as a state, and what they gave for x."""
    for kind, sample in torch.load(STORED / "fused_layers.pt", weights_only=False).items():
        model = tiny(kind, num_hidden_layers=1, **sample["config"])
        layer = tw.transformers.quantize(model, "nvfp4").model.layers[0]
        for name, old in sample["modules"].items():
            layer.get_submodule(name).load_state_dict(sample["states"][name])
            for part, (arguments, y) in sample["calls"][name].items():
                for module in (old, layer.get_submodule(name)):
                    assert_near(module.get_submodule(part)(*arguments), y)


WRITES = {
    "data": lambda w: w.data.mul_(2),
    "new data": lambda w: setattr(w, "data", torch.zeros(w.shape)),
    "row": lambda w: w[0].zero_(),
    "row of data": lambda w: torch.nn.init.zeros_(w.data[0]),
    "column": lambda w: w.T.__setitem__(0, 0),
    "view of a view": lambda w: w.view(-1).chunk(2)[1].__imul__(2),
    "out": lambda w: torch.neg(w[0], out=w[1]),
}


@pytest.mark.parametrize("name", ["up_proj", "down_proj"])
def test_a_weight_reads_as_its_values_and_no_write_is_lost(name):
    w, expected = (m.model.layers[0].mlp.get_submodule(name).weight for m in pair())
    for mode in MODES:
        with mode():
            for write in WRITES.values():
                with pytest.raises((TypeError, AttributeError, RuntimeError), match="frozen"):
                    write(w)
            assert torch.equal(w.data.float(), expected.bfloat16().float())
            for own in (w.float(), w.T.clone(), w[[0, 1]], w.T @ w):
                assert type(own.zero_()) is torch.Tensor


def test_an_adapter_that_came_first_stays_trainable():
    peft = pytest.importorskip("peft")
    model = tiny("llama")
    model.add_adapter(
        peft.LoraConfig(r=32, target_modules=["q_proj"], modules_to_save=["down_proj"])
    )
    before = [name for name, p in model.named_parameters() if p.requires_grad]
    tw.transformers.quantize(model, "nvfp4")(IDS).logits.sum().backward()
    assert [name for name, p in model.named_parameters() if p.grad is not None] == before
    assert model.model.layers[0].self_attn.q_proj.base_layer.weight.format == "nvfp4"
