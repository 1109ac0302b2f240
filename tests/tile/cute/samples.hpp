// Values of CuTe's, of each kind that tilewright reads.
#pragma once

#include <cute/tensor.hpp>

#include <cute/atom/copy_traits_sm100.hpp>

using namespace cute;
using cutlass::float_e2m1_t;
using cutlass::float_ue4m3_t;

alignas(1024) inline char memory[4096];

template <class T, class L>
auto in_shared(L layout) {
    return make_tensor(make_smem_ptr<T>(static_cast<void*>(memory)), layout);
}
template <auto value>
using Enumerator = integral_constant<decltype(value), value>;
using Rows = Layout<Shape<_8, _32>, Stride<_32, _1>>;
using Warps = Layout<Shape<_2, _2, _1>, Stride<_2, _1, _0>>;
constexpr auto k90 = GMMA::Major::K, mn90 = GMMA::Major::MN;
constexpr auto k100 = UMMA::Major::K, mn100 = UMMA::Major::MN;

// clang-format off
#define FOR_EACH_LAYOUT(X) \
    X(nested, Layout<Shape<_4, Shape<_2, _3>>, Stride<_2, Stride<_1, _8>>>{}) \
    X(leaf, Layout<_8, _2>{}) \
    X(right, make_layout(Shape<_2, _3, _4>{}, LayoutRight{})) \
    X(wide, make_layout(make_shape(C<4u>{}, C<size_t(3)>{}), make_stride(C<int64_t(3)>{}, _1{}))) \
    X(swizzled, composition(Swizzle<2, 3, 3>{}, Rows{})) \
    X(shifted, composition(Swizzle<2, 0, -2>{}, _3{}, Rows{})) \
    X(atom_in_bits, GMMA::Layout_K_SW32_Atom_Bits{}) \
    X(atom4, GMMA::Layout_K_SW32_Atom<float_e2m1_t>{}) \
    X(atom16, GMMA::Layout_K_SW128_Atom<half_t>{}) \
    X(atom64, GMMA::Layout_K_INTER_Atom<double>{}) \
    X(tile32, tile_to_shape(GMMA::Layout_MN_SW64_Atom<float>{}, Shape<_32, _8>{})) \
    X(global, make_tensor(make_gmem_ptr(static_cast<const half_t*>(nullptr)), Rows{})) \
    X(global4, make_tensor(make_gmem_ptr<float_e2m1_t>(static_cast<void*>(memory)), Rows{})) \
    X(fragment, make_tensor<float>(Shape<Shape<_2, _2>, _3>{})) \
    X(shared4, in_shared<float_e2m1_t>(GMMA::Layout_K_SW32_Atom<float_e2m1_t>{})) \
    X(shared8, in_shared<uint8_t>(GMMA::Layout_K_SW32_Atom<uint8_t>{})) \
    X(shared16, in_shared<bfloat16_t>(GMMA::Layout_K_SW64_Atom<bfloat16_t>{})) \
    X(shared64, in_shared<uint64_t>(GMMA::Layout_MN_SW128_Atom<uint64_t>{})) \
    X(shared_composed, in_shared<half_t>(composition(Swizzle<2, 3, 3>{}, Rows{}))) \
    X(tensor_memory, make_tensor(make_tmem_ptr<float>(0), Layout<Shape<_4, _8>, Stride<Int<65536>, _1>>{}))

// Their types lack a number that print() gives.
#define FOR_EACH_RUN_TIME_LAYOUT(X) \
    X(dynamic, make_layout(make_shape(_4{}, 6), make_stride(int64_t(6), _1{}))) \
    X(row16, in_shared<half_t>(GMMA::Layout_K_SW128_Atom<half_t>{})(3, _)) \
    X(column4, in_shared<float_e2m1_t>(GMMA::Layout_K_SW32_Atom<float_e2m1_t>{})(_, 37))

