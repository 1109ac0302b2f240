"""`load`: each producer's convention, and what it refuses."""

import re

import pytest
import torch
from checkpoints.saved import DEEPSEEK, NVFP4, SAMPLES, K, N, compressed, modelopt, save

import tilewright as tw
from gemm import oracle
from gemm.oracle import randn

each_sample = pytest.mark.parametrize("sample", SAMPLES.values(), ids=SAMPLES)


@each_sample
def test_each_convention_gives_its_values(tmp_path, device, sample):
    plain = {
        "fc.bias": randn(N),
        "k_proj.k_scale": torch.tensor(0.5),
        "mask": torch.ones(2, 2).byte(),
    }
    checkpoint = tw.load(save(tmp_path, sample.tensors | plain, sample.config), device=device)
    assert set(checkpoint) == {sample.key, *plain}
    q = checkpoint[sample.key]
    assert (q.format, q.device.type) == (sample.format, device)
    assert torch.equal(q.dequantize().cpu(), sample.expected)
    assert (q.input_scale and q.input_scale.item()) == sample.input_scale
    for name, tensor in plain.items():
        assert torch.equal(checkpoint[name].cpu(), tensor)


@pytest.mark.parametrize("name", [name for name in SAMPLES if name != "modelopt_32"])
def test_names_alone_tell_the_convention(tmp_path, name):
    sample = SAMPLES[name]
    checkpoint = tw.load(save(tmp_path, sample.tensors) / "model.safetensors")
    assert torch.equal(checkpoint[sample.key].dequantize(), sample.expected)


@each_sample
def test_a_rank_reads_its_part(tmp_path, monkeypatch, sample):
    monkeypatch.setattr("tilewright._checkpoint.tensors._MAPPED_BYTES", 5000)
    plain = randn(N, K)
    checkpoint = tw.load(save(tmp_path, {**sample.tensors, "plain": plain}, sample.config))
    for dim, start, stop in [(-2, 128, N), (-2, 0, 128), (-1, 128, K), (-1, 0, 0), (-3, 1, 3)]:
        if -dim <= sample.expected.dim():
            part = checkpoint._read(sample.key, dim, start, stop).dequantize()
            assert torch.equal(part, sample.expected.narrow(dim, start, stop - start))
    assert torch.equal(checkpoint._read("plain", 1, 3, 50), plain[:, 3:50])


def test_a_calibrated_input_scale_is_used(tmp_path):
    sample = SAMPLES["compressed"]
    q = tw.load(save(tmp_path, sample.tensors, sample.config))["fc.weight"]
    x = randn(5, K) * 1000  # beyond the calibrated 672, so that it clips
    clipped = oracle.values(tw.quantize(x, "nvfp4", global_scale=0.25))
    y = tw.linear(x, tw.pack(q, activations="nvfp4"), out_dtype=torch.float32)
    torch.testing.assert_close(
        y.double(), clipped @ sample.expected.double().T, rtol=1e-4, atol=0.01
    )


def spoiled(name, end, value):
    tensor = SAMPLES[name].tensors[end].clone()
    tensor = tensor.view(torch.uint8) if tensor.element_size() == 1 else tensor
    tensor.view(-1)[-1] = value
    return name, {end: tensor.view(SAMPLES[name].tensors[end].dtype)}


@pytest.mark.parametrize(
    ("name", "changes", "words"),
    [
        (*spoiled("modelopt", "fc.weight_scale", 0x7F), r"fc.weight_scale.*\[159, 17\] is NaN"),
        (*spoiled("modelopt", "fc.weight_scale", 0xB8), "fc.weight_scale.*negative"),
        (*spoiled("modelopt", "fc.weight_scale_2", torch.inf), "fc.weight_scale_2 is inf"),
        (*spoiled("modelopt", "fc.input_scale", torch.nan), "fc.input_scale is NaN"),
        (*spoiled("compressed", "fc.weight_global_scale", 0), "fc.weight_global_scale is 0"),
        (*spoiled("compressed", "fc.input_global_scale", torch.inf), "input_global_scale is inf"),
        (*spoiled("gpt_oss", "e.down_proj_scales", 255), "down_proj_scales: expert 2.*NaN"),
        (*spoiled("deepseek", "fc.weight_scale_inv", -torch.inf), "weight_scale_inv.*-inf"),
        (*spoiled("deepseek", "fc.weight", 0x7F), "fc.weight.*codes.*NaN"),
    ],
)
def test_bad_values_are_refused_when_read(tmp_path, name, changes, words):
    sample = SAMPLES[name]
    checkpoint = tw.load(save(tmp_path, sample.tensors | changes, sample.config))
    assert sample.key in checkpoint
    with pytest.raises(ValueError, match=words):
        checkpoint[sample.key]


@each_sample
@pytest.mark.parametrize("with_config", [False, True])
def test_a_missing_tensor_is_named(tmp_path, sample, with_config):
    needed = [name for name in sample.tensors if not re.search("input|zero|_act", name)]
    for name in needed:
        rest = {key: tensor for key, tensor in sample.tensors.items() if key != name}
        with pytest.raises(ValueError, match=rf"{sample.key.split('.')[0]}\..*(missing|fits no)"):
            tw.load(save(tmp_path, rest, sample.config if with_config else None))


ONES = torch.ones(K)


