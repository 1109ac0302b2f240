// What happens to an accumulator on its way into y. Every family ends in this one definition.
#pragma once

#include <cmath>

#include "tilewright/kernels/reference/elementwise.hpp"
#include "tilewright/layout/view.hpp"
#if defined(__CUDA_ARCH__)
#include "tilewright/atom/scalar.cuh"
#endif

namespace tilewright {

/// relu2 is the square of relu. The last three are gated, and halve N.
enum class Activation { none, gelu, gelu_tanh, silu, relu, relu2, swiglu, geglu, geglu_tanh };

/// A gated activation is y = f(g) x (u + offset), with g = min(gate, limit) and
/// u = clamp(up, -limit, limit). SwiGLU's f(g) is g x sigmoid(alpha x g), and GeGLU's is GELU.
struct Gate {
    bool interleaved = false;  ///< gate and up are the even and odd rows of w, not its two halves
    float alpha = 1;
    float offset = 0;
    float limit = INFINITY;
    bool limits_output = false;  ///< the limit is for f(gate), and not for the gate

    static constexpr Gate gpt_oss() { return {true, 1.702f, 1, 7}; }
    bool operator==(const Gate&) const = default;
};

namespace detail {

TILEWRIGHT_HOST_DEVICE inline float sigmoid(float v) {
#if defined(__CUDA_ARCH__)
    return __fdividef(1, 1 + fast_exp2(-1.44269502f * v));  // a full division stalls wgmma
#else
    return 1 / (1 + std::exp(-v));
#endif
}

/// v x Phi(v). On a GPU, log2 Phi(-|v|) is a minimax polynomial that falls without end: Phi is then
/// within 4e-8, as by erff, in less than half of its instructions.
TILEWRIGHT_HOST_DEVICE inline float gelu(float v) {
#if defined(__CUDA_ARCH__)
    constexpr float terms[] = {1.96551937e-5f,  -9.82401107e-5f, -3.30974959e-4f, 7.28784967e-3f,
                               -5.26283644e-2f, -0.459173143f,   -1.15110815f,    -1};
    float tail = -1.12390694e-6f;
    for (const float term : terms) tail = fmaf(tail, fabsf(v), term);
    tail = fast_exp2(tail);
    return v * (v < 0 ? tail : 1 - tail);
#else
    return 0.5f * v * (1 + erff(v * 0.70710678f));
#endif
}

TILEWRIGHT_CONSTEXPR bool is_gated(Activation activation) {
    return activation >= Activation::swiglu;
}

/// A comparison, since fmin would swallow a NaN.
TILEWRIGHT_HOST_DEVICE inline float at_most(float v, float limit) { return v > limit ? limit : v; }

/// Scales in fp32, by row and by a second index: a group, or a part of K. Absent ones are 1, and a
/// stride of 0 repeats them.
struct Factors {
    const float* data = nullptr;
    int64_t row_stride = 0, part_stride = 0;

    TILEWRIGHT_HOST_DEVICE const float* address(uint32_t row, uint32_t part) const {
        return data + (row * row_stride + part * part_stride);
    }
    TILEWRIGHT_HOST_DEVICE float operator()(int row, int part) const {
        return data ? *address(row, part) : 1.0f;
    }
};

/// The scales of an operand that a mainloop leaves for its accumulators, by (row, group).
struct OperandScales {
    Factors rows = {}, global = {};
};

/// y = activation(alpha x scaled accumulator + bias) + beta x c. A residual is c with beta 1. A
/// group is an expert, or a matrix of a batch.
struct Epilogue {
    MatrixView y;
    ConstMatrixView bias = {};  ///< [group, row of w]
    Activation activation = Activation::none;
    Gate gate = {};
    float alpha = 1, beta = 0;
    const float* device_alpha = nullptr;
    ConstMatrixView c = {};
    int64_t y_stride = 0, c_stride = 0;      ///< from one group to the next
    double exact_alpha = 1, exact_beta = 0;  ///< for ExactEpilogue

    TILEWRIGHT_HOST_DEVICE bool gates() const { return is_gated(activation); }

