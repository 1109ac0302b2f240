#include "cases.hpp"

#include <cuda_runtime_api.h>

#include <cmath>
#include <cstdio>

namespace {

template <class Value>
Matrix make_f32(int64_t rows, int64_t cols, Value value) {
    Matrix matrix(DType::f32, rows, cols);
    for (int64_t i = 0; i < rows * cols; ++i)
        matrix.view().at<float>(0, i) = value(i / cols, i % cols);
    return matrix;
}

std::string bytes_of(const ConstMatrixView& matrix) {
    if (matrix.rows * matrix.cols == 0) return "";
    const Matrix copy = convert(matrix, matrix.type, Device::cpu());
    return {static_cast<const char*>(copy.view().data),
            size_t(matrix.rows * matrix.cols * info(matrix.type).bits / 8)};
}

std::string bytes_of(const ConstQuantizedView& q) {
    return bytes_of(q.codes) + bytes_of(q.scales) + bytes_of(q.global_scale) +
           bytes_of(q.zero_points);
}

void print_digest(const std::string& name, const std::string& bytes) {
    std::printf("%016zx %s\n", std::hash<std::string>{}(bytes), name.c_str());
}

/// Every code and zero point. Their differences have four bits, which even e4m3 holds.
Quantized make_int4(Format format, int64_t n, int64_t k, int seed) {
    std::mt19937 random(n + k + seed);
    Quantized w(format, n, k, Device::cpu(), false, true);
    const QuantizedView q = w.view();
    for (int64_t i = 0; i < n * k / 2; ++i) q.codes.at<uint8_t>(0, i) = random();
    for (int64_t i = 0; i < n * q.scales.cols; ++i) {
        const float size = std::ldexp(1.0f, int(random() % 3) - 1);
        q.scales.at<float>(0, i) = random() % 2 ? size : -size;
        q.zero_points.at<uint8_t>(0, i) = random() % 16;
    }
    q.global_scale.at<float>(0, 0) = 0.125;
    return w;
}

}  // namespace

void expect(bool is_right, const std::string& name) {
    if (is_right) return;
    std::printf("wrong: %s\n", name.c_str());
    ++failures;
}

Quantized copy_to(const ConstQuantizedView& q, Device device) {
    Quantized copy(q.format, q.rows(), q.cols(), device, q.global_scale.cols > 1,
                   q.zero_points.data);
    const QuantizedView to = copy.view();
    for (const auto& [into, from] : {std::pair{to.codes, q.codes},
                                     {to.scales, q.scales},
                                     {to.global_scale, q.global_scale},
                                     {to.zero_points, q.zero_points}}) {
        const size_t size = into.rows * into.cols * info(into.type).bits / 8;
        if (size > 0) cudaMemcpy(into.data, from.data, size, cudaMemcpyDefault);
    }
    return copy;
}

Matrix make_values(int64_t rows, int64_t cols, DType type, Device device) {
    std::mt19937 random(rows * 1000 + cols);
    const auto value = [&](int64_t row, int64_t column) -> double {
        const int exponent = -int(random() % 12);
        if (prints_digests) return std::ldexp(int(random() % 511) - 255, exponent - 4);
        // A largest magnitude of 7 gives FP8 a scale that is a power of two, and rows differ in it.
        return std::ldexp(column % 128 == 0 ? 7 : int(random() % 5) - 2, -int(row % 3));
    };
    return convert(convert(make_f32(rows, cols, value), type, Device::cpu()), type, device);
}

Quantized make_weights(Format format, int64_t n, int64_t k, Device device, int seed) {
    if (detail::is_int4(format)) return copy_to(make_int4(format, n, k, seed), device);
    std::mt19937 random(n + k + seed);
    constexpr float magnitudes[] = {0, 0.5, 1, 1.5, 2, 3, 4, 6};
    const auto value = [&](int64_t, int64_t column) {
        const float magnitude = column % 16 == 5 ? 6 : magnitudes[random() % 8];
        return random() % 2 ? magnitude : -magnitude;
    };
    const Quantized w = quantize(make_f32(n, k, value), format);
    const QuantizedView from = w.view();
    for (int64_t i = 0; i < from.scales.rows * from.scales.cols; ++i) {
        const int exponent = int(random() % 3) - 1;
        if (info(format).scale == DType::ue4m3) {
            from.scales.at<uint8_t>(0, i) = (7 + exponent) << 3 | 4;  // 1.5 folds into FP8 exactly
        } else if (info(format).scale == DType::ue8m0) {
            from.scales.at<uint8_t>(0, i) = 127 + exponent;
        } else {
            from.scales.at<float>(0, i) = std::ldexp(1, exponent);
        }
    }
    from.global_scale.at<float>(0, 0) = 0.125;
    return copy_to(from, device);
}

void compare(const std::string& name, const std::function<Matrix(Device)>& call, double tolerance) {
    const Matrix result = convert(call(gpu), DType::f32, Device::cpu());
    if (prints_digests) return print_digest(name, bytes_of(result));
    const Matrix expected = convert(call(Device::cpu()), DType::f32, Device::cpu());
    const int64_t count = expected.view().rows * expected.view().cols;
    float largest = 0;
    for (int64_t i = 0; i < count; ++i)
        largest = std::max(largest, std::abs(expected.view().at<float>(0, i)));
    bool is_right = std::isfinite(largest);
    for (int64_t i = 0; i < count; ++i) {
        is_right &= std::abs(result.view().at<float>(0, i) - expected.view().at<float>(0, i)) <=
                    tolerance * largest;
    }
    expect(is_right, name);
}

void compare_codes(const std::string& name, const std::function<Quantized(Device)>& call) {
    const std::string result = bytes_of(call(gpu));
    if (prints_digests) return print_digest(name, result);
    expect(result == bytes_of(call(Device::cpu())), name);
}
