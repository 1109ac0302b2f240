"""No type of x, and no values of the weights, makes a call four times as slow."""

import pytest
import torch

import tilewright as tw
from gemm.oracle import randn
from tilewright._cli import timing

pytestmark = [pytest.mark.gpu, pytest.mark.slow]
each_size = pytest.mark.parametrize(
    ("m", "n", "k"), [(1, 4096, 4096), (64, 4096, 4096), (4096, 4096, 4096), (2048, 8192, 512)]
)


def assert_no_cliff(usual, unusual):
    """Each is x and packed weights."""
    rotations = [timing.calls(tw.linear, x, timing.cold_copies(p)[:8]) for x, p in (usual, unusual)]
    usual_us, us = timing.time_us(rotations, torch.device("cuda"))
    print(f"{us / usual_us:.2f}x the usual {usual_us:.1f} µs")
    assert us <= 4 * usual_us


@each_size
@pytest.mark.parametrize(
    ("format", "dtype"),
    [("bf16", torch.float16), ("fp16", torch.bfloat16)]
    + [(format, torch.float32) for format in ("nvfp4", "bf16", "fp16")],
    ids=str,
)
def test_another_type_of_x(m, n, k, format, dtype):
    p, x = tw.pack(tw.quantize(randn(n, k, device="cuda"), format)), randn(m, k, device="cuda")
    assert_no_cliff((x.half() if format == "fp16" else x, p), (x.to(dtype), p))


@each_size
@pytest.mark.parametrize("format", ["nvfp4", "mxfp4", "mxfp8", "fp8_row"])
@pytest.mark.parametrize("activations", ["bf16", "fp16", "fp8"])
def test_tiny_blocks_and_rows(m, n, k, format, activations):
    w = randn(n, k, device="cuda").float() / 50
    tiny = w.clone()
    tiny[5, :32] *= 1e-8
    tiny[6, 64:96] *= 1e-30
    tiny[7] *= 1e-33
    x = randn(m, k, device="cuda", dtype=torch.float16 if activations == "fp16" else torch.bfloat16)
    usual, unusual = (tw.pack(tw.quantize(v, format), activations=activations) for v in (w, tiny))
    assert_no_cliff((x, usual), (x, unusual))


@each_size
@pytest.mark.parametrize("format", ["nvfp4", "mxfp4", "mxfp8"])
@pytest.mark.parametrize("activations", ["bf16", "fp16", "fp8"])
def test_scales_from_all_over_their_range(m, n, k, format, activations):
    q = tw.quantize(randn(n, k, device="cuda"), format)
    scales = torch.randint_like(q.scales.view(torch.uint8), 127 if format == "nvfp4" else 240)
    x = randn(m, k, device="cuda", dtype=torch.float16 if activations == "fp16" else torch.bfloat16)
    weights = q, tw.Quantized(format, q.codes, scales)
    assert_no_cliff(*((x, tw.pack(w, activations=activations)) for w in weights))