    /// Values 2i and 2i + 1 are neighbouring columns, and a gate leaves its result in the first.
    /// Choosing once lets the values' arithmetic overlap.
    template <int count>
    TILEWRIGHT_HOST_DEVICE void activate(float (&values)[count]) const {
        using enum Activation;
        if (activation == none) return;
        const auto apply = [&](int first, auto function) {
            TILEWRIGHT_UNROLL
            for (int i = first; i < count; i += 2) values[i] = function(values[i]);
        };
        const auto apply_unless_up = [&](auto function) {
            apply(0, function);
            if (!gates()) apply(1, function);
        };
        if (gates() && !gate.limits_output)
            apply(0, [&](float v) { return at_most(v, gate.limit); });
        if (activation == gelu || activation == geglu) {
            apply_unless_up([](float v) { return detail::gelu(v); });
        } else if (activation == relu || activation == relu2) {
            apply_unless_up([&](float v) { return v < 0 ? 0 : activation == relu ? v : v * v; });
        } else {
            const bool is_tanh = activation == gelu_tanh || activation == geglu_tanh;
            const float slope = is_tanh ? 1.59576912f : gate.alpha;
            apply_unless_up([&](float v) {
                return v * sigmoid(slope * v * (is_tanh ? 1 + 0.044715f * v * v : 1));
            });
        }
        if (!gates()) return;
        if (gate.limits_output) apply(0, [&](float v) { return at_most(v, gate.limit); });
        TILEWRIGHT_UNROLL
        for (int i = 0; i < count; i += 2) {
            const float up = values[i + 1];
            values[i] *= (fabsf(up) > gate.limit ? copysignf(gate.limit, up) : up) + gate.offset;
        }
    }

    /// The whole epilogue, for the scaled sums of columns `col`, which is even, and `col + 1`,
    /// which may be past N. store.cuh does the same for a fragment.
    TILEWRIGHT_HOST_DEVICE void store(int64_t group, int64_t token, int64_t col, float first,
                                      float second) const {
        const int inputs = gates() || col + 1 < y.cols ? 2 : 1;
        float values[] = {first, second};
        for (int i = 0; i < 2; ++i) {
            values[i] *= device_alpha ? alpha * *device_alpha : alpha;
            if (bias.data && i < inputs) values[i] += load_float(bias, group, col + i);
        }
        activate(values);
        TILEWRIGHT_ROLLED
        for (int i = 0; i < inputs - gates(); ++i) {
            const int64_t own = (col >> gates()) + i;
            float value = i ? values[1] : values[0];
            if (beta != 0) value += beta * load_float(moved(c, group * c_stride), token, own);
            store_float(moved(y, group * y_stride), token, own, value);
        }
    }
};

/// y = alpha x sum + beta x c for a y of f64 or s32, which never pass through fp32. c and the alpha
/// on the device have y's type. Integers are unsigned here, so that they wrap around.
template <class T>
class ExactEpilogue {
public:
    TILEWRIGHT_HOST_DEVICE ExactEpilogue(const Epilogue& e, int64_t group)
        : y_(moved(e.y, group * e.y_stride, sizeof(T))),
          c_(moved(e.c, group * e.c_stride, sizeof(T))),
          alpha_(Signed(e.exact_alpha)),
          beta_(Signed(e.exact_beta)) {
        if (e.device_alpha) alpha_ *= *reinterpret_cast<const T*>(e.device_alpha);
    }

    TILEWRIGHT_HOST_DEVICE T addend(int64_t token, int64_t col) const {
        return beta_ != 0 ? beta_ * c_.at<const T>(token, col) : 0;
    }
    TILEWRIGHT_HOST_DEVICE void store(int64_t token, int64_t col, T sum, T addend) const {
        y_.at<T>(token, col) = alpha_ * sum + addend;
    }

private:
    using Signed = Either<same_type<T, double>, double, int32_t>;
    MatrixView y_;
    ConstMatrixView c_;
    T alpha_, beta_;
};

TILEWRIGHT_CONSTEXPR bool is_exact_result(DType type) {
    return type == DType::f64 || type == DType::s32;
}

/// Epilogue::store for sums of float, double or uint32_t.
template <class T>
TILEWRIGHT_HOST_DEVICE void store_sums(const Epilogue& e, int64_t group, int64_t token, int64_t col,
                                       const T* sums) {
    if constexpr (same_type<T, float>) {
        e.store(group, token, col, sums[0], sums[1]);
    } else if (is_exact_result(e.y.type)) {
        const ExactEpilogue<T> exact(e, group);
        exact.store(token, col, sums[0], exact.addend(token, col));
        if (col + 1 < e.y.cols) exact.store(token, col + 1, sums[1], exact.addend(token, col + 1));
    } else if constexpr (same_type<T, uint32_t>) {
        e.store(group, token, col, float(int32_t(sums[0])), float(int32_t(sums[1])));
    }
}

/// The second pass of a gate whose two inputs are N / 2 apart. An item is one element of y.
struct SplitGate {
    ConstMatrixView sums;
    Epilogue epilogue;

    Items items() const { return {sums.rows, sums.cols / 2}; }
    TILEWRIGHT_HOST_DEVICE void operator()(int64_t token, int64_t col) const {
        epilogue.store(0, token, 2 * col, sums.at<const float>(token, col),
                       sums.at<const float>(token, sums.cols / 2 + col));
    }
};

}  // namespace detail
}  // namespace tilewright
