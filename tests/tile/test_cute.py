"""Text from CuTe 4.2, its DSL and compilers. test_cute_itself.py has CuTe check the values."""

import contextlib
import json
import random
import re
import time

import pytest
from tile.support import conformance, same_modes

from tilewright import Layout
from tilewright.layout import evaluate, explain_atoms, explain_mma

ROWS = "Layout<Shape<_8,_64>, Stride<_64,_1>>"
SW128 = "Sw<3,3,3> o (8,64):(64,1)"
NVFP4 = "sm120_mxf4nvf4_m16n8k64_ue4m3_vs16"
PRINTED_MMA = """TiledMMA
  ThrLayoutVMNK:  (_32,_1,_2,_1):(_1,_0,_32,_0)
  PermutationMNK: (_,(_2,_8):(_8,_1),_)
MMA_Atom
  ThrID:      _32:_1
  Shape_MNK:  (_16,_8,_4)
"""

LAYOUTS = [
    # print(). A pointer's swizzle acts on bytes, so M falls by log2 of an element's bytes.
    ("Sw<3,4,3> o smem_ptr[16b](unset) o (_8,_64):(_64,_1)", SW128),
    ("Sw<2,4,3> o smem_ptr[32b](unset) o (_16,_8):(_1,_16)", "Sw<2,2,3> o (16,8):(1,16)"),
    ("Sw<1,4,3> o smem_ptr[4b](unset) o (_8,_64):(_64,_1)", "Sw<1,5,3> o (8,64):(64,1)"),
    ("Sw<0,4,3> o smem_ptr[64b](unset) o (_8,_2):(_2,_1)", "(8,2):(2,1)"),
    ("Sw<3,4,3>_smem_ptr[16b](0x5618c46b1800) o (_8,_64):(_64,_1)", SW128),
    ("Sw<3,4,3>_smem_ptr[16b](0x5618c46b1980) o (_64):(_1)", "Sw<3,3,3> o 192 + (64):(1)"),
    ("Sw<1,4,3>_smem_subptr[4b](0x555d1eef8812.4) o (_8):(_64)", "Sw<1,5,3> o 37 + (8):(64)"),
    ("smem_ptr[16b](0x7f0000000010) o Sw<3,3,3> o _0 o (_8,_64):(_64,_1)", SW128),
    ("gmem_ptr[16b](0x7f0000000000) o (_64,_32,8):(256,_1,_32)", "(64,32,8):(256,1,32)"),
    ("gmem_ptr[16b]((nil)) o _8:_2", "8:2"),
    ("tmem_[32b](0x0000.0000) o (_4,_8):(_65536,_1)", "(4,8):(65536,1)"),
    ("counting_iter(5) o (_4,_2):(_1,_4)", "5 + (4,2):(1,4)"),
    ("GMMA::DescriptorIterator o (_1,_2,_4):(_0,_512,_2)", "(1,2,4):(0,512,2)"),
    ("tAgA : ptr[32b](0x7fff1a0f2c40) o (_4,_2):(_1,_8)\n", "(4,2):(1,8)"),
    ("  LayoutB_TV: ((_4,_8),_2):((_16,_1),_8)", "((4,8),2):((16,1),8)"),
    ("ptr[32b](0x10) o (_1,_2):(_0,_1):\n  0.00e+00 -1.50e+00\n", "(1,2):(0,1)"),
    ("(_1,_2):(_1,_2)\n      0   1 \n    +---+---+\n 0  | 0 | 2 |\n    +---+---+", "(1,2):(1,2)"),
    ("composition((8,8):(8,1), (_4,_2:_3))", "(4,2):(8,3)"),
    (f"coalesce{' ' * 20}((2,4):(1,2))", "8:1"),
    # The Python DSL. With an offset in the middle, a swizzle acts on elements.
    ("S<2,3,3> o 0 o (8,32):(32,1)", "Sw<2,3,3> o (8,32):(32,1)"),
    ("tensor<ptr<bf16, smem, align<1024>, S<3,4,3>> o (8,64):(64,1)>", SW128),
    ("tensor<ptr<f8E4M3FN, smem, align<1024>, S<3,4,3>> o 8:128>", "Sw<3,4,3> o 8:128"),
    ("tensor<ptr<bf16, smem, align<1024>> o S<3,3,3> o 0 o (8,64):(64,1)>", SW128),
    ("tensor<ptr<f16, gmem, align<16>> o (4,(2,3)):(2,(1,8))>", "(4,(2,3)):(2,(1,8))"),
    ("tensor(raw_ptr(0x3746a2e0: f64, generic, align<8>) o (2):(3), data=\n [ 1.4, ])", "(2):(3)"),
    ("Tensor<0x000055c404ee8240@generic o (4,8):(8,1)>", "(4,8):(8,1)"),
    ("tensor_value<vector<8xf32> o (4, 2)>", "(4,2):(1,4)"),
    ('!cute.memref<bf16, smem, align<1024>, S<3,4,3>, "(8,64):(64,1)">', SW128),
    ('!cute.composed_layout<"S<3,3,3> o 0 o (8,64):(64,1)">', SW128),
    # Source code.
    (ROWS, "(8,64):(64,1)"),
    (f"using Atom = decltype(composition(Swizzle<3,3,3>{{}}, {ROWS}{{}}));", SW128),
    ("cute::make_layout(make_shape(Int<4>{}, 8), make_stride(8, _1{}))", "(4,8):(8,1)"),
    ("GMMA::Layout_K_SW128_Atom<half_t>", SW128),
    ("UMMA::Layout_MN_SW64_Atom<float>{}", "Sw<2,2,3> o (16,8):(1,16)"),
    # g++, clang, nvcc and a demangler.
    (
        "cute::Layout<cute::tuple<cute::C<2>, cute::C<6> >, cute::tuple<cute::C<6>, cute::C<1> > >",
        "(2,6):(6,1)",
    ),
    (
        "a.cc:4:9: error: aggregate \u2018Show<cute::Layout<cute::tuple<cute::C<4>, cute::C<2> > >"
        " > s\u2019 has incomplete type and cannot be defined",
        "(4,2):(1,4)",
    ),
    (
        f"cute::ComposedLayout<cute::Swizzle<3, 4>, cute::smem_ptr_flag_bits<16>, {ROWS}>",
        SW128,
    ),
    (
        "const cute::Tensor<cute::ViewEngine<cute::swizzle_ptr<cute::Swizzle<3, 4, 3>, "
        f"cute::smem_ptr<const short unsigned int *>>>, {ROWS}> &",
        SW128,
    ),
    ("cute::Layout<cute::C<4UL>, cute::C<(int)3>>", "4:3"),
    (
        "cute::Layout<cute::Shape<cute::_4, cute::_2>, cute::LayoutRight::Apply<cute::Shape<"
        "cute::_4, cute::_2>>>",
        "(4,2):(2,1)",
    ),
    (
        'type "cute::Layout<Mine>" (aka "cute::Layout<cute::C<4>, std::conditional_t<true, '
        'cute::tuple_element_t<1UL, cute::tuple<cute::_0, cute::_3>>, const cute::_0 &>>") is not',
        "4:3",
    ),
]

