"""`matmul` against float64."""

import itertools

import pytest
import torch

import tilewright as tw
from gemm import oracle
from gemm.oracle import FP8, PLAIN, SPECS, each_dtype, randn

RESULTS = [torch.bfloat16, torch.float16, torch.float32]


def operand(kind, rows, k, device, seed=0):
    """A random operand, and its values in float64. The 16-bit kinds are plain tensors."""
    if kind in PLAIN:
        plain = randn(rows, k, device=device, dtype=PLAIN[kind], seed=seed)
        return plain, plain.double()
    q = oracle.random_weights(kind, rows, k, device, seed)
    if kind in FP8:
        # As a quantizer makes them. The identity test has codes from the whole range.
        q.codes.copy_((64 * randn(rows, k, device=device, seed=seed)).to(q.codes.dtype))
    return q, oracle.values(q)


def assert_result(y, a, b, alpha=1.0, addend=0.0, sum_error=2**-20):
    """Each element is within its own rounding, and that of the sums, of the float64 result."""
    a, b = a.double(), b.double()
    exact = alpha * a @ b.mT + addend
    terms = abs(alpha) * a.abs() @ b.abs().mT + abs(addend)
    assert y.shape == exact.shape
    limits = torch.finfo(y.dtype)
    allowed = exact.abs().clamp(min=limits.tiny) * limits.eps / 2 + terms * sum_error
    wrong = ~((y.double() - exact).abs() <= allowed)
    assert not wrong.any(), f"{int(wrong.sum())} wrong, first at {wrong.nonzero()[0]}"


def sum_error(a_kind, b_kind, device):
    """Hopper's FP8 tensor cores cut each term 13 bits below the largest, or the sum so far."""
    on_fp8_cores = device == "cuda" and a_kind in FP8 and b_kind in FP8
    return 2**-11 if on_fp8_cores else 2**-20


@pytest.mark.parametrize("a_kind", SPECS)
def test_every_pair_of_formats(a_kind, device):
    a, a_values = operand(a_kind, 133, 288, device)
    for b_kind in SPECS:
        b, b_values = operand(b_kind, 141, 288, device, seed=1)
        y = tw.matmul(a, b, out_dtype=torch.float32)
        assert_result(y, a_values, b_values, sum_error=sum_error(a_kind, b_kind, device))


@oracle.all_formats
@each_dtype
def test_the_identity_gives_back_the_values(format, dtype, device):
    q = oracle.random_weights(format, 70, 160, device)
    identity = torch.eye(160, dtype=dtype, device=device)
    y = tw.matmul(q, identity, out_dtype=torch.float32)
    assert_result(y, oracle.values(q), identity, sum_error=2**-22)


@pytest.mark.parametrize("kind", ["bf16", "fp16", "fp8_row", "fp8_block"])
def test_any_shape(kind, device):
    for m, n, k in itertools.product([0, 1, 65], [0, 1, 8, 259], [0, 1, 7, 144]):
        (a, a_values), (b, b_values) = operand(kind, m, k, device), operand(kind, n, k, device, 1)
        assert_result(tw.matmul(a, b), a_values, b_values, sum_error=sum_error(kind, kind, device))


@pytest.mark.gpu
@pytest.mark.parametrize("kinds", ["bf16 bf16", "fp16 nvfp4", "fp8 fp8_block", "bf16 fp16"])
@pytest.mark.parametrize("shape", [(2040, 4104, 1056), (1100, 3847, 320), (500, 4096, 512)])
def test_many_tiles_give_the_same_bits_each_time(kinds, shape):
    (m, n, k), (a_kind, b_kind) = shape, kinds.split()
    (a, a_values), (b, b_values) = operand(a_kind, m, k, "cuda"), operand(b_kind, n, k, "cuda", 1)
    for dtype in (torch.bfloat16, torch.float32):
        y = tw.matmul(a, b, out_dtype=dtype)
        assert_result(y, a_values, b_values, sum_error=sum_error(a_kind, b_kind, "cuda"))
        assert all(torch.equal(tw.matmul(a, b, out_dtype=dtype), y) for _ in range(5))


@pytest.mark.gpu
@pytest.mark.parametrize(("n", "k"), [(8, 2048), (8, 2049), (2048, 8), (2049, 8)])
def test_more_elements_than_32_bits_count(n, k):
    a, b = (
        torch.zeros(2**20 + 64, k, dtype=torch.bfloat16, device="cuda"),
        randn(n, k, device="cuda"),
    )
    a[-64:] = randn(64, k, device="cuda", seed=1)
    y = tw.matmul(a, b)
    assert_result(y[-64:], a[-64:], b)
    assert not y[:-64].any()


