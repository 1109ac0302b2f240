"""State dicts, pickled modules and a tuning file that release 0.1.0 wrote. Never write them again.

The modules are `model()`. The tuning file is from `tilewright bench --tune`, on the CPU.
"""

import math
import pickle
from pathlib import Path

import pytest
import safetensors.torch
import torch
from models import support
from models.support import activate, assert_near, values

import tilewright as tw
from gemm import oracle

FOLDER = Path(__file__).with_name("modules-0.1.0")
GATE = tw.SwiGLU(interleaved=True, alpha=1.702, offset=1.0, limit=7.0)
OPTIONS = {
    "nvfp4": {"activations": "nvfp4", "batch_invariant": True},
    "mxfp4": {"activation": GATE},
    "mxfp6_e3m2": {"activation": "gelu"},
    "fp8_block": {},
    "bf16": {},
}
# Every block of 16 has a 6, so NVFP4 holds it exactly.
X = oracle.CODES[(torch.arange(3)[:, None] * 5 + torch.arange(32) * 3) % 16].bfloat16()


def pattern(seed, *shape):
    """Numbers from 0 to 119, which no random generator's version can change."""
    return ((torch.arange(math.prod(shape)) + seed) ** 2 * 37 % 251 % 120).reshape(shape)


def weight(format, seed, n=8, k=32):
    spec, scales = oracle.SPECS[format], None
    if spec.scale is None:
        codes = (pattern(seed, n, k) - 60).bfloat16()
    else:
        codes = pattern(seed, n, k * spec.bits // 8).byte()
        steps = pattern(seed + 1, *oracle.scale_shape(format, n, k)) % 4
        first = {"nvfp4": 56, "mxfp4": 130}.get(format, 127)
        scales = (first + steps).byte() if spec.has_byte_scales else (1 + steps) / 4
    divisor = 64.0 + pattern(seed, n)
    return tw.Quantized(
        format, codes, scales, global_divisor=divisor, input_scale=2.0 ** -(seed % 3)
    )


def bias(seed, *shape):
    return (pattern(seed, *shape) / 64 - 1).bfloat16()


def experts(seed):
    first = [weight("mxfp4", seed + e, n=32) for e in range(2)]
    return first, [weight("fp8_row", seed + e, k=16) for e in range(2)]


def model(seed=1):
    layers = {f: tw.nn.Linear(weight(f, seed), bias(seed, 8), **o) for f, o in OPTIONS.items()}
    biases = {"gate_up_bias": bias(seed, 2, 32), "down_bias": bias(seed, 8)}
    layers["experts"] = tw.nn.MoE(*experts(seed), activation=GATE, **biases)
    return torch.nn.ModuleDict(layers)


def reloaded(state):
    other = model(seed=2)
    other.load_state_dict(state)
    return other


READERS = {
    "state.pt": lambda path: reloaded(torch.load(path)),
    "state.safetensors": lambda path: reloaded(safetensors.torch.load_file(path)),
    "modules.pt": lambda path: torch.load(path, weights_only=False),
    "modules.pickle": lambda path: pickle.loads(path.read_bytes()),
}


def assert_whole(found, expected):
    oracle.assert_same_bits(found, expected)
    assert found.input_scale == expected.input_scale.item()
    assert torch.equal(found.dequantize().cpu(), expected.dequantize())


@pytest.mark.parametrize("name", READERS)
def test_modules_open_whole(device, name):
    layers, x = READERS[name](FOLDER / name).to(device), X.to(device)
    for format, options in OPTIONS.items():
        layer, q = layers[format], weight(format, 1)
        assert_whole(layer.weight.unpack(), q)
        assert layer.weight.activations == options.get("activations")
        assert layer.batch_invariant == options.get("batch_invariant", False)
        exact = activate(X.double() @ values(q).T + bias(1, 8), options.get("activation"))
        assert_near(layer(x).cpu(), exact)

    layer, stacks = layers["experts"], experts(1)
    for packed, stack in zip((layer.gate_up, layer.down), stacks, strict=True):
        for found, q in zip(packed.unpack(), stack, strict=True):
            assert_whole(found, q)
    ids, shares = torch.tensor([[0, 1], [1, -1], [1, 0]]), torch.tensor([[0.25, 0.75]] * 3)
    first, second = (torch.stack([values(q) for q in stack]) for stack in stacks)
    exact = support.moe(X.double(), first, second, ids, shares, GATE, bias(1, 2, 32), bias(1, 8))
    assert_near(layer(x, ids.to(device), shares.to(device)).cpu(), exact, 3)


def test_a_tuning_file_opens_whole():
    q = weight("mxfp4", 1, n=96, k=256)
    p, x = tw.pack(q), X.repeat(7, 8)
    if "avx512" not in oracle.all_configs("cpu"):
        pytest.skip("the file names a kernel that needs AVX-512")
    try:
        assert tw.load_tuning(FOLDER / "tuning.txt") == 2
        for m in (1, 20):
            plan = tw.explain(x[:m], p)
            assert plan.config == "avx512" and "tuned" in plan.reason
            oracle.assert_product(tw.linear(x[:m], p), x[:m], values(q))
    finally:
        tw.load_tuning(None)
