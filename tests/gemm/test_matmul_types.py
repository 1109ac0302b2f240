"""`matmul` in float32, float64 and int8, against wider types."""

import itertools

import numpy as np
import pytest
import torch

import tilewright as tw
from gemm.oracle import randn
from gemm.test_matmul import assert_result, layouts

TYPES = [torch.float32, torch.float64, torch.int8]
each_type = pytest.mark.parametrize("dtype", TYPES, ids=str)


def numbers(*shape, device="cpu", dtype=torch.int8, seed=0):
    """Small integers, whose products every type sums exactly."""
    generator = torch.Generator(device).manual_seed(seed)
    return torch.randint(-128, 128, shape, generator=generator, device=device).to(dtype)


def product(a, b):
    return a.double() @ b.double().mT


def error(y, exact):
    return float((y.double() - exact).norm() / exact.norm())


@each_type
def test_any_shape(dtype, device):
    for m, n, k in itertools.product([0, 1, 130], [0, 1, 8, 259], [0, 1, 7, 144]):
        a, b = (numbers(r, k, device=device, dtype=dtype, seed=r) for r in (m, n))
        y = tw.matmul(a, b)
        assert y.dtype == (torch.int32 if dtype == torch.int8 else dtype)
        assert torch.equal(y.double(), product(a, b))


@each_type
def test_any_strides(dtype, device):
    def forms(rows, seed):
        for t in layouts(rows, 200, device, torch.float32, seed):
            whole = (t._base * 30).clamp(-128, 127).round().to(dtype)
            yield whole.as_strided(t.shape, t.stride(), t.storage_offset())
        yield numbers(1, 200, device=device, dtype=dtype).expand(rows, 200)
        yield numbers(rows, 1, device=device, dtype=dtype).expand(rows, 200)

    for a, b in itertools.product(forms(72, 0), forms(136, 1)):
        assert torch.equal(tw.matmul(a, b).double(), product(a, b))
        if dtype == torch.float32:
            assert torch.equal(tw.matmul(a, b, tf32=True).double(), product(a, b))


@each_type
@pytest.mark.parametrize("n", [40, 43])
def test_batches_alpha_beta_and_out(dtype, n, device):
    result = torch.int32 if dtype == torch.int8 else dtype
    like = {"device": device, "dtype": dtype}
    b, c = numbers(3, n, 64, **like, seed=1), numbers(n, device=device, dtype=result, seed=2)
    for a in (numbers(3, 21, 64, **like), numbers(3, 64, 21, **like).mT, numbers(21, 64, **like)):
        assert torch.equal(tw.matmul(a, b).double(), product(a, b))
        for part in (lambda t: t, lambda t: t[:, 1:, 1:], lambda t: t.mT, lambda t: t[..., ::2]):
            whole = torch.full((3, 96, 96), 2**30, dtype=result, device=device)
            out = part(whole)[:, :21, :n]
            tw.matmul(a, b, out=out)
            assert torch.equal(out.double(), product(a, b))
            tw.matmul(
                a, b, alpha=torch.tensor(-3, dtype=result, device=device), beta=2, c=c, out=out
            )
            assert torch.equal(out.double(), -3 * product(a, b) + 2 * c)
            assert (whole != 2**30).sum() == out.numel()


@pytest.mark.parametrize("k", [256, 4096, 65536])
@pytest.mark.parametrize("kind", ["gaussian", "one sign", "many binades", "tiny and huge"])
def test_float32_is_as_accurate_as_fp32_sums(kind, k, device):
    a, b = (randn(24, k, device=device, dtype=torch.float32, seed=seed) for seed in (0, 1))
    if kind == "one sign":
        a, b = a.abs(), b.abs()
    if kind == "many binades":
        a, b = a * (3 * b.flip(1)).exp(), b * (3 * a.flip(1)).exp()
    if kind == "tiny and huge":
        a, b = a * 2.0**-120, b * 2.0**120
    exact = product(a, b)
    one_by_one = np.cumsum((a[:, None] * b).cpu().numpy(), axis=-1, dtype=np.float32)[..., -1]
    assert error(tw.matmul(a, b), exact) <= 1.5 * error(torch.from_numpy(one_by_one), exact.cpu())


@pytest.mark.parametrize("dtype", TYPES[:2], ids=str)
def test_infinities_and_nans_are_those_of_plain_arithmetic(dtype, device):
    a, b = (randn(6, 70, device=device, dtype=dtype, seed=seed) for seed in (0, 1))
    a[0, 3], a[1, 3], a[1, 9], a[2, 5] = torch.inf, torch.inf, -torch.inf, torch.nan
    b[0, 3], b[1, 3], b[2, 3], b[3, 11] = 0, 1, 1e-44, -torch.inf
    a[5, 20], b[5, 20] = torch.finfo(dtype).max / 77, -1234.567
    expected = (a.cpu()[:, None] * b.cpu()).sum(-1)
    torch.testing.assert_close(tw.matmul(a, b).cpu(), expected, equal_nan=True)


