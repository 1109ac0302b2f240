"""Expected values, from ml_dtypes, integers and float64 rather than from tilewright."""

import math
from functools import cache
from typing import NamedTuple

import ml_dtypes
import numpy as np
import pytest
import torch

import tilewright as tw


class Spec(NamedTuple):
    element: type
    scale: type | None
    shared: tuple[int | None, int | None]  # the rows and columns under one scale; None is all

    @property
    def bits(self):
        return {int: 4, np.int8: 8}.get(self.element) or ml_dtypes.finfo(self.element).bits

    @property
    def largest(self):
        integers = {int: 15, np.int8: 127}
        return integers.get(self.element) or float(ml_dtypes.finfo(self.element).max)

    @property
    def has_byte_scales(self):
        return self.scale in (E4M3, E8M0)


E4M3, E8M0 = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e8m0fnu
SPECS = {
    "nvfp4": Spec(ml_dtypes.float4_e2m1fn, E4M3, (1, 16)),
    "mxfp4": Spec(ml_dtypes.float4_e2m1fn, E8M0, (1, 32)),
    "mxfp6_e2m3": Spec(ml_dtypes.float6_e2m3fn, E8M0, (1, 32)),
    "mxfp6_e3m2": Spec(ml_dtypes.float6_e3m2fn, E8M0, (1, 32)),
    "mxfp8": Spec(E4M3, E8M0, (1, 32)),
    "fp8": Spec(E4M3, np.float32, (None, None)),
    "fp8_row": Spec(E4M3, np.float32, (1, None)),
    "fp8_block": Spec(E4M3, np.float32, (128, 128)),
    "bf16": Spec(ml_dtypes.bfloat16, None, (None, None)),
    "fp16": Spec(np.float16, None, (None, None)),
    "int4": Spec(int, np.float32, (1, 128)),
    "int4_g32": Spec(int, np.float32, (1, 32)),
    "int4_g64": Spec(int, np.float32, (1, 64)),
    "int4_row": Spec(int, np.float32, (1, None)),
    "int8_row": Spec(np.int8, np.float32, (1, None)),
}
PLAIN = {"bf16": torch.bfloat16, "fp16": torch.float16}
MX = [name for name, spec in SPECS.items() if spec.scale is E8M0]
FP8 = [name for name, spec in SPECS.items() if spec.scale is np.float32 and spec.element is E4M3]
INT4 = [name for name, spec in SPECS.items() if spec.element is int]
# What K must be a multiple of.
BLOCK = {name: spec.shared[1] if spec.has_byte_scales else 1 for name, spec in SPECS.items()}
BLOCK |= dict.fromkeys(INT4, 2)

each_format = pytest.mark.parametrize("format", ["nvfp4", "mxfp4"])
all_formats = pytest.mark.parametrize("format", SPECS)
float_formats = pytest.mark.parametrize("format", [name for name in SPECS if name not in INT4])
each_int4 = pytest.mark.parametrize("format", INT4)
each_dtype = pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=["bf16", "f16"])


@cache
def table(dtype):
    """The value of each code, as float64."""
    bits = 8 if dtype is np.int8 else ml_dtypes.finfo(dtype).bits
    codes = np.arange(2**bits, dtype=np.uint16 if bits == 16 else np.uint8)
    with np.errstate(invalid="ignore"):
        return torch.from_numpy(codes.view(dtype).astype(np.float64))


CODES = table(ml_dtypes.float4_e2m1fn)
SCALES = {name: table(spec.scale) for name, spec in SPECS.items() if spec.has_byte_scales}


def as_model_weight(w, format):
    """In the recipe that whole models get."""
    return tw.quantize(w, format, rounding="search" if format in ("nvfp4", *INT4) else None)


def as_activations(x, format):
    """What `linear` makes of x, and `out_format` of y."""
    return tw.quantize(x, format, rounding="floor" if format in MX else None)


def name_of(q):
    """Its key in SPECS."""
    sizes = {SPECS[name].shared[1]: name for name in INT4}
    return sizes[q.group_size] if q.format == "int4" else q.format


def as_bytes(tensor):
    return tensor.view(torch.uint8)


def nibbles(codes):
    return torch.stack([codes & 15, codes >> 4], dim=-1).flatten(1)


def from_nibbles(values):
    return (values[:, 0::2] | values[:, 1::2] << 4).to(torch.uint8)


