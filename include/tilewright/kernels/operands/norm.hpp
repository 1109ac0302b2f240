// RMSNorm of x, ahead of the product.
#pragma once

#include <cmath>

#include "tilewright/kernels/reference/elementwise.hpp"

namespace tilewright {

/// Each token becomes x x weight / sqrt(mean(x^2) + eps), in fp32, and is rounded to x's type.
struct RmsNorm {
    ConstMatrixView weight = {};  ///< [1, K]: f32, bf16 or f16. Without it, there is no norm
    float eps = 1e-6f;
};

namespace detail {

/// What a token's weighted values are multiplied by.
TILEWRIGHT_HOST_DEVICE inline float inverse_rms(const RmsNorm& norm, float squares) {
    const float mean = squares / float(norm.weight.cols) + norm.eps;
#if defined(__CUDA_ARCH__)
    return rsqrtf(mean);
#else
    return 1 / std::sqrt(mean);
#endif
}

/// A token goes to one of the CPU's threads, or to a row of a CTA's.
struct NormalizeRows {
    /// The longest token that a CTA of quantize/norm.cuh keeps in registers.
    static constexpr int most_kept = 32768;
    ConstMatrixView x;
    RmsNorm norm;
    MatrixView out;

    /// Whether x and the weight are dense rows of one 16-bit type, in whole pieces of 16 bytes.
    bool fits_registers() const {
        return x.type != DType::f32 && norm.weight.type == x.type && x.cols % 8 == 0 &&
               x.cols <= most_kept && has_aligned_rows(x) && has_aligned_rows(norm.weight);
    }

    /// Of every `step`th value from `first` on. A double keeps one thread's long sum exact enough.
    TILEWRIGHT_HOST_DEVICE float squares(int64_t token, int first, int step) const {
        double sum = 0;
        for (int64_t k = first; k < x.cols; k += step) {
            const float value = load_float(x, token, k);
            sum += value * value;
        }
        return float(sum);
    }
    TILEWRIGHT_HOST_DEVICE void write(int64_t token, int first, int step, float factor) const {
        for (int64_t k = first; k < x.cols; k += step) {
            const float weighted = load_float(x, token, k) * load_float(norm.weight, 0, k);
            store_float(out, token, k, weighted * factor);
        }
    }
};

}  // namespace detail
}  // namespace tilewright