def test_tf32_is_rounded_and_not_truncated(device):
    a, b = (randn(64, 512, device=device, dtype=torch.float32, seed=s).abs() for s in (0, 1))
    found = error(tw.matmul(a, b, tf32=True), product(a, b))
    assert found < 2**-14  # truncating would make it 2^-10.5
    assert (found > 2**-19) == (device == "cuda")


def test_float64_against_long_double(device):
    a, b = (
        torch.randn(40, 3000, dtype=torch.float64, generator=torch.manual_seed(s)) for s in (0, 1)
    )
    exact = 1e200 * a.numpy().astype(np.longdouble) @ b.numpy().astype(np.longdouble).T
    y = tw.matmul(a.to(device), b.to(device), alpha=1e200).cpu().numpy()
    assert (abs(y - exact) <= 1e200 * 2**-52 * (a.abs() @ b.abs().T).numpy()).all()


def test_int8_is_exact_up_to_the_end_of_int32(device):
    a = torch.full((3, 131071), -128, dtype=torch.int8, device=device)
    a[1], a[2, 0] = 127, -127
    assert torch.equal(tw.matmul(a, a).double(), product(a, a))
    assert tw.matmul(a, a, alpha=2)[0, 0] == 2 * 131071 * 128**2 - 2**32


@pytest.mark.parametrize("dtype", [torch.float32, torch.int8], ids=str)
@pytest.mark.parametrize("result", [torch.bfloat16, torch.float16, torch.float32], ids=str)
def test_floating_point_results(dtype, result, device):
    a, b = (numbers(r, 96, device=device, dtype=dtype, seed=r) for r in (37, 72))
    assert_result(tw.matmul(a, b, alpha=0.01, out_dtype=result), a, b, 0.01)
    c = randn(72, device=device)
    y = tw.matmul(a, b, alpha=0.01, beta=-1.5, c=c, out_dtype=result)
    assert_result(y, a, b, 0.01, -1.5 * c.double())


@pytest.mark.gpu
@pytest.mark.parametrize("kind", [*TYPES, "tf32"], ids=str)
@pytest.mark.parametrize("shape", [(2040, 4104, 528), (1100, 3847, 320), (130, 256, 1000)])
def test_many_tiles(kind, shape):
    (m, n, k), dtype = shape, torch.float32 if kind == "tf32" else kind
    a, b = (numbers(r, k, device="cuda", dtype=dtype, seed=r) for r in (m, n))
    for _ in range(3):
        assert torch.equal(tw.matmul(a, b, tf32=kind == "tf32").double(), product(a, b))


@each_type
def test_the_op_knows_its_result(dtype):
    a = numbers(2, 5, 8, dtype=dtype)
    traced = torch.compile(lambda t: tw.matmul(t, t) + 1, fullgraph=True, backend="aot_eager")
    assert torch.equal(traced(a), tw.matmul(a, a) + 1)


I8, F32, F64 = (numbers(8, 8, dtype=dtype) for dtype in (torch.int8, torch.float32, torch.float64))
DEEP = I8[:, :1].expand(8, 131072)


@pytest.mark.parametrize(
    ("a", "b", "options", "error", "words"),
    [
        (F32, F64, {}, TypeError, "a is f32 and b is f64"),
        (I8, F32.half(), {}, TypeError, "a is s8 and b is f16"),
        (F32, tw.quantize(F32, "fp8"), {}, TypeError, "b is fp8.*convert one"),
        (F64, F64, {"tf32": True}, ValueError, "only to f32"),
        (F64, F64, {"out_dtype": torch.float32}, TypeError, "must be torch.float64"),
        (F32, F32, {"out_dtype": torch.float64}, TypeError, "out_dtype is torch.float64"),
        (F64, F64, {"c": F32, "beta": 1}, TypeError, "c has dtype torch.float32"),
        (I8, I8, {"c": F32, "beta": 1}, TypeError, "must have torch.int32"),
        (I8, I8, {"alpha": torch.ones(1)}, TypeError, "alpha has dtype"),
        (I8, I8, {"alpha": 0.5}, ValueError, "alpha is 0.5.*an integer"),
        (I8, I8, {"beta": 2**31, "c": I8.int()}, ValueError, "beta is .*an integer of 32 bits"),
        (DEEP, DEEP, {"out_dtype": torch.float32}, ValueError, "past 131071"),
    ],
)
def test_bad_arguments(a, b, options, error, words):
    with pytest.raises(error, match=words):
        tw.matmul(a, b, **options)