def code_numbers(q):
    """Each element's code, as an integer."""
    bits = SPECS[q.format].bits
    if bits == 16:
        return q.codes.view(torch.int16).int() & 0xFFFF
    if bits == 6:
        low, middle, high = (q.codes[:, i::3].int() for i in range(3))
        stream = low | middle << 8 | high << 16
        return torch.stack([stream >> 6 * i & 63 for i in range(4)], dim=-1).flatten(1)
    return (nibbles(q.codes) if bits == 4 else as_bytes(q.codes)).int()


def stored_codes(format, numbers):
    """The reverse of code_numbers."""
    bits = SPECS[format].bits
    if bits == 16:
        return numbers.to(torch.int16).view(PLAIN[format])
    if bits == 6:
        stream = sum(numbers[:, i::4].int() << 6 * i for i in range(4))
        return torch.stack([stream >> 8 * i & 255 for i in range(3)], dim=-1).flatten(1).byte()
    return from_nibbles(numbers) if bits == 4 else numbers.byte()


def scale_shape(format, n, k):
    pairs = zip((n, k), SPECS[format].shared, strict=True)
    return tuple(math.ceil(extent / shared) if shared else 1 for extent, shared in pairs)


def spread(format, scales, n, k):
    """One scale for each element, in a shape that broadcasts to [n, k]."""
    scales = scales.reshape(scale_shape(format, n, k))
    for axis, (extent, shared) in enumerate(zip((n, k), SPECS[format].shared, strict=True)):
        if shared:
            scales = scales.repeat_interleave(shared, dim=axis).narrow(axis, 0, extent)
    return scales


def int4_parts(q):
    """Each stored element's code less its zero point, and its scale, in float64."""
    zeros = 8 if q.zero_points is None else spread(name_of(q), q.zero_points.int(), *q.shape)
    return (code_numbers(q) - zeros).double(), spread(name_of(q), q.scales.double(), *q.shape)


def _int4_values(q, scaled):
    stored = scaled * q.global_scale.double().reshape(-1, 1)
    if q.column_order is None:
        return stored
    return torch.empty_like(stored).index_copy(1, q.column_order.long(), stored)


def multiplied(q, operand):
    """The values that q's device multiplies by, where its tensor cores take that dtype.

    A GPU rounds INT4's scales to 16 bits, and then their products, under a power of two for each
    row. This takes it that no scale is a tie, and that a row's scales are within 2^9 of each other.
    """
    if q.format != "int4" or q.device.type == "cpu" or operand == torch.float32:
        return values(q)
    steps, scales = int4_parts(q)
    unit = 2.0 ** (q.scales.abs().amax(1, keepdim=True).frexp().exponent - 4).double()
    half = torch.float16 if operand == torch.float8_e4m3fn else operand
    rounded = (steps * (scales / unit).to(half)).to(half).to(operand)
    return _int4_values(q, rounded.double() * unit)


def values(q):
    """float64, exactly, but for the first product with an fp32 scale, which rounds to fp32."""
    if q.format == "int4":
        return _int4_values(q, torch.mul(*int4_parts(q)))
    spec, global_scale = SPECS[q.format], q.global_scale.reshape(-1, 1)
    codes = table(spec.element).to(q.device)[code_numbers(q)]
    if spec.scale is None:
        return codes * global_scale.double()
    if q.format == "fp8_block":
        return (codes.float() * spread(q.format, q.scales, *q.shape)) * global_scale.double()
    if not spec.has_byte_scales:
        return codes * (spread(q.format, q.scales, *q.shape) * global_scale).double()
    scales = SCALES[q.format].to(q.device)[as_bytes(q.scales).int()]
    return codes * spread(q.format, scales, *q.shape) * global_scale.double()


def dequantized(q):
    """float32, in the order of each format's producers: NVFP4's two scales are rounded to one."""
    if q.format != "nvfp4":
        return values(q).float()
    joint = SCALES["nvfp4"].to(q.device)[as_bytes(q.scales).int()] * q.global_scale.reshape(-1, 1)
    return CODES.to(q.device)[code_numbers(q)].float() * spread("nvfp4", joint.float(), *q.shape)


def randn(*shape, device="cpu", dtype=torch.bfloat16, seed=0):
    return torch.randn(
        shape, generator=torch.Generator(device).manual_seed(seed), device=device
    ).to(dtype)


