// The C++ surface, on the CPU and on a GPU if there is one.
#include <gtest/gtest.h>

#include <cstring>
#include <vector>

#include "tilewright/gemm.hpp"

namespace tilewright {
namespace {

std::vector<float> values_of(const ConstMatrixView& matrix) {
    const Matrix host = convert(matrix, DType::f32, Device::cpu());
    const auto* first = static_cast<const float*>(host.view().data);
    return {first, first + matrix.rows * matrix.cols};
}

template <class Call>
std::string error_of(Call call) {
    try {
        call();
    } catch (const Error& error) {
        return error.what();
    }
    return "no error";
}

class Api : public testing::TestWithParam<bool> {
protected:
    static constexpr int64_t m = 3, n = 70, k = 64;

    void SetUp() override {
        if (GetParam() && !device.is_gpu())
            GTEST_SKIP() << "needs a GPU and a build with its kernels";
    }

    template <class Value>
    Matrix matrix(int64_t rows, int64_t cols, DType type, Value value) const {
        std::vector<float> values(rows * cols);
        for (int64_t i = 0; i < rows * cols; ++i) values[i] = float(value(i / cols, i % cols));
        return convert({values.data(), DType::f32, rows, cols}, type, device);
    }

    // Small integers that MXFP4 holds exactly, so that every sum is exact too.
    static int weight(int64_t row, int64_t col) { return int((row * 5 + col * col) % 9) - 4; }
    static int input(int64_t row, int64_t col) { return int((row + col * 3) % 5) - 2; }

    static std::vector<float> product(int bias) {
        std::vector<float> y(m * n, float(bias));
        for (int64_t i = 0; i < m * n * k; ++i) {
            y[i / k] += float(input(i / k / n, i % k) * weight(i / k % n, i % k));
        }
        return y;
    }

    const Device device = GetParam() ? default_device() : Device::cpu();
};

TEST_P(Api, OwningHelpersMultiply) {
    const Packed p = pack(quantize(matrix(n, k, DType::f32, weight), Format::mxfp4));
    const Matrix bias = matrix(1, n, DType::f32, [](int64_t, int64_t) { return 7; });
    for (const DType type : {DType::bf16, DType::f16}) {
        EXPECT_EQ(values_of(linear(matrix(m, k, type, input), p, {.bias = bias})), product(7));
    }
}

TEST_P(Api, TheCallerCanOwnAllMemory) {
    const Matrix x = matrix(m, k, DType::f16, input), y(DType::f16, m, n, device);
    const Quantized q(Format::mxfp4, n, k, device);
    quantize_into(matrix(n, k, DType::bf16, weight), q.view());
    const Buffer packed(packed_bytes(Format::mxfp4, n, k, device), device);
    const PackedView w = pack_into(q, packed.bytes());
    const Buffer workspace(workspace_bytes(x, w), device);
    linear_into(x, w, y.view(), {.workspace = workspace.bytes()});
    EXPECT_EQ(values_of(y), product(0));
}

TEST_P(Api, ConcatAndUnpackKeepValues) {
    const auto small = [](int64_t row, int64_t col) { return weight(row, col) * 0.001; };
    const Quantized top = quantize(matrix(n, k, DType::f32, weight), Format::nvfp4);
    const Quantized bottom = quantize(matrix(5, k, DType::f32, small), Format::nvfp4);
    std::vector<float> expected = values_of(dequantize(top));
    for (const float value : values_of(dequantize(bottom))) expected.push_back(value);
    EXPECT_EQ(values_of(dequantize(unpack(pack(concat({top, bottom}))))), expected);
}

TEST_P(Api, ErrorsNameTheArgumentAndBothValues) {
    const Quantized q = quantize(matrix(n, k, DType::f32, weight), Format::nvfp4);
    const Packed p = pack(q);
    const Matrix x = matrix(m, k, DType::bf16, input), y(DType::bf16, m, n, device);
    EXPECT_EQ(error_of([&] { linear(matrix(m, k, DType::f64, input), p); }),
              "x has dtype f64, but must have one of: bf16, f16, f32");
    EXPECT_EQ(error_of([&] { linear_into(x, p, x.view()); }),
              "out has shape [3, 64], but must have [3, 70]");
    EXPECT_EQ(error_of([&] { pack_into(q, {}); }).find("out has 0 bytes, but needs "), 0);

    MatrixView odd = x.view();  // not aligned for TMA, so a GPU needs a workspace too
    odd.row_stride = k - 1;
    EXPECT_EQ(error_of([&] { linear_into(odd, p, y.view()); }).find("workspace has 0 bytes"), 0);
    odd.data = nullptr;
    EXPECT_NE(error_of([&] { linear(odd, p); }).find("not null"), std::string::npos);
}

INSTANTIATE_TEST_SUITE_P(Devices, Api, testing::Bool(),
                         [](const auto& test) { return test.param ? "gpu" : "cpu"; });

TEST(Devices, AMissingGpuIsAnErrorAndNotTheCpu) {
    const std::string error = error_of([] { Matrix(DType::f32, 1, 1, Device::cuda(63)); });
    EXPECT_NE(error.find("cuda:63"), std::string::npos) << error;
}

}  // namespace
}  // namespace tilewright
