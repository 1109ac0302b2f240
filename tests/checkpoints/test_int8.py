"""compressed-tensors' W8A8 checkpoints."""

import pytest
import torch
from checkpoints.saved import K, N, compressed, save

import tilewright as tw

CODES = torch.randint(-128, 128, (N, K), generator=torch.manual_seed(0)).to(torch.int8)
SCALES = (torch.arange(N)[:, None] / 64 + 0.25).bfloat16()
DYNAMIC = {"num_bits": 8, "type": "int", "strategy": "token", "dynamic": True, "symmetric": True}
STATIC = DYNAMIC | {"strategy": "tensor", "dynamic": False}
INPUT_SCALE = {"fc.input_scale": torch.tensor([0.5])}
ZERO = torch.tensor([0], dtype=torch.int8)


def w8(inputs=None, format="int-quantized", **fields):
    usual = {"type": "int", "num_bits": 8, "strategy": "channel", "symmetric": True}
    return compressed(format, inputs, **usual | fields)


@pytest.mark.parametrize("strategy", ["channel", "tensor"])
@pytest.mark.parametrize(
    ("inputs", "more", "declared"),
    [
        (None, {}, None),
        (DYNAMIC, {}, "int8"),
        (DYNAMIC | {"symmetric": False}, {}, None),
        (DYNAMIC | {"strategy": "group", "group_size": 32}, {}, None),
        (STATIC, INPUT_SCALE | {"fc.input_zero_point": ZERO}, "int8"),
        (STATIC | {"symmetric": False}, INPUT_SCALE | {"fc.input_zero_point": ZERO - 9}, None),
    ],
)
def test_weights_and_the_activations_that_they_declare(tmp_path, strategy, inputs, more, declared):
    scales = SCALES if strategy == "channel" else SCALES[3]
    tensors = {"fc.weight": CODES, "fc.weight_scale": scales, **more}
    checkpoint = tw.load(save(tmp_path, tensors, w8(inputs, strategy=strategy)))
    expected = CODES.float() * scales.float()
    assert checkpoint["fc.weight"].format == "int8_row"
    assert torch.equal(checkpoint["fc.weight"].dequantize(), expected)
    assert checkpoint._entries["fc.weight"].activations == declared
    assert torch.equal(checkpoint._read("fc.weight", 0, 7, 30).dequantize(), expected[7:30])
    assert torch.equal(checkpoint._read("fc.weight", 1, 5, 99).dequantize(), expected[:, 5:99])


@pytest.mark.parametrize("shape", [(1,), (N, 1)])
def test_experts_are_read_together(tmp_path, shape):
    names = [f"experts.{index}.weight" for index in range(3)]
    scales = torch.rand(3, *shape, generator=torch.manual_seed(0))
    tensors = {name: CODES.roll(index) for index, name in enumerate(names)}
    tensors |= {f"{name}_scale": scale for name, scale in zip(names, scales, strict=True)}
    stack = tw.load(save(tmp_path, tensors, w8()))._read_stack(names, torch.device("cpu"))
    expected = torch.stack([tensors[name] * tensors[f"{name}_scale"] for name in names])
    assert torch.equal(stack.dequantize(), expected)


def test_beside_int4_in_bytes(tmp_path):
    config = w8()
    config["config_groups"]["group_1"] = w8(num_bits=4)["config_groups"]["group_0"]
    q = tw.load(save(tmp_path, {"fc.weight": CODES, "fc.weight_scale": SCALES}, config))
    assert torch.equal(q["fc.weight"].dequantize(), CODES * SCALES.float())


@pytest.mark.parametrize(
    ("config", "more", "words"),
    [
        (w8(symmetric=False), {}, "symmetric.*without zero points"),
        (w8(), {"fc.weight_zero_point": (ZERO + 1).expand(N, 1)}, "zero_point.*is not zero"),
        (w8(strategy="group", group_size=32), {}, "channel or tensor"),
        (w8(format="pack-quantized"), {}, "int-quantized"),
        (w8(), {"fc.weight_scale": SCALES.expand(N, 9)}, "fits no format"),
        (w8(), {"fc.weight": CODES.to(torch.uint8)}, "fits no format"),
        (None, {}, "fits no format"),
    ],
)
def test_what_would_be_misread_is_refused(tmp_path, config, more, words):
    with pytest.raises(ValueError, match=words):
        tw.load(save(tmp_path, {"fc.weight": CODES, "fc.weight_scale": SCALES, **more}, config))
