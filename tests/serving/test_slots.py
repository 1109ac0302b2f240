"""What an engine's loader may do with stand-ins and hollow weights, with no engine."""

import logging
import weakref

import pytest
import torch
from checkpoints.integers import as_gptq, gptq, random_integers, under
from checkpoints.saved import SAMPLES, save
from models.support import assert_near

import tilewright as tw
from gemm.oracle import as_model_weight, randn
from tilewright._serving.loading import Loading
from tilewright._serving.products import dense
from tilewright._serving.settings import Settings
from tilewright._serving.slot import Slot

MATRICES = [name for name, sample in SAMPLES.items() if sample.expected.dim() == 2]
# Each takes whole blocks of a row.
SHARDS = {
    "whole": lambda w: w,
    "rows": lambda w: w.narrow(0, 128, 32),
    "columns": lambda w: w[:, 128:256].contiguous(),
    "chunk": lambda w: w.T.split([128, 32], 1)[0].T.clone().to(w.dtype),
    "heads": lambda w: w.view(5, 2, 16, -1).transpose(1, 2).reshape(w.shape),
}


def start(device="cpu", **settings):
    log = logging.getLogger("engine")
    how = Settings.parse(settings), torch.device(device), torch.bfloat16, log
    return Loading(*how, batch_invariant=False)


def stand_in(loading, folder, name):
    sample = SAMPLES[name]
    save(folder, sample.tensors, sample.config)
    ((key, tensor),) = loading.stream(sample.tensors.items(), ["model.safetensors"], folder)
    assert key == sample.key
    return tensor


def held(slot):
    return torch.cat([p.unpack().dequantize() for p in slot.packed]).cpu()


def assert_same(found, expected):
    """A global divisor becomes its reciprocal, which may change float32's last bit."""
    torch.testing.assert_close(found, expected, rtol=2**-22, atol=0)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("shard", SHARDS)
@pytest.mark.parametrize("name", MATRICES)
def test_a_shard_keeps_its_codes(tmp_path, name, shard, mode, device):
    loading, expected = start(device), SHARDS[shard](SAMPLES[name].expected)
    slot, w = Slot(loading, "fc", expected.shape), stand_in(loading, tmp_path, name)
    with mode():
        slot.weight.data.copy_(SHARDS[shard](w))
    plain = slot.finish()
    if shard == "heads" and SAMPLES[name].format == "fp8_block":
        assert torch.equal(plain.cpu(), expected.bfloat16())
    else:
        assert [p.format for p in slot.packed] == [SAMPLES[name].format]
        assert_same(held(slot), expected)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize(
    "change",
    [lambda w: w[:, 8:136], lambda w: w * 2, lambda w: w.float(), lambda w: torch.cat([w, w])],
)
def test_anything_else_is_dequantized_with_a_warning(tmp_path, caplog, change, mode):
    loading, expected = start(), change(SAMPLES["modelopt"].expected.bfloat16())
    slot, w = Slot(loading, "fc", expected.shape), stand_in(loading, tmp_path, "modelopt")
    with mode():
        slot.weight.copy_(change(w))
    assert torch.equal(slot.finish(), expected.bfloat16())
    assert "dequantized" in caplog.text and "fc.weight" in caplog.text


@pytest.mark.parametrize("name", ["gpt_oss", "modelopt_stack"])
def test_a_stack_comes_as_the_plain_model_has_it(tmp_path, name, device):
    loading, expected = start(device), SAMPLES[name].expected[1:, :64]
    slot, w = (
        Slot(loading, "e", expected.shape, interleaves=True),
        stand_in(loading, tmp_path, name),
    )
    assert torch.equal(w[2] + 0, SAMPLES[name].expected[2].T.bfloat16())
    slot.weight.copy_(w[1:, :, :64].permute(0, 2, 1).contiguous())
    slot.finish()
    for q, values in zip(slot.packed[0].unpack(), expected, strict=True):
        assert_same(q.dequantize()[0::2].cpu(), values[:32])
        assert_same(q.dequantize()[1::2].cpu(), values[32:])


