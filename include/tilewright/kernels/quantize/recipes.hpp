// How scales follow from the largest magnitude that they cover, given as its fp32 bits. If that is
// not finite, the scale is NaN.
#pragma once

#include "tilewright/kernels/reference/elementwise.hpp"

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

/// The range of a format's one fp32 scale, or of each of them. NVFP4's search needs room for six
/// codes above the usual scale of the largest block.
TILEWRIGHT_HOST_DEVICE inline float float_scale_range(Format format,
                                                      Rounding rounding = Rounding::nearest) {
    const float codes = decode_element(format, largest_code(info(format).element));
    if (!has_byte_scales(format)) return codes;
    return codes * (rounding == Rounding::search ? 256 : largest_value<DType::ue4m3>());
}

/// ModelOpt's recipe.
TILEWRIGHT_HOST_DEVICE inline uint32_t choose_nvfp4_scale(uint32_t amax, float global_scale) {
    if (amax >= f32_infinity) return largest_code(DType::ue4m3) + 1;
    if (amax == 0) return encode<DType::ue4m3>(1.0f);
    const float wanted = bit_cast<float>(amax) / (largest_value<DType::e2m1>() * global_scale);
    return greater(encode<DType::ue4m3>(wanted), 1u);
}

/// A bf16 value under which a group's extreme weight is `steps` below zero. The codes reach one
/// step further on that side, so a positive extreme gets a negative scale.
TILEWRIGHT_HOST_DEVICE inline float choose_int4_scale(uint32_t amax, bool is_negative,
                                                      float steps) {
    const float wanted = choose_float_scale(amax, steps);
    if (amax == 0 || amax >= f32_infinity) return wanted;
    const uint32_t highest = encode<DType::bf16>(0x1p125f) - 1;  // eight times it is finite
    const float scale = decode<DType::bf16>(lesser(encode<DType::bf16>(wanted), highest));
    return is_negative ? scale : -scale;
}

/// What to add to a magnitude's bits so that its exponent steps up where the mode wants it to.
template <DType element>
TILEWRIGHT_HOST_DEVICE inline uint32_t exponent_carry(Rounding rounding) {
    const uint32_t top = magnitude_bits(largest_value<element>());
    switch (rounding) {  // clang-format off
        case Rounding::rceil: return f32_mantissa - (top & f32_mantissa);
        case Rounding::even:  return 1u << (22 - info(element).mantissa_bits);
        case Rounding::ceil:  return f32_mantissa;
        default:              return 0;
    }  // clang-format on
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

TILEWRIGHT_HOST_DEVICE inline float magnitude_of(float value) {
    return bit_cast<float>(magnitude_bits(value));
}

/// The magnitude of the code nearest to a magnitude, and at most `top`. It compares bits, so that a
/// CPU's compiler makes vectors of it and no branches.
template <DType element>
TILEWRIGHT_HOST_DEVICE inline float nearest_magnitude(float magnitude, float top) {
    constexpr DTypeInfo t = info(element);
    const int32_t clipped = lesser(bit_cast<int32_t>(magnitude), bit_cast<int32_t>(top));
    // The anchor's last place is the step of that binade, so the hardware rounds.
    float anchor = 0x1p23f;
    if constexpr (t.exponent_bits > 0) {
        const uint32_t binade = greater(clipped, (128 - t.bias()) << 23) & f32_infinity;
        anchor = bit_cast<float>(binade + ((23 - t.mantissa_bits) << 23));
    }
    return bit_cast<float>(clipped) + anchor - anchor;
}

/// The largest magnitude that a code of that sign has.
template <DType element>
TILEWRIGHT_HOST_DEVICE inline float largest_magnitude(bool is_negative) {
    return element == DType::u4 ? float(7 + is_negative) : largest_value<element>();
}

/// As `encode`, and an INT4 code gets the symmetric zero point. INT8's are from -127 to 127.
template <DType element>
TILEWRIGHT_HOST_DEVICE inline uint32_t nearest_code(float value) {
    if constexpr (element == DType::u4) {
        const float top = largest_magnitude<element>(value < 0);
        const auto steps = uint32_t(nearest_magnitude<element>(magnitude_of(value), top));
        return value < 0 ? symmetric_zero_point - steps : symmetric_zero_point + steps;
    } else if constexpr (element == DType::s8) {
        const float top = largest_value<element>();
        const auto steps = uint32_t(nearest_magnitude<element>(magnitude_of(value), top));
        return (value < 0 ? -steps : steps) & 255;
    } else {
        return encode<element>(value);
    }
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
