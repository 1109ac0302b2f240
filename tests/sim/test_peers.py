"""GEMMs that others wrote. A misreading of the manual that we share with ourselves shows here."""

import re
from importlib.util import find_spec
from pathlib import Path

import pytest
from sim.support import LIBRARY, TESTS, needs_nvcc, python

pytestmark = pytest.mark.slow

UNFENCED_REFILL = "missing proxy fence", "cp.async.bulk.tensor"
EXIT_BEFORE_STORE = "asynchronous hazard", "cp.async.bulk.tensor"
UNFENCED_INIT = "shared-memory race", "mbarrier.arrive.shared"
FREE_BEFORE_WAIT = "tensor-memory misuse", "tcgen05.dealloc.cta_group"


def run_cutlass(program, gpu, defines):
    if not (package := find_spec("cutlass_library")):
        pytest.skip("needs the nvidia-cutlass package")
    headers = Path(package.origin).parent / "source" / "include"
    options = [f"-I{headers}", "-std=c++17", "-DNDEBUG", "--expt-relaxed-constexpr", "-w"]
    options = [f"--nvcc={option}" for option in options + [f"-D{name}" for name in defines]]
    source = TESTS / "sim" / "peers" / program
    return python("-m", "tilewright", "sim", "--gpu", gpu, source, *options)


@needs_nvcc
@pytest.mark.parametrize(
    ("gpu", "defines", "shortcuts"),
    [
        ("sm_120a", ["PEER_CTAS=0"], {UNFENCED_REFILL}),
        ("sm_120a", ["PEER_CTAS=0", "PEER_MIXED"], {UNFENCED_REFILL}),
        ("sm_100a", ["PEER_CTAS=1"], {EXIT_BEFORE_STORE}),
        ("sm_100a", ["PEER_CTAS=2"], {EXIT_BEFORE_STORE, UNFENCED_INIT, FREE_BEFORE_WAIT}),
    ],
    ids=["sm120", "sm120-mxfp6", "sm100", "sm100-pair"],
)
def test_cutlass(gpu, defines, shortcuts):
    """`shortcuts` are where CUTLASS 4.2 does less than the manual asks."""
    run = run_cutlass("cutlass_gemm.cu", gpu, defines)
    assert run.stdout == "256 x 256 x 512: 0 wrong\n600 x 904 x 1792: 0 wrong\n", run.stderr
    findings = re.findall(r"sim: (.*) in kernel .*\n.*\): (\w+\.\w+\.\w+(?:\.tensor)?)", run.stderr)
    unfenced = {finding for finding in findings if finding[0] == "missing tcgen05.fence"}
    assert set(findings) - unfenced == shortcuts
    assert bool(unfenced) == (gpu == "sm_100a")  # CUTLASS has no tcgen05.fence at all


@needs_nvcc
@pytest.mark.parametrize("element", ["half_t", "float_e4m3_t"])
def test_cutlass_sparse(element):
    run = run_cutlass("cutlass_sparse.cu", "sm_100a", [f"PEER_TYPE={element}"])
    assert run.stdout == "0 wrong\n", run.stderr
    assert "undefined metadata" not in run.stderr


@pytest.mark.parametrize(
    ("case", "instruction"),
    [
        ("100 e2m1 e2m1 ue4m3 128", "tcgen05.mma.cta_group::1.kind::mxf4nvf4"),
        ("100 e2m1 e2m1 ue8m0 128", "tcgen05.mma.cta_group::1.kind::mxf4."),
        ("100 e4m3 e5m2 ue8m0 128", "tcgen05.mma.cta_group::1.kind::mxf8f6f4"),
        ("100 e4m3 e2m1 ue8m0 128", "tcgen05.mma.cta_group::1.kind::mxf8f6f4"),
        ("100 e4m3 e4m3 none 128", "tcgen05.mma.cta_group::1.kind::f8f6f4"),
        ("100 int8 int8 none 128", "tcgen05.mma.cta_group::1.kind::i8"),
        ("100 bf16 bf16 none 64", "tcgen05.mma.cta_group::1.kind::f16"),
        ("120 e2m1 e2m1 ue4m3 128", "kind::mxf4nvf4.block_scale.scale_vec::4X"),
        ("120 e2m1 e2m1 ue8m0 128", "kind::mxf4nvf4.block_scale.scale_vec::2X"),
        ("120 e4m3 e5m2 ue8m0 128", "kind::mxf8f6f4.block_scale.scale_vec::1X"),
        ("90 e4m3 e2m1 ue8m0 128", "wgmma.mma_async"),
        ("80 bf16 bf16 none 128", "mma.sync.aligned.m16n8k16"),
    ],
)
def test_triton(case, instruction, tmp_path):
    pytest.importorskip("triton")
    run = python("-m", "sim.peers.triton_gemm", LIBRARY, *case.split(), TRITON_CACHE_DIR=tmp_path)
    findings = set(re.findall(r"sim: (.*) in kernel", run.stderr))
    # Triton emits no tcgen05.fence either.
    assert findings == ({"missing tcgen05.fence"} if "tcgen05" in instruction else set())
    assert run.returncode == len(findings), run.stderr
    used, verdict = run.stdout.splitlines()
    assert instruction in used
    assert verdict == "0 wrong"