@pytest.mark.parametrize(("format", "alternates"), [("nvfp4", True), ("fp8_block", False)])
def test_gate_and_up_come_in_halves_however_they_are_packed(format, alternates, device):
    slot = Slot(start(device, format=format), "fc", (256, 128), interleaves=True)
    x, bias = randn(3, 128), randn(256, seed=1)
    for seed in (2, 3):  # the second time is a reload
        halves = randn(256, 128, seed=seed).chunk(2)
        slot.weight[:128].copy_(halves[0])
        slot.weight[128:].copy_(halves[1])
        slot.finish()
        values = torch.cat([as_model_weight(half, format).dequantize() for half in halves])
        assert torch.equal(held(slot)[1], values[128 if alternates else 1])
        y = dense(slot, x.to(device), bias.to(device), batch_invariant=False)
        assert_near(y.cpu(), x.double() @ values.double().T + bias)


def test_parts_that_cannot_be_joined_are_multiplied_apart(tmp_path, device):
    loading, sample = start(device), SAMPLES["deepseek"]
    slot, w = Slot(loading, "fc", (328, 288)), stand_in(loading, tmp_path, "deepseek")
    slot.weight[320:].zero_()
    slot.weight[160:320].copy_(w)
    slot.weight[:160].copy_(w)
    slot.finish()
    assert [p.format for p in slot.packed] == ["fp8_block", "fp8_block", "bf16"]
    x, bias = randn(3, 288), randn(328, seed=1)
    values = torch.cat([sample.expected, sample.expected, torch.zeros(8, 288)]).double()
    y = dense(slot, x.to(device), bias.to(device), batch_invariant=False)
    assert_near(y.cpu(), x.double() @ values.T + bias)


def int4_stand_ins(loading, folder, *matrices):
    tensors = {}
    for index, w in enumerate(matrices):
        tensors |= under(f"{index}.", as_gptq(w))
    save(folder, tensors, gptq(32, dynamic={".*": {"group_size": 64}}))
    return [w for _, w in loading.stream(tensors.items(), ["model.safetensors"], folder)]


@pytest.mark.parametrize("order_seed", [None, 1])
@pytest.mark.parametrize("shard", SHARDS)
def test_a_shard_of_int4_keeps_its_codes_unless_it_parts_a_group(tmp_path, shard, order_seed):
    loading, w = start(), random_integers(160, 288, 64, order_seed=order_seed)
    expected = SHARDS[shard](w.values())
    slot = Slot(loading, "fc", expected.shape)
    slot.weight.copy_(SHARDS[shard](*int4_stand_ins(loading, tmp_path, w)))
    if (plain := slot.finish()) is not None:
        assert (shard, order_seed) == ("columns", 1) and torch.equal(plain, expected.bfloat16())
    else:
        assert slot.packed[0].group_size == 64 and torch.equal(held(slot), expected)


def test_int4_parts_are_joined_where_their_groups_agree(tmp_path, device):
    kinds = [(32, None), (64, None), (64, 1), (64, 1), (64, 2)]
    parts = [random_integers(8, 128, g, i, order_seed=order) for i, (g, order) in enumerate(kinds)]
    slot = Slot(loading := start(device), "fc", (40, 128))
    for rows, w in zip(
        slot.weight.split(8), int4_stand_ins(loading, tmp_path, *parts), strict=True
    ):
        rows.copy_(w)
    slot.finish()
    assert [p.shape[0] for p in slot.packed] == [8, 8, 16, 8]
    x, values = randn(3, 128), torch.cat([w.values() for w in parts]).double()
    y = dense(slot, x.to(device), None, batch_invariant=False)
    assert_near(y.cpu(), x.double() @ values.T, 2)


def test_a_plain_weight_is_taken_at_once():
    slot, buffer = Slot(start(format="bf16"), "fc", (4, 32)), torch.ones(2, 32)
    slot.weight[:2].copy_(buffer)
    slot.weight[2:].copy_(buffer.fill_(2))
    assert slot.finish()[:, 0].tolist() == [1, 1, 2, 2]


def test_plain_weights_get_the_best_recipe(device):
    slot, w = Slot(start(device, format="nvfp4"), "fc", (8, 32)), randn(8, 32)
    slot.weight.copy_(w)
    slot.finish()
    assert_same(held(slot), tw.quantize(w, "nvfp4", rounding="search").dequantize())