def test_more_rows_than_the_cpu_takes_at_once(device):
    a, b = randn(1600, 40, device=device), randn(24, 40, device=device, seed=1)
    assert_result(tw.matmul(a, b), a, b)


def test_long_fp8_sums_keep_their_small_terms(device):
    codes = torch.ones(1, 65536, device=device)
    codes[0, 128:] = 2**-4
    codes[0, :128] = 64
    q = tw.Quantized("fp8", codes.to(torch.float8_e4m3fn), 1.0)
    assert tw.matmul(q, q, out_dtype=torch.float32).item() == 128 * 64**2 + (65536 - 128) / 256


def layouts(rows, cols, device, dtype, seed):
    big = randn(2 * rows + 8, 2 * cols + 16, device=device, dtype=dtype, seed=seed)
    tall = randn(cols, rows + 8, device=device, dtype=dtype, seed=seed)
    yield from (big[:rows, :cols], big[1 : rows + 1, 1 : cols + 1], big[::2, ::2][:rows, :cols])
    yield from (tall.T[:rows], tall.T[3 : rows + 3])


@each_dtype
def test_any_strides(dtype, device):
    repeated = randn(1, 200, device=device, dtype=dtype).expand(72, 200)
    for a in [*layouts(72, 200, device, dtype, 0), repeated]:
        for b in layouts(136, 200, device, dtype, 1):
            assert_result(tw.matmul(a, b), a, b)


@pytest.mark.parametrize("dtype", RESULTS, ids=str)
@pytest.mark.parametrize("n", [40, 43])
def test_out_with_any_strides_and_nothing_else_is_written(dtype, n, device):
    a, b = randn(21, 64, device=device), randn(n, 64, device=device, seed=1)
    for part in (lambda t: t, lambda t: t[1:, 1:], lambda t: t.T, lambda t: t[:, ::2]):
        whole = torch.full((96, 96), 1000, dtype=dtype, device=device)
        out = part(whole)[:21, :n]
        assert tw.matmul(a, b, out=out) is out
        assert_result(out, a, b)
        assert (whole != 1000).sum() == out.numel()


@pytest.mark.parametrize(("c_dtype", "dtype"), list(itertools.product(RESULTS, RESULTS)), ids=str)
def test_alpha_beta_and_c(c_dtype, dtype, device):
    a, (b, b_values) = randn(37, 64, device=device), operand("nvfp4", 72, 64, device)
    for shape, alpha in [((37, 72), -0.75), ((72,), torch.tensor([-0.75], device=device))]:
        c = randn(*shape, device=device, dtype=c_dtype, seed=2)
        y = tw.matmul(a, b, alpha=alpha, beta=1.5, c=c, out_dtype=dtype)
        assert y.dtype == dtype
        assert_result(y, a, b_values, -0.75, 1.5 * c.double())


@pytest.mark.parametrize("k", [0, 64])
def test_c_may_be_out_and_is_not_read_when_beta_is_zero(k, device):
    a, b = randn(37, k, device=device), randn(72, k, device=device, seed=1)
    c = randn(37, 72, device=device, dtype=torch.float32, seed=2)
    addend = 2 * c.double()
    assert_result(tw.matmul(a, b, beta=2, c=c, out=c), a, b, addend=addend)
    assert_result(tw.matmul(a, b, c=c.fill_(torch.nan), out=c), a, b)


@pytest.mark.parametrize(("m", "k"), [(1, 64), (32, 128), (35, 72)])
def test_batches(m, k, device):
    def forms(rows, seed):
        yield randn(3, rows, k, device=device, seed=seed)
        yield randn(3, k, rows, device=device, seed=seed).mT
        yield randn(rows, 3, k, device=device, seed=seed).transpose(0, 1)
        yield randn(rows, k, device=device, seed=seed)

    for a, b in itertools.product(forms(m, 0), forms(40, 1)):
        assert_result(tw.matmul(a, b), a, b)
        c = randn(*(a @ b.mT).shape, device=device, seed=2)
        addend = c.double()
        assert_result(tw.matmul(a, b, beta=1, c=c, out=c), a, b, addend=addend)
    assert tw.matmul(randn(0, m, k, device=device), b).shape == (0, m, 40)


def test_members_of_a_batch_do_not_leak_into_each_other(device):
    a, b = randn(2, 72, 16, device=device).mT, randn(2, 72, 24, device=device, seed=1).mT
    a[1] = b[1] = torch.nan
    assert_result(tw.matmul(a, b)[0], a[0], b[0])


