// How byte scales are recoded for slabs, without loss. Each row's scales are taken relative to a
// unit, which its fp32 factor carries to the epilogue.
#pragma once

#include "tilewright/kernels/slab/weight_order.hpp"

namespace tilewright::detail::slab {

// For 16-bit operands an NVFP4 scale has five exponent bits and three of mantissa, and is
// 1.m x 2^(e - top_exponent) units. It then widens to bf16 or fp16 by a shift and a mask.
inline constexpr int top_exponent = 30;
/// e4m3's largest exponent, which is NVFP4's unit.
inline constexpr int e4m3_top = 8;

/// bf16 operands are divided by 2^headroom, one number for the whole matrix, and the row factors
/// multiply it back. It is chosen so that accumulators are no larger than the results, and cannot
/// overflow first. At its largest, operands are too small for any sum of 2^17 terms to overflow.
inline constexpr int max_headroom = 32;

/// An MX scale is stored as its depth: the binades by which it lies below its row's highest. Folded
/// at depth 0, a code counts 2^folded_gain times its value, which reaches the top of e5m2.
inline constexpr int folded_gain = 13;

/// The depths of MX weights that an operand type holds. Below them, products would lose bits.
TILEWRIGHT_CONSTEXPR int operand_depths(Format format, DType operand) {
    const int mantissa_bits = info(info(format).element).mantissa_bits;
    return operand == DType::bf16  ? 128
           : operand == DType::f16 ? top_exponent - 4 - mantissa_bits
                                   : folded_gain + 16;
}

/// In bf16, the headroom gives way to keep it and any depth together under this, so that
/// products stay clear of underflow.
inline constexpr int bf16_binades = 118;

/// Folded NVFP4 is rounded to e4m3, which has its full precision only from this lifted scale up.
/// Weights with smaller ones are two exact terms: an eighth of each, cut to e4m3, and the rest,
/// which is raised by `folded_rest_depth` binades.
inline constexpr float least_rounded_scale = 0.1875f;
inline constexpr int folded_rest_depth = 4;

/// What an fp32's top bits exceed the code of the same e4m3 value by.
inline constexpr uint32_t e4m3_rebias = (127 + e4m3_top - top_exponent) << 3;

/// e4m3's subnormals become normal, and zero stays 0.
TILEWRIGHT_HOST_DEVICE inline uint32_t normalized(uint32_t byte) {
    return byte == 0 ? 0 : (bit_cast<uint32_t>(decode<DType::ue4m3>(byte)) >> 20) - e4m3_rebias;
}

TILEWRIGHT_HOST_DEVICE inline float normalized_value(uint32_t code) {
    return code == 0 ? 0 : bit_cast<float>((code + e4m3_rebias) << 20);
}

/// The binades by which folding raises an NVFP4 row, to keep it clear of e4m3's subnormals.
TILEWRIGHT_HOST_DEVICE inline int folded_lift(Order order, int row_highest) {
    if (!order.folds() || row_highest <= 0) return 0;
    return int(normalized(largest_code(DType::ue4m3)) - normalized(row_highest)) / 8;
}

/// Blocks of zeros may have any scale, so the arithmetic wraps around.
TILEWRIGHT_HOST_DEVICE inline uint32_t recode_scale(Order order, uint32_t byte, int row_highest) {
    if (!is_mx(order.format)) {
        return byte == 0 ? 0
                         : (normalized(byte) - 1 + 8 * folded_lift(order, row_highest)) % 255 + 1;
    }
    return (row_highest - byte) & 255;
}

TILEWRIGHT_HOST_DEVICE inline uint32_t restore_scale(Order order, uint32_t code, int row_highest) {
    if (!is_mx(order.format)) {
        if (code == 0) return 0;
        const uint32_t lowered = (code + 254 - 8 * folded_lift(order, row_highest)) % 255 + 1;
        return encode<DType::ue4m3>(normalized_value(lowered));
    }
    return (row_highest - code) & 255;
}

}  // namespace tilewright::detail::slab