SM120 = (
    "cute::TiledMMA<cute::MMA_Atom<cute::SM120::BLOCKSCALED::SM120_16x8x64_TN_VS<"
    "cutlass::float_e2m1_t, cutlass::float_e2m1_t, float, cutlass::float_ue4m3_t, 16> >, "
    "cute::Layout<cute::tuple<cute::C<4>, cute::C<2>, cute::C<1> > >, cute::tuple<cute::C<128>, "
    "cute::Layout<cute::tuple<cute::C<8>, cute::C<2>, cute::C<2> >, cute::tuple<cute::C<1>, "
    "cute::C<16>, cute::C<8> > >, cute::C<64> > >"
)
DSL_MMA = (
    '!cute.tiled_mma<!cute_nvgpu.{}, atom_layout_MNK = <"(1,1,1):(0,0,0)">, '
    'permutation_MNK = <"[_;_;_]">>'
)
ATOMS = [
    (SM120, NVFP4),
    ("SM90_64x128x16_F32BF16BF16_SS", "sm90_wgmma_ss_m64n128k16_f32_bf16_bf16"),
    (
        "cute::SM90::GMMA::MMA_64x16x16_F32BF16BF16_RS<(cute::SM90::GMMA::Major)0, "
        "(cute::SM90::GMMA::Major)1, (cute::SM90::GMMA::ScaleIn)-1, (cute::SM90::GMMA::ScaleIn)1>",
        "sm90_wgmma_rs_m64n16k16_f32_bf16_bf16_bmn_nega",
    ),
    (
        "MMA_Traits<SM100_MMA_F8F6F4_2x1SM_SS, float_e4m3_t, float_e5m2_t, float, C<256>, C<32>, "
        "integral_constant<UMMA::Major, UMMA::Major::MN>, integral_constant<UMMA::Major, "
        "UMMA::Major::K>, integral_constant<UMMA::ScaleIn, (UMMA::ScaleIn)0>, "
        "integral_constant<UMMA::ScaleIn, (UMMA::ScaleIn)1>>",
        "sm100_f8f6f4_2cta_m256n32k32_e4m3_e5m2_amn_negb",
    ),
    (
        DSL_MMA.format("sm89.mma<16x8x32, elem_type = (f8E4M3FN, f8E4M3FN, f32) >"),
        "sm89_m16n8k32_f32_e4m3_e4m3",
    ),
    (
        DSL_MMA.format(
            "sm90.mma<64x16x16, ab_major = (k, mn), elem_type = (f16, f16, f32), frag_kind = ss>"
        ),
        "sm90_wgmma_ss_m64n16k16_f32_f16_f16_bmn",
    ),
    (
        DSL_MMA.format(
            "sm100.mma<256x32x32, num_cta = 2, ab_major = (k, k), elem_type = (ui8, ui8, si32), "
            "frag_kind = ss, c_scale_exp = 0>"
        ),
        "sm100_i8_2cta_m256n32k32_u8",
    ),
    (
        DSL_MMA.format(
            "SM120.mma_bs<16x8x64, vec_size = 16, elem_type = (f4E2M1FN, f4E2M1FN, f32), "
            "sf_type = f8E4M3FN, use_sf_layout_TV = false>"
        ),
        NVFP4,
    ),
    (
        "SM90::GMMA::SPARSE::GMMA_64x8x32_F32F16F16_SS<GMMA::Major::K, GMMA::Major::MN>",
        "sm90_wgmma_sp_ss_m64n8k32_f32_f16_f16_bmn",
    ),
    (
        "SM100_MMA_F16BF16_2x1SM_SS_SPARSE<half_t, half_t, float, 256, 128, UMMA::Major::K, "
        "UMMA::Major::K>",
        "sm100_f16_sp_2cta_m256n128k32_f16",
    ),
    (
        "SM100_MMA_MXF4NVF4_SS_SPARSE<float_e2m1_t, float_e2m1_t, float, float_ue4m3_t, 128, 128, "
        "32, UMMA::Major::K, UMMA::Major::K>",
        "sm100_mxf4nvf4_sp_1cta_m128n128k128_e2m1",
    ),
    (
        "SM120::BLOCKSCALED::SPARSE::SM120_SPARSE_16x8x64_TN_VS<float_e4m3_t, float_e2m1_t, float, "
        "float_ue8m0_t, 64>",
        "sm120_mxf8f6f4_sp_m16n8k64_f32_e4m3_e2m1",
    ),
]


