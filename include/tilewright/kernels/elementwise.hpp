// Jobs: structs with `count()` independent items, which the CPU's threads and a GPU run alike, so
// that both give the same bits. This file has what they share, and the plain copy.
#pragma once

#include "tilewright/format/matrix_view.hpp"

// Jobs are compiled for every type at once, so unrolling them would only lengthen the build.
#if defined(__CUDA_ARCH__)
#define TILEWRIGHT_ROLLED _Pragma("unroll 1")
#else
#define TILEWRIGHT_ROLLED
#endif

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

template <DType element>
TILEWRIGHT_HOST_DEVICE inline uint32_t load_code(const ConstMatrixView& codes, int64_t row,
                                                 int64_t col) {
    constexpr int bits = info(element).bits;
    if constexpr (bits == 16) {
        return codes.at<const uint16_t>(row, col);
    } else {
        const int64_t byte = col * bits >> 3;
        const int shift = col * bits & 7;
        uint32_t window = codes.at<const uint8_t>(row, byte);
        if (8 % bits != 0 && shift + bits > 8) {
            window |= codes.at<const uint8_t>(row, byte + 1) << 8;
        }
        return window >> shift & ((1u << bits) - 1);
    }
}

TILEWRIGHT_HOST_DEVICE inline uint32_t load_code(const ConstQuantizedView& q, int64_t row,
                                                 int64_t col) {
    return visit_element(q.format,
                         [&]<DType element>() { return load_code<element>(q.codes, row, col); });
}

/// Writes code_of(col) for each col of [first, end), which must cover whole bytes: pairs of FP4
/// codes, or fours of FP6.
template <DType element, class CodeOf>
TILEWRIGHT_HOST_DEVICE inline void store_codes(const MatrixView& codes, int64_t row, int64_t first,
                                               int64_t end, CodeOf code_of) {
    constexpr int bits = info(element).bits;
    if constexpr (bits == 16) {
        TILEWRIGHT_ROLLED
        for (int64_t col = first; col < end; ++col) codes.at<uint16_t>(row, col) = code_of(col);
    } else {
        constexpr int together = 8 % bits == 0 ? 8 / bits : 4;
        TILEWRIGHT_ROLLED
        for (int64_t col = first; col < end; col += together) {
            uint32_t stream = 0;
            for (int i = 0; i < together; ++i) stream |= uint32_t(code_of(col + i)) << (bits * i);
            for (int i = 0; i < together * bits / 8; ++i) {
                codes.at<uint8_t>(row, (col * bits >> 3) + i) = stream >> (8 * i);
            }
        }
    }
}

template <class CodeOf>
TILEWRIGHT_HOST_DEVICE inline void store_codes(const QuantizedView& q, int64_t row, int64_t first,
                                               int64_t end, CodeOf code_of) {
    visit_element(q.format, [&]<DType element>() {
        store_codes<element>(q.codes, row, first, end, code_of);
    });
}

/// Whether an fp8_block matrix has a scale for every 128 of a row, as activations do.
TILEWRIGHT_HOST_DEVICE inline bool has_row_tiles(const ConstQuantizedView& q) {
    return info(q.format).scaling == Scaling::tile && q.scales.rows == q.rows();
}

TILEWRIGHT_HOST_DEVICE inline ScaleIndex scale_index(const ConstQuantizedView& q, int64_t row,
                                                     int64_t col) {
    const ScaleIndex at = scale_index(q.format, row, col);
    return {has_row_tiles(q) ? row : at.row, at.col};
}

/// The scale of that element; 1 in a format without scales.
TILEWRIGHT_HOST_DEVICE inline float load_scale(const ConstQuantizedView& q, int64_t row,
                                               int64_t col) {
    const ScaleIndex at = scale_index(q, row, col);
    if (has_byte_scales(q.format)) {
        return decode_scale(q.format, q.scales.at<const uint8_t>(at.row, at.col));
    }
    return has_float_scales(q.format) ? load_float(q.scales, at.row, at.col) : 1.0f;
}

