// The table of MMA families. Use it through mma.hpp.
//
// A family's rules are one string, which the code parses and the errors quote, so the two cannot
// disagree. Semicolons separate rules. "8,16..256" goes on in steps of the last difference. A and
// B may be any two types of one list. The sparse families come last, from sm80_sp on.
#pragma once

// clang-format off
#define TILEWRIGHT_FP8 "A,B=e4m3,e5m2"
#define TILEWRIGHT_F8F6F4 "A,B=e4m3,e5m2,e3m2,e2m3,e2m1"

#define TILEWRIGHT_WGMMA_RULES(k_of_tf32, k_of_f16, k_of_bytes)                                    \
    "M=64 N=8,16..256 K=" #k_of_f16 " A,B=f16 C=f32,f16; "                                         \
    "M=64 N=8,16..256 K=" #k_of_f16 " A,B=bf16 C=f32; "                                            \
    "M=64 N=8,16..256 K=" #k_of_tf32 " A,B=tf32 C=f32; "                                           \
    "M=64 N=8,16..256 K=" #k_of_bytes " " TILEWRIGHT_FP8 " C=f32,f16; "                            \
    "M=64 N=8,16,24,32,48..256 K=" #k_of_bytes " A,B=s8,u8 C=s32"
#define TILEWRIGHT_TCGEN05_RULES(one_block_m, types)                                               \
    "CTAs=1 M=" one_block_m " N=8,16..256 " types "; CTAs=2 M=128,256 N=16,32..256 " types
#define TILEWRIGHT_TCGEN05_SP_RULES(types)                                                         \
    "CTAs=1 M=128 N=16,32..256 " types "; CTAs=2 M=256 N=32,64..256 " types

