// Jobs: structs with `count()` independent items, which the CPU's threads and a GPU run alike, so
// that both give the same bits. This file has what they share, and the plain copy.
#pragma once

#include "tilewright/format/matrix_view.hpp"

namespace tilewright::detail {

template <class Void>
TILEWRIGHT_HOST_DEVICE inline float load_float(const BasicMatrixView<Void>& matrix, int64_t row,
                                               int64_t col) {
    switch (matrix.type) {
        case DType::bf16:
            return decode<DType::bf16>(matrix.template at<const uint16_t>(row, col));
        case DType::f16:
            return decode<DType::f16>(matrix.template at<const uint16_t>(row, col));
        case DType::f64:
            return float(matrix.template at<const double>(row, col));
        default:
            return matrix.template at<const float>(row, col);
    }
}

TILEWRIGHT_HOST_DEVICE inline void store_float(const MatrixView& matrix, int64_t row, int64_t col,
                                               float value) {
    switch (matrix.type) {
        case DType::bf16:
            matrix.at<uint16_t>(row, col) = encode<DType::bf16>(value);
            break;
        case DType::f16:
            matrix.at<uint16_t>(row, col) = encode<DType::f16>(value);
            break;
        case DType::f64:
            matrix.at<double>(row, col) = value;
            break;
        default:
            matrix.at<float>(row, col) = value;
    }
}

TILEWRIGHT_HOST_DEVICE inline uint32_t load_code(const ConstQuantizedView& q, int64_t row,
                                                 int64_t col) {
    return (q.codes.at<const uint8_t>(row, col / 2) >> (col % 2 * 4)) & 15;
}

TILEWRIGHT_HOST_DEVICE inline float load_global_scale(const ConstQuantizedView& q, int64_t row) {
    const ConstMatrixView& scale = q.global_scale;
    return scale.data ? scale.at<const float>(0, scale.cols == 1 ? 0 : row) : 1.0f;
}

/// The one definition of a weight's value. The first product is exact.
TILEWRIGHT_HOST_DEVICE inline float weight_value(uint32_t code, float scale, float global_scale) {
    return decode<DType::e2m1>(code) * scale * global_scale;
}

/// Raises a shared maximum. Most items lose, so they look before they contend.
using Maximum = unsigned long long;
TILEWRIGHT_HOST_DEVICE inline void raise_to(Maximum* maximum, Maximum value) {
#if defined(__CUDA_ARCH__)
    if (value > *static_cast<volatile Maximum*>(maximum)) atomicMax(maximum, value);
#else
    Maximum seen = __atomic_load_n(maximum, __ATOMIC_RELAXED);
    while (value > seen && !__atomic_compare_exchange_n(maximum, &seen, value, true,
                                                        __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
    }
#endif
}

/// An item is one element.
struct Convert {
    ConstMatrixView from;
    MatrixView to;

    int64_t count() const { return to.rows * to.cols; }
    TILEWRIGHT_HOST_DEVICE void operator()(int64_t item) const {
        const int64_t row = item / to.cols, col = item % to.cols;
        if (info(to.type).bits == 8) {
            to.at<uint8_t>(row, col) = from.at<const uint8_t>(row, col);
        } else {
            store_float(to, row, col, load_float(from, row, col));
        }
    }
};

/// An item is one element.
struct Fill {
    MatrixView to;
    float value;

    int64_t count() const { return to.rows * to.cols; }
    TILEWRIGHT_HOST_DEVICE void operator()(int64_t item) const {
        store_float(to, item / to.cols, item % to.cols, value);
    }
};

}  // namespace tilewright::detail
