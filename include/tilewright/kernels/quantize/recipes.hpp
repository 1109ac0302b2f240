// How scales follow from the largest magnitude that they cover, given as its fp32 bits. If that is
// not finite, the scale is NaN.
#pragma once

#include "tilewright/format/block_format.hpp"

namespace tilewright::detail {

inline constexpr uint32_t f32_mantissa = 0x7FFFFF;

/// Whether one fp32 number scales the whole tensor.
TILEWRIGHT_CONSTEXPR bool has_tensor_scale(Format format) {
    return info(format).scaling == Scaling::tensor || (has_byte_scales(format) && !is_mx(format));
}

/// An fp32 scale that puts `amax` at `range`, the top of what it multiplies.
TILEWRIGHT_HOST_DEVICE inline float choose_float_scale(uint32_t amax, float range) {
    if (amax >= f32_infinity) return bit_cast<float>(f32_nan);
    if (amax == 0) return 1;
    const float scale = greater(bit_cast<float>(amax) / range, power_of_two(-126));
    return is_finite(scale * range) ? scale : bit_cast<float>(bit_cast<uint32_t>(scale) - 1);
}

/// The range of a format's one fp32 scale, or of each of them.
TILEWRIGHT_HOST_DEVICE inline float float_scale_range(Format format) {
    const float codes = decode_element(format, largest_code(info(format).element));
    return has_byte_scales(format) ? codes * largest_value<DType::ue4m3>() : codes;
}

/// ModelOpt's recipe.
TILEWRIGHT_HOST_DEVICE inline uint32_t choose_nvfp4_scale(uint32_t amax, float global_scale) {
    if (amax >= f32_infinity) return largest_code(DType::ue4m3) + 1;
    if (amax == 0) return encode<DType::ue4m3>(1.0f);
    const float wanted = bit_cast<float>(amax) / (largest_value<DType::e2m1>() * global_scale);
    return greater(encode<DType::ue4m3>(wanted), 1u);
}

/// What to add to a magnitude's bits so that its exponent steps up where the mode wants it to.
template <DType element>
TILEWRIGHT_HOST_DEVICE inline uint32_t exponent_carry(Rounding rounding) {
    const uint32_t top = magnitude_bits(largest_value<element>());
    switch (rounding) {  // clang-format off
        case Rounding::floor: return 0;
        case Rounding::rceil: return f32_mantissa - (top & f32_mantissa);
        case Rounding::even:  return 1u << (22 - info(element).mantissa_bits);
        case Rounding::ceil:  return f32_mantissa;
    }  // clang-format on
    return 0;
}

template <DType element>
TILEWRIGHT_HOST_DEVICE inline uint32_t choose_mx_scale(uint32_t amax, Rounding rounding) {
    if (amax >= f32_infinity) return largest_code(DType::ue8m0) + 1;
    // A block whose largest weight would round to 2^128 is clipped instead.
    const bool overflows = amax + exponent_carry<element>(Rounding::even) >= f32_infinity;
    const uint32_t carry = overflows ? 0 : exponent_carry<element>(rounding);
    const int top_exponent = int(magnitude_bits(largest_value<element>()) >> 23) - 127;
    return greater(int((amax + carry) >> 23) - top_exponent, 0);
}

/// Whether a format with these elements can hold that magnitude. Scales bring any finite one in.
template <DType element>
TILEWRIGHT_HOST_DEVICE inline bool fits(uint32_t magnitude) {
    if constexpr (info(element).bits < 16) {
        return magnitude < f32_infinity;
    } else {
        return encode<element>(bit_cast<float>(magnitude)) <= largest_code(element);
    }
}

}  // namespace tilewright::detail
