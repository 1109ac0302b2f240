"""What each GPU runs, and the mma.sync kernels on whichever GPU is here."""

import itertools
import json
import re

import pytest
import torch

import tilewright as tw
from gemm import oracle
from gemm.oracle import randn, random_weights
from gemm.test_grouped import assert_grouped, offsets_of
from gemm.test_pairings import FORMATS, assert_close, multiplied_weights, multiplied_x
from gemm.test_shapes import checked_linear
from gemm.test_sparsity import pruned
from tilewright._explain import explain_shape

# From the table of compute capabilities in NVIDIA's programming guide.
SHARED_KIB = {80: 163, 86: 99, 87: 163, 89: 99, 90: 227, 100: 227, 103: 227, 110: 227}
SHARED_KIB |= {120: 99, 121: 99}
BF16 = "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32"
FP16 = "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"
FP8 = "mma.sync.aligned.m16n8k32.row.col.f32.e4m3.e4m3.f32"


@pytest.mark.parametrize("sm", SHARED_KIB)
def test_every_pairing_has_tensor_cores_within_the_shared_memory(sm):
    for format in FORMATS:
        kinds = [None] if format == "fp16" else [None, "fp8", "nvfp4", "mxfp4", "mxfp8"]
        for activations in kinds:
            for m in (1, 50, 4096):
                plan = explain_shape(m, 2880, 2880, format, activations=activations, target=str(sm))
                for candidate in plan.candidates:
                    assert "mma" in candidate.instruction, (format, activations)
                    assert 0 < candidate.shared_bytes <= SHARED_KIB[sm] * 1024


@pytest.mark.parametrize(
    ("target", "format", "activations", "instruction", "words"),
    [
        ("sm_80", "nvfp4", "bf16", BF16, "lowest"),
        ("8.6", "mxfp6_e3m2", "fp16", FP16, "lowest"),
        ("sm_80", "nvfp4", "fp8", BF16, "sm_80 has no instruction"),
        ("sm_87", "fp8_block", "fp8", BF16, "sm_87 has no instruction"),
        ("sm_89", "fp8_block", "fp8", FP8, "lowest"),
        ("sm_89", "nvfp4", "fp8", FP8, "rounds them"),
        ("sm_89", "nvfp4", "nvfp4", BF16, "exact bf16 path"),
        ("sm_100f", "nvfp4", "bf16", BF16, "lowest"),
        ("sm_120f", "mxfp4", "fp16", FP16, "lowest"),
        ("sm_121a", "bf16", "bf16", BF16, "lowest"),
    ],
)
def test_explain_names_the_instruction(cli, target, format, activations, instruction, words):
    options = "--format", format, "--activations", activations, "--target", target, "--json"
    plan = json.loads(cli("explain", 16, 4096, 4096, *options)[1])
    assert plan["instruction"] == instruction
    assert words in plan["reason"]


@pytest.mark.parametrize("sm", SHARED_KIB)
def test_every_matmul_has_tensor_cores_within_the_shared_memory(sm):
    for a, b, m in itertools.product(FORMATS, FORMATS, (1, 4096)):
        plan = explain_shape(m, 2880, 2880, b, activations=a, target=str(sm), matmul=True)
        assert "mma" in plan.instruction, (a, b)
        assert 0 < plan.shared_bytes <= SHARED_KIB[sm] * 1024
    with pytest.raises(ValueError, match="split M"):
        explain_shape(2**30, 2**30, 64, "bf16", target=str(sm), matmul=True)


@pytest.mark.parametrize(
    ("target", "a", "b", "instruction", "words"),
    [
        ("sm_80", "bf16", "bf16", BF16, "their own formats"),
        ("sm_80", "fp8", "fp8", BF16, "a and b are first written to the workspace as bf16"),
        ("sm_86", "fp16", "int4", BF16, "as bf16 terms"),
        ("sm_86", "fp16", "nvfp4", FP16, "b is first written to the workspace as f16"),
        ("sm_89", "fp8_row", "fp8_block", FP8, "their own formats"),
        ("sm_90a", "fp8", "fp8", "wgmma.*e4m3.e4m3", "their own formats"),
        ("sm_90a", "nvfp4", "bf16", "wgmma.*bf16.bf16", "a is first written"),
        ("sm_90a", "bf16", "fp16", "wgmma.*tf32.tf32", "slower exact path"),
        ("sm_100f", "nvfp4", "nvfp4", "tcgen05.mma.*mxf4nvf4", "their own formats"),
        ("sm_110a", "nvfp4", "mxfp4", "tcgen05.mma.*kind::f16", "slower exact path"),
        ("sm_121a", "mxfp4", "mxfp8", "mma.sync.*block_scale", "their own formats"),
        ("sm_75", "bf16", "bf16", "fma", "start at sm_80"),
    ],
)
def test_explain_names_the_path_of_matmul(cli, target, a, b, instruction, words):
    options = "--activations", a, "--format", b, "--target", target, "--matmul", "--json"
    plan = json.loads(cli("explain", 512, 4096, 4096, *options)[1])
    assert re.match(instruction, plan["instruction"])
    assert words in plan["reason"]
    if "own formats" not in words and instruction != "fma":
        assert plan["workspace_bytes"] >= 512 * 4096 * 2


