"""With batch_invariant, a row's bits depend on nothing but that row."""

import pytest
import torch
from models.support import routing, weights

import tilewright as tw
from gemm.oracle import randn

PAIRINGS = [
    *((format, None) for format in ("nvfp4", "mxfp4", "mxfp6_e2m3", "fp8_row", "bf16")),
    *((format, "fp8") for format in ("nvfp4", "mxfp4", "fp8", "fp8_block")),
    ("mxfp4", "mxfp4"),
    ("nvfp4", "nvfp4"),
    ("int8_row", "int8"),
]


def assert_rows_stand_alone(call, total):
    """`call` takes a slice of the rows."""
    whole = call(slice(total))
    for m in (1, 2, 3, 7, 8, 16, 17, 33, 64, 100, 129, 300, 700):
        for start in (0, 5):
            if start + m < total:
                rows = slice(start, start + m)
                assert torch.equal(call(rows), whole[rows]), rows


@pytest.mark.parametrize(("format", "activations"), PAIRINGS)
def test_linear(device, format, activations):
    m, n, k = (2100, 1000, 8192) if device == "cuda" else (150, 40, 2304)
    q, x = weights(n, k, format=format, device=device), randn(m, k, device=device)
    q.input_scale = torch.tensor(0.002, device=device)
    p, bias = tw.pack(q, activations=activations), randn(n, device=device)
    options = {"activation": "gelu", "out_dtype": torch.float32, "batch_invariant": True}
    assert_rows_stand_alone(lambda rows: tw.linear(x[rows], p, bias, **options), m)


@pytest.mark.parametrize("activations", [None, "fp8"])
def test_moe(device, activations):
    m, hidden = (1000, 2048) if device == "cuda" else (80, 128)
    first, second = weights(5, 512, hidden, device=device), weights(5, hidden, 256, device=device)
    layer = tw.nn.MoE(first, second, activations=activations, batch_invariant=True)
    x, (ids, shares) = randn(m, hidden, device=device).float(), routing(m, experts=5, device=device)
    assert_rows_stand_alone(lambda rows: layer(x[rows], ids[rows], shares[rows]), m)


def test_scales_that_rows_would_share_are_refused():
    q, x = weights(32, 64), randn(4, 64)
    with pytest.raises(ValueError, match=r"batch_invariant.*nvfp4.*input_scale"):
        tw.linear(x, tw.pack(q, activations="nvfp4"), batch_invariant=True)
    for format in ("nvfp4", "fp8", "fp8_block"):
        with pytest.raises(ValueError, match=rf"batch_invariant.*{format}"):
            tw.linear(x, tw.pack(q), out_format=format, batch_invariant=True)
