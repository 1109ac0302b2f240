// Products of float32, float64 and int8, and of int8_row weights, on the CPU and on a GPU if there
// is one. On the simulator's three SMs these shapes reach every kernel of those types.
#include <gtest/gtest.h>

#include <cfloat>
#include <cmath>
#include <random>
#include <vector>

#include "tilewright/gemm.hpp"

namespace tilewright {
namespace {

struct Shape {
    int64_t m, n, k;
};
constexpr Shape wide{125, 520, 40}, square{120, 261, 72}, small{10, 136, 161}, deep{5, 24, 1500};

template <class T>
constexpr DType type_of = std::is_same_v<T, float>    ? DType::f32
                          : std::is_same_v<T, double> ? DType::f64
                          : sizeof(T) == 1            ? DType::s8
                                                      : DType::s32;

/// A matrix on a device, and its first values on the host.
template <class T>
struct Array {
    std::vector<T> values;
    Matrix memory;
    MatrixView view;

    Array(std::vector<T> all, int64_t rows, int64_t cols, Device device)
        : values(std::move(all)),
          memory(convert({values.data(), type_of<T>, rows, cols}, type_of<T>, device)),
          view(memory.view()) {}

    /// Takes the same values to be column-major.
    Array by_columns() && {
        view.row_stride = 1, view.col_stride = view.rows;
        return std::move(*this);
    }
    T operator()(int64_t row, int64_t col) const {
        return values[row * view.row_stride + col * view.col_stride];
    }
    /// Brings `values` up to date.
    void read() {
        const Matrix host = convert(memory, type_of<T>, Device::cpu());
        std::copy_n(static_cast<const T*>(host.view().data), values.size(), values.begin());
    }
};

class Plain : public testing::TestWithParam<bool> {
protected:
    void SetUp() override {
        if (GetParam() && !device.is_gpu()) GTEST_SKIP() << "needs a GPU and its kernels";
    }

    /// Integers from `low` to `high`.
    template <class T>
    Array<T> integers(int64_t rows, int64_t cols, int low = -128, int high = 127) {
        std::vector<T> values(rows * cols);
        for (T& value : values) value = T(low + int(random() % (high - low + 1)));
        return {values, rows, cols, device};
    }

    template <class T>
    void multiply(const ConstMatrixView& a, const ConstMatrixView& b, Array<T>& out,
                  MatmulOptions options = {}) const {
        const Buffer workspace(matmul_workspace_bytes(a, b, options), device);
        options.workspace = workspace.bytes();
        matmul_into(a, b, out.view, options);
        out.read();
    }

    template <class T>
    static double dot(const Array<T>& a, int64_t row, const Array<T>& b, int64_t col) {
        double sum = 0;
        for (int64_t k = 0; k < a.view.cols; ++k) sum += double(a(row, k)) * double(b(col, k));
        return sum;
    }

    /// Of integers whose sums the result's type holds.
    template <class Out, class T>
    void expect_exact(const Array<T>& a, const Array<T>& b, MatmulOptions options = {}) {
        Array<Out> y = integers<Out>(a.view.rows, b.view.rows);
        const std::vector<Out> c = y.values;
        options.c = y.view;
        multiply(a.view, b.view, y, options);
        const int64_t n = b.view.rows;
        for (int64_t i = 0; i < std::ssize(c); ++i) {
            ASSERT_EQ(y.values[i], options.alpha * dot(a, i / n, b, i % n) + options.beta * c[i])
                << i << " of " << info(a.view.type).name << ", N = " << n;
        }
    }

    /// Two matrices of a, which b is shared by, into a column-major result, with alpha on the
    /// device.
    template <class Out, class T>
    void expect_batch(int64_t k) {
        constexpr int64_t m = 7, n = 9;
        const Array<T> a = integers<T>(2 * m, k), b = integers<T>(n, k).by_columns();
        const Array<Out> alpha = integers<Out>(1, 1, 3, 3), c = integers<Out>(2 * m, n);
        Array<Out> y = integers<Out>(2 * m, n).by_columns();
        ConstMatrixView first_a = a.view, first_c = c.view;
        first_a.rows = first_c.rows = y.view.rows = m;
        multiply(first_a, b.view, y,
                 {.alpha = -2,
                  .device_alpha = alpha.view,
                  .beta = 5,
                  .c = first_c,
                  .batch = {.count = 2, .a_stride = m * k, .c_stride = m * n, .out_stride = m}});
        for (int64_t i = 0; i < 2 * m * n; ++i)
            ASSERT_EQ(y(i / n, i % n), -6 * dot(a, i / n, b, i % n) + 5 * c.values[i]) << i;
    }

