"""The machine code of Blackwell's main loops. These GPUs have not been timed, so counts of
instructions stand in for a timing.
"""

import os
import re
import shutil
import subprocess
import sysconfig
from importlib.util import find_spec
from pathlib import Path

import pytest

from tilewright._core import gemm
from tilewright._formats import FORMATS

ROOT = Path(__file__).parents[2]
INSTRUCTION = re.compile(r"/\*([0-9a-f]{4,})\*/\s+(?:@!?\w+\s+)?([A-Z][\w.]*)([^;]*);")


def main_loop(sass, mma):
    """(instructions, MMAs) of the innermost loop with that MMA; the shortest for each MMA, if
    there are several, as the others are then first or last steps. A wait that succeeds at once
    counts. Its retries lie at the kernel's end, so the jump back from them makes a long loop."""
    code = [(int(at, 16), name, rest) for at, name, rest in INSTRUCTION.findall(sass)]
    loops = []
    for end, name, rest in code:
        if name.startswith("BRA"):
            begin = int(re.findall(r"0x[0-9a-f]+", rest)[-1], 16)
            body = [name for at, name, _ in code if begin <= at <= end]
            if count := sum(name.startswith(mma) for name in body):
                loops.append((begin, end, len(body), count))
    innermost = [
        (length, count)
        for begin, end, length, count in loops
        if not any(begin <= b and e <= end and (b, e) != (begin, end) for b, e, _, _ in loops)
    ]
    return min(innermost, key=lambda loop: loop[0] / loop[1])


def test_the_count_is_of_the_inner_loop():
    lines = [
        "MOV R0, RZ",
        "LDSM.16 R4, [R0]",
        "@!P0 BRA 0x80",
        "OMMA.SF R8, R4",
        "OMMA.SF R12, R4",
        "@P1 BRA 0x10",
        "@P2 BRA 0x0",
        "EXIT",
        "BRA 0x30",
    ]
    sass = "\n".join(f"/*{16 * i:04x}*/  {line} ;" for i, line in enumerate(lines))
    assert main_loop(sass, "OMMA") == (5, 2)


def disassemble(source, target, folder, *options):
    tools = Path(sysconfig.get_path("purelib"), "nvidia", "cu13", "bin")
    cuobjdump = shutil.which("cuobjdump") or shutil.which("cuobjdump", path=tools)
    if not cuobjdump or not shutil.which("nvcc"):
        pytest.skip("needs nvcc, and the nvidia-cuda-cuobjdump package")
    cubin = folder / f"{source.stem}.cubin"
    arch = f"-gencode=arch=compute_{target},code=sm_{target}"
    subprocess.run(["nvcc", "-cubin", "-DNDEBUG", arch, *options, source, "-o", cubin], check=True)
    beside_it = os.environ | {"NVDISASM_PATH": str(Path(cuobjdump).parent)}
    return subprocess.check_output([cuobjdump, "-sass", cubin], text=True, env=beside_it)


