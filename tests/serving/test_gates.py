"""Each engine's settings for its experts' activation, as its own kernels read them."""

from types import SimpleNamespace

import pytest

import tilewright as tw
from tilewright._sglang import activations as sglang
from tilewright._vllm import activations as vllm

OFFSET = {"alpha": 1.5, "offset": 1, "limit": 5}


@pytest.mark.parametrize(
    ("name", "constants", "expected"),
    [
        ("silu", {}, tw.SwiGLU()),
        ("silu", {"limit": 10.0}, tw.SwiGLU(limit=10)),
        ("swiglustep", {}, tw.SwiGLU(limit=7, limits_output=True)),
        ("swigluoai_uninterleave", {"limit": 5, "alpha": 1.5, "beta": 1}, tw.SwiGLU(**OFFSET)),
        ("silu", {"alpha": 1.5}, None),
        ("gelu", {"limit": 10.0}, None),
        ("relu2", {}, None),  # which has a gate
        ("situ", {}, None),
    ],
)
def test_vllm(name, constants, expected):
    own = {f"swiglu_{key}": constants.get(key) for key in ("limit", "alpha", "beta")}
    layer = SimpleNamespace(activation=SimpleNamespace(value=name), **own)
    assert vllm.activation_of(layer) == expected


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, tw.SwiGLU()),
        ({"swiglu_limit": 10}, tw.SwiGLU(limit=10)),
        ({"gemm1_clamp_limit": 7}, tw.SwiGLU(limit=7, limits_output=True)),
        ({"gemm1_clamp_limit": 5, "gemm1_alpha": 1.5}, tw.SwiGLU(interleaved=True, **OFFSET)),
        ({"activation": "gelu_tanh"}, tw.GeGLU(approximate=True)),
        ({"activation": "relu2", "is_gated": False}, "relu2"),
        ({"activation": "relu2", "is_gated": False, "gemm1_clamp_limit": 7}, None),  # a soft cap
        ({"gemm1_alpha": 1.5}, None),
        ({"activation": "situ"}, None),
    ],
)
def test_sglang(settings, expected):
    usual = {"activation": "silu", "is_gated": True, "gate_up_interleaved": True}
    assert sglang.activation_of(dict.fromkeys(sglang.KEYS) | usual | settings) == expected