def test_a_packed_layer_changes_once_all_of_its_parts_have_come(device):
    slot, (old, new) = Slot(start(device, format="mxfp4"), "fc", (8, 32)), randn(2, 8, 32)
    slot.weight.copy_(old)
    slot.finish()
    (packed,) = slot.packed
    for rows, expected in ((slice(4, 8), old), (slice(0, 4), new)):
        slot.weight[rows].copy_(new[rows])
        assert slot.packed == [packed]
        assert_same(held(slot), tw.quantize(expected, "mxfp4").dequantize())


def test_experts_of_several_formats_run_dequantized(tmp_path, caplog):
    loading, expected = start(), SAMPLES["modelopt"].expected.bfloat16()
    slot = Slot(loading, "e", (2, *expected.shape))
    slot.weight[0].copy_(stand_in(loading, tmp_path, "modelopt"))
    slot.weight[1].copy_(-expected)
    slot.finish()
    assert torch.equal(
        torch.stack([q.codes for q in slot.packed[0].unpack()]), torch.stack([expected, -expected])
    )
    assert "dequantized" in caplog.text


def test_a_weights_attributes_do_not_keep_its_layer_alive():
    class Layer(torch.nn.Module):
        def weight_loader(self, param, values):
            param.copy_(values)

    slot, layer = Slot(start(), "fc", (4, 32)), Layer()
    slot.attach(layer, "weight", {"weight_loader": layer.weight_loader})
    layer.weight.weight_loader(torch.empty(4, 32, device="meta"), randn(4, 32))
    assert slot.was_loaded
    layer = weakref.ref(layer)
    assert layer() is None


def test_a_depth_that_the_format_cannot_hold_stays_plain(caplog):
    slot, w = Slot(start(), "fc", (4, 24)), randn(4, 24)
    slot.weight.copy_(w)
    assert torch.equal(slot.finish(), w)
    assert "does not divide K: fc" in caplog.text


@pytest.mark.parametrize(("given", "runs"), [(None, None), ("bf16", None), ("fp8", "fp8_row")])
def test_the_setting_overrides_the_checkpoint_and_is_logged(tmp_path, caplog, given, runs):
    caplog.set_level(logging.INFO)
    loading = start(activations=given)
    slot = Slot(loading, "fc", (160, 288))
    slot.weight.copy_(stand_in(loading, tmp_path, "modelopt"))
    slot.finish()
    assert slot.packed[0].activations == runs
    assert caplog.messages == [
        f"tilewright runs 1 weights in nvfp4 with {runs or '16-bit'} activations"
    ]


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda hollow, w: torch.ones(2, 160) @ hollow, "needs the values of fc"),
        (lambda hollow, w: hollow.float(), "needs the values of fc"),
        (lambda hollow, w: hollow.data_ptr(), "needs the values of fc"),
        (lambda hollow, w: hollow[:, :32].copy_(w[:, :32]), "part of a row"),
        (lambda hollow, w: hollow.copy_(w[:, :160].T), "the transpose of fc.weight"),
        (lambda hollow, w: w.mul_(2), "cannot follow"),
        (lambda hollow, w: torch.empty(160, 288, device="meta").copy_(w), "cannot follow"),
        (lambda hollow, w: hollow.copy_(torch.zeros(160, 160).byte()), "without their scales"),
        (lambda hollow, w: hollow[:100].copy_(w[:100, :160]), "no row 100"),
        (lambda hollow, w: (hollow.zero_(), hollow[8:].zero_()), "twice"),
    ],
)
def test_what_could_be_wrong_is_refused(tmp_path, misuse, message):
    loading = start()
    slot = Slot(loading, "fc", (160, 160))
    with pytest.raises(ValueError, match=message):
        misuse(slot.weight, stand_in(loading, tmp_path, "modelopt"))
        slot.finish()


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("fp8", "JSON object"),
        ({"format": "fp3"}, "fp3"),
        ({"fuse": "false"}, "must be true or false"),
        ({"skip": [1]}, "layers' names"),
        ({"format": "int4", "group_size": 48}, "group_size is 48"),
    ],
)
def test_bad_settings(given, message):
    with pytest.raises(ValueError, match=message):
        Settings.parse(given)
