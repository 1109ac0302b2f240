// The table of element types.
#pragma once

#include "tilewright/target/config.hpp"

namespace tilewright {

enum class DType {
    e2m1,
    e2m3,
    e3m2,
    e4m3,
    e5m2,
    ue4m3,
    ue8m0,
    f16,
    bf16,
    tf32,
    f32,
    f64,
    s8,
    u8,
    s32,
    s64,
    u4
};

namespace detail {

inline constexpr int dtype_count = int(DType::u4) + 1;

/// Which codes of a floating-point type are not numbers.
enum class Specials {
    none,  ///< every code is finite
    nan,   ///< the largest magnitude is NaN, and there is no infinity
    ieee,  ///< the largest exponent holds infinity and NaN
};

struct DTypeInfo {
    const char* name;  ///< as PTX spells it
    int bits;          ///< in memory, densely packed
    bool is_signed;
    int exponent_bits;  ///< 0 for integers
    int mantissa_bits;
    Specials specials;

    TILEWRIGHT_HOST_DEVICE constexpr int bias() const { return ((1 << exponent_bits) - 1) / 2; }
};

}  // namespace detail

TILEWRIGHT_HOST_DEVICE constexpr detail::DTypeInfo info(DType type) {
    using detail::Specials;
    switch (type) {  // clang-format off
        case DType::e2m1:  return {"e2m1",   4, true,   2,  1, Specials::none};
        case DType::e2m3:  return {"e2m3",   6, true,   2,  3, Specials::none};
        case DType::e3m2:  return {"e3m2",   6, true,   3,  2, Specials::none};
        case DType::e4m3:  return {"e4m3",   8, true,   4,  3, Specials::nan};
        case DType::e5m2:  return {"e5m2",   8, true,   5,  2, Specials::ieee};
        case DType::ue4m3: return {"ue4m3",  8, false,  4,  3, Specials::nan};
        case DType::ue8m0: return {"ue8m0",  8, false,  8,  0, Specials::nan};
        case DType::f16:   return {"f16",   16, true,   5, 10, Specials::ieee};
        case DType::bf16:  return {"bf16",  16, true,   8,  7, Specials::ieee};
        case DType::tf32:  return {"tf32",  32, true,   8, 10, Specials::ieee};
        case DType::f32:   return {"f32",   32, true,   8, 23, Specials::ieee};
        case DType::f64:   return {"f64",   64, true,  11, 52, Specials::ieee};
        case DType::s8:    return {"s8",     8, true,   0,  7, Specials::none};
        case DType::u8:    return {"u8",     8, false,  0,  0, Specials::none};
        case DType::s32:   return {"s32",   32, true,   0,  0, Specials::none};
        case DType::s64:   return {"s64",   64, true,   0,  0, Specials::none};
        case DType::u4:    return {"u4",     4, false,  0,  4, Specials::none};
    }  // clang-format on
    return {};
}

}  // namespace tilewright
