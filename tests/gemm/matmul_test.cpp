// `matmul` from C++, on the CPU and on a GPU if there is one. Linked to the simulator, whose device
// shows three SMs, these shapes reach every kernel.
//
// Operands are small integers times powers of two, so each sum is exact and known from integers.
#include <gtest/gtest.h>

#include <vector>

#include "api/internal.hpp"
#include "gemm/operands.hpp"
#include "tilewright/format/scale_layout.hpp"
#include "tilewright/gemm.hpp"

namespace tilewright {
namespace {

struct Shape {
    int64_t m, n, k;
};
// On three SMs: the wide tile and the square one, each in teams and alone, and the small one.
constexpr Shape wide{250, 720, 160}, wide_alone{120, 757, 96}, square{250, 376, 288},
    square_alone{113, 380, 160}, small{10, 328, 416};

int element(int64_t row, int64_t col, int seed) {
    return int((row * (5 + seed) + col * col + row * col / 7) % 5) - 2;
}

int power_code(const detail::DTypeInfo& type, int64_t exponent) {
    return int(type.bias() + exponent) << type.mantissa_bits;
}

int code_of(const detail::DTypeInfo& type, int element) {
    if (element == 0) return 0;
    return int(element < 0) << (type.bits - 1) | power_code(type, std::abs(element) - 1);
}

std::vector<float> values_of(const ConstMatrixView& matrix) {
    const Matrix host = convert(matrix, DType::f32, Device::cpu());
    const auto* first = static_cast<const float*>(host.view().data);
    return {first, first + matrix.rows * matrix.cols};
}

/// An operand's values on the host, and the memory behind its view.
struct Operand {
    std::vector<float> values;
    std::vector<Matrix> memory;
    ConstQuantizedView view;
};

class Matmul : public testing::TestWithParam<bool> {
protected:
    void SetUp() override {
        if (GetParam() && !device.is_gpu()) GTEST_SKIP() << "needs a GPU and its kernels";
    }

    template <class Value>
    Matrix matrix(int64_t rows, int64_t cols, DType type, Value value) const {
        std::vector<float> values(rows * cols);
        for (int64_t i = 0; i < rows * cols; ++i) values[i] = float(value(i / cols, i % cols));
        return convert({values.data(), DType::f32, rows, cols}, type, device);
    }

    Matrix bytes(const std::vector<uint8_t>& all, int64_t rows, int64_t cols) const {
        return convert({all.data(), DType::u8, rows, cols}, DType::u8, device);
    }

    Operand plain(int64_t rows, int64_t k, DType type, int seed, bool column_major = false) const {
        Operand made;
        for (int64_t i = 0; i < rows * k; ++i) made.values.push_back(element(i / k, i % k, seed));
        const int64_t pitch = round_up(rows, 8);
        made.memory.push_back(
            column_major ? matrix(k, pitch, type,
                                  [&](auto col, auto row) { return element(row, col, seed); })
                         : matrix(rows, k, type,
                                  [&](auto row, auto col) { return element(row, col, seed); }));
        ConstMatrixView view = made.memory[0];
        if (column_major) view = {view.data, type, rows, k, device, 1, pitch};
        made.view = {view.type == DType::f16 ? Format::fp16 : Format::bf16, view};
        return made;
    }

    /// Scales are 1, 2 or 4, and each row's global scale is 1 or 2.
    Operand quantized(Format format, int64_t rows, int64_t k, int seed, bool tiled = false) const {
        const detail::DTypeInfo type = info(info(format).element);
        const auto exponent = [&](int64_t row, int64_t col) { return (row + 2 * col + seed) % 3; };
        Operand made;
        std::vector<uint8_t> codes(rows * k * type.bits / 8);
        for (int64_t i = 0; i < rows * k; ++i) {
            const int value = element(i / k, i % k, seed);
            const auto at = detail::scale_index(format, i / k, i % k);
            const int code = code_of(type, value);
            for (int64_t bit = 0, to = i * type.bits; bit < type.bits; ++bit, ++to) {
                codes[to / 8] |= (code >> bit & 1) << to % 8;
            }
            made.values.push_back(value * (1 << (exponent(at.row, at.col) + i / k % 2)));
        }
        made.memory.push_back(bytes(codes, rows, k * type.bits / 8));
        const auto [down, across] = detail::scale_shape(format, rows, k);
        if (info(format).scaling == detail::Scaling::block) {
            std::vector<uint8_t> scales(down * across), in_tiles(scale_128x4_bytes(down, across));
            for (int64_t i = 0; i < down * across; ++i) {
                scales[i] = power_code(info(info(format).scale), exponent(i / across, i % across));
            }
            to_128x4({scales.data(), {down, across}, {across, 1}}, in_tiles.data());
            made.memory.push_back(tiled ? bytes(in_tiles, 1, in_tiles.size())
                                        : bytes(scales, down, across));
        } else {
            made.memory.push_back(
                matrix(down, across, seed ? DType::bf16 : DType::f32,
                       [&](auto row, auto col) { return 1 << exponent(row, col); }));
        }
        made.memory.push_back(
            matrix(1, rows, DType::f32, [](auto, auto row) { return 1 + row % 2; }));
        made.view = {format, made.memory[0], made.memory[1], made.memory[2]};
        return made;
    }