TILEWRIGHT_HOST_DEVICE inline float load_global_scale(const ConstQuantizedView& q, int64_t row) {
    const ConstMatrixView& scale = q.global_scale;
    return scale.data ? scale.at<const float>(0, scale.cols == 1 ? 0 : row) : 1.0f;
}

/// A weight's value in a product, formed in the order that a kernel can follow: a scale that
/// varies along K multiplies the code, and the rest is one factor for the row's whole sum.
class Scales {
public:
    TILEWRIGHT_HOST_DEVICE Scales(Format format, float scale, float global_scale)
        : of_code_(scales_vary_along_k(format) ? scale : 1.0f),
          of_row_(scales_vary_along_k(format) ? global_scale : scale * global_scale) {}
    TILEWRIGHT_HOST_DEVICE Scales(const ConstQuantizedView& q, int64_t row, int64_t col)
        : Scales(q.format, load_scale(q, row, col), load_global_scale(q, row)) {}

    TILEWRIGHT_HOST_DEVICE float weight(float element) const {
        return element * of_code_ * of_row_;
    }

private:
    float of_code_, of_row_;
};

/// Neighbours in a row that share a scale: the item of most jobs on canonical data.
struct Run {
    int64_t row, first, end;

    TILEWRIGHT_CONSTEXPR static int longest(Format format) {
        return has_byte_scales(format) ? info(format).block : 32;
    }
    static int64_t count(Format format, int64_t rows, int64_t cols) {
        return rows * ceil_div(cols, longest(format));
    }
    TILEWRIGHT_HOST_DEVICE Run(int64_t item, Format format, int64_t cols) {
        const uint32_t size = longest(format), per_row = ceil_div(uint32_t(cols), size);
        row = item / per_row;
        first = (item - row * per_row) * size;
        end = lesser<int64_t>(first + size, cols);
    }
};

/// Raises a shared maximum. Most items lose, so they look before they contend.
using Maximum = unsigned long long;
template <class Unsigned>
TILEWRIGHT_HOST_DEVICE inline void raise_to(Unsigned* maximum, decltype(+*maximum) value) {
#if defined(__CUDA_ARCH__)
    if (value > *static_cast<volatile Unsigned*>(maximum)) atomicMax(maximum, value);
#else
    Unsigned seen = __atomic_load_n(maximum, __ATOMIC_RELAXED);
    while (value > seen && !__atomic_compare_exchange_n(maximum, &seen, value, true,
                                                        __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
    }
#endif
}

/// The same for a shared set.
TILEWRIGHT_HOST_DEVICE inline void set_bit(Maximum* word, int index) {
    const Maximum bit = Maximum(1) << index;
#if defined(__CUDA_ARCH__)
    if (!(*static_cast<volatile Maximum*>(word) & bit)) atomicOr(word, bit);
#else
    if (!(__atomic_load_n(word, __ATOMIC_RELAXED) & bit))
        __atomic_fetch_or(word, bit, __ATOMIC_RELAXED);
#endif
}

/// Jobs report the first bad element by raising a zeroed maximum to its index's complement.
TILEWRIGHT_HOST_DEVICE inline void report_first(Maximum* first, int64_t index) {
    raise_to(first, ~Maximum(index));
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

/// Keeps every bit, between types of 8 or 16 bits. An item is a few neighbours in a row.
struct CopyCodes {
    static constexpr int span = 64;
    ConstMatrixView from;
    MatrixView to;

    template <class T>
    TILEWRIGHT_HOST_DEVICE void copy(int64_t row, int64_t first) const {
        for (int64_t col = first; col < lesser(first + span, to.cols); ++col) {
            to.at<T>(row, col) = from.at<const T>(row, col);
        }
    }

    int64_t count() const { return to.rows * ceil_div(to.cols, span); }
    TILEWRIGHT_HOST_DEVICE void operator()(int64_t item) const {
        const int64_t per_row = ceil_div(to.cols, span);
        const int64_t row = item / per_row, first = item % per_row * span;
        info(to.type).bits == 8 ? copy<uint8_t>(row, first) : copy<uint16_t>(row, first);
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
