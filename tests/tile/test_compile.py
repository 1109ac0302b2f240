"""The tile headers under nvcc: every atom assembles, and each mistake is one clear error."""

import re
import resource
import runpy
from concurrent.futures import ThreadPoolExecutor

import pytest
from tile.support import ROOT, needs_nvcc, nvcc, toolkit_targets

from tilewright import Target
from tilewright.layout import explain_atoms, explain_mma

HEAD = "#include <tilewright/tile.cuh>\nusing namespace tilewright;\n"
ISSUERS = """
template <class T> __device__ T& as(char* p, int place) { return *(T*)(p + 1024 * place); }

template <MmaAtom atom, class... E> __device__ void issue_with(char* p, E... e) {
    const uint64_t descriptor = as<uint64_t>(p, 0);
    const uint32_t word = as<uint32_t>(p, 0);
    if constexpr (atom.instruction() == MmaInstruction::tcgen05) {
        if constexpr (atom.scale_block() > 0)
            tcgen05_mma<atom>(word, descriptor, descriptor, e..., TensorScales{word, word});
        else if constexpr (atom.a_storage == detail::Storage::tensor)
            tcgen05_mma<atom>(word, word, descriptor, e...);
        else tcgen05_mma<atom>(word, descriptor, descriptor, e...);
    } else {
        auto& d = as<CRegisters<atom>>(p, 1);
        auto& a = as<ARegisters<atom>>(p, 2);
        auto& b = as<BRegisters<atom>>(p, 3);
        if constexpr (atom.instruction() == MmaInstruction::wgmma) {
            wgmma_fence<atom.family>();
            constexpr bool a_is_shared = atom.a_storage == detail::Storage::shared;
            if constexpr (a_is_shared) wgmma<atom>(d, descriptor, descriptor, e...);
            else wgmma<atom>(d, a, descriptor, e...);
        } else if constexpr (atom.scale_block() > 0)
            mma<atom, detail::ScaleSelectors{0, 1, 0, 3}>(d, a, b, e..., word, word);
        else mma<atom>(d, a, b, e...);
    }
}

template <MmaAtom atom> __device__ void issue(char* p) {
    if constexpr (!atom.sparse()) issue_with<atom>(p);
    else if constexpr (atom.instruction() == MmaInstruction::tcgen05)
        issue_with<atom>(p, as<TensorMetadata>(p, 4));
    else issue_with<atom>(p, as<SparseMetadata<(atom.operand_bits() >= 16)>>(p, 4));
}

template <CopyAtom atom> __device__ void issue(char* p) {
    auto& held = as<float[atom.words()]>(p, 1);
    if constexpr (atom.threads() == 1) copy<atom>(as<uint32_t>(p, 0), p);
    else if constexpr (atom.is_store()) copy<atom>(as<uint32_t>(p, 0), held);
    else copy<atom>(held, as<uint32_t>(p, 0));
}

template <int group> __device__ void manage(uint32_t x) {
    using Memory = TensorMemory<group>;
    Memory::template allocate<64>(x), Memory::relinquish(), Memory::copy_scales(x, x);
    Memory::commit({x}), Memory::commit({x}, 3), Memory::wait_loads();
    Memory::wait_stores(), Memory::fence_before_sync(), Memory::fence_after_sync();
    Memory::template free<64>(x);
}
"""


def assemble(target, folder, keep):
    """Assembles the target's atoms that `keep` likes, and looks for each opcode in the PTX."""
    listed = explain_atoms(target=target).data
    # tcgen05 takes its shape and types at run time, so one atom of each opcode stands for all.
    mma = {
        (a["ptx"], "_ts_" in a["id"]) if "tcgen05" in a["ptx"] else a["id"]: a
        for a in listed["mma"]
        if keep(a["id"])
    }
    calls = [f'issue<"{atom["id"]}"_mma>(p)' for atom in mma.values()]
    calls += [f'issue<"{atom["id"]}"_copy>(p)' for atom in listed["copy"]]
    if Target(target).has("tcgen05_alloc"):
        calls += ["manage<1>(*p)", "manage<2>(*p)"]
    kernels = [f"__global__ void kernel{i}(char* p) {{ {call}; }}" for i, call in enumerate(calls)]
    folder.mkdir()
    run = nvcc(HEAD + ISSUERS + "\n".join(kernels), target, folder, "-cubin", "--keep")
    assert run.returncode == 0, run.stderr[:4000]
    ptx = (folder / "kernel.ptx").read_text().replace("scale_vec::4X [", "block16 [")
    ptx = ptx.replace("scale_vec::2X [", "block32 [")  # as CUDA 12.8 spells them
    assert [
        atom["id"] for atom in [*mma.values(), *listed["copy"]] if atom["ptx"] + " " not in ptx
    ] == []