    /// One weight of each row is not 0, so its scale may have 20 bits and a sum still be one
    /// product.
    Operand integers(Format format, int64_t rows, int64_t k) const {
        const auto scale = [](int64_t row, int64_t group) {
            return 0x1.55556p-3f * float(row % 2 ? -1 : 1) + 0x1p-22f * float(group);
        };
        const auto [down, across] = detail::scale_shape(format, rows, k);
        Operand made;
        std::vector<uint8_t> codes(rows * k / 2), zeros(down * across);
        for (int64_t i = 0; i < rows * k; ++i) {
            const int64_t row = i / k, group = detail::scale_index(format, row, i % k).col;
            const int zero = zeros[row * across + group] = (row + 5 * group) % 16;
            const int code = i % k == k - 1 - 7 * row % k ? 15 - zero : zero;
            codes[i / 2] |= code << i % 2 * 4;
            made.values.push_back(float(code - zero) * scale(row, group));
        }
        made.memory.push_back(bytes(codes, rows, k / 2));
        made.memory.push_back(matrix(down, across, DType::f32, scale));
        made.memory.push_back(bytes(zeros, down, across));
        made.view = {format, made.memory[0], made.memory[1], {}, made.memory[2]};
        return made;
    }

    static float dot(const Operand& a, int64_t row, const Operand& b, int64_t col) {
        const int64_t k = a.view.cols();
        float sum = 0;
        for (int64_t i = 0; i < k; ++i) sum += a.values[row * k + i] * b.values[col * k + i];
        return sum;
    }

    void expect_product(const Operand& a, const Operand& b, DType type,
                        const MatmulOptions& options = {}) const {
        const Matrix expected = matrix(a.view.rows(), b.view.rows(), type,
                                       [&](auto row, auto col) { return dot(a, row, b, col); });
        EXPECT_TRUE(values_of(matmul(a.view, b.view, type, options)) == values_of(expected))
            << info(a.view.format).name << " x " << info(b.view.format).name << " to "
            << info(type).name << ", M = " << a.view.rows() << ", N = " << b.view.rows();
    }

