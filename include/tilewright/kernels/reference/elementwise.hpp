// Jobs: structs with a grid of independent `items()`, which the CPU's threads and a GPU run alike,
// so that both give the same bits. This file has what they share, and the plain copy.
#pragma once

#include "tilewright/kernels/reference/vector.hpp"

// Jobs are compiled for every type at once, so unrolling them would only lengthen the build.
#if defined(__CUDA_ARCH__)
#define TILEWRIGHT_ROLLED _Pragma("unroll 1")
#else
#define TILEWRIGHT_ROLLED
#endif

namespace tilewright::detail {

/// A job is called with each (row, index in the row).
struct Items {
    int64_t rows, per_row;
};

/// Where an element of that size is. By default it is an f32 or has 16 bits.
template <class Void>
TILEWRIGHT_HOST_DEVICE inline char* address_of(const BasicMatrixView<Void>& matrix, int64_t row,
                                               int64_t col, int bytes = 0) {
    if (bytes == 0) bytes = matrix.type == DType::f32 ? 4 : 2;
    return (char*)matrix.data + (row * matrix.row_stride + col * matrix.col_stride) * bytes;
}

/// The matrix of a batch that starts so many elements further on.
template <class Void>
TILEWRIGHT_HOST_DEVICE inline BasicMatrixView<Void> moved(BasicMatrixView<Void> matrix,
                                                          int64_t elements, int bytes = 0) {
    matrix.data = (char*)matrix.data + elements * (bytes                       ? bytes
                                                   : matrix.type == DType::f32 ? 4
                                                                               : 2);
    return matrix;
}
TILEWRIGHT_HOST_DEVICE inline ConstQuantizedView moved(ConstQuantizedView q, int64_t elements) {
    q.codes = moved(q.codes, elements, info(q.codes.type).bits / 8);
    return q;
}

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

/// Packed INT4 weights keep a group's fp32 scale in one word, whose lowest bits are its zero point.
inline constexpr uint32_t zero_point_bits = 15, symmetric_zero_point = 8;

TILEWRIGHT_HOST_DEVICE inline uint32_t load_zero_point(const ConstQuantizedView& q, int64_t row,
                                                       int64_t col) {
    const ScaleIndex at = scale_index(q.format, row, col);
    return q.zero_points.data ? q.zero_points.at<const uint8_t>(at.row, at.col)
                              : symmetric_zero_point;
}

TILEWRIGHT_HOST_DEVICE inline uint32_t int4_word(const ConstQuantizedView& q, int64_t row,
                                                 int64_t col) {
    return (bit_cast<uint32_t>(load_scale(q, row, col)) & ~zero_point_bits) |
           (load_zero_point(q, row, col) & zero_point_bits);
}

/// Writes the bits of an fp32, or the two parts of an `int4_word`.
TILEWRIGHT_HOST_DEVICE inline void store_word_scale(const QuantizedView& out, ScaleIndex at,
                                                    uint32_t word) {
    const uint32_t zero_point = is_int4(out.format) ? word & zero_point_bits : 0;
    out.scales.at<float>(at.row, at.col) = bit_cast<float>(word ^ zero_point);
    if (out.zero_points.data) out.zero_points.at<uint8_t>(at.row, at.col) = zero_point;
}

TILEWRIGHT_HOST_DEVICE inline float load_global_scale(const ConstQuantizedView& q, int64_t row) {
    const ConstMatrixView& scale = q.global_scale;
    return scale.data ? scale.at<const float>(0, scale.cols == 1 ? 0 : row) : 1.0f;
}

/// A weight's value in a product, formed in the order that a kernel can follow: a scale that
/// varies along K multiplies the code, and the rest is one factor for the row's whole sum.
class Scales {
public:
    TILEWRIGHT_HOST_DEVICE Scales(Format format, float scale, float global_scale,
                                  uint32_t zero_point = 0)
        : zero_point_(float(zero_point)),
          of_code_(scales_vary_along_k(format) ? scale : 1.0f),
          of_row_(scales_vary_along_k(format) ? global_scale : scale * global_scale) {}
    TILEWRIGHT_HOST_DEVICE Scales(const ConstQuantizedView& q, int64_t row, int64_t col)
        : Scales(q.format, load_scale(q, row, col), load_global_scale(q, row),
                 is_int4(q.format) ? load_zero_point(q, row, col) : 0) {}

