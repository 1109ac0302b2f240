"""INT4 from AWQ, GPTQ, AutoRound and compressed-tensors. test_producers.py has the last's own."""

import json

import pytest
import torch
from checkpoints.integers import (
    AUTO_ROUND,
    LAYOUTS,
    as_awq,
    as_compressed,
    as_gptq,
    as_gptq_v2,
    auto_round,
    awq,
    gptq,
    gptq_v2,
    pack_quantized,
    random_integers,
    under,
)
from checkpoints.saved import save
from models.support import assert_near

import tilewright as tw
from gemm.oracle import randn

N, K = 24, 576
W = random_integers(N, K, 64)


def read(folder, tensors, config, device="cpu"):
    checkpoint = tw.load(save(folder, under("fc.", tensors), config), device=device)
    assert list(checkpoint) == ["fc.weight"]
    return checkpoint["fc.weight"]


def signed(word, *shape):
    return torch.full(shape, word - 2**32 * (word >= 2**31), dtype=torch.int32)


@pytest.mark.parametrize(
    ("size", "held"),
    [(32, 32), (64, 64), (128, 128), (-1, None), (96, 32), (256, 128), (1024, 128)],
)
@pytest.mark.parametrize("layout", LAYOUTS | AUTO_ROUND)
def test_each_layout_and_size_of_group(tmp_path, device, layout, size, held):
    (store, config), w = (LAYOUTS | AUTO_ROUND)[layout], random_integers(N, K, size)
    q = read(tmp_path, store(w), config(size), device)
    assert (q.format, q.group_size, q.column_order) == ("int4", held, None)
    assert torch.equal(q.dequantize().cpu(), w.values())


@pytest.mark.parametrize(
    ("config", "qzeros"), [(gptq(-1, sym=True), 0x77777777), (gptq_v2(-1, sym=True), 0x88888888)]
)
def test_gptq_s_known_words(tmp_path, config, qzeros):
    tensors = {"qweight": signed(0xFCBA9870, 1, 8), "qzeros": signed(qzeros, 1, 1)}
    q = read(tmp_path, tensors | {"scales": torch.ones(1, 8)}, config)
    assert q.dequantize().tolist() == [[-8, -1, 0, 1, 2, 3, 4, 7]] * 8
    assert q.zero_points is None


def test_a_zero_point_of_0_borrows_from_its_neighbour_in_gptq(tmp_path):
    tensors = {"qweight": signed(0, 1, 8), "qzeros": signed(0x7777776F, 1, 1)}
    q = read(tmp_path, tensors | {"scales": torch.ones(1, 8)}, gptq(-1))
    assert q.zero_points.flatten().tolist() == [0, 8, 8, 8, 8, 8, 8, 8]


def test_awq_s_known_word(tmp_path):
    tensors = {"qweight": signed(0x75316420, 2, 1), "qzeros": signed(0, 1, 1)}
    q = read(tmp_path, tensors | {"scales": torch.ones(1, 8)}, awq(-1))
    assert q.dequantize().T.tolist() == [[*range(8)]] * 2


def test_compressed_tensors_needs_no_config_and_may_pad_its_words(tmp_path):
    tensors = {"weight_packed": signed(0xFCBA9870, 1, 1), "weight_scale": torch.ones(1, 1)}
    q = read(tmp_path, tensors | {"weight_shape": torch.tensor([1, 6])}, None)
    assert q.dequantize().tolist() == [[-8, -1, 0, 1, 2, 3]]


@pytest.mark.parametrize("size", [32, 128, 256])
@pytest.mark.parametrize("layout", ["gptq", "gptq_v2", "compressed"])
def test_act_order_is_told_by_g_idx(tmp_path, device, layout, size):
    (store, config), w = LAYOUTS[layout], random_integers(N, K, size, order_seed=1)
    q, x = read(tmp_path, store(w), config(size), device), randn(3, K).bfloat16()
    assert torch.equal(q.dequantize().cpu(), w.values())
    assert_near(tw.linear(x.to(device), tw.pack(q)).cpu(), x.double() @ w.values().double().T, 2)