    /// Every pair of those values, each as a product with K = 1.
    Array<float> outer(const std::vector<float>& values, MatmulOptions options = {}) {
        const auto count = std::ssize(values);
        const Array<float> a(values, count, 1, device);
        Array<float> y = integers<float>(count, count);
        multiply(a.view, a.view, y, options);
        return y;
    }

    const Device device = GetParam() ? default_device() : Device::cpu();
    std::mt19937 random;
};

TEST_P(Plain, Int8IsExact) {
    for (const auto [m, n, k] : {wide, square, small, Shape{9, 20, 48}})
        expect_exact<int32_t>(integers<int8_t>(m, k), integers<int8_t>(n, k));
    // These sums are odd and past 2^24.
    expect_exact<int32_t>(integers<int8_t>(5, 6001, -128, -100),
                          integers<int8_t>(24, 6001, 100, 127));
    expect_exact<int32_t>(integers<int8_t>(33, 64).by_columns(), integers<int8_t>(20, 64),
                          {.alpha = -3, .beta = 7});
    expect_exact<float>(integers<int8_t>(33, 64), integers<int8_t>(20, 64),
                        {.alpha = 0.5, .beta = 2});
}

TEST_P(Plain, Float64KeepsItsBits) {
    constexpr int top = 1 << 20;
    for (const auto [m, n, k] : {Shape{square.m, square.n, 37}, small, deep})
        expect_exact<double>(integers<double>(m, k, -top, top), integers<double>(n, k, -top, top));
    expect_exact<double>(integers<double>(33, 16).by_columns(), integers<double>(20, 16),
                         {.alpha = 1 + 0x1p-30, .beta = -1 - 0x1p-29});
}

TEST_P(Plain, Float32KeepsBothTermsOfEachSide) {
    constexpr int top = 1 << 15;
    for (const auto [m, n, k] : {Shape{70, wide.n, 9}, small}) {
        const Array<float> a = integers<float>(m, k, -top, top), b = integers<float>(n, k, -1, 1);
        expect_exact<float>(a, b);
        if (m == small.m) expect_exact<float>(b, a, {.alpha = 0.5, .beta = 2});
    }
}

TEST_P(Plain, LongFloat32SumsOfOneSignDoNotDrift) {
    constexpr int top = (1 << 24) - 1;
    const auto a = integers<float>(4, deep.k, top / 2, top),
               b = integers<float>(8, deep.k, top / 2, top);
    Array<float> y = integers<float>(4, 8);
    multiply(a.view, b.view, y);
    for (int i = 0; i < 4 * 8; ++i) ASSERT_NEAR(y.values[i] / dot(a, i / 8, b, i % 8), 1, 0x1p-20);
}

TEST_P(Plain, Float32AtTheEndsOfItsRange) {
    constexpr float subnormal = -0x1p-140f;
    const std::vector<float> values{0,
                                    1,
                                    -1.0000001f,
                                    0.99999994f,
                                    1.2345678e-37f,
                                    FLT_MIN,
                                    subnormal,
                                    3.3333333e30f,
                                    -1.9999999e20f,
                                    FLT_MAX,
                                    -FLT_MAX,
                                    INFINITY,
                                    -INFINITY,
                                    NAN,
                                    detail::bit_cast<float>(0x7F800001)};
    const Array<float> y = outer(values);
    for (std::size_t i = 0; i < y.values.size(); ++i) {
        const float a = values[i / values.size()], b = values[i % values.size()];
        const double exact = double(a) * b;
        if (std::abs(std::abs(exact) / FLT_MAX - 1) < 0x1p-20 && a != 1 && b != 1) {
            // Within the error of the largest number, a product may or may not overflow.
            EXPECT_GT(y.values[i] / exact, 1 - 0x1p-20) << a << " x " << b;
        } else if (std::isnan(exact)) {
            EXPECT_TRUE(std::isnan(y.values[i])) << a << " x " << b;
        } else if (std::isinf(a * b)) {
            EXPECT_EQ(y.values[i], a * b) << a << " x " << b;
        } else {
            // Subnormal operands are kept to 2^-147.
            const double lost = a == subnormal ? std::abs(b) : b == subnormal ? std::abs(a) : 0;
            EXPECT_NEAR(y.values[i], exact, std::abs(exact) * 0x1p-20 + lost * 0x1p-147 + 0x1p-148)
                << a << " x " << b;
        }
    }
}

TEST_P(Plain, Tf32RoundsToNearest) {
    for (const auto [m, n, k] : {wide, small})
        expect_exact<float>(integers<float>(m, k), integers<float>(n, k), {.tf32 = true});
    const std::vector<float> given{1, 2049, 2051, -2049.5f, 4095.25f, INFINITY},
        rounded{1, 2048, 2052, -2050, 4096, INFINITY};
    // Rows of 16 bytes are read in place, and the others are copied.
    for (const int k : {4, 1}) {
        std::vector<float> rows(given.size() * k);
        for (std::size_t i = 0; i < given.size(); ++i) rows[i * k] = given[i];
        const Array<float> a(rows, std::ssize(given), k, device),
            ones = integers<float>(1, k, 1, 1);
        Array<float> y = integers<float>(a.view.rows, 1);
        multiply(a.view, ones.view, y, {.tf32 = true});
        EXPECT_EQ(y.values, device.is_gpu() ? rounded : given);
    }
}

TEST_P(Plain, BatchesAndStrides) {
    for (const int k : {0, 13, 32}) {
        expect_batch<int32_t, int8_t>(k);
        expect_batch<double, double>(k);
        expect_batch<float, float>(k);
    }
}

TEST_P(Plain, Int8WeightsAndExperts) {
    // One expert is empty, one has two tiles, and the first and last rows have none.
    constexpr int64_t m = 150, n = 72, k = 208;
    const Array<int32_t> offsets({2, 21, 21, 148}, 1, 4, device);
    std::vector<float> tokens = integers<float>(m, k, -127, 127).values;
    for (int64_t i = 0; i < m * k; ++i)  // each token's scale is a power of two
        tokens[i] = std::ldexp(i % k == 7 ? 127 : tokens[i], -int(i / k % 3));
    const Matrix x = convert(Array(tokens, m, k, device).view, DType::bf16, device);
    const Array<int8_t> codes = integers<int8_t>(3 * n, k);
    const Array<float> scales = integers<float>(3 * n, 1, 1, 2), bias = integers<float>(1, n);
    std::vector<ConstQuantizedView> experts(3);
    for (int e = 0; e < 3; ++e) {
        experts[e] = {Format::int8_row,
                      {&codes.view.at<int8_t>(e * n, 0), DType::s8, n, k, device},
                      {&scales.view.at<float>(e * n, 0), DType::f32, n, 1, device}};
    }
    const auto expect = [&](const PackedView& w, DType type, auto expert_of) {
        LinearOptions options{.bias = bias.view,
                              .offsets = w.experts ? offsets.view : MatrixView{}};
        const Buffer workspace(workspace_bytes(x, w, options), device);
        options.workspace = workspace.bytes();
        const Matrix y = convert(integers<float>(m, n).view, type, device);
        linear_into(x, w, y.view(), options);
        std::vector<float> exact(m * n);
        for (int64_t i = 0; i < m * n; ++i) {
            const int64_t token = i / n, row = expert_of(token) * n + i % n;
            for (int64_t col = 0; row >= 0 && col < k; ++col)
                exact[i] += tokens[token * k + col] * float(codes(row, col)) * scales(row, 0);
            if (row >= 0) exact[i] += bias(0, i % n);
        }
        const Matrix expected = convert(convert({exact.data(), DType::f32, m, n}, type, {}),
                                        DType::f32, {}),
                     found = convert(y, DType::f32, {});
        for (int64_t i = 0; i < m * n; ++i)
            ASSERT_EQ(found.view().at<float>(0, i), expected.view().at<float>(0, i)) << i;
    };
    for (const std::optional<Format> activations : {std::optional(Format::int8_row), {}}) {
        const Packed stack = pack(experts, {activations});
        expect(stack, DType::f32, [](int64_t token) {
            return token < 2 || token >= 148 ? -1 : token < 21 ? 0 : 2;
        });
        expect(stack.view().expert(1), DType::bf16, [](int64_t) { return 1; });
    }
}

INSTANTIATE_TEST_SUITE_P(On, Plain, testing::Bool(),
                         [](const auto& test) { return test.param ? "gpu" : "cpu"; });

}  // namespace
}  // namespace tilewright