def short(value):
    return ascii(value)[1:51]


@pytest.mark.parametrize(("text", "same"), LAYOUTS, ids=short)
def test_layouts(text, same):
    assert str(evaluate(text)) == str(Layout(text)) == same


@pytest.mark.parametrize(("text", "same"), ATOMS, ids=short)
def test_atoms(text, same):
    assert explain_mma(text).data["atom"]["id"] == same


def test_recorded_names():
    for kind in ("mma", "copy"):
        for case in conformance(f"{kind}_atoms.jsonl"):
            assert [atom["id"] for atom in explain_atoms(case["cute"]).data[kind]] == [case["id"]]


def as_type(text):
    """Tilers, and layouts that do not nest, as a compiler spells them."""
    text = re.sub(r"(\([\d,]*\)|\d+):(\([\d,]*\)|\d+)", r"cute::Layout[\1,\2]", text)
    text = re.sub(r"\d+", r"cute::C[\g<0>]", text).replace("_", "cute::Underscore")
    return re.sub(r"[(<]", "cute::tuple<", text).translate(str.maketrans("[])", "<>>"))


def test_recorded_tiled_mmas():
    names = {case["id"]: case["cute"] for case in conformance("mma_atoms.jsonl")}
    for case in conformance("tiled_mma.jsonl"):
        layouts = as_type(f"{case['atom_layout']}, {case['permutation']}")
        text = f"cute::TiledMMA<cute::MMA_Atom<{names[case['atom']]}>, {layouts}>"
        sample = case["c"]["samples"][-1]
        options = {"tile": case["cta_tile"], "thread": sample["thread"]}
        data = explain_mma(text, **options).data
        assert (data["tile_mnk"], data["c"][:32]) == (case["tile_mnk"], sample["first"])
        assert same_modes(data["thread_layout_vmnk"], case["thread_layout_vmnk"])


def test_the_command_explains_a_tiled_mma_within_a_message(cli):
    message = (
        f"instantiation of 'void kernel(M) [with M = {SM120}; T = cute::ThrMMA<{SM120}, int>]'"
    )
    ours = "--atoms", "(4,2,1)", "--permutation", "<128,(8,2,2):(1,16,8),64>"
    explained = cli("mma", message, "--tile", "(_128,_128,_128)")
    assert explained == cli("mma", NVFP4, *ours, "--tile", "128x128x128")
    assert "The tiled MMA is 128x32x64 on 8 warps" in explained[1]
    assert json.loads(cli("mma", message, "--atoms", "(2,1,1)", "--json")[1])["threads"] == 64