@needs_nvcc
def test_atoms_assemble_for_each_of_their_targets(tmp_path):
    """Of wgmma, a few widths. mma_on_device.cu has every width, and the slow test everything."""

    def keep(name):
        if "_sp_" in name:  # the narrowest, with A and B of one type
            return re.search(r"(n8|m128n16|m256n32)k\d+(_.*_(\w+)_\3|_[^_]+|.*vs32)$", name)
        return "wgmma" not in name or re.search(
            r"n8k|n(16|64|128|256)k\d+_.32_([a-z0-9]+)_\2", name
        )

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(lambda t: assemble(t, tmp_path / t, keep), toolkit_targets()))


@needs_nvcc
@pytest.mark.slow
@pytest.mark.parametrize(("target", "word"), [("sm_90a", "wgmma"), ("sm_120a", "_sp_")])
def test_every_wgmma_and_mma_sp_assembles(target, word, tmp_path):
    assemble(target, tmp_path / "all", lambda name: word in name)


def issuing(atom):
    return f'issue<"{atom}"_mma>(p);'


def storing(element, array):
    return f"store_tile<T::c>(TileView<{element}>{{({element}*)p}}, 0, {array});"


NVFP4 = "sm120_mxf4nvf4_m16n8k64_ue4m3_vs16"
SM120 = "needs one of these targets: sm_120a sm_120f sm_121a sm_121f. "
F16 = 'constexpr MmaAtom atom = "sm80_m16n8k16_f32_f16_f16"_mma; float d[4]; uint32_t a[4], b[2];'
F16 += "memset(d, 0, 16), memset(a, 0, 16), memset(b, 0, 8);"
TILE = "constexpr SharedLayout tile = shared_tile(SwizzleMode::bytes128, Major::k, 16, {64, 64});"
MN_TILE = "const auto mn = matrix_descriptor<"
MN_TILE += "shared_tile(SwizzleMode::bytes128, Major::mn, 16, {64, 64})>(0);"
ONE_ATOM = "using T = BlockMma<TiledMma{atom}, 16, 8, 16>;"
TWO_WARPS = 'using T = BlockMma<TiledMma{"sm80_m16n8k16_f32_bf16_bf16"_mma, "(1,2,1)"_layout}, '
TWO_WARPS += "32, 32, 32>; Fragment<float, T::c> d = {};"
WARPGROUP = 'using T = BlockMma<TiledMma{"sm90_wgmma_ss_m64n64k16_bf16"_mma}, 64, 64, 64>;'
WARPGROUP += "Fragment<float, T::c> d = {}; const SharedTile<BFloat16, 64, 64> a{0};"
MISTAKES = {
    "wrong generation": ("90a", issuing(NVFP4), SM120),
    "missing suffix": ("120", issuing(NVFP4) + issuing(NVFP4), SM120),
    "wgmma without a": (
        "90",
        issuing("sm90_wgmma_ss_m64n8k16_bf16") + "wgmma_commit(); wgmma_wait<0>();",
        "wgmma needs one of these targets: sm_90a. Pass it as -gencode",
    ),
    "tcgen05 on sm_120": (
        "120",
        issuing("sm100_mxf4nvf4_1cta_m128n128k64_e2m1"),
        f"use the atom {NVFP4}",
    ),
    "tensor memory on sm_90": (
        "90a",
        "manage<1>(*p);",
        "(tcgen05) needs one of these targets: sm_100a",
    ),
    "illegal shape": (
        "100a",
        'using T = BlockMma<TiledMma{"sm100_f8f6f4_2cta_m64n256k32_e4m3"_mma}, 64, 256, 128>;'
        "tcgen05_mma<T::atom>(0, 0, 0);",
        "CTAs=2 M=128,256 N=16,32..256 K=32",
    ),
    "illegal type": (
        "100a",
        issuing("sm100_f8f6f4_2cta_m256n256k32_bf16"),
        "A,B=e4m3,e5m2,e3m2,e2m3,e2m1",
    ),
    "illegal width": (
        "90a",
        'issue<"sm90_wgmma_ss_m64n8k16_f16"_mma.with_n(12)>(p);',
        "N=8,16..256",
    ),
    "illegal major": (
        "90a",
        issuing("sm90_wgmma_ss_m64n8k32_e4m3_bmn"),
        "make this operand K-major",
    ),
    "unknown id": ("80", issuing("SM80_16x8x16_F32F16F16F32_TN"), "write an MMA atom's id like"),
    "unknown copy": ("80", 'issue<"ldmatrix_x3"_copy>(p);', "with N = 1, 2, 4"),
    "bad literal": ("80", '*p = at<"(4,8):(8)"_layout>(*p);', "both nested the same way"),
    "index count": (
        "80",
        '*p = at<"(4,8):(8,1)"_layout>(1, 2, 3);',
        "one index for each of its modes",
    ),
    "swapped operands": ("80", F16 + "mma<atom>(d, b, a);", "pass them in that order"),
    "needless scales": (
        "80",
        F16 + "mma<atom>(d, a, b, 0, 0);",
        "to a block-scaled atom, and to no other",
    ),
    "needless metadata": (
        "80",
        F16 + "mma<atom>(d, a, b, SparseMetadata<>{4});",
        "to a sparse atom",
    ),
    "a plain word as metadata": (
        "90a",
        'float d[4] = {}; wgmma<"sm90_wgmma_sp_ss_m64n8k32_bf16"_mma>(d, 0, 0, uint32_t(*p));',
        "pass metadata after B to a sparse atom",
    ),
    "selector": (
        "89",
        'issue_with<"sm89_sp_m16n8k64_e4m3"_mma>(p, SparseMetadata<1>{4});',
        "make the selector 0",
    ),
    "accumulator size": (
        "90a",
        'float d[8] = {}; wgmma<"sm90_wgmma_ss_m64n8k16_bf16"_mma>(d, 0, 0);',
        "declare the accumulator as CRegisters<atom>",
    ),
    "ragged tile": (
        "80",
        F16 + 'using T = BlockMma<TiledMma{atom, "(2,2,1)"_layout}, 48, 16, 16>;'
        "store_tile<T::c>(TileView<float>{(float*)p}, 0, d);",
        "make the block's tile a multiple of the tiled MMA",
    ),
    "missing trans": (
        "80",
        F16 + TILE + "using T = BlockMma<TiledMma{atom}, 16, 8, 16>;"
        'load_shared<TiledCopy{"ldmatrix_x4_trans"_copy, T::a, 16}, tile>(a, 0, 0);',
        "switch between the atom and its _trans form",
    ),
    "padded tile": (
        "90a",
        'constexpr SharedLayout tile{"(64,64):(72,1)"_layout, 16, SwizzleMode::bytes128};'
        "as<uint64_t>(p, 0) = matrix_descriptor<tile>(0);",
        "build this tile with shared_tile()",
    ),
    "floats into bits": ("80", F16 + ONE_ATOM + storing("uint16_t", "d"), "an integer type"),
    "floats into registers": (
        "80",
        F16 + ONE_ATOM + "load_tile<T::c>(TileView<float>{(float*)p}, 0, a); *p = a[0];",
        "an integer type",
    ),
    "bits into floats": (
        "80",
        F16 + ONE_ATOM + "load_tile<T::c>(TileView<const uint16_t>{(uint16_t*)p}, 0, d);",
        "the bits in an unsigned integer",
    ),
    "words into bytes": ("80", F16 + ONE_ATOM + storing("uint8_t", "a"), "an integer type"),
    "MN-major tile": (
        "90a",
        MN_TILE + 'float d[4] = {}; wgmma<"sm90_wgmma_ss_m64n8k16_bf16_amn"_mma>(d, mn, mn);',
        "the atom and the tile differ in Major",
    ),
    "K-major tile": (
        "100a",
        TILE + MN_TILE + 'tcgen05_mma<"sm100_f16_1cta_m64n8k16_bf16_amn"_mma>('
        "0, advance_descriptor<tile>(as<uint64_t>(p, 0), 0, 16), matrix_descriptor<tile>(0));"
        "*p = mn;",
        "the atom and the tile differ in Major",
    ),
    "another tile's step": (
        "90a",
        TILE + MN_TILE + "*p = advance_descriptor<tile>(mn, 0, 16);",
        "with the tile that it was made from",
    ),
    "C as A across warps": (
        "80",
        TWO_WARPS + "*p = convert<BFloat16, T::a>(d)[0];",
        "store one fragment to a SharedTile",
    ),
    "rows across warps": (
        "80",
        TWO_WARPS + "*p = reduce<Per::row>(d, Plus{})[0];",
        "must be lanes of one whole warp",
    ),
    "tile's type": (
        "90a",
        WARPGROUP + "mma<T>(d, a, SharedTile<Float16, 64, 64>{0}, 0);",
        "the element types of the atom",
    ),
    "tile's shape": (
        "90a",
        WARPGROUP + "mma<T>(d, a, SharedTile<BFloat16, 64, 128>{0}, 0);",
        "or the shape N x K",
    ),
    "tile's Major": (
        "90a",
        WARPGROUP + "mma<T>(d, a, SharedTile<BFloat16, 64, 64, Major::mn>{0}, 0);",
        "the atom and the tile differ in Major",
    ),
    "another tile's map": (
        "90a",
        WARPGROUP + "*p = d[0];"
        "tma_load(a, as<TileSource<SharedTile<BFloat16, 64, 32>>>(p, 0).at(0, 0), {0});",
        "make the map for the type of SharedTile",
    ),
    "unconverted fragment": (
        "90a",
        WARPGROUP + "store_fragment(a, 0, d);",
        "convert the fragment to the element type",
    ),
    "tensor memory size": (
        "100a",
        "TensorMemory<>::allocate<48>(0);",
        "ask for 32, 64, 128, 256 or 512",
    ),
}


