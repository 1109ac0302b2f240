// Which targets have which instructions. The table is made of macros so that `#if`, constexpr
// code and the text of a static_assert can all read it. Use it through feature.hpp.
#pragma once

// clang-format off

// Sets of targets, each member as X(number, suffix).
#define TILEWRIGHT_SET_90A(X)         X(90, a)
#define TILEWRIGHT_SET_100A_110A(X)   X(100, a) X(110, a)
#define TILEWRIGHT_SET_10XA(X)        X(100, a) X(103, a)
#define TILEWRIGHT_SET_10XA_110A(X)   TILEWRIGHT_SET_10XA(X) X(110, a)
#define TILEWRIGHT_SET_12XA(X)        X(120, a) X(121, a)
#define TILEWRIGHT_SET_12XF(X)        X(120, a) X(120, f) X(121, a) X(121, f)
#define TILEWRIGHT_SET_103F_110F(X)   X(103, a) X(103, f) X(110, a) X(110, f)
#define TILEWRIGHT_SET_10XF_110F(X)   X(100, a) X(100, f) TILEWRIGHT_SET_103F_110F(X)
#define TILEWRIGHT_SET_90A_TO_110F(X) X(90, a) TILEWRIGHT_SET_10XF_110F(X)
#define TILEWRIGHT_SET_FROM_100F(X)   TILEWRIGHT_SET_10XF_110F(X) TILEWRIGHT_SET_12XF(X)
#define TILEWRIGHT_SET_FROM_90A(X)    X(90, a) TILEWRIGHT_SET_FROM_100F(X)
#define TILEWRIGHT_SET_FROM_100(X)    X(100, ) X(103, ) X(110, ) X(120, ) X(121, ) TILEWRIGHT_SET_FROM_100F(X)
#define TILEWRIGHT_SET_FROM_90(X)     X(90, ) X(90, a) TILEWRIGHT_SET_FROM_100(X)
#define TILEWRIGHT_SET_FROM_89(X)     X(89, ) TILEWRIGHT_SET_FROM_90(X)
#define TILEWRIGHT_SET_FROM_80(X)     X(80, ) X(86, ) X(87, ) X(88, ) TILEWRIGHT_SET_FROM_89(X)
#define TILEWRIGHT_SET_FROM_75(X)     X(75, ) TILEWRIGHT_SET_FROM_80(X)

