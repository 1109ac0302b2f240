"""Whole models get each format's best recipe, unless they are told another."""

import copy

import pytest
import torch
from models.tiny import tiny

import tilewright as tw
from gemm.oracle import assert_same_bits

NAME = "model.layers.0.mlp.down_proj"
RECIPES = [
    ("nvfp4", None, "search"),
    ("nvfp4", "nearest", "nearest"),
    ("mxfp4", None, "even"),
    ("mxfp4", "floor", "floor"),
    ("int4_g32", None, "search"),
    ("int4", "nearest", "nearest"),
]


@pytest.mark.parametrize(("format", "given", "used"), RECIPES)
def test_every_way_in_uses_the_same_recipe(device, tmp_path, format, given, used):
    plain = tiny("llama")
    plain.save_pretrained(tmp_path)
    expected = tw.quantize(plain.get_submodule(NAME).weight, format, rounding=used)
    plain.to(device)
    for model in (
        tw.nn.quantize(copy.deepcopy(plain), format, rounding=given),
        tw.transformers.quantize(plain, format, rounding=given),
        tw.transformers.load(tmp_path, format, rounding=given, device_map=device),
    ):
        assert_same_bits(model.get_submodule(NAME).weight.unpack(), expected)


def test_a_wrong_rounding_leaves_the_model_as_it_was():
    model = tiny("llama")
    for quantize in (tw.nn.quantize, tw.transformers.quantize):
        with pytest.raises(ValueError, match=r"floor.*nvfp4.*nearest, search"):
            quantize(model, "nvfp4", rounding="floor")
    assert type(model.get_submodule(NAME)) is torch.nn.Linear
    with pytest.raises(ValueError, match=r"rounding.*give a format"):
        tw.transformers.Config(rounding="search")