OURS = """
#include "tilewright/kernels/scheduler/instances.cuh"
#include "tilewright/kernels/{family}/gemm.cuh"
using namespace tilewright::detail;
using namespace tilewright::detail::{family};
constexpr Tile tile = make_tile(0, {shape});
static_assert(tile.pair.w == tilewright::Format::nvfp4);
static_assert(tile.tokens == {side} && tile.depth() == {side});
const void* kernel = reinterpret_cast<const void*>(gemm_kernel<Kernel<0, {shape}>, StoreToY>);
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "shape", "side", "peer_ctas", "mma"),
    [
        ("sm120", 3, 128, 0, "OMMA"),
        ("sm100", 5, 256, 2, "UTCOMMA"),
    ],
    ids=["sm120", "sm100"],
)
def test_at_most_a_tenth_longer_than_cutlass(family, shape, side, peer_ctas, mma, tmp_path):
    if not (package := find_spec("cutlass_library")):
        pytest.skip("needs the nvidia-cutlass package")
    target = family.removeprefix("sm")
    source = tmp_path / "ours.cu"
    source.write_text(OURS.format(family=family, shape=shape, side=side))
    ours = disassemble(source, f"{target}f", tmp_path, "-std=c++20", f"-I{ROOT / 'include'}")
    theirs = disassemble(
        ROOT / "tests" / "sim" / "peers" / "cutlass_gemm.cu",
        f"{target}a",
        tmp_path,
        f"-I{Path(package.origin).parent / 'source' / 'include'}",
        f"-DPEER_CTAS={peer_ctas}",
        *("-std=c++17", "--expt-relaxed-constexpr", "-w"),
    )
    (length, count), (peer_length, peer_count) = main_loop(ours, mma), main_loop(theirs, mma)
    print(
        f"{family}: {length} instructions for {count} MMAs; CUTLASS {peer_length} for {peer_count}"
    )
    assert length / count <= 1.1 * peer_length / peer_count


WIDEST = """
#include "tilewright/kernels/scheduler/instances.cuh"
#include "tilewright/kernels/sm100/dequant_gemm.cuh"
#include "tilewright/kernels/sm100/gemm.cuh"
using namespace tilewright;
using namespace tilewright::detail;
// Its name says what a kernel is, as in Of<format, operand, tokens, promotes>.
template <int...> struct Of {};
template <class K, class Name>
__global__ __launch_bounds__(K::budgeted_threads, 1) void named(
    const __grid_constant__ typename K::Params p) { run_cta(K{}, p, StoreToY{}); }

template <int row> const void* decoding() {
    constexpr auto t = sm100_dequant::make_tile(row, sm100_dequant::tile_count - 1);
    if constexpr (!t.exists() || t.types.splits) return nullptr;
    else return (void*)named<sm100_dequant::Kernel<row, sm100_dequant::tile_count - 1>,
        Of<int(t.types.format), int(t.types.operand), t.tokens, t.promotes()>>;
}
template <Format x, Format w, int shape> const void* stored() {
    constexpr auto t = sm100::make_tile(find_pair(x, w, {100, Suffix::f}, true), shape);
    return (void*)named<sm100::Kernel<t.kernel_pair(), shape>,
        Of<int(w), int(info(x).element), t.tokens, t.pair.has_tile_scales()>>;
}
const void* kernel(int i) {
    return [&]<int... row>(Indices<row...>) {
        const void* const all[] = {decoding<row>()..., stored<Format::nvfp4x2, Format::nvfp4, 4>(),
                                   stored<Format::mxfp8, Format::fp8_block, 5>()};
        return all[i];
    }(indices<sm100_dequant::types_count>());
}
"""
# The instruction that marks each role's loop, and its warps on each of an SM's four schedulers.
ROLES = {
    "weights": (("UBLKCP",), 1),
    "x": (("UTMALDG",), 1),
    "decoders": (("STTM.16",), 1),
    "multiplier": (("UTCHMMA", "UTCQMMA", "UTCOMMA"), 1),
    "writers": (("LDTM",), 2),
}


@pytest.mark.slow
def test_no_role_of_the_widest_tiles_needs_over_four_fifths_of_the_tensor_cores_time(tmp_path):
    """At the published rate, an MMA of 128 rows takes a cycle for every two tokens. A scheduler
    issues an instruction in a cycle. Writers have work in every step only where they promote."""
    (source := tmp_path / "widest.cu").write_text(WIDEST)
    sass = disassemble(source, "100f", tmp_path, "-std=c++20", f"-I{ROOT / 'include'}")
    kernels = sass.split("Function : ")[1:]
    assert len(kernels) == 25
    for code in kernels:
        name = re.search(r"2OfIJLi(\d+)ELi(\d+)ELi(\d+)ELi(\d)E", code)
        format, operand, tokens, promotes = map(int, name.groups())
        cycles = main_loop(code, ROLES["multiplier"][0])[1] * tokens // 2
        issued = {
            role: warps * main_loop(code, marks)[0]
            for role, (marks, warps) in ROLES.items()
            if (promotes if role == "writers" else any(m in code for m in marks))
        }
        dtype = next(name for name, number in gemm.dtypes.items() if number == operand)
        print(FORMATS[format].name, dtype, f"{tokens} tokens, {cycles} cycles:", issued)
        assert max(issued.values()) <= 0.8 * cycles
