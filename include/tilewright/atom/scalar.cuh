// Single-thread instructions that C++ cannot spell: pairs of 16-bit floats, and ordered atomics.
#pragma once

#include "tilewright/format/codec.hpp"
#include "tilewright/target/feature.hpp"

namespace tilewright {

/// 2^x within 2 ulp, in one instruction. Results below 2^-126 are 0.
TILEWRIGHT_DEVICE float fast_exp2(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

namespace detail {

TILEWRIGHT_DEVICE uint32_t fma_bf16_pair(uint32_t a, uint32_t b, uint32_t c) {
    uint32_t result;
    asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(c));
    return result;
}

/// One half of a pair in both. ptxas folds this into the arithmetic that uses it.
template <int half>
TILEWRIGHT_DEVICE uint32_t repeat_half(uint32_t pair) {
    asm("{\n.reg .b16 h0, h1;\nmov.b32 {h0, h1}, %0;\nmov.b32 %0, {h%1, h%1};\n}"
        : "+r"(pair)
        : "n"(half));
    return pair;
}

template <DType type>
TILEWRIGHT_DEVICE uint32_t add_pair(uint32_t a, uint32_t b) {
    if constexpr (type == DType::bf16) return fma_bf16_pair(a, 0x3F803F80, b);
    asm("add.rn.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    return a;
}

/// Multiplies both halves of `pair` by one half of `factors`. Subnormals are kept.
template <DType type, int half>
TILEWRIGHT_DEVICE uint32_t multiply_pair(uint32_t pair, uint32_t factors) {
    const uint32_t both = repeat_half<half>(factors);
    uint32_t product;
    if constexpr (type == DType::bf16 && compiled_target.sm < 90) {
        product = fma_bf16_pair(pair, both, 0x80008000);  // adding -0 changes nothing
    } else if constexpr (type == DType::bf16) {
        asm("mul.rn.bf16x2 %0, %1, %2;" : "=r"(product) : "r"(pair), "r"(both));
    } else {
        asm("mul.rn.f16x2 %0, %1, %2;" : "=r"(product) : "r"(pair), "r"(both));
    }
    return product;
}

/// In each half the product, or 0 if that is negative.
TILEWRIGHT_DEVICE uint32_t relu_product_bf16_pair(uint32_t a, uint32_t b) {
    uint32_t result;
    asm("fma.rn.relu.bf16x2 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(0));
    return result;
}

/// In each half the larger magnitude, or NaN if there is one. The signs mean nothing.
template <DType type>
TILEWRIGHT_DEVICE uint32_t larger_pair(uint32_t a, uint32_t b) {
    if constexpr (type == DType::bf16) {
        asm("max.NaN.xorsign.abs.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    } else {
        asm("max.NaN.xorsign.abs.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    }
    return a;
}

template <DType type>
TILEWRIGHT_DEVICE uint32_t round_pair(float low, float high) {
    uint32_t pair;
    if constexpr (compiled_target.sm < 80) {
        pair = encode<type>(low) | uint32_t(encode<type>(high)) << 16;
    } else if constexpr (type == DType::bf16) {
        asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    } else {
        asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    }
    return pair;
}

/// The same, but what would be infinite is the largest finite value.
template <DType type>
TILEWRIGHT_DEVICE uint32_t round_finite_pair(float low, float high) {
    uint32_t pair;
    if constexpr (type == DType::bf16) {
        asm("cvt.rn.satfinite.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    } else {
        asm("cvt.rn.satfinite.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    }
    return pair;
}

/// To bf16 or f16.
TILEWRIGHT_DEVICE uint32_t round_pair_to(DType type, float low, float high) {
    return type == DType::bf16 ? round_pair<DType::bf16>(low, high)
                               : round_pair<DType::f16>(low, high);
}

/// Four bytes out of these eight, by the selector's low four nibbles. A nibble's top bit asks for
/// copies of the byte's sign instead.
TILEWRIGHT_DEVICE uint32_t pick_bytes(uint32_t low, uint32_t high, uint32_t selector) {
    uint32_t result;
    asm("prmt.b32 %0, %1, %2, %3;" : "=r"(result) : "r"(low), "r"(high), "r"(selector));
    return result;
}

/// Saturating, with the first value in the low byte.
TILEWRIGHT_DEVICE uint32_t round_to_e4m3(const float (&values)[4]) {
    uint32_t word;
    asm("{\n.reg .b16 low, high;\n"
        "cvt.rn.satfinite.e4m3x2.f32 low, %2, %1;\n"
        "cvt.rn.satfinite.e4m3x2.f32 high, %4, %3;\n"
        "mov.b32 %0, {low, high};\n}"
        : "=r"(word)
        : "f"(values[0]), "f"(values[1]), "f"(values[2]), "f"(values[3]));
    return word;
}

/// The same from two pairs of f16.
TILEWRIGHT_DEVICE uint32_t round_to_e4m3(uint32_t low, uint32_t high) {
    uint32_t word;
    asm("{\n.reg .b16 low, high;\n"
        "cvt.rn.satfinite.e4m3x2.f16x2 low, %1;\n"
        "cvt.rn.satfinite.e4m3x2.f16x2 high, %2;\n"
        "mov.b32 %0, {low, high};\n}"
        : "=r"(word)
        : "r"(low), "r"(high));
    return word;
}

/// The same for e2m1, with the first value in the low nibble.
template <Feature feature = Feature::cvt_e2m1x2>
TILEWRIGHT_DEVICE uint32_t round_to_e2m1(const float (&values)[8]) {
    require<feature>();
    uint32_t word;
    asm("{\n.reg .b8 b0, b1, b2, b3;\n"
        "cvt.rn.satfinite.e2m1x2.f32 b0, %2, %1;\ncvt.rn.satfinite.e2m1x2.f32 b1, %4, %3;\n"
        "cvt.rn.satfinite.e2m1x2.f32 b2, %6, %5;\ncvt.rn.satfinite.e2m1x2.f32 b3, %8, %7;\n"
        "mov.b32 %0, {b0, b1, b2, b3};\n}"
        : "=r"(word)
        : "f"(values[0]), "f"(values[1]), "f"(values[2]), "f"(values[3]), "f"(values[4]),
          "f"(values[5]), "f"(values[6]), "f"(values[7]));
    return word;
}

/// Each byte of e2m1 codes as a pair of f16.
template <Feature feature = Feature::cvt_e2m1x2>
TILEWRIGHT_DEVICE void widen_e2m1(uint32_t word, uint32_t (&pairs)[4]) {
    require<feature>();
    asm("{\n.reg .b8 b0, b1, b2, b3;\nmov.b32 {b0, b1, b2, b3}, %4;\n"
        "cvt.rn.f16x2.e2m1x2 %0, b0;\ncvt.rn.f16x2.e2m1x2 %1, b1;\n"
        "cvt.rn.f16x2.e2m1x2 %2, b2;\ncvt.rn.f16x2.e2m1x2 %3, b3;\n}"
        : "=r"(pairs[0]), "=r"(pairs[1]), "=r"(pairs[2]), "=r"(pairs[3])
        : "r"(word));
}

/// Adds to two neighbours in `sums`. sm_100 does that in one instruction.
TILEWRIGHT_DEVICE void fma_pair(const float* values, float2 factors, float* sums) {
    asm("{\n.reg .b64 a, b, c;\nmov.b64 a, {%2, %3};\nmov.b64 b, {%4, %5};\nmov.b64 c, {%0, %1};\n"
        "fma.rn.f32x2 c, a, b, c;\nmov.b64 {%0, %1}, c;\n}"
        : "+f"(sums[0]), "+f"(sums[1])
        : "f"(values[0]), "f"(values[1]), "f"(factors.x), "f"(factors.y));
}

/// a / b from b's rounded reciprocal. One correction rounds it as a division would, unless it
/// underflows, at a third of the cost and without a call.
TILEWRIGHT_DEVICE float divide(float a, float b, float reciprocal) {
    const float guess = a * reciprocal;
    return fmaf(fmaf(-guess, b, a), reciprocal, guess);
}

/// `ones` where the mask is set, and `zeros` elsewhere.
TILEWRIGHT_DEVICE uint32_t select_bits(uint32_t mask, uint32_t ones, uint32_t zeros) {
    uint32_t result;
    asm("lop3.b32 %0, %1, %2, %3, 0xE2;" : "=r"(result) : "r"(ones), "r"(mask), "r"(zeros));
    return result;
}

/// (bits & mask) | rest in one instruction; with two constants the compiler would spend two.
TILEWRIGHT_DEVICE uint32_t mask_or(uint32_t bits, uint32_t mask, uint32_t rest) {
    uint32_t result;
    asm("lop3.b32 %0, %1, %2, %3, 0xEA;" : "=r"(result) : "r"(bits), "r"(mask), "r"(rest));
    return result;
}

// Accesses are predicated, where the compiler would branch around the work that feeds them.
#define TILEWRIGHT_IF(wanted, access) \
    "{\n.reg .pred p;\nsetp.ne.b32 p, " wanted ", 0;\n@p " access ";\n}"

/// Of 16 or 32 bits, or 64 with `high`.
template <int bits>
TILEWRIGHT_DEVICE void store_if(bool wanted, void* address, uint32_t low, uint32_t high = 0) {
    if constexpr (bits == 64) {
        asm volatile(TILEWRIGHT_IF("%0", "st.global.v2.b32 [%1], {%2, %3}")::"r"(int(wanted)),
                     "l"(address), "r"(low), "r"(high));
    } else {
        asm volatile(TILEWRIGHT_IF("%0", "st.global.b%3 [%1], %2")::"r"(int(wanted)), "l"(address),
                     "r"(low), "n"(bits));
    }
}

template <int bits = 32>
TILEWRIGHT_DEVICE uint32_t load_if(bool wanted, const void* address, uint32_t otherwise = 0) {
    asm volatile(TILEWRIGHT_IF("%1", "ld.global.u%3 %0, [%2]")
                 : "+r"(otherwise)
                 : "r"(int(wanted)), "l"(address), "n"(bits));
    return otherwise;
}

/// Words that are read only once, or zeros.
template <int count>
TILEWRIGHT_DEVICE void load_once_if(bool wanted, const void* address, uint32_t (&words)[count]) {
    for (uint32_t& word : words) word = 0;
    if constexpr (count == 1) {
        words[0] = load_if(wanted, address);
    } else if constexpr (count == 2) {
        asm volatile(TILEWRIGHT_IF("%2", "ld.global.L1::no_allocate.v2.b32 {%0, %1}, [%3]")
                     : "+r"(words[0]), "+r"(words[1])
                     : "r"(int(wanted)), "l"(address));
    } else {
        static_assert(count == 4);
        asm volatile(TILEWRIGHT_IF("%4", "ld.global.L1::no_allocate.v4.b32 {%0, %1, %2, %3}, [%5]")
                     : "+r"(words[0]), "+r"(words[1]), "+r"(words[2]), "+r"(words[3])
                     : "r"(int(wanted)), "l"(address));
    }
}
#undef TILEWRIGHT_IF

/// The value, through a shuffle that keeps ptxas from working it out again in every step.
TILEWRIGHT_DEVICE int opaque(int value) { return __shfl_xor_sync(0xFFFFFFFF, value, 0); }

/// The inverse of `shared_address`.
template <class T>
TILEWRIGHT_DEVICE const T* shared_pointer(uint32_t address) {
    return static_cast<const T*>(__cvta_shared_to_generic(address));
}

TILEWRIGHT_DEVICE void prefetch_global(const void* address) {
    asm volatile("prefetch.global.L1 [%0];" ::"l"(address));
}

TILEWRIGHT_DEVICE void prefetch_to_l2(const void* address) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

TILEWRIGHT_DEVICE unsigned long long load_acquire(const unsigned long long* address) {
    unsigned long long value;
    asm volatile("ld.acquire.gpu.global.u64 %0, [%1];" : "=l"(value) : "l"(address) : "memory");
    return value;
}

/// Adds 1 and returns the old value, as a release and an acquire across the GPU.
TILEWRIGHT_DEVICE unsigned long long increment_ordered(unsigned long long* address) {
    unsigned long long old;
    asm volatile("atom.acq_rel.gpu.global.add.u64 %0, [%1], 1;"
                 : "=l"(old)
                 : "l"(address)
                 : "memory");
    return old;
}

}  // namespace detail
}  // namespace tilewright
