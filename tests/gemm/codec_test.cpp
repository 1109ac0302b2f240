// Rounding, against a search for the nearest value.
#include "tilewright/format/codec.hpp"

#include <gtest/gtest.h>

#include <cmath>

namespace tilewright {
namespace {

/// From the definition of a floating-point number.
double value_of(DType type, uint32_t code) {
    const auto t = info(type);
    const int exponent = int(code >> t.mantissa_bits), one = 1 << t.mantissa_bits;
    return std::ldexp((exponent > 0 ? one : 0) + code % one,
                      std::max(exponent, 1) - t.bias() - t.mantissa_bits);
}

template <DType type>
void check_every_code(uint32_t largest, uint32_t overflow) {
    const uint32_t sign = 1u << (info(type).bits - 1);
    for (uint32_t code = 0; code < largest; ++code) {
        const auto value = float(value_of(type, code));
        const auto middle = float((value_of(type, code) + value_of(type, code + 1)) / 2);
        ASSERT_EQ(decode<type>(code), value);
        ASSERT_EQ(decode<type>(code | sign), -value);
        ASSERT_EQ(encode<type>(-value), code | sign);
        ASSERT_EQ(encode<type>(std::nextafter(middle, 0.0f)), code);
        ASSERT_EQ(encode<type>(middle), code + code % 2);
        ASSERT_EQ(encode<type>(std::nextafter(middle, INFINITY)), code + 1);
    }
    EXPECT_EQ(encode<type>(3.4028234e38f), overflow);
    EXPECT_EQ(encode<type>(INFINITY), overflow);
    EXPECT_EQ(encode<type>(NAN), sign - 1);
}

TEST(Codec, NarrowTypesRoundToEvenAndSaturate) {
    check_every_code<DType::e2m1>(0x7, 0x7);
    check_every_code<DType::e2m3>(0x1F, 0x1F);
    check_every_code<DType::e3m2>(0x1F, 0x1F);
    check_every_code<DType::e4m3>(0x7E, 0x7E);
    check_every_code<DType::e5m2>(0x7B, 0x7B);
}

TEST(Codec, SixteenBitTypesRoundToEvenAndOverflow) {
    check_every_code<DType::f16>(0x7BFF, 0x7C00);
    check_every_code<DType::bf16>(0x7F7F, 0x7F80);
}

TEST(Codec, SpecialCodes) {
    EXPECT_EQ(decode<DType::ue8m0>(0), 0x1p-127f);
    EXPECT_TRUE(std::isnan(decode<DType::ue8m0>(0xFF)));
    EXPECT_TRUE(std::isnan(decode<DType::e4m3>(0xFF)));
    EXPECT_EQ(decode<DType::f16>(0xFC00), -INFINITY);
}

}  // namespace
}  // namespace tilewright
