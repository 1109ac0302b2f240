"""Every option of the epilogue, on every path."""

import pytest
import torch
from torch.nn import functional

import tilewright as tw
from gemm import oracle
from gemm.oracle import randn, random_weights


def gpt_oss(v):
    gate, up = v[:, 0::2].clamp(max=7), v[:, 1::2].clamp(-7, 7)
    return gate * torch.sigmoid(1.702 * gate) * (up + 1)


ACTIVATIONS = {
    None: lambda v: v,
    "gelu": functional.gelu,
    "GELU-tanh": lambda v: functional.gelu(v, approximate="tanh"),
    "silu": functional.silu,
    "swiglu": lambda v: functional.silu(v.chunk(2, dim=1)[0]) * v.chunk(2, dim=1)[1],
    tw.SwiGLU(interleaved=True): lambda v: functional.silu(v[:, 0::2]) * v[:, 1::2],
    tw.SwiGLU.gpt_oss(): gpt_oss,
    tw.SwiGLU(interleaved=True, limit=2, limits_output=True): lambda v: (
        functional.silu(v[:, 0::2]).clamp(max=2) * v[:, 1::2].clamp(-2, 2)
    ),
    "relu": functional.relu,
    "relu2": lambda v: functional.relu(v) ** 2,
    "geglu": lambda v: functional.gelu(v.chunk(2, dim=1)[0]) * v.chunk(2, dim=1)[1],
    tw.GeGLU(interleaved=True): lambda v: functional.gelu(v[:, 0::2]) * v[:, 1::2],
    tw.GeGLU(interleaved=True, approximate=True): lambda v: (
        functional.gelu(v[:, 0::2], approximate="tanh") * v[:, 1::2]
    ),
}
# Hopper's 16-bit, folded, promoting and integer kernels, and one that takes two passes.
PATHS = [
    ("nvfp4", None),
    ("mxfp4", "fp8"),
    ("fp8_block", "fp8"),
    ("int8_row", "int8"),
    ("mxfp8", "mxfp8"),
    ("fp16", None),
]


@pytest.mark.parametrize(("format", "activations"), PATHS)
@pytest.mark.parametrize("activation", [None, "gelu", "silu"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_a_16_bit_result_is_the_fp32_one_rounded(device, format, activations, activation, dtype):
    p = tw.pack(random_weights(format, 262, 320, device), activations=activations)
    x, bias = randn(150, 320, device=device), randn(262, device=device)
    residual = randn(150, 262, device=device, dtype=dtype, seed=1)
    for candidate in tw.explain(x, p).candidates:
        options = {"activation": activation, "config": candidate.config}
        wide = tw.linear(x, p, bias, out_dtype=torch.float32, **options)
        assert torch.equal(tw.linear(x, p, bias, out_dtype=dtype, **options), wide.to(dtype))
        y = residual.clone()
        tw.linear(x, p, bias, residual=y, out=y, **options)
        # The last multiply of an activation may be fused with the addition.
        torch.testing.assert_close(y, (wide + residual).to(dtype))


@pytest.mark.parametrize(("format", "activations"), PATHS)
@pytest.mark.parametrize("activation", ACTIVATIONS, ids=str)
def test_activation_and_residual(device, format, activations, activation):
    """The product is checked elsewhere, so this starts from the same kernel's fp32 output."""
    p = tw.pack(random_weights(format, 262, 320, device), activations=activations)
    x, bias = randn(150, 320, device=device), randn(262, device=device) * 4
    for candidate in tw.explain(x, p).candidates:
        sums = tw.linear(x, p, bias, out_dtype=torch.float32, config=candidate.config)
        assert torch.equal(tw.linear(x, p, bias, config=candidate.config), sums.bfloat16())
        activated = ACTIVATIONS[activation](sums.double())
        residual = randn(*activated.shape, device=device, dtype=torch.float32, seed=1)
        expected = activated + residual
        tw.linear(
            x,
            p,
            bias,
            activation=activation,
            residual=residual,
            out=residual,
            config=candidate.config,
        )
        torch.testing.assert_close(
            residual.double(), expected, rtol=1e-5, atol=1e-5 * float(sums.abs().max())
        )


@pytest.mark.parametrize("activation", ACTIVATIONS, ids=str)
def test_activations_keep_nan_and_survive_large_values(device, activation):
    p = tw.pack(tw.quantize(torch.eye(16, device=device), "bf16"))
    x = (
        torch.tensor([[-1e15], [-200], [1e15], [torch.nan]], device=device)
        .expand(-1, 16)
        .bfloat16()
    )
    y = tw.linear(x, p, activation=activation)
    torch.testing.assert_close(y, ACTIVATIONS[activation](x.double()).bfloat16(), equal_nan=True)


def test_gelu_is_as_exact_as_fp32_allows(device):
    """For every finite bf16 of moderate size, far into both tails."""
    values = torch.arange(2**16, dtype=torch.int32).to(torch.int16).view(torch.bfloat16)
    x = torch.where((values.abs() < 1e30) & (values.abs() > 1e-30), values, 0).view(-1, 16)
    p = tw.pack(tw.quantize(torch.eye(16, device=device), "bf16"))
    y = tw.linear(x.to(device), p, activation="gelu", out_dtype=torch.float32).cpu()
    error = (y.double() - functional.gelu(x.double())).abs()
    assert (error <= 2**-22 * x.double().abs()).all()


@pytest.mark.parametrize("out_format", ["nvfp4", "mxfp8", "fp8_row"])
def test_quantized_output(device, out_format):
    p, x = tw.pack(random_weights("nvfp4", 256, 64, device)), randn(3, 11, 64, device=device)
    expected = oracle.as_activations(tw.linear(x, p, activation="swiglu").flatten(0, 1), out_format)
    y = tw.linear(x, p, activation="swiglu", out_format=out_format)
    oracle.assert_same_bits(y, expected)
    y.codes.view(torch.uint8).zero_()
    oracle.assert_same_bits(tw.linear(x, p, activation="swiglu", out=y), expected)


def test_options_that_are_refused():
    p, x = tw.pack(random_weights("nvfp4", 9, 32, "cpu")), randn(2, 32)
    even = tw.pack(random_weights("nvfp4", 8, 32, "cpu"))
    for call, words in [
        (lambda: tw.linear(x, p, activation="mish"), "mish.*gelu"),
        (lambda: tw.linear(x, p, activation="swiglu"), "N = 9.*2"),
        (lambda: tw.linear(x, even, activation=tw.SwiGLU(limit=0)), "limit 0"),
        (lambda: tw.linear(x, p, residual=x), r"residual.*\[2, 32\].*\[2, 9\]"),
        (lambda: tw.linear(x, p, out_format="nvfp4"), "9.*16"),
        (
            lambda: tw.linear(x, p, out_format="fp8", out_dtype=torch.float32),
            "out_dtype and out_format",
        ),
    ]:
        with pytest.raises(ValueError, match=words):
            call()