def only_error(target, body, folder):
    if f"sm_{target}" not in toolkit_targets():
        pytest.skip(f"this nvcc has no sm_{target}")
    run = nvcc(
        f"{HEAD}{ISSUERS}__global__ void kernel(char* p) {{ {body} }}", target, folder, "-ptx"
    )
    assert "\n1 error detected" in run.stderr, run.stderr[:4000]
    return run.stderr.splitlines()


@needs_nvcc
@pytest.mark.parametrize(("target", "body", "advice"), MISTAKES.values(), ids=MISTAKES)
def test_a_mistake_is_one_error_that_starts_with_the_fix(target, body, advice, tmp_path):
    assert advice in only_error(target, body, tmp_path)[0]


@needs_nvcc
def test_an_impossible_composition_is_one_error_that_quotes_the_fix(tmp_path):
    body = 'constexpr Layout r = composition("(4,6):(1,8)"_layout, 6); *p = size(r);'
    assert "divide the first one's shape" in "".join(only_error("80", body, tmp_path)[:6])


def test_the_compiler_and_the_command_suggest_the_same_atoms():
    table = (ROOT / "include/tilewright/atom/mma_table.hpp").read_text()
    rows = re.findall(r'X\((sm\w+), (?:wgmma|tcgen05),[^)]*?"(sm\w+)"', table)
    assert len(rows) == 15
    for family, instead in rows:
        types = explain_mma(instead, target="sm_120a").data["atom"]["types"]
        members = (
            explain_mma(a["id"]).data["atom"]
            for a in explain_atoms(f"{family}_").data["mma"]
            if "n32k" in a["id"] and types["a"] in a["id"]
        )
        member = next(atom for atom in members if atom["types"] == types)
        with pytest.raises(ValueError, match=f"Use the atom {instead} instead"):
            explain_mma(member["id"], target="sm_120a")


