// Your own epilogue on the shipped mainloops: squared ReLU, stored transposed in fp32.
#include <algorithm>
#include <cstdio>
#include <vector>

#include <tilewright/gemm.hpp>
#include <tilewright/gemm/custom_epilogue.cuh>

namespace tw = tilewright;

struct SquaredRelu {
    float* transposed;
    int tokens;

    __device__ void operator()(int token, int col, float value) const {
        transposed[col * tokens + token] = value > 0 ? value * value : 0;
    }
};

int main() {
    const tw::Device device = tw::default_device();
    if (!device.is_gpu()) return std::puts("skipped: no GPU"), 77;

    // Small integers, so that the result can be checked exactly.
    constexpr int m = 50, n = 201, k = 256;
    std::vector<float> w(n * k), x(m * k);
    for (int i = 0; i < n * k; ++i) w[i] = float(i * 7 % 11 % 9 - 4);
    for (int i = 0; i < m * k; ++i) x[i] = float(i % 13 % 5 - 2);
    const auto upload = [&](const std::vector<float>& values, int rows) {
        return tw::convert({values.data(), tw::DType::f32, rows, k}, tw::DType::bf16, device);
    };

    const tw::Packed packed = tw::pack(tw::quantize(upload(w, n), tw::Format::mxfp4));
    const tw::Matrix input = upload(x, m), y(tw::DType::f32, n, m, device);
    tw::linear_with<tw::Format::mxfp4, tw::DType::bf16>(
        input, packed, SquaredRelu{static_cast<float*>(y.view().data), m});

    const tw::Matrix result = tw::convert(y, tw::DType::f32, tw::Device::cpu());
    int wrong = 0;
    for (int col = 0; col < n; ++col) {
        for (int token = 0; token < m; ++token) {
            float sum = 0;
            for (int i = 0; i < k; ++i) sum += x[token * k + i] * w[col * k + i];
            wrong += result.view().at<float>(col, token) != std::max(sum, 0.0f) * sum;
        }
    }
    std::printf("%d of %d wrong\n", wrong, m * n);
    return wrong > 0;
}