// A row is X(set of targets, first toolkit, description). 1208 is CUDA 12.8, the oldest supported.
#define TILEWRIGHT_FEATURE_mma_bf16_m16n8k16(X)          X(FROM_80,     1208, "mma.sync on 16-bit floats")
#define TILEWRIGHT_FEATURE_mma_s8_m16n8k32(X)            X(FROM_80,     1208, "mma.sync on 8-bit integers")
#define TILEWRIGHT_FEATURE_mma_e4m3_m16n8k32(X)          X(FROM_89,     1208, "mma.sync on FP8")
#define TILEWRIGHT_FEATURE_mma_f64_m16n8k16(X)           X(FROM_90,     1208, "mma.sync on f64 with M = 16")
#define TILEWRIGHT_FEATURE_mma_sp(X)                     X(FROM_80,     1208, "2:4 sparse mma.sp")
#define TILEWRIGHT_FEATURE_ldmatrix(X)                   X(FROM_75,     1208, "ldmatrix")
#define TILEWRIGHT_FEATURE_stmatrix(X)                   X(FROM_90,     1208, "stmatrix")
#define TILEWRIGHT_FEATURE_cp_async(X)                   X(FROM_80,     1208, "cp.async")
#define TILEWRIGHT_FEATURE_mbarrier_try_wait(X)          X(FROM_90,     1208, "mbarrier.try_wait")
#define TILEWRIGHT_FEATURE_cp_async_bulk(X)              X(FROM_90,     1208, "cp.async.bulk")
#define TILEWRIGHT_FEATURE_tma(X)                        X(FROM_90,     1208, "TMA (cp.async.bulk.tensor)")
#define TILEWRIGHT_FEATURE_tma_multicast(X)              X(FROM_90,     1208, "TMA multicast")
#define TILEWRIGHT_FEATURE_tma_multicast_no_advisory(X)  X(90A_TO_110F, 1208, "TMA multicast at full speed")
#define TILEWRIGHT_FEATURE_tensormap_replace(X)          X(FROM_90A,    1208, "tensormap.replace")
#define TILEWRIGHT_FEATURE_clusters(X)                   X(FROM_90,     1208, "a thread block cluster")
#define TILEWRIGHT_FEATURE_griddepcontrol(X)             X(FROM_90,     1208, "griddepcontrol")
#define TILEWRIGHT_FEATURE_setmaxnreg(X)                 X(FROM_90A,    1208, "setmaxnreg")
#define TILEWRIGHT_FEATURE_wgmma(X)                      X(90A,         1208, "wgmma")
#define TILEWRIGHT_FEATURE_wgmma_sp(X)                   X(90A,         1208, "sparse wgmma")
#define TILEWRIGHT_FEATURE_cvt_e4m3x2(X)                 X(FROM_89,     1208, "cvt to FP8")
#define TILEWRIGHT_FEATURE_cvt_e2m1x2(X)                 X(FROM_100F,   1208, "cvt to FP4")
#define TILEWRIGHT_FEATURE_cvt_e2m3x2(X)                 X(FROM_100F,   1208, "cvt to FP6")
#define TILEWRIGHT_FEATURE_cvt_ue8m0x2(X)                X(FROM_100F,   1208, "cvt to ue8m0")
#define TILEWRIGHT_FEATURE_mma_f8f6f4(X)                 X(12XF,        1208, "mma.sync of kind f8f6f4")
#define TILEWRIGHT_FEATURE_mma_mxf8f6f4(X)               X(12XF,        1208, "block-scaled mma.sync of kind mxf8f6f4")
#define TILEWRIGHT_FEATURE_mma_mxf4(X)                   X(12XF,        1208, "block-scaled mma.sync on MXFP4")
#define TILEWRIGHT_FEATURE_mma_mxf4nvf4_4x_ue4m3(X)      X(12XF,        1208, "block-scaled mma.sync on NVFP4")
#define TILEWRIGHT_FEATURE_mma_sp_mxf4nvf4(X)            X(12XA,        1208, "sparse block-scaled mma.sp on FP4")
#define TILEWRIGHT_FEATURE_ldmatrix_b4x16_p64(X)         X(FROM_100F,   1208, "ldmatrix from padded 4-bit rows")
#define TILEWRIGHT_FEATURE_ldmatrix_b6x16_p32(X)         X(FROM_100F,   1208, "ldmatrix from padded 6-bit rows")
#define TILEWRIGHT_FEATURE_tcgen05_alloc(X)              X(10XF_110F,   1208, "tensor memory (tcgen05)")
#define TILEWRIGHT_FEATURE_tcgen05_mma_f16(X)            X(10XF_110F,   1208, "tcgen05.mma of kind f16 or tf32")
#define TILEWRIGHT_FEATURE_tcgen05_mma_i8(X)             X(100A_110A,   1208, "tcgen05.mma of kind i8")
#define TILEWRIGHT_FEATURE_tcgen05_mma_f8f6f4(X)         X(10XF_110F,   1208, "tcgen05.mma of kind f8f6f4")
#define TILEWRIGHT_FEATURE_tcgen05_mma_mxf8f6f4(X)       X(10XF_110F,   1208, "tcgen05.mma of kind mxf8f6f4")
#define TILEWRIGHT_FEATURE_tcgen05_mma_mxf4nvf4_scale_vec_4x(X) X(10XA_110A, 1208, "tcgen05.mma on FP4, spelled .scale_vec")
#define TILEWRIGHT_FEATURE_tcgen05_mma_mxf4nvf4_block16(X)      X(10XF_110F, 1209, "tcgen05.mma on FP4")
#define TILEWRIGHT_FEATURE_tcgen05_cta_group_2(X)        X(10XF_110F,   1208, "tcgen05 on a pair of blocks")
#define TILEWRIGHT_FEATURE_clc_try_cancel(X)             X(FROM_100,    1208, "cluster launch control")
#define TILEWRIGHT_FEATURE_clc_try_cancel_multicast(X)   X(FROM_100F,   1208, "cluster launch control with multicast")
#define TILEWRIGHT_FEATURE_tcgen05_mma_sp_mxf4nvf4(X)    X(10XA_110A,   1208, "sparse tcgen05.mma on FP4")
#define TILEWRIGHT_FEATURE_tcgen05_ld_red(X)             X(103F_110F,   1209, "tcgen05.ld.red")
#define TILEWRIGHT_FEATURE_tma_dst_shared_cta(X)         X(FROM_90,     1208, "TMA into .shared::cta")
#define TILEWRIGHT_FEATURE_tma_cta_group_2(X)            X(10XF_110F,   1208, "TMA for a pair of blocks")
#define TILEWRIGHT_FEATURE_cvt_rs_e2m1x4(X)              X(10XA,        1208, "cvt to FP4 with stochastic rounding")
#define TILEWRIGHT_FEATURE_elect_sync(X)                 X(FROM_90,     1208, "elect.sync")
#define TILEWRIGHT_FEATURE_ld_global_256b(X)             X(FROM_100,    1209, "a 256-bit global load")

#define TILEWRIGHT_FOR_EACH_FEATURE(X)                                                             \
    X(mma_bf16_m16n8k16) X(mma_s8_m16n8k32) X(mma_e4m3_m16n8k32) X(mma_f64_m16n8k16) X(mma_sp)     \
    X(ldmatrix) X(stmatrix) X(cp_async) X(mbarrier_try_wait) X(cp_async_bulk) X(tma)               \
    X(tma_multicast) X(tma_multicast_no_advisory) X(tensormap_replace) X(clusters)                 \
    X(griddepcontrol) X(setmaxnreg) X(wgmma) X(wgmma_sp) X(cvt_e4m3x2) X(cvt_e2m1x2) X(cvt_e2m3x2) \
    X(cvt_ue8m0x2) X(mma_f8f6f4) X(mma_mxf8f6f4) X(mma_mxf4) X(mma_mxf4nvf4_4x_ue4m3)              \
    X(mma_sp_mxf4nvf4) X(ldmatrix_b4x16_p64) X(ldmatrix_b6x16_p32) X(tcgen05_alloc)                \
    X(tcgen05_mma_f16) X(tcgen05_mma_i8) X(tcgen05_mma_f8f6f4) X(tcgen05_mma_mxf8f6f4)             \
    X(tcgen05_mma_mxf4nvf4_scale_vec_4x) X(tcgen05_mma_mxf4nvf4_block16) X(tcgen05_cta_group_2)    \
    X(clc_try_cancel) X(clc_try_cancel_multicast) X(tcgen05_mma_sp_mxf4nvf4) X(tcgen05_ld_red)     \
    X(tma_dst_shared_cta) X(tma_cta_group_2) X(cvt_rs_e2m1x4) X(elect_sync) X(ld_global_256b)

// clang-format on
