"""activations="nvfp4x2": x as the sum of two NVFP4 terms."""

import ml_dtypes
import numpy as np
import pytest
import torch

import tilewright as tw
from gemm import oracle
from gemm.oracle import randn, random_weights
from tilewright._recipes import in_two_terms


def two_terms(x):
    """The recipe of docs/linear.md, on ml_dtypes' roundings."""
    x, one = x.float().cpu().numpy(), np.float32(1)
    amax = np.abs(x).max(axis=1, keepdims=True)
    scale = np.where(amax == 0, one, amax / np.float32(2688))
    rest, total = (x * (one / scale)).reshape(len(x), -1, 16), 0
    for _ in range(2):
        block = np.clip(np.abs(rest).max(axis=2, keepdims=True) * (one / np.float32(6)), 2**-9, 448)
        block = block.astype(ml_dtypes.float8_e4m3fn).astype(np.float32)
        codes = np.clip(rest * (one / block), -6, 6).astype(ml_dtypes.float4_e2m1fn)
        term = codes.astype(np.float32) * block
        rest, total = rest - term, total + term
    return torch.from_numpy(total.reshape(x.shape) * scale)


def inputs(k):
    x = randn(7, k)
    x[0], x[1], x[2] = 0, 1, x[2].abs()
    x[3] *= 1e20
    x[4] *= 1e-20
    x[5, 40] = 300
    return x


def test_the_values_are_those_of_the_recipe(device):
    x = inputs(160)
    p = tw.pack(tw.quantize(torch.eye(160, device=device), "bf16"), activations="NVFP4x2")
    assert p.activations == "nvfp4x2"
    assert torch.equal(tw.linear(x.to(device), p, out_dtype=torch.float32).cpu(), two_terms(x))
    assert torch.equal(in_two_terms(x), two_terms(x))


@pytest.mark.parametrize("format", ["nvfp4", "mxfp4", "fp8_block", "fp16", "int4"])
def test_any_weights(device, format):
    q, x = random_weights(format, 72, 288, device), inputs(288).to(device)
    y = tw.linear(x, tw.pack(q, activations="nvfp4x2"), out_dtype=torch.float32)
    rows, weights = two_terms(x).to(device).double(), oracle.values(q)
    assert ((y - rows @ weights.T).abs() <= 2**-15 * (rows.abs() @ weights.abs().T)).all()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_every_token_is_within_a_percent_and_a_third_of_fp8(device, dtype):
    q = random_weights("nvfp4", 512, 2048, device)
    x = (
        randn(8, 2048, device=device, dtype=dtype)
        * 4 ** torch.arange(-4.0, 4, device=device)[:, None]
    )
    x = x.to(dtype)
    exact = x.double() @ oracle.values(q).T

    def errors(activations):
        y = tw.linear(x, tw.pack(q, activations=activations), out_dtype=torch.float32)
        return (y - exact).norm(dim=1) / exact.norm(dim=1)

    assert errors("nvfp4x2").max() < 0.01
    assert errors("nvfp4x2").mean() < 0.35 * errors("fp8").mean()


def test_a_token_depends_on_no_other(device):
    p = tw.pack(random_weights("nvfp4", 40, 96, device), activations="nvfp4x2")
    x = randn(5, 96, device=device)
    x[1, 3], x[2, 90], x[3] = torch.nan, torch.inf, 1e30
    y = tw.linear(x, p, batch_invariant=True)
    assert y[1:3].isnan().all()
    assert torch.equal(y[4:], tw.linear(x[4:], p, batch_invariant=True))


def test_experts_and_modules(device):
    parts = [random_weights("nvfp4", 24, 64, device, seed) for seed in range(2)]
    x, offsets = randn(9, 64, device=device), torch.tensor([0, 4, 9], device=device).int()
    layers = [tw.nn.Linear(q, activations="nvfp4x2") for q in parts]
    y = tw.grouped_linear(x, tw.pack(parts, activations="nvfp4x2"), offsets)
    torch.testing.assert_close(y, torch.cat([layers[0](x[:4]), layers[1](x[4:])]))


def test_it_is_only_for_x_on_the_way_in():
    w = torch.ones(8, 32)
    with pytest.raises(ValueError, match="only for activations"):
        tw.quantize(w, "nvfp4x2")
    p = tw.pack(tw.quantize(w, "nvfp4"), activations="nvfp4x2")
    with pytest.raises(ValueError, match="only for activations"):
        tw.linear(w.bfloat16(), p, out_format="nvfp4x2")
    with pytest.raises(ValueError, match="packed for nvfp4x2"):
        tw.linear(tw.quantize(w, "nvfp4"), p)
    with pytest.raises(ValueError, match="multiple of 16"):
        tw.pack(tw.quantize(torch.ones(8, 24), "fp8"), activations="nvfp4x2")
