// Binary floating-point formats of up to 32 bits. A double holds any of their values exactly.
#pragma once

#include <limits>

#include "base/base.hpp"

namespace tilewright::sim {

enum class Rounding : uint8_t { nearest_even, toward_zero, down, up, nearest_away };

inline double power_of_two(int exponent) {
    return std::bit_cast<double>(uint64_t(exponent + 1023) << 52);
}

struct FloatFormat {
    enum Specials : uint8_t { none, nan_only, ieee };

    int exponent_bits, fraction_bits;
    Specials specials;

    int bits() const { return 1 + exponent_bits + fraction_bits; }
    int min_exponent() const { return 2 - (1 << (exponent_bits - 1)); }
    uint32_t sign_bit() const { return 1U << (bits() - 1); }
    /// The one NaN that a GPU makes. Formats without a NaN have their maximum here.
    uint32_t nan() const { return sign_bit() - 1; }
    uint32_t max_finite() const {
        return nan() - (specials == ieee ? 1U << fraction_bits : specials == nan_only ? 1 : 0);
    }
    /// Replaces a subnormal with zero of the same sign.
    uint32_t flush(uint32_t code) const {
        return (code & nan()) >> fraction_bits == 0 ? code & sign_bit() : code;
    }

    /// Ignores any bits of `code` above the format's.
    double decode(uint32_t code) const {
        const uint32_t magnitude = code & nan();
        const int exponent = magnitude >> fraction_bits;
        const uint32_t fraction = magnitude & low_bits(fraction_bits);
        double value = (exponent ? fraction | 1U << fraction_bits : fraction) *
                       power_of_two(min_exponent() - fraction_bits + exponent - (exponent != 0));
        if (magnitude > max_finite()) {
            using Limits = std::numeric_limits<double>;
            value = fraction == 0 ? Limits::infinity() : Limits::quiet_NaN();
        }
        return std::bit_cast<double>(std::bit_cast<uint64_t>(value) | uint64_t(code & sign_bit())
                                                                          << (64 - bits()));
    }

    uint32_t encode(double value, Rounding rounding = Rounding::nearest_even,
                    bool saturate = false) const;

    bool operator==(const FloatFormat&) const = default;
};

inline constexpr FloatFormat f32_format{8, 23, FloatFormat::ieee};
inline constexpr FloatFormat tf32_format{8, 10, FloatFormat::ieee};
inline constexpr FloatFormat bf16_format{8, 7, FloatFormat::ieee};
inline constexpr FloatFormat f16_format{5, 10, FloatFormat::ieee};
inline constexpr FloatFormat e5m2_format{5, 2, FloatFormat::ieee};
inline constexpr FloatFormat e4m3_format{4, 3, FloatFormat::nan_only};
inline constexpr FloatFormat e3m2_format{3, 2, FloatFormat::none};
inline constexpr FloatFormat e2m3_format{2, 3, FloatFormat::none};
inline constexpr FloatFormat e2m1_format{2, 1, FloatFormat::none};

double decode_ue8m0(uint8_t code);
uint8_t encode_ue8m0(double value, bool round_up, bool saturate);

/// a + b, with the last bit set when inexact, so that rounding it again is like rounding once.
double add_rounding_to_odd(double a, double b);

}  // namespace tilewright::sim