// X(id prefix, instruction, PTX kind, feature, K elements per scale, nearest atom on sm_120, rules)
#define TILEWRIGHT_FOR_EACH_MMA_FAMILY(X)                                                          \
    X(sm80, mma_sync, "", mma_bf16_m16n8k16, 0, "",                                                \
      "M=16 N=8 K=8,16 A,B=f16 C=f32,f16; M=16 N=8 K=8,16 A,B=bf16 C=f32; "                        \
      "M=16 N=8 K=4,8 A,B=tf32 C=f32; M=16 N=8 K=16,32 A,B=s8,u8 C=s32; "                          \
      "M=8 N=8 K=16 A,B=s8,u8 C=s32; M=8 N=8 K=4 A,B=f64 C=f64")                                   \
    X(sm89, mma_sync, "", mma_e4m3_m16n8k32, 0, "",                                                \
      "M=16 N=8 K=16,32 " TILEWRIGHT_FP8 " C=f32,f16")                                             \
    X(sm90, mma_sync, "", mma_f64_m16n8k16, 0, "",                                                 \
      "M=16 N=8 K=4,8,16 A,B=f64 C=f64")                                                           \
    X(sm90_wgmma, wgmma, "", wgmma, 0, "sm80_m16n8k16_f32_bf16_bf16",                              \
      TILEWRIGHT_WGMMA_RULES(8, 16, 32))                                                           \
    X(sm100_f16, tcgen05, "f16", tcgen05_mma_f16, 0, "sm80_m16n8k16_f32_bf16_bf16",                \
      TILEWRIGHT_TCGEN05_RULES("64,128", "K=16 A,B=f16 C=f32,f16") "; "                            \
      TILEWRIGHT_TCGEN05_RULES("64,128", "K=16 A,B=bf16 C=f32"))                                   \
    X(sm100_tf32, tcgen05, "tf32", tcgen05_mma_f16, 0, "sm80_m16n8k8_f32_tf32_tf32",               \
      TILEWRIGHT_TCGEN05_RULES("64,128", "K=8 A,B=tf32 C=f32"))                                    \
    X(sm100_i8, tcgen05, "i8", tcgen05_mma_i8, 0, "sm80_m16n8k32_s32_s8_s8",                       \
      "CTAs=1 M=64,128 N=8,16,24,32,48..256 K=32 A,B=s8,u8 C=s32; "                                \
      "CTAs=2 M=128,256 N=32,64..256 K=32 A,B=s8,u8 C=s32")                                        \
    X(sm100_f8f6f4, tcgen05, "f8f6f4", tcgen05_mma_f8f6f4, 0,                                      \
      "sm120_f8f6f4_m16n8k32_f32_e4m3_e4m3",                                                       \
      TILEWRIGHT_TCGEN05_RULES("64,128", "K=32 " TILEWRIGHT_F8F6F4 " C=f32,f16"))                  \
    X(sm100_mxf8f6f4, tcgen05, "mxf8f6f4", tcgen05_mma_mxf8f6f4, 32,                               \
      "sm120_mxf8f6f4_m16n8k32_f32_e4m3_e4m3",                                                     \
      TILEWRIGHT_TCGEN05_RULES("128", "K=32 " TILEWRIGHT_F8F6F4 " C=f32 scale=ue8m0"))             \
    X(sm100_mxf4, tcgen05, "mxf4", tcgen05_mma_mxf4nvf4_block16, 32,                               \
      "sm120_mxf4_m16n8k64_ue8m0_vs32",                                                            \
      TILEWRIGHT_TCGEN05_RULES("128", "K=64 A,B=e2m1 C=f32 scale=ue8m0"))                          \
    X(sm100_mxf4nvf4, tcgen05, "mxf4nvf4", tcgen05_mma_mxf4nvf4_block16, 16,                       \
      "sm120_mxf4nvf4_m16n8k64_ue4m3_vs16",                                                        \
      TILEWRIGHT_TCGEN05_RULES("128", "K=64 A,B=e2m1 C=f32 scale=ue4m3,ue8m0"))                    \
    X(sm120_f8f6f4, mma_sync, "f8f6f4", mma_f8f6f4, 0, "",                                         \
      "M=16 N=8 K=32 " TILEWRIGHT_F8F6F4 " C=f32,f16")                                             \
    X(sm120_mxf8f6f4, mma_sync, "mxf8f6f4", mma_mxf8f6f4, 32, "",                                  \
      "M=16 N=8 K=32 " TILEWRIGHT_F8F6F4 " C=f32 scale=ue8m0")                                     \
    X(sm120_mxf4, mma_sync, "mxf4nvf4", mma_mxf4, 32, "",                                          \
      "M=16 N=8 K=64 A,B=e2m1 C=f32 scale=ue8m0")                                                  \
    X(sm120_mxf4nvf4, mma_sync, "mxf4nvf4", mma_mxf4nvf4_4x_ue4m3, 16, "",                         \
      "M=16 N=8 K=64 A,B=e2m1 C=f32 scale=ue4m3")                                                  \
    X(sm80_sp, mma_sync, "", mma_sp, 0, "",                                                        \
      "M=16 N=8 K=32 A,B=f16 C=f32,f16; M=16 N=8 K=32 A,B=bf16 C=f32; "                            \
      "M=16 N=8 K=16 A,B=tf32 C=f32; M=16 N=8 K=64 A,B=s8,u8 C=s32")                               \
    X(sm89_sp, mma_sync, "", mma_e4m3_m16n8k32, 0, "", "M=16 N=8 K=64 " TILEWRIGHT_FP8 " C=f32")   \
    X(sm90_wgmma_sp, wgmma, "", wgmma_sp, 0, "sm80_sp_m16n8k32_f32_bf16_bf16",                     \
      TILEWRIGHT_WGMMA_RULES(16, 32, 64))                                                          \
    X(sm100_f16_sp, tcgen05, "f16", tcgen05_mma_f16, 0, "sm80_sp_m16n8k32_f32_bf16_bf16",          \
      TILEWRIGHT_TCGEN05_SP_RULES("K=32 A,B=f16 C=f32,f16") "; "                                   \
      TILEWRIGHT_TCGEN05_SP_RULES("K=32 A,B=bf16 C=f32"))                                          \
    X(sm100_tf32_sp, tcgen05, "tf32", tcgen05_mma_f16, 0, "sm80_sp_m16n8k16_f32_tf32_tf32",        \
      TILEWRIGHT_TCGEN05_SP_RULES("K=16 A,B=tf32 C=f32"))                                          \
    X(sm100_i8_sp, tcgen05, "i8", tcgen05_mma_i8, 0, "sm80_sp_m16n8k64_s32_s8_s8",                 \
      TILEWRIGHT_TCGEN05_SP_RULES("K=64 A,B=s8,u8 C=s32"))                                         \
    X(sm100_f8f6f4_sp, tcgen05, "f8f6f4", tcgen05_mma_f8f6f4, 0,                                   \
      "sm120_f8f6f4_sp_m16n8k64_f32_e4m3_e4m3",                                                    \
      TILEWRIGHT_TCGEN05_SP_RULES("K=64 " TILEWRIGHT_F8F6F4 " C=f32,f16"))                         \
    X(sm100_mxf8f6f4_sp, tcgen05, "mxf8f6f4", tcgen05_mma_mxf8f6f4, 64,                            \
      "sm120_mxf8f6f4_sp_m16n8k64_f32_e4m3_e4m3",                                                  \
      TILEWRIGHT_TCGEN05_SP_RULES("K=64 " TILEWRIGHT_F8F6F4 " C=f32 scale=ue8m0"))                 \
    X(sm100_mxf4nvf4_sp, tcgen05, "mxf4nvf4", tcgen05_mma_sp_mxf4nvf4, 32,                         \
      "sm120_mxf4nvf4_sp_m16n8k128_ue4m3_vs32",                                                    \
      TILEWRIGHT_TCGEN05_SP_RULES("K=128 A,B=e2m1 C=f32 scale=ue4m3,ue8m0"))                       \
    X(sm120_f8f6f4_sp, mma_sync, "f8f6f4", mma_f8f6f4, 0, "",                                      \
      "M=16 N=8 K=64 " TILEWRIGHT_F8F6F4 " C=f32,f16")                                             \
    X(sm120_mxf8f6f4_sp, mma_sync, "mxf8f6f4", mma_mxf8f6f4, 64, "",                               \
      "M=16 N=8 K=64 " TILEWRIGHT_F8F6F4 " C=f32 scale=ue8m0")                                     \
    X(sm120_mxf4nvf4_sp, mma_sync, "mxf4nvf4", mma_sp_mxf4nvf4, 32, "",                            \
      "M=16 N=8 K=128 A,B=e2m1 C=f32 scale=ue4m3")

#define TILEWRIGHT_MMA_ILLEGAL(family, rules) "choose a shape and types that " #family " has: " rules
#define TILEWRIGHT_MMA_BAD_ID                                                                      \
    "write an MMA atom's id like sm80_m16n8k16_f32_bf16_bf16; `tilewright atoms` lists them"

// X(what is wrong with a listed atom, the fix)
#define TILEWRIGHT_FOR_EACH_MMA_FAULT(X)                                                           \
    X(storage, "leave a_storage alone: wgmma may have A in registers (rs), and tcgen05 in tensor " \
               "memory (ts) if each block has 128 rows, of 8-bit or wider elements without block " \
               "scales")                                                                           \
    X(major, "make this operand K-major: MN-major needs shared memory, and 16-bit elements or, "   \
             "under tcgen05, 8-bit elements with a multiple of 16 rows in each block")             \
    X(negation, "negate the data instead: only floating-point wgmma and tcgen05 can negate an operand")
// clang-format on
