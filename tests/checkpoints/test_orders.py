"""Files whose nibbles or scales are in another order, as those of diffusion models are."""

import json

import pytest
import torch
from checkpoints.saved import modelopt, save
from safetensors.torch import save_file

import tilewright as tw
from gemm import oracle

COMFY = {"_quantization_metadata": json.dumps({"layers": {"fc": {"format": "nvfp4"}}})}
EXPORT = {"quantization_config": json.dumps(modelopt("NVFP4"))}
ORDERS = [(n, s) for n in ("low_first", "high_first") for s in ("row_major", "128x4")]


def swizzled(scales):
    """By the offsets that cuBLAS documents."""
    n, c = scales.shape
    rows, cols, across = torch.arange(n)[:, None], torch.arange(c), -(-c // 4)
    out = torch.zeros(-(-n // 128) * 128, across * 4, dtype=torch.uint8)
    tile = rows // 128 * across + cols // 4
    offsets = tile * 512 + rows % 32 * 16 + rows % 128 // 32 * 4 + cols % 4
    out.view(-1)[offsets] = scales.view(torch.uint8)
    return out.view(scales.dtype)


def note(**fields):
    return {"fc.comfy_quant": torch.tensor(list(json.dumps(fields).encode()), dtype=torch.uint8)}


def write(folder, nibbles, layout, header=None, more=None, format="nvfp4", shape=(256, 128)):
    q = oracle.random_weights(format, *shape, "cpu", 0)
    q = tw.Quantized(format, q.codes, q.scales, 0.25 if format == "nvfp4" else 1.0)
    codes = q.codes % 16 * 16 + q.codes // 16 if nibbles == "high_first" else q.codes
    scales = swizzled(q.scales) if layout == "128x4" else q.scales
    tensors = {"fc.weight": codes.contiguous(), "fc.weight_scale": scales.contiguous()}
    if format == "nvfp4":
        tensors["fc.weight_scale_2"] = q.global_scale
    save_file(tensors | (more or {}), folder / "model.safetensors", header)
    return oracle.dequantized(q)


def assert_reads(folder, expected, **order):
    checkpoint = tw.load(folder, **order)
    assert list(checkpoint) == ["fc.weight"]
    assert torch.equal(checkpoint["fc.weight"].dequantize(), expected)
    assert torch.equal(checkpoint._read("fc.weight", 0, 3, 40).dequantize(), expected[3:40])
    assert torch.equal(checkpoint._read("fc.weight", 1, 32, 96).dequantize(), expected[:, 32:96])


@pytest.mark.parametrize("shape", [(256, 128), (144, 96)])
@pytest.mark.parametrize("format", ["nvfp4", "mxfp8"])
@pytest.mark.parametrize("in_header", [False, True])
def test_comfyuis_notes_tell_its_order(tmp_path, format, shape, in_header):
    header = {key: text.replace("nvfp4", format) for key, text in COMFY.items() if in_header}
    more = None if in_header else note(format=format, full_precision_matrix_mult=True)
    nibbles = "high_first" if format == "nvfp4" else None
    assert_reads(tmp_path, write(tmp_path, nibbles, "128x4", header, more, format, shape))


@pytest.mark.parametrize(("nibbles", "layout"), ORDERS)
@pytest.mark.parametrize("place", ["config.json", "hf_quant_config.json", "header"])
def test_a_config_may_state_the_order(tmp_path, nibbles, layout, place):
    section = modelopt(
        "NVFP4",
        swap_weight_nibbles=nibbles == "high_first",
        checkpoint_weight_scale_layout="swizzled" if layout == "128x4" else "linear",
    )
    header = COMFY | {"quantization_config": json.dumps(section)} if place == "header" else None
    if place != "header":
        key = "quantization_config" if place == "config.json" else "quantization"
        (tmp_path / place).write_text(json.dumps({key: section}))
    assert_reads(tmp_path, write(tmp_path, nibbles, layout, header))


@pytest.mark.parametrize(("nibbles", "layout"), ORDERS)
def test_an_order_that_the_file_leaves_open_must_be_stated(cli, tmp_path, nibbles, layout):
    expected = write(tmp_path, nibbles, layout, COMFY | EXPORT)
    with pytest.raises(ValueError, match=r"fc\.weight.*nibble_order.*and scale_layout"):
        tw.load(tmp_path)
    with pytest.raises(ValueError, match="load nibble_order"):
        tw.load(tmp_path, scale_layout=layout)
    assert_reads(tmp_path, expected, nibble_order=nibbles, scale_layout=layout)
    assert cli("run", tmp_path, "--nibble-order", nibbles, "--scale-layout", layout)[0] == 0


@pytest.mark.parametrize("layout", ["row_major", "128x4"])
def test_modelopts_export_leaves_the_scales_open_unless_their_shape_tells(tmp_path, layout):
    save(tmp_path, {}, modelopt("NVFP4"))
    expected = write(tmp_path, "low_first", layout, EXPORT)
    with pytest.raises(ValueError, match="load scale_layout"):
        tw.load(tmp_path)
    assert_reads(tmp_path, expected, scale_layout=layout)
    assert_reads(tmp_path, write(tmp_path, "low_first", layout, EXPORT, shape=(144, 96)))


@pytest.mark.parametrize(
    ("header", "more", "words"),
    [
        ({"_quantization_metadata": "{"}, None, "_quantization_metadata.*not a JSON object"),
        ({"_quantization_metadata": '{"layers": []}'}, None, "layers is .*object"),
        (None, note(format="int8_tensorwise"), "format is 'int8_tensorwise'"),
        (None, note(format="nvfp4", convrot=True), "convrot is True"),
        (None, {"fc.comfy_quant": torch.ones(3)}, "must be JSON"),
        (
            {"quantization_config": json.dumps(modelopt("NVFP4", swap_weight_nibbles="maybe"))},
            None,
            "swap_weight_nibbles is 'maybe'",
        ),
    ],
)
def test_a_description_that_is_not_understood_is_refused(tmp_path, header, more, words):
    write(tmp_path, "high_first", "128x4", header, more)
    with pytest.raises(ValueError, match=words):
        tw.load(tmp_path)


def test_an_unknown_order_is_named(tmp_path):
    with pytest.raises(ValueError, match=r"nibble_order is 'big'.*low_first or high_first"):
        tw.load(tmp_path, nibble_order="big")
