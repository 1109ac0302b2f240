// What happens to a product on its way into y. Every back end ends in this one definition.
#pragma once

#include <cmath>

#include "tilewright/kernels/elementwise.hpp"
#include "tilewright/layout/view.hpp"

namespace tilewright {

enum class Activation { none, gelu, gelu_tanh, silu, swiglu };

/// SwiGLU halves N: y = g x sigmoid(alpha x g) x (u + offset), with g = min(gate, limit) and
/// u = clamp(up, -limit, limit).
struct Gate {
    bool interleaved = false;  ///< gate and up are the even and odd rows of w, not its two halves
    float alpha = 1;
    float offset = 0;
    float limit = INFINITY;

    static constexpr Gate gpt_oss() { return {true, 1.702f, 1, 7}; }
    bool operator==(const Gate&) const = default;
};

namespace detail {

TILEWRIGHT_HOST_DEVICE inline float sigmoid(float v) {
#if defined(__CUDA_ARCH__)
    return __fdividef(1, 1 + __expf(-v));  // a full division is a call, which stalls wgmma
#else
    return 1 / (1 + std::exp(-v));
#endif
}

/// y = activation(sum) + residual. The sums come with the bias already in them.
struct Epilogue {
    MatrixView y;
    ConstMatrixView residual = {};
    Activation activation = Activation::none;
    Gate gate = {};

    /// Takes columns `col` and `col + 1` of the product; `col` is even.
    TILEWRIGHT_HOST_DEVICE void operator()(int token, int col, float first, float second) const {
        if (activation == Activation::swiglu) return store(token, col / 2, gated(first, second));
        for (int i = 0; i < (col + 1 < y.cols ? 2 : 1); ++i) {
            float value[] = {i ? second : first};
            activate(value);
            store(token, col + i, value[0]);
        }
    }

    /// Comparisons, since fmin would swallow a NaN.
    TILEWRIGHT_HOST_DEVICE float gated(float g, float u) const {
        g = g > gate.limit ? gate.limit : g;
        u = u > gate.limit ? gate.limit : u < -gate.limit ? -gate.limit : u;
        return g * sigmoid(gate.alpha * g) * (u + gate.offset);
    }

    /// By anything but SwiGLU. Choosing once lets the values' arithmetic overlap.
    template <int count>
    TILEWRIGHT_HOST_DEVICE void activate(float (&values)[count]) const {
        if (activation == Activation::gelu) {
            TILEWRIGHT_UNROLL
            for (float& v : values) v = 0.5f * v * (1 + erff(v * 0.70710678f));
        } else if (activation != Activation::none) {
            const bool is_silu = activation == Activation::silu;
            TILEWRIGHT_UNROLL
            for (float& v : values)
                v *= sigmoid(is_silu ? v : 1.59576912f * v * (1 + 0.044715f * v * v));
        }
    }

private:
    TILEWRIGHT_HOST_DEVICE void store(int token, int col, float value) const {
        store_float(y, token, col,
                    residual.data ? value + load_float(residual, token, col) : value);
    }
};

/// The second pass of a gate whose two inputs are N / 2 apart. An item is one element of y.
struct SplitGate {
    ConstMatrixView sums;
    Epilogue epilogue;

    int64_t count() const { return sums.rows * (sums.cols / 2); }
    TILEWRIGHT_HOST_DEVICE void operator()(int64_t item) const {
        const int half = int(sums.cols / 2), token = int(item / half), col = int(item % half);
        epilogue(token, 2 * col, sums.at<const float>(token, col),
                 sums.at<const float>(token, half + col));
    }
};

}  // namespace detail
}  // namespace tilewright