// X(the atom's id, a tiled MMA)
#define FOR_EACH_MMA(X) \
    X(sm80_m16n8k16_f32_bf16_bf16, make_tiled_mma(SM80_16x8x16_F32BF16BF16F32_TN{}, Layout<Shape<_2, _2>>{}, Tile<_32, _32, _16>{})) \
    X(sm80_m16n8k8_f32_f16_f16, TiledMMA<MMA_Atom<SM75_16x8x8_F32F16F16F32_TN>, Warps>{}) \
    X(sm80_m16n8k32_s32_u8_s8, make_tiled_mma(SM80_16x8x32_S32U8S8S32_TN{}, Layout<Shape<_2, _1, _2>>{}).get_slice(3)) \
    X(sm90_m16n8k4_f64_f64_f64, make_tiled_mma(SM90_16x8x4_F64F64F64F64_TN{}, Layout<Shape<_1, _2>>{}, Tile<Underscore, Layout<Shape<_2, _8>, Stride<_8, _1>>>{})) \
    X(sm90_wgmma_rs_m64n16k16_f32_bf16_bf16_bmn_nega, make_tiled_mma(SM90_64x16x16_F32BF16BF16_RS<k90, mn90, GMMA::ScaleIn::Neg>{}, Layout<Shape<_2, _1, _1>>{})) \
    X(sm90_wgmma_ss_m64n8k32_f32_e4m3_e5m2_negb, make_tiled_mma(SM90_64x8x32_F32E4M3E5M2_SS_TN<GMMA::ScaleIn::One, GMMA::ScaleIn::Neg>{})) \
    X(sm100_f16_2cta_m256n32k16_f16_amn_negb, make_tiled_mma(SM100_MMA_F16BF16_2x1SM_SS<half_t, half_t, float, 256, 32, mn100, k100, UMMA::ScaleIn::One, UMMA::ScaleIn::Neg>{})) \
    X(sm100_f8f6f4_1cta_m128n16k32_e4m3_e2m1_amn_nega, make_tiled_mma(MMA_Traits<SM100_MMA_F8F6F4_SS, float_e4m3_t, cutlass::detail::float_e2m1_unpacksmem_t, float, _128, _16, Enumerator<mn100>, Enumerator<k100>, Enumerator<UMMA::ScaleIn::Neg>, Enumerator<UMMA::ScaleIn::One>>{})) \
    X(sm100_i8_1cta_m128n16k32_s8_u8, make_tiled_mma(SM100_MMA_S8_SS<int8_t, uint8_t, int32_t, 128, 16, k100, k100>{})) \
    X(sm100_tf32_1cta_m64n8k8_tf32, make_tiled_mma(SM100_MMA_TF32_SS<tfloat32_t, tfloat32_t, float, 64, 8, k100, k100>{})) \
    X(sm100_mxf4nvf4_1cta_m128n128k64_e2m1, make_tiled_mma(SM100_MMA_MXF4_SS<float_e2m1_t, float_e2m1_t, float, float_ue4m3_t, 128, 128, 16, k100, k100>{})) \
    X(sm120_mxf4nvf4_m16n8k64_ue4m3_vs16, make_tiled_mma(SM120::BLOCKSCALED::SM120_16x8x64_TN_VS<float_e2m1_t, float_e2m1_t, float, float_ue4m3_t, 16>{}, Layout<Shape<_4, _2, _1>>{}, Tile<_128, Layout<Shape<_8, _2, _2>, Stride<_1, _16, _8>>, _64>{}))

#define FOR_EACH_COPY(X) \
    X(ldmatrix_x4_trans, Copy_Atom<SM75_U16x8_LDSM_T, half_t>{}) \
    X(cp_async_x2, Copy_Atom<SM80_CP_ASYNC_CACHEALWAYS<uint64_t>, half_t>{}) \
    X(cp_async_x4, make_tiled_copy(Copy_Atom<SM80_CP_ASYNC_CACHEGLOBAL<uint128_t>, half_t>{}, Layout<Shape<_16, _8>>{}, Layout<Shape<_8, _1>>{})) \
    X(tcgen05_st_16x256b_x2, Copy_Atom<SM100_TMEM_STORE_16dp256b2x, float>{})
// clang-format on