def random_weights(format, n, k, device, seed=0):
    """Every finite code (Gaussian 16-bit ones), scales over four binades, and a global scale for
    each row. INT4 has every zero point, and scales of seven bits and either sign."""
    spec, shape = SPECS[format], scale_shape(format, n, k)
    draw = {"generator": torch.Generator(device).manual_seed(seed), "device": device}
    if spec.scale is None:
        codes, scales = torch.randn(n, k, **draw).to(PLAIN[format]), None
    else:
        codes = torch.randint(0, 256, (n, k * spec.bits // 8), dtype=torch.uint8, **draw)
    if spec.element is E4M3:
        codes[codes & 127 == 127] = 0
    if spec.has_byte_scales:
        low = 127 - int(math.log2(spec.largest))
        low, high = (0x28, 0x48) if format == "nvfp4" else (low, low + 4)
        scales = torch.randint(low, high, shape, dtype=torch.uint8, **draw)
    elif spec.scale:
        scales = 2 ** (4 * torch.rand(shape, **draw) - 8)
    global_scale, zeros = (torch.rand(n, **draw) + 0.5) / 64, None
    if format in INT4:
        signs = torch.randint(0, 2, shape, **draw) * 2 - 1
        scales = 32 * signs * (scales.view(torch.int32) & -(2**17)).view(torch.float32)
        zeros = torch.randint(0, 16, shape, dtype=torch.uint8, **draw)
    return tw.Quantized(format, codes, scales, global_scale, zero_points=zeros)


def every_code_and_scale(format, global_scale=1.0):
    """Each finite code under each byte scale, or under fp32 scales over 60 binades. A pair that
    overflows fp32 is replaced by code 0."""
    spec, codes = SPECS[format], table(SPECS[format].element)
    count, k = len(codes), 256
    n = 127 if format == "nvfp4" else 255 if format in MX else 256
    # A row of byte scales is one scale throughout. Each row starts one code later.
    numbers = (torch.arange(n)[:, None] * (k if count > k else 1) + torch.arange(k)) % count
    shape = scale_shape(format, n, k)
    if spec.has_byte_scales:
        scales = torch.arange(n).byte()[:, None].expand(shape)
        sizes = spread(format, SCALES[format][scales.int()], n, k)
    else:
        scales = torch.logspace(-9, 9, math.prod(shape) + 1)[1:].reshape(shape) / 7
        scales, sizes = (scales, spread(format, scales, n, k)) if spec.scale else (None, 1)
    fits = (codes[numbers] * sizes * max(1, abs(global_scale))).float().isfinite()
    return tw.Quantized(format, stored_codes(format, numbers * fits), scales, global_scale)


def assert_product(y, x, weights, bias=None, note=""):
    """Each element is within its own rounding, and that of fp32 sums, of the float64 product."""
    assert y.dtype == x.dtype
    exact = x.double() @ weights.T
    terms = x.double().abs() @ weights.abs().T
    if bias is not None:
        exact, terms = exact + bias.double(), terms + bias.double().abs()
    assert y.shape == exact.shape
    limits = torch.finfo(y.dtype)
    allowed = exact.abs().clamp(min=limits.tiny) * limits.eps / 2 + terms * 2**-20
    wrong = ~((y.double() - exact).abs() <= allowed)
    assert not wrong.any(), f"{note}: {int(wrong.sum())} wrong, first at {wrong.nonzero()[0]}"


def assert_same_bits(a, b):
    assert (a.format, a.group_size, a.shape) == (b.format, b.group_size, b.shape)
    for first, second in ((a.zero_points, b.zero_points), (a.column_order, b.column_order)):
        assert (first is None) == (second is None)
        assert first is None or torch.equal(first.cpu(), second.cpu())
    for first, second in ((a.codes, b.codes), (a.scales, b.scales)):
        assert (first.dtype, first.shape) == (second.dtype, second.shape)
        bits = {1: torch.uint8, 2: torch.int16, 4: torch.int32}[first.element_size()]
        assert torch.equal(first.view(bits).cpu(), second.view(bits).cpu())
    assert torch.equal(a.global_scale.cpu(), b.global_scale.cpu())


def all_configs(device, format="nvfp4", dtype=torch.bfloat16):
    """Every config that the planner lists for some problem."""
    if device == "cpu":
        x, w = randn(1, 32), tw.pack(random_weights("nvfp4", 1, 32, device))
        return [c.config for c in tw.explain(x, w).candidates]
    from tilewright._explain import explain_shape

    problems = [(2**i, n, 8192) for i in range(3, 11) for n in (256, 5120, 70000)]
    activations = "fp16" if dtype == torch.float16 else "bf16"
    plans = (explain_shape(*p, format, activations=activations) for p in problems)
    return sorted({c.config for plan in plans for c in plan.candidates})


def one_config_per_kernel(device, *pairing):
    kernels = {
        (name.split("-")[0], "cluster" in name): name for name in all_configs(device, *pairing)
    }
    return list(kernels.values())
