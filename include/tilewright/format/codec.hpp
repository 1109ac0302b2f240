// Exact conversions between fp32 and the narrower floating-point types, the same bits on any
// device.
#pragma once

#include "tilewright/format/dtype.hpp"

namespace tilewright {
namespace detail {

inline constexpr uint32_t f32_infinity = 0x7F800000;
inline constexpr uint32_t f32_nan = 0x7FFFFFFF;

template <class To, class From>
TILEWRIGHT_HOST_DEVICE inline To bit_cast(From from) {
    static_assert(sizeof(To) == sizeof(From));
    union {
        From from;
        To to;
    } bits{from};
    return bits.to;
}

/// The bits of |value|, which order as the magnitudes do, with infinity and then NaN on top.
TILEWRIGHT_HOST_DEVICE inline uint32_t magnitude_bits(float value) {
    return bit_cast<uint32_t>(value) & 0x7FFFFFFF;
}

/// 2^exponent, for exponents from -149 to 127.
TILEWRIGHT_HOST_DEVICE inline float power_of_two(int exponent) {
    return bit_cast<float>(exponent > -127 ? uint32_t(exponent + 127) << 23
                                           : 1u << (exponent + 149));
}

/// The code of the largest finite value.
TILEWRIGHT_HOST_DEVICE constexpr uint32_t largest_code(DType type) {
    const DTypeInfo t = info(type);
    const uint32_t ones = (1u << (t.exponent_bits + t.mantissa_bits)) - 1;
    return t.specials == Specials::none  ? ones
           : t.specials == Specials::nan ? ones - 1
                                         : ones - (1u << t.mantissa_bits);
}

}  // namespace detail

/// The value of a code. Bits above the type's own are ignored.
template <DType type>
TILEWRIGHT_HOST_DEVICE inline float decode(uint32_t code) {
    using namespace detail;
    constexpr DTypeInfo t = info(type);
    static_assert((t.exponent_bits > 0 && t.bits <= 16) || type == DType::u4 || type == DType::s8,
                  "decode takes floats of up to 16 bits");
    if constexpr (type == DType::u4) {
        return float(code & 15);
    } else if constexpr (type == DType::s8) {
        return float(static_cast<signed char>(code));
    } else if constexpr (type == DType::bf16) {
        return bit_cast<float>(code << 16);
    } else {
        constexpr int width = t.exponent_bits + t.mantissa_bits;
        constexpr uint32_t largest = largest_code(type);
        const uint32_t magnitude = code & ((1u << width) - 1);
        const uint32_t sign = t.is_signed ? (code >> width) << 31 : 0;
        uint32_t bits = (magnitude << (23 - t.mantissa_bits)) + ((127 - t.bias()) << 23);
        if (magnitude > largest) {
            const bool infinite = t.specials == Specials::ieee && magnitude == largest + 1;
            bits = infinite ? f32_infinity : f32_nan;
        } else if (magnitude >> t.mantissa_bits == 0) {
            // A type with no mantissa has no zero: its lowest code is one more power of two.
            bits = bit_cast<uint32_t>(t.mantissa_bits == 0
                                          ? power_of_two(-t.bias())
                                          : float(magnitude) *
                                                power_of_two(1 - t.bias() - t.mantissa_bits));
        }
        return bit_cast<float>(sign | bits);
    }
}

/// The nearest code, ties to even. As PTX's `cvt` does, 16-bit types overflow to infinity, narrower
/// ones saturate, and NaN becomes the positive code with every other bit set.
template <DType type>
TILEWRIGHT_HOST_DEVICE inline uint32_t encode(float value) {
    using namespace detail;
    constexpr DTypeInfo t = info(type);
    static_assert(t.mantissa_bits > 0 && t.bits <= 16, "encode takes floats with a mantissa");
    constexpr int width = t.exponent_bits + t.mantissa_bits;
    constexpr int dropped = 23 - t.mantissa_bits;
    constexpr uint32_t rebias = (127 - t.bias()) << 23;
    constexpr uint32_t limit = largest_code(type) + (t.bits == 16);

    const uint32_t magnitude = magnitude_bits(value);
    if (magnitude > f32_infinity) return (1u << width) - 1;
    uint32_t code = 0;
    if (rebias != 0 && magnitude < rebias + (1u << 23)) {
        // Adding a number whose last place is the subnormal step makes the hardware round.
        const float anchor = power_of_two(1 - t.bias() + dropped);
        code = bit_cast<uint32_t>(bit_cast<float>(magnitude) + anchor) - bit_cast<uint32_t>(anchor);
    } else {
        const uint32_t odd = (magnitude >> dropped) & 1;
        code = (magnitude - rebias + (1u << (dropped - 1)) - 1 + odd) >> dropped;
    }
    const uint32_t sign = t.is_signed ? (bit_cast<uint32_t>(value) >> 31) << width : 0;
    return sign | (code < limit ? code : limit);
}

namespace detail {

template <DType type>
TILEWRIGHT_HOST_DEVICE inline float largest_value() {
    return decode<type>(largest_code(type));
}

TILEWRIGHT_HOST_DEVICE inline bool is_finite(float value) {
    return magnitude_bits(value) < f32_infinity;
}

}  // namespace detail
}  // namespace tilewright
