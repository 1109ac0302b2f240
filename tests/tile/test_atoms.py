"""MMA atoms, copy atoms and tiled MMAs: against CuTe's recorded answers, and their refusals."""

import pytest
from tile.support import Table, conformance, same_modes

from tilewright import Layout, Target
from tilewright.layout import explain_atoms, explain_mma

STORAGE = {"reg": "registers", "smem": "shared memory", "tmem": "tensor memory"}
NVFP4 = "sm120_mxf4nvf4_m16n8k64_ue4m3_vs16"
PAIR = "sm100_f8f6f4_2cta_m256n256k32_e4m3"


def test_recorded_mma_atoms():
    listed = {atom["id"] for atom in explain_atoms().data["mma"]}
    for case in conformance("mma_atoms.jsonl"):
        (atom,) = explain_atoms(case["id"], target=case["arch"]).data["mma"]
        assert case["id"] in listed
        for key in ("id", "ptx", "shape_mnk", "threads"):
            assert atom[key] == case[key]
        assert list(atom["types"].values()) == list(case["types"].values())
        assert atom["storage"] == {name: STORAGE[at] for name, at in case["storage"].items()}
        assert atom.get("scale_block") == case.get("sf_vec")
        for name in "abc":
            assert same_modes(atom[f"{name}_layout"], case[f"{name}_layout"]), case["id"]
        for name in "ab" if "sfa_layout" in case else "":
            # CuTe counts K in data elements, and tilewright in scales.
            rows, threads = case["shape_mnk"][name == "b"], case["threads"]
            ours, theirs = Table(atom[f"{name}_scale_layout"]), Table(case[f"sf{name}_layout"])
            for i, index in enumerate(theirs.values()):
                scale = i // threads // case["sf_vec"]
                assert ours(i % threads + threads * scale) == index % rows + rows * scale
                assert index // rows // case["sf_vec"] == scale