def test_lists_of_quantized(device):
    qs, values = zip(*(operand(kind, 24, 64, device) for kind in ("nvfp4", "mxfp8")), strict=True)
    values = torch.stack(values)
    x, c = randn(2, 9, 64, device=device), randn(2, 9, 24, device=device, seed=1)
    assert_result(tw.matmul(x, qs, beta=1, c=c), x, values, addend=c.double())
    assert_result(tw.matmul(x, qs[0]), x, values[0])
    assert_result(tw.matmul(list(qs), x[0]), values, x[0])
    assert_result(tw.matmul(qs, qs[::-1]), values, values.flip(0))


@pytest.mark.parametrize("kind", ["bf16", "fp16", "fp8", "mxfp8"])
def test_nan_reaches_its_row_or_column_and_no_further(kind, device):
    (a, _), (b, _) = operand(kind, 5, 64, device), operand(kind, 6, 64, device, 1)
    for side, row in ((a, 1), (b, 4)):
        if kind in PLAIN:
            side[row, 9] = torch.nan
        else:
            side.codes.view(torch.uint8)[row, 9] = 0x7F
    expected = torch.zeros(5, 6, dtype=torch.bool, device=device)
    expected[1] = expected[:, 4] = True
    assert torch.equal(tw.matmul(a, b).isnan(), expected)


def test_the_default_result_type(device):
    (q, _), (half, _) = operand("nvfp4", 2, 32, device), operand("fp16", 2, 32, device)
    assert tw.matmul(q, q).dtype == torch.bfloat16
    assert tw.matmul(q, half).dtype == torch.float16
    assert tw.matmul(half.bfloat16(), half).dtype == torch.bfloat16


@pytest.mark.gpu
def test_a_graph_sees_operands_and_alpha_that_change():
    x, (w, values) = randn(256, 256, device="cuda"), operand("mxfp4", 256, 256, "cuda")
    alpha = torch.ones((), device="cuda")
    tw.matmul(tw.matmul(x, w), x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        hidden = tw.matmul(x, w, alpha=alpha)
        y = tw.matmul(hidden, hidden.T)
    for seed in (1, 2):
        x.copy_(randn(256, 256, device="cuda", seed=seed))
        alpha.fill_(seed)
        graph.replay()
        assert_result(hidden, x, values, seed)
        assert_result(y, hidden, hidden.T)


def test_a_backward_pass_fails_aloud():
    with pytest.raises(NotImplementedError, match="no gradient"):
        tw.matmul(randn(2, 8).requires_grad_(), randn(2, 8)).sum().backward()


SQUARE = randn(8, 8)
WIDE = randn(8, 9)


@pytest.mark.parametrize(
    ("changes", "error", "words"),
    [
        ({"a": SQUARE.int()}, TypeError, "a has dtype torch.int32"),
        ({"a": SQUARE[0]}, ValueError, r"a has shape \[8\]"),
        ({"b": "weights"}, TypeError, "b is a str"),
        ({"b": []}, ValueError, "b has 0 items"),
        ({"b": [SQUARE]}, TypeError, r"b\[0\] is a Tensor"),
        ({"b": WIDE}, ValueError, "K = 8, but b .* K = 9"),
        ({"a": randn(2, 8, 8), "b": randn(3, 8, 8)}, ValueError, "batch of 2, but b .* of 3"),
        ({"alpha": "2"}, TypeError, "alpha is a str"),
        ({"alpha": 1e39}, ValueError, "range of float32"),
        ({"alpha": torch.ones(2)}, ValueError, "must have one value"),
        ({"beta": 1}, ValueError, "beta is 1, but there is no c"),
        ({"c": WIDE}, ValueError, r"c has shape \[8, 9\]"),
        ({"out": WIDE}, ValueError, r"out has shape \[8, 9\]"),
        ({"out": SQUARE}, ValueError, "overlaps a"),
        ({"out": WIDE[:, 1:], "c": WIDE[:, :8], "beta": 1}, ValueError, "overlaps c"),
        ({"a": randn(2, 8, 8), "out": randn(8, 8).expand(2, 8, 8)}, ValueError, "batch stride"),
        ({"out": randn(8, 8), "out_dtype": torch.float32}, TypeError, "out has dtype"),
        ({"out_dtype": torch.int32}, TypeError, "out_dtype is torch.int32"),
    ],
)
def test_bad_arguments(changes, error, words):
    with pytest.raises(error, match=words):
        tw.matmul(**{"a": SQUARE, "b": SQUARE, **changes})