    const Device device = GetParam() ? default_device() : Device::cpu();
};

TEST_P(Matmul, SixteenBitsInEachOrder) {
    int turn = 0;
    for (const DType type : {DType::bf16, DType::f16}) {
        for (const auto [m, n, k] : {wide, wide_alone, square, square_alone, small}) {
            expect_product(plain(m, k, type, 0, turn % 2), plain(n, k, type, 1, turn / 2 % 2),
                           turn % 3 == 2 ? DType::f32 : type);
            ++turn;
        }
    }
}

TEST_P(Matmul, Fp8WithEachKindOfScale) {
    // K spans several scale tiles, and the last is ragged.
    for (const auto [m, n, k] : {Shape{square.m, square.n, 672}, Shape{wide.m, wide.n, 288},
                                 Shape{wide_alone.m, 600, 288}, small}) {
        expect_product(quantized(Format::fp8_row, m, k, 0), quantized(Format::fp8, n, k, 1),
                       DType::bf16);
        expect_product(quantized(Format::fp8_block, m, k, 1), quantized(Format::fp8_block, n, k, 0),
                       DType::f32);
        expect_product(plain(m, k, DType::bf16, 0), quantized(Format::fp8_block, n, k, 1),
                       DType::f32);
    }
}

TEST_P(Matmul, MixedSixteenBitTypes) {
    const auto [m, n, k] = square_alone;
    expect_product(plain(m, k, DType::bf16, 0), plain(n, k, DType::f16, 1), DType::f32);
}

TEST_P(Matmul, CodesBelowEightBits) {
    for (const Format format :
         {Format::nvfp4, Format::mxfp4, Format::mxfp6_e2m3, Format::mxfp6_e3m2}) {
        expect_product(quantized(format, 9, 96, 0), quantized(Format::nvfp4, 21, 96, 1),
                       DType::f32);
        expect_product(plain(9, 96, DType::f16, 0), quantized(format, 21, 96, 1), DType::f32);
    }
}

TEST_P(Matmul, Int4KeepsEveryBit) {
    using enum Format;
    constexpr int64_t m = 9, n = 21, k = 166;
    for (const Format format : {int4, int4_g32, int4_g64, int4_row}) {
        expect_product(plain(m, k, DType::bf16, 0), integers(format, n, k), DType::f32);
        expect_product(integers(format, m, k), plain(n, k, DType::f16, 1, true), DType::f32);
    }
    for (const Format format : {mxfp4, fp8, fp8_row, fp8_block})
        expect_product(quantized(format, m, 160, 0), integers(int4_g32, n, 160), DType::f32);
}

TEST_P(Matmul, TermsGiveTheSameProduct) {
    constexpr int64_t m = 130, k = 166;
    const Operand w = integers(Format::int4_g64, 21, k);
    const Operand blocks = quantized(Format::fp8_block, m, k, 0),
                  rows = quantized(Format::fp8_row, m, k, 0);
    const Matrix halves =
        matrix(m, k, DType::f16, [](auto row, auto col) { return 1025 + row + col; });
    for (const Input& x : {Input(blocks.view), Input(rows.view), Input(w.view), Input(halves)}) {
        const detail::Gemm gemm = detail::describe_matmul(x, w.view, {});
        const Buffer workspace(1 << 20, device);
        detail::Steps steps(device, workspace.bytes());
        const detail::Gemm terms = detail::in_terms(gemm, steps);
        ASSERT_LE(steps.workspace_bytes(), workspace.bytes().size());
        steps.run({device, nullptr});
        const auto found =
            values_of(matmul(ConstQuantizedView(terms.x), ConstQuantizedView(terms.w), DType::f32));
        const auto expected = values_of(matmul(x, w.view, DType::f32));
        for (std::size_t i = 0; i < found.size(); ++i) ASSERT_FLOAT_EQ(found[i], expected[i]) << i;
    }
}

TEST_P(Matmul, PairsThatBlackwellTakesAsTheyAre) {
    using enum Format;
    const std::pair<Format, Format> pairs[] = {
        {nvfp4, nvfp4}, {mxfp4, mxfp4}, {mxfp8, mxfp4}, {mxfp6_e2m3, mxfp8}, {mxfp8, mxfp6_e3m2}};
    for (const auto& [a, b] : pairs) {
        // The first K is read in place, and the second has rows and scales that need padding.
        for (const int64_t k : {128, a == nvfp4 ? 80 : 96}) {
            expect_product(quantized(a, 9, k, 0), quantized(b, 22, k, 1), DType::bf16);
        }
    }
    for (const int64_t m : {9, 40, 140}) {
        expect_product(
            quantized(nvfp4, m, 128, 0, true), quantized(nvfp4, 134, 128, 1, true), DType::bf16,
            {.a_scales = ScaleLayout::tiled_128x4, .b_scales = ScaleLayout::tiled_128x4});
    }
}

TEST_P(Matmul, BatchOfQuantizedPairsWithItsOwnC) {
    constexpr int64_t count = 2, m = 7, n = 10;
    const Operand a = quantized(Format::mxfp4, m, 64, 0), b = quantized(Format::mxfp8, n, 64, 1);
    const Matrix c = matrix(count * m, n, DType::f16, [](auto row, auto col) { return row - col; });
    ConstMatrixView first_c = c;
    first_c.rows = m;
    const Matrix y = matmul(
        a.view, b.view, DType::f32,
        {.alpha = 0.5, .beta = 3, .c = first_c, .batch = {.count = count, .c_stride = m * n}});
    const Matrix expected = matrix(count * m, n, DType::f32, [&](auto row, auto col) {
        return 0.5 * dot(a, row % m, b, col) + 3 * (row - col);
    });
    EXPECT_EQ(values_of(y), values_of(expected));
}

TEST_P(Matmul, SmallResultOfALongK) {
    constexpr int64_t k = 2880;
    expect_product(plain(5, k, DType::bf16, 0), plain(24, k, DType::bf16, 1), DType::f32);
    expect_product(quantized(Format::mxfp4, 5, k, 0), quantized(Format::mxfp4, 24, k, 1),
                   DType::f32);
    expect_product(plain(5, k, DType::bf16, 0), quantized(Format::fp8_block, 24, k, 1), DType::f32);
}

TEST_P(Matmul, RowsThatAreNotAligned) {
    for (const int64_t k : {1, 13}) {
        expect_product(plain(9, k, DType::f16, 0), quantized(Format::fp8, 21, k, 1), DType::f16);
    }
}

TEST_P(Matmul, ScalesIn128x4Order) {
    expect_product(quantized(Format::mxfp8, 130, 160, 0, true),
                   quantized(Format::mxfp8, 40, 160, 1), DType::f32,
                   {.a_scales = ScaleLayout::tiled_128x4});
    expect_product(plain(5, 160, DType::f16, 0), quantized(Format::mxfp8, 140, 160, 1, true),
                   DType::f32, {.b_scales = ScaleLayout::tiled_128x4});
}

TEST_P(Matmul, AlphaBetaAndCInPlace) {
    for (const int64_t k : {0, 72}) {
        const Operand a = plain(33, k, DType::bf16, 0), b = plain(45, k, DType::bf16, 1);
        const Matrix alpha = matrix(1, 1, DType::f32, [](auto, auto) { return 3; });
        const Matrix c = matrix(33, 45, DType::f32, [](auto row, auto col) { return row - col; });
        const Matrix expected = matrix(33, 45, DType::f32, [&](auto row, auto col) {
            return 1.5 * dot(a, row, b, col) - 2 * (row - col);
        });
        MatmulOptions options{.alpha = 0.5, .device_alpha = alpha, .beta = -2, .c = c};
        const Buffer workspace(matmul_workspace_bytes(a.view, b.view, options), device);
        options.workspace = workspace.bytes();
        matmul_into(a.view, b.view, c.view(), options);
        EXPECT_EQ(values_of(c), values_of(expected));
    }
}

TEST_P(Matmul, Batches) {
    constexpr int64_t count = 3, n = 24, k = 72;
    for (const int64_t m : {16, 19}) {
        const Operand a = plain(count * m, k, DType::f16, 0),
                      b = plain(count * n, k, DType::f16, 1);
        ConstMatrixView first_a = a.view.codes, first_b = b.view.codes;
        first_a.rows = m, first_b.rows = n;
        const Matrix y = matmul(first_a, first_b, DType::f16,
                                {.batch = {.count = count, .a_stride = m * k, .b_stride = n * k}});
        const Matrix expected = matrix(count * m, n, DType::f16, [&](auto row, auto col) {
            return dot(a, row, b, row / m * n + col);
        });
        EXPECT_EQ(values_of(y), values_of(expected));
    }
}

TEST_P(Matmul, RefusesWhatItCannotHonour) {
    const Operand a = plain(4, 64, DType::bf16, 0);
    Operand mx = quantized(Format::mxfp8, 4, 64, 1);
    const auto error_with = [&](const MatmulOptions& options) -> std::string {
        try {
            matmul_into(a.view, mx.view, Matrix(DType::f32, 4, 4, device).view(), options);
        } catch (const Error& error) {
            return error.what();
        }
        return "no error";
    };
    const std::pair<MatmulOptions, const char*> cases[] = {
        {{.a_scales = ScaleLayout::tiled_128x4}, "a is bf16, which has no block scales"},
        {{.b_scales = ScaleLayout::tiled_128x4}, "must be 512 contiguous bytes"},
        {{.batch = {.count = 2, .b_stride = 256}}, "batch.b_stride is 256, but must be 0"},
        {{.batch = {.count = 2}}, "a batch stride of 0"},
        {{.batch = {.count = -1}}, "none may be negative"},
    };
    for (const auto& [options, words] : cases) {
        EXPECT_PRED_FORMAT2(testing::IsSubstring, words, error_with(options));
    }
    mx = quantized(Format::mxfp8, 4, 64, 1, true);
    EXPECT_PRED_FORMAT2(testing::IsSubstring, "workspace has 0 bytes",
                        error_with({.b_scales = ScaleLayout::tiled_128x4}));
}

INSTANTIATE_TEST_SUITE_P(On, Matmul, testing::Bool(),
                         [](const auto& test) { return test.param ? "gpu" : "cpu"; });

}  // namespace
}  // namespace tilewright