def test_explain_matmul_follows_real_operands(device):
    a, b = randn(64, 64, device=device), random_weights("mxfp4", 32, 64, device)
    target = "cpu" if device == "cpu" else ""
    by_shape = explain_shape(64, 32, 64, "mxfp4", target=target, matmul=True)
    assert tw.explain_matmul(a, b) == tw.explain_matmul(a[None], [b]) == by_shape
    with pytest.raises(ValueError, match="pass b as"):
        tw.explain_matmul(a[:, :32], b)
    with pytest.raises(TypeError, match="packed weights"):
        tw.explain_matmul(a, tw.pack(b))
    with pytest.raises(ValueError, match="matmul takes none"):
        explain_shape(64, 32, 64, "mxfp4", config="mma_sync", matmul=True)


@pytest.mark.parametrize("target", ["sm_80", "sm_89", "sm_120"])
def test_few_tokens_get_narrow_tiles_and_a_split_of_k(target):
    few, many = (explain_shape(m, 4096, 14336, "nvfp4", target=target) for m in (1, 4096))
    assert few.config.startswith(("mma-8x", "mma-16x"))
    assert few.workspace_bytes > 0
    assert many.config.startswith(("mma-64x", "mma-128x"))


@pytest.mark.parametrize("config", ["mma_sync", "MMA.sync", "mma-sync"])
def test_hopper_can_be_asked_for_mma_sync(config):
    assert explain_shape(1, 64, 64, "nvfp4", target="90a", config=config).instruction == BF16


@pytest.mark.parametrize("config", ["mma-7x64", "mma-8x64w8k2-b1-whole"])
def test_bad_configs(config):
    """The second is a tile for other weights."""
    with pytest.raises(ValueError, match="such as mma-"):
        explain_shape(1, 64, 64, "mxfp8", target="80", config=config)


def configs(x, p, **options):
    try:
        plan = tw.explain(x, p, config="mma_sync", **options)
    except ValueError as error:
        if "this build has no mma." not in str(error):
            raise
        pytest.skip(str(error))
    return [candidate.config for candidate in plan.candidates]


@pytest.mark.gpu
@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("activations", [torch.bfloat16, torch.float16, "fp8"], ids=str)
def test_every_mma_sync_kernel(format, activations):
    n, k = 1100, 1184 + {1: 3, 2: 6}.get(oracle.BLOCK[format], 0)
    q = random_weights(format, n, k, "cuda")
    p = tw.pack(q, activations=activations if activations == "fp8" else None)
    x = randn(141, k, device="cuda", dtype=torch.bfloat16 if activations == "fp8" else activations)
    bias = randn(n, device="cuda")
    for config in configs(x, p):
        plan, y = tw.explain(x, p, config=config), tw.linear(x, p, bias, config=config)
        assert plan.instruction in (BF16, FP16, FP8, FP8.replace("e4m3", "e5m2", 1))
        assert_close(y, multiplied_x(x, p), multiplied_weights(q, plan), plan, bias.double())
        assert torch.equal(tw.linear(x, p, bias, config=config), y)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("m", "n", "k"), [(1, 1, 16), (13, 129, 2880), (1, 4096, 14336), (1100, 20000, 144)]
)
def test_mma_sync_on_ragged_shapes_with_a_nan_beside_x(m, n, k):
    q = random_weights("nvfp4", n, k, "cuda")
    p, weights = tw.pack(q), oracle.values(q)
    x = torch.full((m + 1, k + 8), torch.nan, dtype=torch.bfloat16, device="cuda")[:m, :k].normal_()
    for config in configs(x, p):
        checked_linear(x, p, weights, config=config)


@pytest.mark.gpu
@pytest.mark.parametrize("format", ["mxfp4", "fp8_block", "bf16"])
@pytest.mark.parametrize("activations", [None, "fp8"])
def test_mma_sync_with_experts(format, activations):
    counts = [0, 1, 270, 0, 17, 2, 64]
    experts = [random_weights(format, 136, 288, "cuda", seed=e) for e in range(len(counts))]
    p, offsets = tw.pack(experts, activations=activations), offsets_of(counts, "cuda")
    x, bias = randn(sum(counts) + 3, 288, device="cuda"), randn(7, 136, device="cuda") / 64
    for config in configs(x, p):
        y = x.new_full((len(x), 136), torch.nan)
        tw.grouped_linear(x, p, offsets, bias, out=y, config=config)
        assert_grouped(y, x, p, experts, offsets.tolist(), bias, config)


@pytest.mark.gpu
@pytest.mark.parametrize("format", ["bf16", "fp16", "fp8_row"])
def test_mma_sync_with_sparse_weights(format):
    q, x = pruned(format, 300, 1190, "cuda"), randn(141, 1190, device="cuda")
    p = tw.pack(q, sparsity="2:4")
    for config in configs(x, p):
        plan, y = tw.explain(x, p, config=config), tw.linear(x, p, config=config)
        assert plan.instruction.startswith("mma.sp")
        assert_close(y, x.double(), oracle.values(q), plan)


@pytest.mark.gpu
@pytest.mark.parametrize("format", ["nvfp4", "fp8_block"])
def test_mma_sync_is_batch_invariant_when_asked(format):
    p, x = tw.pack(random_weights(format, 4096, 2880, "cuda")), randn(2000, 2880, device="cuda")
    options = {"batch_invariant": True, "out_dtype": torch.float32}
    whole = tw.linear(x, p, config=configs(x, p, batch_invariant=True)[0], **options)
    for m in (1, 17, 100):
        assert torch.equal(
            tw.linear(x[5 : 5 + m], p, config="mma_sync", **options), whole[5 : 5 + m]
        )