def test_the_dsls_permutation():
    text = ATOMS[4][0].replace("_;_;_", "32:1;(8,2,2):(1,16,8);32:1")
    ours = explain_mma(ATOMS[4][1], permutation="<32,(8,2,2):(1,16,8),32>")
    assert explain_mma(text).data == ours.data


@pytest.mark.parametrize(
    ("read", "text", "message"),
    [
        (evaluate, "ArithTuple(_0,_0) o (_64,_32):(_1@1,_1@0)", "basis"),
        (evaluate, "Layout<_4, cute::ScaledBasis<cute::C<1>, 0>>", "basis"),
        (evaluate, "(?,4):(1,?{div=8})", "only at run time"),
        (evaluate, "Layout<Shape<_4, int>, Stride<long int, _1>>", "int in CuTe's type"),
        (evaluate, "Layout<Shape<_4, Mine>>", "Mine is not .* alias"),
        (evaluate, "Layout<Shape<_4, _8>", "at its end"),
        (evaluate, "Layout<tuple<[...], C<8>>>", "nothing elided"),
        (evaluate, "Layout<_1, _2, _3>", "1 to 2 template arguments"),
        (evaluate, "'Layout<_4>' is not 'Layout<_8>'", "2 different layouts"),
        (evaluate, "Sw<3,4,3> o smem_ptr[6b](unset) o _8:_1", "split elements of 6 bits"),
        (evaluate, "Sw<3,0,3> o smem_ptr[16b](unset) o _8:_1", "split elements of 16 bits"),
        (evaluate, "Sw<3,4,3> o smem_sparse<2>_ptr[16b](unset) o _8:_1", "sparse"),
        (evaluate, "GMMA::Layout_K_SW128_Atom<Element>", "Element is not a known"),
        (evaluate, f"Tensor<ViewEngine<Pointer>, {ROWS}>", "Pointer is not a known"),
        (evaluate, "M:1", "unknown operation"),
        (evaluate, SM120, "tilewright mma"),
        (evaluate, "Layout<" * 101, "100 deep"),
        (evaluate, "Layout<_4>" + " " * 100_000, "100000 characters"),
        (explain_mma, PRINTED_MMA, r"'\(1,2,1\):\(0,1,0\)' --permutation '<_,\(_2,_8\):"),
        (explain_mma, f"{SM120} {SM120.replace('128', '64')}", "2 different tiled MMAs"),
        (explain_mma, "SM100_MMA_F8F6F4_SS", "5 to 10 template arguments"),
        (explain_mma, "SM90_64x12x16_F32BF16BF16_SS", "N=8,16..256"),
        (explain_mma, "SM75_U32x4_LDSM_N", "copy atom"),
        (explain_mma, "!cute.tiled_mma<!cute_nvgpu.sm80.mma<16x8x16,", "cut short"),
        *[
            (explain_atoms, name, "no atom like CuTe's")
            for name in (
                "SM70_8x8x4_F32F16F16F32_TN",
                "SM80_16x8x16_S32S8S8S32_TN_SATURATE",
                "SM80_16x8x64_S32S4S4S32_TN",
                "SM100_MMA_F16BF16_TS<half_t, half_t, float, 128, 128>",
                "SM100_MMA_S8_SS<int8_t, int8_t, int, 128, 16, UMMA::Saturate::True>",
                "SM100_TMEM_LOAD_32dp32b2x_16b",
                "MMA_Atom<UniversalFMA<float>>",
                "SM90_TMA_LOAD",
            )
        ],
    ],
    ids=lambda value: short(value) if isinstance(value, str) else "",
)
def test_refusals(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text)


def test_damaged_text_is_read_or_refused():
    generator = random.Random(0)
    texts = [(evaluate, text) for text, _ in LAYOUTS] + [(explain_mma, text) for text, _ in ATOMS]
    accepted = 0
    for _ in range(4000):
        read, text = generator.choice([*texts, (explain_mma, PRINTED_MMA)])
        tokens = re.findall(r"(?s)\d+|[A-Za-z_]+|.", text)
        for _ in range(generator.randint(1, 2)):
            others = ["", "0", "-1", "9" * 25, "\u0663", *generator.sample(tokens, 3)]
            tokens[generator.randrange(len(tokens))] = generator.choice(others)
        with contextlib.suppress(ValueError):
            read("".join(tokens))
            accepted += 1
    assert accepted > 100


@pytest.mark.parametrize("piece", [" ", "a", "a::", "(", '"', "SM1_", "a = (", "Sw<1,1,1>", "\n"])
def test_the_longest_text_is_refused_quickly(piece):
    start = time.process_time()
    for read, prefix in ((evaluate, ""), (explain_mma, ""), (explain_mma, "!cute.tiled_mma<")):
        with pytest.raises(ValueError):
            read(prefix + piece * (99_000 // len(piece)))
    assert time.process_time() - start < 2
