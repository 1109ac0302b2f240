// What the C++ surface has of the formats, and Python cannot reach.
#include <gtest/gtest.h>

#include <vector>

#include "tilewright/gemm.hpp"

namespace tilewright {
namespace {

std::vector<float> values_of(const ConstQuantizedView& q) {
    const Matrix values = dequantize(q);
    const auto* first = static_cast<const float*>(values.view().data);
    return {first, first + q.rows() * q.cols()};
}

TEST(Formats, OwningHelpersHoldEveryFormat) {
    // Scaled to the top of any element type, these stay exact. INT4's top has only one sign.
    constexpr int64_t n = 128, k = 160;
    for (int id = 0; id < detail::format_count; ++id) {
        const auto format = Format(id);
        const float top = format == Format::nvfp4 ? 2688 : detail::is_mx(format) ? 4 : 448;
        std::vector<float> w(n * k);
        for (int64_t i = 0; i < n * k; ++i)
            w[i] = top / float(1 << i % 3) * (i % 15 == 5 || i % 15 == 10 ? -1 : 1);
        for (int64_t i = 0; format == Format::int8_row && i < n * k; i += k) w[i] = 4 * 127;
        const Quantized q = quantize({w.data(), DType::f32, n, k}, format);
        EXPECT_EQ(values_of(unpack(pack(q))), w) << info(format).name;

        std::vector<float> twice = w;
        twice.insert(twice.end(), w.begin(), w.end());
        EXPECT_EQ(values_of(concat({q, q})), twice) << info(format).name;
        EXPECT_EQ(parse_format(info(format).name), format);
    }
}

TEST(Formats, OptionsApplyOrAreRefused) {
    const std::vector<float> sevens(32, 7);
    const ConstMatrixView w{sevens.data(), DType::f32, 1, 32};
    EXPECT_EQ(values_of(quantize(w, Format::mxfp4))[0], 8);
    EXPECT_EQ(values_of(quantize(w, Format::mxfp4, {.rounding = Rounding::floor}))[0], 6);
    EXPECT_EQ(values_of(quantize(w, Format::fp8, {.global_scale = 0x1p-7f}))[0], 3.5);
    EXPECT_THROW(quantize(w, Format::fp8, {.rounding = Rounding::floor}), Error);
    EXPECT_THROW(quantize(w, Format::mxfp8, {.rounding = Rounding(6)}), Error);
    EXPECT_THROW(quantize(w, Format::bf16, {.global_scale = 1.0f}), Error);
}

TEST(Formats, ViewsMayHoldNarrowScalesOrNone) {
    const uint8_t e4m3_codes[] = {0x38, 0xC0};        // 1, -2
    const uint16_t bf16_values[] = {0x3F00, 0x4040};  // 0.5, 3
    const ConstMatrixView column{bf16_values, DType::bf16, 2, 1};
    const ConstQuantizedView rows{Format::fp8_row, {e4m3_codes, DType::u8, 2, 1}, column};
    EXPECT_EQ(values_of(unpack(pack(rows))), (std::vector<float>{0.5, -6}));
    EXPECT_EQ(values_of(concat({rows})), (std::vector<float>{0.5, -6}));

    const ConstQuantizedView plain{Format::bf16, column};
    EXPECT_EQ(values_of(unpack(pack(plain))), (std::vector<float>{0.5, 3}));
    EXPECT_EQ(values_of(concat({plain})), (std::vector<float>{0.5, 3}));
    EXPECT_THROW(dequantize({Format::bf16, column, column}), Error);
    EXPECT_THROW(dequantize({Format::fp16, column}), Error);
}

TEST(Formats, ZeroPointsGoWhereverTheirCodesDo) {
    const uint8_t codes[] = {0xF0}, three = 3;
    const uint16_t half = 0x3800;  // 0.5
    const ConstQuantizedView plain{
        Format::int4, {codes, DType::u8, 1, 1}, {&half, DType::f16, 1, 1}};
    ConstQuantizedView own = plain;
    own.zero_points = {&three, DType::u8, 1, 1};
    EXPECT_EQ(values_of(concat({plain, own})), (std::vector<float>{-4, 3.5, -1.5, 6}));
    EXPECT_EQ(values_of(unpack(pack(own))), (std::vector<float>{-1.5, 6}));
    EXPECT_FALSE(unpack(pack(plain)).view().zero_points.data);

    const Quantized without(Format::int4, 1, 2);
    EXPECT_THROW(unpack_into(pack(own), without.view()), Error);
    EXPECT_THROW(concat_into({&own, 1}, without.view()), Error);
    own.zero_points.cols = 2;
    EXPECT_THROW(pack(own), Error);
}

TEST(Formats, QuantizingInPlaceIsRefused) {
    uint16_t values[4] = {};
    float global_scale = 0;
    const MatrixView w{values, DType::bf16, 1, 4};
    EXPECT_THROW(quantize_into(w, {Format::bf16, w, {}, {&global_scale, DType::f32, 1, 1}}), Error);
}

}  // namespace
}  // namespace tilewright
