"""pack(q, sparsity="2:4")."""

import io
import itertools

import pytest
import torch

import tilewright as tw
from gemm import oracle
from gemm.oracle import randn

FORMATS = ["bf16", "fp16", "fp8", "fp8_row"]
# Every way to keep two, one or none of four.
MASKS = torch.tensor([m for m in itertools.product([0, 1], repeat=4) if sum(m) <= 2]).bool()


def pruned(format, n, k, device, seed=0):
    q = oracle.random_weights(format, n, k, device, seed)
    picks = torch.randint(len(MASKS), (n, -(-k // 4)), generator=torch.manual_seed(seed))
    kept = MASKS[picks].flatten(1)[:, :k].to(device)
    numbers = oracle.code_numbers(q)
    is_zero = numbers % 2 ** (oracle.SPECS[format].bits - 1) == 0
    q.codes = oracle.stored_codes(format, numbers * (kept & ~is_zero)).view(q.codes.dtype)
    return q


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32], ids=str)
@pytest.mark.parametrize(("m", "n", "k"), [(1, 1, 3), (16, 200, 518), (300, 130, 1024)])
def test_the_product(device, format, dtype, m, n, k):
    q, x = pruned(format, n, k, device), randn(m, k, device=device, dtype=dtype) / 64
    p = tw.pack(q, sparsity="2:4")
    assert p.sparsity == "2:4"
    y, w = tw.linear(x, p, out_dtype=torch.float32), oracle.values(q)
    assert ((y - x.double() @ w.T).abs() <= 2**-17 * (x.double().abs() @ w.abs().T)).all()


@pytest.mark.parametrize("format", ["fp8", "fp8_row"])
@pytest.mark.parametrize("m", [1, 40, 400])
@pytest.mark.parametrize("fast", [False, True])
def test_fp8_activations_keep_a_long_one_signed_sum(device, format, m, fast):
    w = randn(200, 16384, device=device).abs() * torch.tensor([1, 0, 0, 1] * 4096, device=device)
    q, x = tw.quantize(w, format), tw.quantize(randn(m, 16384, device=device).abs(), "fp8_row")
    p = tw.pack(q, activations="fp8", sparsity="2:4")
    y = tw.linear(x, p, out_dtype=torch.float32, fast_accumulation=fast)
    exact = oracle.values(x) @ oracle.values(q).T
    assert ((y - exact).abs() <= 2**-10 * exact).all()


@pytest.mark.parametrize(("format", "activations"), [("bf16", None), ("fp8_row", "fp8")])
def test_every_kernel_puts_each_weight_in_its_column(device, format, activations):
    q = pruned(format, 200, 384, device)
    p = tw.pack(q, activations=activations, sparsity="2:4")
    x = 448 * torch.eye(384, dtype=torch.bfloat16, device=device)
    configs = {c.config for m in (1, 16, 64, 384) for c in tw.explain(x[:m], p).candidates}
    for config in sorted(configs):
        y = tw.linear(x, p, out_dtype=torch.float32, config=config)
        torch.testing.assert_close(y.double(), 448 * oracle.values(q).T, rtol=1e-6, atol=0)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("activations", [None, "fp8"])
def test_it_comes_back(device, format, activations):
    q = pruned(format, 70, 262, device)
    oracle.assert_same_bits(tw.pack(q, activations=activations, sparsity="2:4").unpack(), q)


@pytest.mark.gpu
@pytest.mark.parametrize(("format", "share"), [("bf16", 9 / 16), ("fp8_row", 5 / 8)])
def test_a_gpu_keeps_half_the_values_and_two_bits_for_each(format, share):
    q = pruned(format, 256, 4096, "cuda")
    assert tw.pack(q, sparsity="2:4").nbytes == pytest.approx(share * q.codes.nbytes, rel=0.01)


def test_a_mask_leaves_zeros_of_both_signs(device):
    w = -torch.ones(8, 16, device=device) * torch.tensor([0, 1, 1, 0] * 4, device=device)
    p = tw.pack(tw.quantize(w, "bf16"), sparsity="2:4")
    assert torch.equal(p.unpack().dequantize(), w)


def test_experts_and_the_gradient(device):
    experts = [pruned("bf16", 72, 136, device, seed) for seed in range(3)]
    x, grad = randn(30, 136, device=device).requires_grad_(), randn(30, 72, device=device)
    offsets = torch.tensor([0, 11, 11, 30], dtype=torch.int32, device=device)
    y = tw.grouped_linear(x, tw.pack(experts, sparsity="2:4"), offsets)
    y.backward(grad)
    for rows, q in ((slice(0, 11), experts[0]), (slice(11, 30), experts[2])):
        w = oracle.values(q)
        oracle.assert_product(y[rows].detach(), x[rows].detach(), w)
        expected = grad[rows].double() @ w
        assert (x.grad[rows] - expected).norm() < 2**-7 * expected.norm()


def test_a_module_stays_sparse(device):
    layer = tw.nn.Linear(pruned("fp8_row", 16, 64, "cpu"), sparsity="2:4").to(device)
    x, stored = randn(3, 64, device=device), io.BytesIO()
    torch.save(layer, stored)
    again = torch.load(io.BytesIO(stored.getvalue()), weights_only=False)
    again.load_state_dict(layer.state_dict(), assign=True)
    assert again.weight.sparsity == "2:4"
    assert torch.equal(again(x), layer(x))


@pytest.mark.parametrize(("k", "first", "last"), [(64, 40, 43), (43, 40, 42)])
def test_other_weights_are_refused_by_row_and_column(device, k, first, last):
    good = torch.zeros(9, k, device=device)
    w = good.clone()
    w[5, first : first + 3] = w[7, :4] = 1
    q, p = tw.quantize(w, "bf16"), tw.pack(tw.quantize(good, "bf16"), sparsity="2:4")
    where = f"in row 5, more than two of columns {first} to {last} are not zero"
    with pytest.raises(ValueError, match=rf"q\[1\] is not 2:4: {where}"):
        tw.pack([p.unpack(), q], sparsity="2:4")
    with pytest.raises(ValueError, match=f"q is not 2:4: {where}"):
        tw.pack(q, out=p)
    assert not p.unpack().dequantize().any()


def test_bad_options():
    w = torch.zeros(8, 128)
    with pytest.raises(ValueError, match="must be '2:4' or None"):
        tw.pack(tw.quantize(w, "bf16"), sparsity="4:8")
    for format in ("nvfp4", "fp8_block"):
        with pytest.raises(ValueError, match=f"{format}, but 2:4 sparsity is for bf16, fp16, fp8"):
            tw.pack(tw.quantize(w, format), sparsity="2:4")
    with pytest.raises(ValueError, match="out was packed without it"):
        tw.pack(tw.quantize(w, "bf16"), sparsity="2:4", out=tw.pack(tw.quantize(w, "bf16")))