    /// From a scale as it is packed: a byte, the bits of an fp32, or an `int4_word`.
    TILEWRIGHT_HOST_DEVICE static Scales of_bits(Format format, uint32_t bits, float global_scale) {
        if (has_byte_scales(format)) return {format, decode_scale(format, bits), global_scale};
        const uint32_t zero_point = is_int4(format) ? bits & zero_point_bits : 0;
        return {format, bit_cast<float>(bits ^ zero_point), global_scale, zero_point};
    }

    TILEWRIGHT_HOST_DEVICE float weight(float element) const {
        return (element - zero_point_) * of_code_ * of_row_;
    }

private:
    float zero_point_, of_code_, of_row_;
};

/// Neighbours in a row that share a scale: the item of most jobs on canonical data.
struct Run {
    int64_t row, first, end;

    TILEWRIGHT_CONSTEXPR static int longest(Format format) {
        return has_byte_scales(format) ? info(format).block : 32;
    }
    static Items items(Format format, int64_t rows, int64_t cols) {
        return {rows, ceil_div(cols, longest(format))};
    }
    TILEWRIGHT_HOST_DEVICE Run(int64_t own_row, int64_t index, Format format, int64_t cols)
        : row(own_row),
          first(index * longest(format)),
          end(lesser(first + longest(format), cols)) {}
};

/// Writes code_of(col) for each col of the run, which covers whole bytes.
template <class CodeOf>
TILEWRIGHT_HOST_DEVICE inline void store_codes(const QuantizedView& out, const Run& run,
                                               CodeOf code_of) {
    const int bits = code_bits(out.format);
    uint32_t stream = 0;
    TILEWRIGHT_ROLLED
    for (int64_t col = run.first, held = 0, byte = col * bits / 8; col < run.end; ++col) {
        stream |= code_of(col) << held;
        if (bits == 16) out.codes.at<uint16_t>(run.row, col) = stream, stream = 0;
        if (bits < 16 && (held += bits) >= 8)
            out.codes.at<uint8_t>(run.row, byte++) = stream, stream >>= 8, held -= 8;
    }
}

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

/// Between floating-point types, through fp32. An item is one element.
struct Convert {
    ConstMatrixView from;
    MatrixView to;

    Items items() const { return {to.rows, to.cols}; }
    TILEWRIGHT_HOST_DEVICE void operator()(int64_t row, int64_t col) const {
        store_float(to, row, col, load_float(from, row, col));
    }
};

/// Keeps every bit, between types of 8 or 16 bits. Longer rows end in zeros. An item is 16 bytes.
struct CopyCodes {
    ConstMatrixView from;
    MatrixView to;
    bool is_aligned = has_aligned_rows(to);
    int span = 128 / info(to.type).bits;

    template <DType type, class Code>
    TILEWRIGHT_HOST_DEVICE void copy(int64_t row, int64_t first) const {
        constexpr int size = 16 / sizeof(Code);
        const auto vector = Vector<type, size>::gather(from, row, first);
        if (is_aligned && first + size <= to.cols) return vector.store(&to.at<Code>(row, first));
        for (int i = 0; i < size; ++i) {
            if (first + i < to.cols) to.at<Code>(row, first + i) = vector.code(i);
        }
    }

    Items items() const { return {to.rows, ceil_div(to.cols, span)}; }
    TILEWRIGHT_HOST_DEVICE void operator()(int64_t row, int64_t index) const {
        span == 16 ? copy<DType::u8, uint8_t>(row, 16 * index)
                   : copy<DType::f16, uint16_t>(row, 8 * index);
    }
};

/// An item is one element.
struct Fill {
    MatrixView to;
    float value;

    Items items() const { return {to.rows, to.cols}; }
    TILEWRIGHT_HOST_DEVICE void operator()(int64_t row, int64_t col) const {
        if (to.type == DType::u8) return void(to.at<uint8_t>(row, col) = uint8_t(value));
        store_float(to, row, col, value);
    }
};

}  // namespace tilewright::detail
