// The main job: quantize a layer, multiply by it on the GPU if there is one, and check the result.
#include <chrono>
#include <cmath>
#include <cstdio>
#include <random>
#include <vector>

#include <tilewright/gemm.hpp>

namespace tw = tilewright;

namespace {

constexpr int64_t m = 16, n = 4096, k = 4096;

tw::Matrix random_matrix(int64_t rows, int64_t cols, tw::Device device) {
    std::mt19937 generator(rows);
    std::normal_distribution<float> normal;
    std::vector<float> values(rows * cols);
    for (float& value : values) value = normal(generator);
    return tw::convert({values.data(), tw::DType::f32, rows, cols}, tw::DType::bf16, device);
}

/// The norm of y's difference from the float64 product, over that product's norm.
double relative_error(const tw::Matrix& x, const tw::Matrix& w, const tw::Matrix& y) {
    const auto on_host = [](const tw::Matrix& matrix) {
        return tw::convert(matrix, tw::DType::f64, tw::Device::cpu());
    };
    const tw::Matrix a = on_host(x), b = on_host(w), c = on_host(y);
    double difference = 0, norm = 0;
    for (int64_t row = 0; row < n; ++row) {
        for (int64_t token = 0; token < m; ++token) {
            double exact = 0;
            for (int64_t i = 0; i < k; ++i) {
                exact += a.view().at<double>(token, i) * b.view().at<double>(row, i);
            }
            difference += std::pow(c.view().at<double>(token, row) - exact, 2);
            norm += exact * exact;
        }
    }
    return std::sqrt(difference / norm);
}

/// A server's way: the caller owns y and the workspace, and nothing waits.
double microseconds_per_call(const tw::Matrix& x, const tw::Packed& p, const tw::Matrix& y) {
    const tw::Device device = y.view().device;
    const tw::Buffer workspace(tw::workspace_bytes(x, p), device);
    const int calls = device.is_gpu() ? 2000 : 20;
    const auto start = std::chrono::steady_clock::now();
    for (int i = 0; i < calls; ++i)
        tw::linear_into(x, p, y.view(), {.workspace = workspace.bytes()});
    tw::convert(y, tw::DType::bf16, tw::Device::cpu());  // waits for the last call
    const std::chrono::duration<double, std::micro> time = std::chrono::steady_clock::now() - start;
    return time.count() / calls;
}

}  // namespace

int main() try {
    const tw::Device device = tw::default_device();
    const tw::Matrix w = random_matrix(n, k, device), x = random_matrix(m, k, device);
    std::printf("y = x w^T, with x %d x %d in bf16 and w %d x %d\n", int(m), int(k), int(n),
                int(k));

    bool passed = true;
    for (const tw::Format format : {tw::Format::nvfp4, tw::Format::mxfp4}) {
        const tw::Quantized q = tw::quantize(w, format);
        const tw::Packed p = tw::pack(q);
        const tw::Matrix y = tw::linear(x, p);

        const double error = relative_error(x, tw::dequantize(q), y);
        const tw::Explanation plan = tw::explain(x, p);
        passed = passed && error <= 0x1p-8;  // bf16's rounding
        std::printf(
            "%s on %s, kernel %s: error %.1e against float64, %.1f us a call (warm caches)\n",
            info(format).name, plan.target.c_str(), plan.candidates[0].config.c_str(), error,
            microseconds_per_call(x, p, y));
    }
    std::puts(passed ? "within output rounding" : "WRONG");
    return passed ? 0 : 1;
} catch (const tw::Error& error) {
    std::fprintf(stderr, "tilewright: %s\n", error.what());
    return 2;
}