@needs_nvcc
def test_indexing_folds_to_shifts_and_masks(tmp_path):
    body = """constexpr Layout c = "sm90_wgmma_ss_m64n64k16_bf16"_mma.c_layout();
        const auto [row, column] = row_column_at<c, 64>(threadIdx.x, blockIdx.x);
        p[byte_at<tile>(row, column)] = at<c>(threadIdx.x);"""
    source = f"{HEAD}{TILE}__global__ void kernel(char* p) {{ {body} }}"
    assert nvcc(source, "90a", tmp_path, "-ptx").returncode == 0
    opcodes = re.findall(r"^\t([a-z]+)[. ]", (tmp_path / "kernel.ptx").read_text(), re.MULTILINE)
    assert set(opcodes) <= {
        "ld",
        "st",
        "mov",
        "cvt",
        "cvta",
        "add",
        "and",
        "or",
        "xor",
        "shl",
        "shr",
        "bfe",
        "bfi",
    }
    assert (opcodes.count("ld"), opcodes.count("st")) == (1, 1)


@needs_nvcc
@pytest.mark.parametrize(("step", "target"), [("5_pipeline", "90a"), ("7_block_pairs", "100a")])
def test_the_checks_of_right_descriptors_cost_nothing(step, target, tmp_path):
    source = f'#include "{ROOT}/examples/tile/{step}.cu"'
    assert nvcc(source, target, tmp_path, "-ptx").returncode == 0
    ptx = (tmp_path / "kernel.ptx").read_text()
    assert ".mma" in ptx and not re.search(r"st.global.u32 \[%rd\d+\], 0;", ptx)