def in_units(layout, rows, unit):
    """CuTe's thread-value layout of single columns, with `unit` of them counted as one."""
    table = Table(layout)
    threads, values = table.mode_sizes
    places = (table(t + threads * v) for v in range(0, values, unit) for t in range(threads))
    return [place % rows + rows * (place // rows // unit) for place in places]


@pytest.mark.parametrize(
    ("atom", "cute_a", "cute_metadata"),
    [
        (
            "sm90_wgmma_sp_rs_m64n8k16_tf32",
            "((4,8,4),(2,2,2)):((128,1,16),(64,8,512))",
            "((2,2,8,4),(8,2)):((512,0,1,16),(64,8))",
        ),
        (
            "sm90_wgmma_sp_rs_m64n8k32_bf16",
            "((4,8,4),(4,2,2)):((256,1,16),(64,8,1024))",
            "((2,2,8,4),(16,2)):((1024,0,1,16),(64,8))",
        ),
        (
            "sm90_wgmma_sp_rs_m64n8k64_e4m3",
            "((4,8,4),(8,2,2)):((512,1,16),(64,8,2048))",
            "((2,2,8,4),32):((8,2048,1,16),64)",
        ),
        (
            "sm120_f8f6f4_sp_m16n8k64_e2m1",
            "((4,8),(8,2,2)):((128,1),(16,8,512))",
            "((2,2,8),32):((8,512,1),16)",
        ),
        (
            "sm120_mxf4nvf4_sp_m16n8k128",
            "((4,8),(16,2,2)):((256,1),(16,8,1024))",
            "((2,2,8),64):((8,1024,1),16)",
        ),
    ],
)
def test_sparse_atoms_have_the_layouts_of_cute(atom, cute_a, cute_metadata):
    facts = explain_mma(atom).data["atom"]
    rows = facts["shape_mnk"][0]
    assert Table(facts["a_layout"]).values() == in_units(cute_a, rows, 2)
    assert Table(facts["metadata_layout"]).values() == in_units(cute_metadata, rows, facts["chunk"])


@pytest.mark.parametrize(
    ("atom", "cute_cells"),
    [
        ("sm100_tf32_sp_1cta_m128n16k16_tf32", "((8,2,8),(8,2)):((1,1024,16),(128,8))"),
        ("sm100_f16_sp_1cta_m128n16k32_bf16", "((8,2,8),(16,2)):((1,2048,16),(128,8))"),
        ("sm100_i8_sp_1cta_m128n16k64_s8", "(128,64):(1,128)"),
        ("sm100_mxf4nvf4_sp_1cta_m128n16k128", "(128,128):(1,128)"),
    ],
)
def test_metadata_lies_in_tensor_memory_as_in_cute(atom, cute_cells):
    """CuTe maps (row, k) to a lane, and a place along it that counts columns of K."""
    facts = explain_mma(atom).data["atom"]
    order, cells, chunk = Table(facts["metadata_order"]), Table(cute_cells), facts["chunk"]
    for i, place in enumerate(order.values()):
        nibble, word = divmod(i, order.mode_sizes[0])
        along = chunk * (8 * (word // 128) + nibble)
        assert cells(place % 128 + place // 128 * 128 * chunk) == word % 128 + 128 * along


def test_a_sparse_mma_permutes_only_n():
    atom = "sm80_sp_m16n8k32_bf16"
    data = explain_mma(atom, permutation="<32,(8,2):(2,1),64>", thread=5).data
    assert data["metadata"] == [[9, 0], [25, 0], [9, 1], [25, 1]]
    for permutation in ("<(8,2):(2,1),_,_>", "<_,_,(16,2):(2,1)>"):
        with pytest.raises(ValueError, match="permute only N"):
            explain_mma(atom, permutation=permutation)


def test_recorded_copy_atoms():
    for case in conformance("copy_atoms.jsonl"):
        (atom,) = explain_atoms(case["id"], target=case["arch"]).data["copy"]
        for key in ("id", "ptx", "threads", "element_bits", "tmem_lanes_cols"):
            assert atom.get(key) == case.get(key)
        for key in ("src_layout_bits", "dst_layout_bits"):
            for mode in range(2):
                assert (
                    Table(Layout(atom[key])[mode]).values()
                    == Table(Layout(case[key])[mode]).values()
                )


def test_recorded_tiled_mmas():
    for case in conformance("tiled_mma.jsonl"):
        m, n, _ = tile = case["cta_tile"]
        options = {"atoms": case["atom_layout"], "permutation": case["permutation"], "tile": tile}
        for name, rows in (("a", m), ("b", n), ("c", m)):
            for sample in case[name]["samples"]:
                data = explain_mma(case["atom"], thread=sample["thread"], **options).data
                held = data[name]
                assert (held[:32], held[-8:]) == (sample["first"], sample["last"])
                total = sum((i + 1) * (row + rows * col) for i, (row, col) in enumerate(held))
                assert total % 2**32 == sample["checksum"]
            assert Table(Layout(data["partitions"][name])[1]).mode_sizes == case[name]["sizes"]
        assert (data["tile_mnk"], data["threads"]) == (case["tile_mnk"], case["threads"])
        assert same_modes(data["thread_layout_vmnk"], case["thread_layout_vmnk"])


def test_scales_of_a_tiled_mma_follow_the_instruction():
    """Lane 4 * (m % 8) + m / 8 gives the scales of A's row m, and lane 4 * n those of B's row n."""
    options = {"atoms": "(4,2,1):(1,4,0)", "permutation": "<128,(8,2,2):(1,16,8),64>"}

    def held(thread):
        return explain_mma(NVFP4, tile="128x128x128", thread=thread, **options).data

    for warp, g in [(0, 0), (3, 5), (6, 7)]:
        first, second = held(32 * warp + 4 * g), held(32 * warp + 4 * g + 1)
        for name, givers in (("a", [first, second]), ("b", [first])):
            needed = {(row, k // 16) for row, k in first[name] + held(32 * warp + 4 * g + 3)[name]}
            given = {tuple(place) for giver in givers for place in giver[f"{name}_scales"]}
            assert given == needed
        assert first["a_scales"][:4] == [[16 * (warp % 4) + g, j] for j in range(4)]
        assert second["a_scales"][0] == [16 * (warp % 4) + g + 8, 0]


@pytest.mark.parametrize(
    "atom", [NVFP4, "sm120_mxf4_m16n8k64_ue8m0_vs32", "sm120_mxf8f6f4_m16n8k32_f32_e4m3_e2m1"]
)
def test_targets_of_block_scaled_atoms(atom):
    accepted = ["sm_120a", "sm_120f", "sm_121a", "sm_121f"]
    for target in accepted:
        assert explain_mma(atom, target=Target(target)).data["atom"]["targets"] == accepted
    for target in ("sm_90a", "sm_120"):
        with pytest.raises(ValueError, match=f"these targets: {' '.join(accepted)}[.]$"):
            explain_mma(atom, target=target)


@pytest.mark.parametrize(
    ("atom", "target", "instead"),
    [
        ("sm100_mxf4nvf4_1cta_m128n128k64_e2m1", "sm_120", NVFP4),
        ("sm100_mxf4nvf4_1cta_m128n128k64_e2m1", "sm_120a", NVFP4),
        ("sm100_mxf4_2cta_m256n128k64_e2m1", "sm_121f", "sm120_mxf4_m16n8k64_ue8m0_vs32"),
        ("sm90_wgmma_sp_ss_m64n64k32_bf16", "sm_86", "sm80_sp_m16n8k32_f32_bf16_bf16"),
        (PAIR, "sm_120", "sm120_f8f6f4_m16n8k32_f32_e4m3_e4m3"),
        ("sm100_f16_1cta_m128n256k16_bf16", "sm_120", "sm80_m16n8k16_f32_bf16_bf16"),
        ("sm100_f16_1cta_m128n256k16_f16", "sm_90a", "sm90_wgmma_ss_m64n256k16_f32_f16_f16"),
    ],
)
def test_the_atom_to_use_instead(atom, target, instead):
    with pytest.raises(ValueError, match=f"Use the atom {instead} instead"):
        explain_mma(atom, target=target)


def test_a_pair_splits_the_tile():
    for block in range(2):
        data = explain_mma(f"{PAIR}_amn_negb", tile="256x256x128", thread=block).data
        for name in "abc":
            assert {row for row, _ in data[name]} == set(range(128 * block, 128 * block + 128))
        assert {column for _, column in data["c"]} == set(range(256))
    assert (
        data["atom"]["instruction_descriptor"] == 16 << 24 | 32 << 17 | 1 << 15 | 1 << 14 | 1 << 4
    )


@pytest.mark.parametrize(
    ("atom", "message"),
    [
        ("sm100_f8f6f4_2cta_m64n256k32_e4m3", "CTAs=2 M=128,256 N=16,32..256 K=32"),
        ("sm100_f8f6f4_2cta_m256n24k32_e4m3", "N=16,32..256"),
        ("sm100_f8f6f4_2cta_m256n256k32_bf16", "A,B=e4m3,e5m2,e3m2,e2m3,e2m1"),
        ("sm100_f8f6f4_2cta_m256n256k32_e2m1_amn", "K-major"),
        ("sm100_f8f6f4_2cta_m256n48k32_e4m3_bmn", "multiple of 16 rows"),
        ("sm100_tf32_1cta_m128n64k8_tf32_amn", "K-major"),
        ("sm100_f8f6f4_2cta_1cta_m256n256k32_e4m3", "write an MMA atom's id"),
        ("sm90_wgmma_ss_m64n40k32_s32_s8_s8", "N=8,16,24,32,48..256"),
        ("sm90_wgmma_rs_m64n8k16_f32_bf16_bf16_amn", "K-major"),
        ("sm90_wgmma_ss_m64n8k32_s32_s8_s8_nega", "negate"),
        ("sm80_m16n8k16_f32_bf16_f16", "A,B=bf16"),
        ("sm80_m16n8k16_f32_bf16_bf16_ss", "leave a_storage alone"),
        ("sm80_m99999999999n8k16_f32_bf16_bf16", "M=16"),
        ("sm120_mxf4nvf4_m16n8k64_ue4m3_vs32", "scale=ue4m3"),
        ("ldmatrix_x4", "copy atom"),
        ("", "write an MMA atom's id"),
        ("sm80_" * 1000, "write an MMA atom's id"),
    ],
    ids=lambda value: value[:50],
)
def test_illegal_atoms_state_the_legal_ones(atom, message):
    with pytest.raises(ValueError, match=message):
        explain_mma(atom)


@pytest.mark.parametrize(
    "typed", [NVFP4.upper(), f" {NVFP4}\n", NVFP4.replace("_", "-"), "sm_120_mxf4nvf4_m16n8k64"]
)
def test_spellings_of_an_id(typed):
    assert explain_mma(typed).data["atom"]["id"] == NVFP4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"atoms": "(2,2,1):(1,1,0)"}, "once each"),
        ({"atoms": "(8,8,1)"}, "1024 threads"),
        ({"atoms": "(2,2,2,2)"}, r"\(M, N, K\)"),
        ({"permutation": "<24,_,_>"}, "multiple of what the atoms cover"),
        ({"permutation": "<16:2,_,_>"}, "each value"),
        ({"permutation": "<_,_,(2,32):(32,1)>"}, "scale"),
        ({"tile": "24x8x64"}, "the tile is 24x8x64 and the tiled MMA is 16x8x64"),
        ({"tile": "0x8x64"}, "multiple"),
        ({"tile": "128x128"}, "MxNxK"),
        ({"tile": "-16x8x64"}, "MxNxK"),
        ({"tile": "32768x32768x64"}, "smaller tile"),
        ({"thread": 32}, "from 0 to 31"),
        ({"thread": 2**70}, "from 0 to"),
        ({"target": "sm_107a"}, "unknown"),
    ],
)
def test_bad_tiled_mmas(options, message):
    with pytest.raises(ValueError, match=message):
        explain_mma(NVFP4, **options)


def test_listing_follows_the_target():
    ids = {atom["id"] for kind in explain_atoms(target="8.9").data.values() for atom in kind}
    assert {name.split("_")[0] for name in ids} == {"sm80", "sm89", "ldmatrix", "cp"}
    assert len(explain_atoms("wgmma_rs", target="90a").data["mma"]) == 32 * (2 + 1 + 1 + 8) + 18 * 4