def test_older_forms_of_compressed_tensors(tmp_path):
    older = {"weight_zero_point": (W.zeros - 8).char(), "weight_g_idx": torch.full((K,), -1)}
    q = read(tmp_path, as_compressed(W) | older, pack_quantized(64))
    assert torch.equal(q.dequantize(), W.values())


def test_a_stack_and_ranges_of_it(tmp_path):
    experts = [random_integers(N, K, 64, seed) for seed in range(3)]
    stored = [*map(as_compressed, experts)]
    tensors = {end: torch.stack([own[end] for own in stored]) for end in stored[0]}
    tensors["weight_shape"] = torch.tensor([3, N, K])
    checkpoint = tw.load(save(tmp_path, tensors, pack_quantized(64)))
    values = torch.stack([w.values() for w in experts])
    for dim, start, stop in [(0, 0, 3), (0, 1, 2), (1, 3, 20), (2, 64, 192)]:
        found = checkpoint._read("weight", dim, start, stop).dequantize()
        assert torch.equal(found, values.narrow(dim, start, stop - start))


@pytest.mark.parametrize(
    "config",
    [
        gptq(128, dynamic={r"+:b": {"group_size": 32}, r"-:c": {"bits": 8}}),
        auto_round("auto_round:auto_gptq")(128)
        | {"extra_config": {"b": {"group_size": 32}, "c": {"bits": 16, "data_type": "fp"}}},
    ],
)
def test_layers_may_have_settings_of_their_own(tmp_path, config):
    a, b = random_integers(N, K, 128), random_integers(N, K, 32)
    tensors = under("a.", as_gptq(a)) | under("b.", as_gptq(b)) | {"c.weight": torch.ones(2, 2)}
    checkpoint = tw.load(save(tmp_path, tensors, config))
    assert torch.equal(checkpoint["a.weight"].dequantize(), a.values())
    assert torch.equal(checkpoint["b.weight"].dequantize(), b.values())


@pytest.mark.parametrize(
    ("store", "config", "file", "own"),
    [
        (as_gptq, None, "quantize_config.json", {"bits": 4, "group_size": 64}),
        (as_gptq_v2, gptq(64), "quantize_config.json", {"bits": 4, "format": "gptq_v2"}),
        (as_awq, None, "quant_config.json", {"w_bit": 4, "q_group_size": 64, "version": "GEMM"}),
    ],
)
def test_a_config_in_a_file_of_its_own(tmp_path, store, config, file, own):
    (tmp_path / file).write_text(json.dumps(own))
    assert torch.equal(read(tmp_path, store(W), config).dequantize(), W.values())


def test_two_configs_must_agree_on_gptq_s_version(tmp_path):
    (tmp_path / "quantize_config.json").write_text(json.dumps(gptq_v2(64)))
    with pytest.raises(ValueError, match="both gptq and gptq_v2"):
        read(tmp_path, as_gptq(W), gptq(64, format="gptq"))


def without(tensors, end):
    return {name: tensor for name, tensor in tensors.items() if name != end}


SIGNED = {"weight": (W.codes - 8).char(), "weight_scale": W.scales}
SYMMETRIC = random_integers(N, K, 64, is_symmetric=True)