@needs_nvcc
def test_a_check_that_stays_costs_no_registers(tmp_path):
    """The accumulators fit only after grow_registers, which a trap in their loop would undo."""
    source = f"""{HEAD}{TILE}
        __global__ __launch_bounds__(384, 1) void kernel(float* p, uint32_t pitch) {{
            if (warp_index() >= 8) return shrink_registers<24>();
            grow_registers<240>();
            float d[6][32] = {{}};
            for (uint32_t address = 0; address < 65536; address += pitch) {{
                const uint64_t m = matrix_descriptor<tile>(address);
                wgmma_fence();
                for (auto& part : d) wgmma<"sm90_wgmma_ss_m64n64k16_bf16"_mma>(part, m, m);
                wgmma_commit(), wgmma_wait<0>(), pin_registers(d);
            }}
            memcpy(p + 192 * threadIdx.x, d, sizeof d);
        }}"""
    run = nvcc(source, "90a", tmp_path, "-cubin", "-Xptxas=-v")
    assert " 0 bytes spill stores" in run.stderr and "Performance Loss" not in run.stderr


@needs_nvcc
def test_including_the_headers_adds_at_most_a_second(tmp_path):
    """Processor time, the least of several turns, so that a busy machine does not count."""

    def seconds(source):
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        assert nvcc(source + "__global__ void kernel() {}", "90a", tmp_path, "-c").returncode == 0
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before

    empty, full = [], []
    while len(full) < 4 or (len(full) < 12 and min(full) - min(empty) > 1):
        empty.append(seconds(""))
        full.append(seconds(HEAD))
    print(f"empty {min(empty):.2f} s, with tile.cuh {min(full):.2f} s")
    assert min(full) - min(empty) <= 1


def nvrtc_example():
    pytest.importorskip("cuda.bindings.nvrtc")
    return runpy.run_path(str(ROOT / "examples/tile/6_nvrtc.py"))


@pytest.mark.parametrize(
    ("target", "body"),
    [
        ("sm_90a", issuing("sm90_wgmma_rs_m64n24k16_bf16") + 'issue<"stmatrix_x4"_copy>(p);'),
        ("sm_100a", issuing("sm100_mxf4nvf4_2cta_m256n128k64_e2m1") + "manage<2>(*p);"),
        ("sm_120a", issuing(NVFP4)),
    ],
)
def test_nvrtc_compiles_atoms(target, body):
    example = nvrtc_example()
    source = f"{example['SOURCE']}{ISSUERS}__global__ void kernel(char* p) {{ {body} }}"
    assert example["compile_cubin"](source, target).startswith(b"\x7fELF")


def test_nvrtc_compiles_fragments_and_shared_tiles():
    text = (ROOT / "examples/tile/9_attention.cu").read_text()
    kernel = text[text.index("constexpr int side") : text.index("/// For contiguous")]
    source = f"{HEAD}#define INFINITY __int_as_float(0x7F800000)\n{kernel}"
    assert b"attend" in nvrtc_example()["compile_cubin"](source, "sm_90a")


@pytest.mark.gpu
def test_nvrtc_example_launches(capsys):
    nvrtc_example()["main"]()
    assert "the product is right" in capsys.readouterr().out