@pytest.mark.parametrize(
    ("name", "more", "words"),
    [
        ("modelopt", {"fc.pre_quant_scale": ONES}, "fc.pre_quant_scale"),
        ("modelopt", {"plain.weight": randn(2, K), "plain.pre_quant_scale": ONES}, "plain.pre_q"),
        ("modelopt", {"fc.svdquant_lora_a": randn(2, K)}, "fc.svdquant_lora_a"),
        ("modelopt", {"fc.rotation.weight": randn(2, K)}, "fc.rotation.weight.*fc.weight"),
        ("modelopt", {"fc.weight_global_scale": ONES[:1]}, "weight_global_scale.*ModelOpt"),
        ("modelopt", {"fc.weight_scale_2": ONES[:3]}, r"weight_scale_2 \(float32 \[3\]\)"),
        ("modelopt", {"fc.weight_scale": torch.ones(256, 20).byte()}, r"\[256, 20\].*fits no"),
        ("compressed", {"fc.weight_g_idx": ONES.int()}, "fc.weight_g_idx"),
        ("compressed", {"fc.weight": randn(N, K)}, "fc.weight .*product"),
        ("compressed", {"fc.weight_shape": torch.tensor([N, K - 1])}, "weight_shape"),
        ("channel", {"fc.weight_zero_point": torch.ones(N, 1)}, "weight_zero_point.*not zero"),
        ("channel", {"fc.weight": randn(N, K)}, "fc.weight_scale.*does not apply"),
        ("channel", {"fc.weight": randn(N, K).to(torch.int8)}, "int8.*fits no"),
        ("deepseek", {"fc.weight": randn(N, K).to(torch.float8_e5m2)}, "e5m2.*fits no"),
        ("deepseek", {"fc.weight_scale_inv": torch.ones(3, 2)}, r"\[3, 2\].*fits no"),
        ("deepseek", {"other.qweight": torch.ones(4, 4).int()}, "other.qweight"),
    ],
)
def test_tensors_that_would_change_the_product_are_refused(tmp_path, name, more, words):
    with pytest.raises(ValueError, match=words):
        tw.load(save(tmp_path, SAMPLES[name].tensors | more, SAMPLES[name].config))


def nvfp4(**changes):
    return compressed("nvfp4-pack-quantized", **NVFP4 | changes)


def transformed(location):
    transform = {"type": "hadamard", "apply": [{"targets": ["Linear"], "location": location}]}
    return nvfp4() | {"transform_config": {"config_groups": {"R1": transform}}}


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"quant_method": "hqq"}, "quant_method is 'hqq'"),
        ({"bits": 4}, "no quant_method"),
        ("nvfp4", "quantization_config is 'nvfp4'.*object"),
        (modelopt("NVFP4_AWQ"), "quant_algo is 'NVFP4_AWQ'"),
        (modelopt("NVFP4", group_size=32), "group_size is 32"),
        (modelopt("MIXED_PRECISION", quantized_layers={"a": {"quant_algo": "W4A16_AWQ"}}), "AWQ"),
        (modelopt("NVFP4"), "weight_packed.*compressed-tensors.*ModelOpt"),
        (DEEPSEEK | {"fmt": "e5m2"}, "fmt is 'e5m2'"),
        (DEEPSEEK | {"weight_block_size": [64, 64]}, r"weight_block_size is \[64, 64\]"),
        (compressed("pack-quantized", num_bits=4), "format is 'pack-quantized'"),
        (compressed("float-quantized", strategy="block", block_structure=[1, 128]), "block_struc"),
        (compressed("mxfp4-pack-quantized"), "fits no format that the config names: mxfp4"),
        (compressed("mxfp4-pack-quantized") | {"version": "0.13.0"}, "0.13.0.*bias of 125"),
        (nvfp4(symmetric=False), "symmetric"),
        (nvfp4(type="int"), "type.*'int'"),
        (nvfp4(group_size=64), "group_size.*64"),
        (nvfp4(actorder="group"), "actorder"),
        (compressed("nvfp4-pack-quantized", {"type": "int"}), "input_activations is 'int'"),
        (nvfp4() | {"sparsity_config": {"format": "sparse-24-bitmask"}}, "sparse-24-bitmask"),
        (nvfp4() | {"config_groups": ["NVFP4"]}, "config_groups.*object"),
        (transformed("input"), "transform_config's R1 is 'input'"),
    ],
)
def test_schemes_that_are_not_applied_are_refused(tmp_path, config, words):
    with pytest.raises(ValueError, match=words):
        tw.load(save(tmp_path, SAMPLES["compressed"].tensors, config))


@pytest.mark.parametrize(
    "config",
    [
        transformed("weight_input"),
        nvfp4(num_bits="4", group_size="16", symmetric="true"),
        nvfp4(type="FLOAT", strategy="TENSOR_GROUP") | {"quant_method": "Compressed_Tensors"},
        nvfp4() | {"sparsity_config": {}, "transform_config": {}, "version": "0.10.2"},
        {"quant_method": "compressed-tensors", "format": "nvfp4-pack-quantized"},
    ],
)
def test_schemes_that_change_nothing_are_read(tmp_path, config):
    sample = SAMPLES["compressed"]
    q = tw.load(save(tmp_path, sample.tensors, config))["fc.weight"]
    assert torch.equal(q.dequantize(), sample.expected)