@pytest.mark.parametrize(
    ("tensors", "config", "words"),
    [
        (as_awq(W), awq(64, version="gemv"), "version is 'gemv'"),
        (as_awq(W), awq(64, version=None, format="marlin"), "format is 'marlin'"),
        (as_awq(W), awq(64, backend="llm-awq"), "backend"),
        (as_awq(W), awq(64, bits=8), "width is 8"),
        (as_awq(W), gptq(64), "fits no format"),
        (as_awq(W), None, "only a config tells"),
        (without(as_awq(W), "qzeros"), awq(64), "needs fc.qzeros"),
        (without(as_awq(W), "scales"), awq(64), "fc.scales, is missing"),
        (as_gptq(W), gptq(64, bits=3), "width is 3"),
        (as_gptq(W), gptq(16), "group_size is 16"),
        (as_gptq(W), gptq(128), "fits no format"),
        (as_gptq(W), gptq(64, checkpoint_format="marlin"), "checkpoint_format is 'marlin'"),
        (as_gptq(W), gptq(64, is_marlin_format=True), "is_marlin_format"),
        (as_gptq(W), gptq(64, dynamic={"fc": {"bits": 8}}), "dynamic's fc: .*width is 8"),
        (as_gptq(W), gptq(64, rotation="hadamard"), "rotation"),
        (as_gptq(W), auto_round("gguf")(64), "packing_format is 'gguf'"),
        (without(as_gptq(W), "g_idx"), gptq(64, desc_act=True), "needs fc.g_idx"),
        (as_gptq(W._replace(groups=W.groups % 8)), gptq(64), "uneven groups"),
        (as_gptq(W._replace(groups=W.groups + 1)), gptq(64), "uneven groups"),
        (as_gptq_v2(SYMMETRIC), gptq(64, sym=True), "every zero point reads as 9"),
        (as_gptq(SYMMETRIC), gptq_v2(64, sym=True), "every zero point reads as 7"),
        (as_gptq(W._replace(scales=W.scales / 0)), gptq(64), "fc.scales: .*must be finite"),
        (as_gptq(W) | {"lora_A": torch.ones(1)}, gptq(64), "may change the product"),
        (as_compressed(W), pack_quantized(64, num_bits=3), "width is 3"),
        (as_compressed(W), pack_quantized(64, strategy="tensor"), "strategy is 'tensor'"),
        (as_compressed(W), pack_quantized(64, actorder="group"), "needs fc.weight_g_idx"),
        (without(as_compressed(W), "weight_zero_point"), pack_quantized(64), "needs fc.weight_z"),
        (as_compressed(W) | {"weight_shape": torch.tensor([N, K // 2])}, None, "fits no format"),
        (as_compressed(W) | {"weight_shape": torch.tensor([1, K])}, None, "codes' shape"),
        (SIGNED, None, "fits no format"),
        (SIGNED | {"weight": W.codes.char()}, pack_quantized(64, symmetric=True), "-8 to 7"),
    ],
)
def test_what_could_be_misread_is_refused(tmp_path, tensors, config, words):
    with pytest.raises(ValueError, match=words):
        read(tmp_path, tensors, config)


def test_run_takes_int4(cli, tmp_path, device):
    save(tmp_path, under("fc.", as_gptq(random_integers(N, K, 32, order_seed=1))), gptq(32))
    code, text, error = cli("run", tmp_path, "--device", device, "--json")
    assert code == 0, error
    assert json.loads(text)["format"] == "int4"


@pytest.mark.parametrize(
    ("options", "size", "kept"),
    [
        ([], 64, {"odd"}),
        (["--group-size", "128"], 128, {"odd", "large"}),
        (["--group-size", "32"], 32, set()),
        (["--group-size", "-1"], None, set()),
    ],
)
def test_the_command_s_groups_divide_k(cli, tmp_path, device, options, size, kept):
    plain = {"large": randn(200, 192), "small": randn(8, 256), "odd": randn(8, 96)}
    save(tmp_path / "in", {f"{name}.weight": w.bfloat16() for name, w in plain.items()})
    folders = tmp_path / "in", tmp_path / "out"
    code, text, error = cli(
        "quantize", *folders, "--format", "int4", *options, "--device", device, "--json"
    )
    assert code == 0, error
    report, written = json.loads(text), tw.load(tmp_path / "out")
    assert set(report["skipped"]) == kept and bool(report["notes"]) == (not options)
    for layer in report["layers"]:
        q, w = written[f"{layer['name']}.weight"], plain[layer["name"]].bfloat16().double()
        assert q.group_size == size
        assert layer["error"] == pytest.approx(float((q.dequantize() - w).norm() / w.norm()))
        assert layer["error"] < 0.13


@pytest.mark.parametrize(
    "options", [["int4", "--group-size", "48"], ["nvfp4", "--group-size", "32"]]
)
def test_the_command_refuses_other_groups(cli, source, tmp_path, options):
    code, _, error = cli("quantize", source, tmp_path / "out", "--format", *options)
    assert (code, "group_size" in error) == (2, True)
