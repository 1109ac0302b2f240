// How byte scales are recoded for slabs, without loss. Each row's scales are taken relative to a
// unit, which its fp32 factor carries to the epilogue.
#pragma once

#include <algorithm>
#include <cmath>
#include <span>

#include "tilewright/kernels/dequant/order.hpp"
#include "tilewright/kernels/reference/dequantize.hpp"

namespace tilewright::detail::dequant {

// For 16-bit operands an NVFP4 scale has five exponent bits and three of mantissa, and is
// 1.m x 2^(e - top_exponent) units. It then widens to bf16 or fp16 by a shift and a mask.
inline constexpr int top_exponent = 30;
/// e4m3's largest exponent, which is NVFP4's unit.
inline constexpr int e4m3_top = 8;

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

/// The binades by which a folded NVFP4 row is raised, to keep it clear of e4m3's subnormals.
TILEWRIGHT_HOST_DEVICE inline int lift(Order order, int row_highest) {
    if (!order.folds() || row_highest <= 0) return 0;
    return int(normalized(largest_code(DType::ue4m3)) - normalized(row_highest)) / 8;
}

/// Blocks of zeros may have any scale, so the arithmetic wraps around.
TILEWRIGHT_HOST_DEVICE inline uint32_t recode_scale(Order order, uint32_t byte, int row_highest) {
    if (is_mx(order.format)) return (row_highest - byte) & 255;
    return byte == 0 ? 0 : (normalized(byte) - 1 + 8 * lift(order, row_highest)) % 255 + 1;
}
TILEWRIGHT_HOST_DEVICE inline uint32_t restore_scale(Order order, uint32_t code, int row_highest) {
    if (is_mx(order.format)) return (row_highest - code) & 255;
    const uint32_t lowered = (code + 254 - 8 * lift(order, row_highest)) % 255 + 1;
    return code == 0 ? 0 : encode<DType::ue4m3>(normalized_value(lowered));
}

/// How a decoder wants its weights packed. Each one derives from this, and replaces what differs.
/// It adds serves(format, operand), and `Decoder<order, operand>` for the kernels.
struct Packer {
    /// Where in its bundle's words a bit of a value's code goes.
    TILEWRIGHT_CONSTEXPR static int code_bit(Order order, int value, int bit) {
        return code_bits(order.format) * value + bit;
    }
    TILEWRIGHT_CONSTEXPR static ScalePlace scale_place(Order, int /*row*/, int /*block*/) {
        return {};
    }

    /// What a sum of the decoder's operands must be multiplied by, before any headroom.
    static double unit(Order, const RowFacts& row, bool /*is_spread*/) { return float_scale(row); }
    /// One for all the rows of all experts.
    static Header header(Order, std::span<const RowFacts>) { return {}; }

protected:
    /// Rounded to fp32, as in a weight's value; 0 for a row of zeros.
    static double float_scale(const RowFacts& row) {
        return row.highest < 0 ? 0 : row.scale * row.global_scale;
    }
    static int mx_exponent(Format format, const RowFacts& row) {
        return is_mx(format) ? row.highest - info(DType::ue8m0).bias() : 0;
    }
    static bool is_float(double value) {
        return std::abs(value) < 0x1p128 && double(float(value)) == value;
    }
    /// For both 16-bit types. fp16 operands are twice the unit's multiples, so theirs is half of
    /// it.
    static bool has_factors(double unit, int headroom) {
        return is_float(std::ldexp(unit, headroom)) && is_float(unit / 2);
    }
    /// The most binades by which an MX scale lies below its row's highest.
    static int deepest_scale(Format format, std::span<const RowFacts> rows) {
        int deepest = 0;
        for (const RowFacts& row : rows) deepest = std::max(deepest, row.highest - row.lowest);
        return is_mx(format) ? deepest : 0;
    }
};

}  // namespace tilewright::detail::dequant
