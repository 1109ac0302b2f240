// Jobs that make, check and read canonical quantized data. In each, an item is one block.
#pragma once

#include "tilewright/kernels/elementwise.hpp"

namespace tilewright::detail {

struct BlockPosition {
    int64_t row;
    int64_t index;  ///< along K, in blocks
    int64_t first;  ///< along K, in elements
    int size;

    TILEWRIGHT_HOST_DEVICE BlockPosition(int64_t item, Format format, int64_t blocks_per_row)
        : row(item / blocks_per_row),
          index(item % blocks_per_row),
          first(index * info(format).block),
          size(info(format).block) {}
};

/// Jobs report the first bad item by raising a zeroed maximum to its complement.
TILEWRIGHT_HOST_DEVICE inline void report_first(Maximum* first, int64_t item) {
    raise_to(first, ~Maximum(item));
}

TILEWRIGHT_HOST_DEVICE inline uint32_t largest_magnitude(const ConstMatrixView& w,
                                                         const BlockPosition& block) {
    uint32_t largest = 0;
    for (int i = 0; i < block.size; ++i) {
        const uint32_t magnitude = magnitude_bits(load_float(w, block.row, block.first + i));
        largest = magnitude > largest ? magnitude : largest;
    }
    return largest;
}

struct FindLargest {
    struct Result {
        Maximum magnitude;
        Maximum first_not_finite;
    };
    ConstMatrixView w;
    Format format;
    Result* result;

    int64_t count() const { return w.rows * (w.cols / info(format).block); }
    TILEWRIGHT_HOST_DEVICE void operator()(int64_t item) const {
        const uint32_t largest = largest_magnitude(w, {item, format, w.cols / info(format).block});
        raise_to(&result->magnitude, largest);
        if (largest >= f32_infinity) report_first(&result->first_not_finite, item);
    }
};

template <DType type>
TILEWRIGHT_HOST_DEVICE inline float largest_value() {
    return decode<type>(largest_code(type));
}

/// NVFP4 follows ModelOpt's recipe, and MXFP4 the OCP specification's.
struct Quantize {
    ConstMatrixView w;
    QuantizedView out;
    float global_scale;

    TILEWRIGHT_HOST_DEVICE uint32_t choose_scale(uint32_t largest) const {
        if (is_mx(out.format)) {
            const int headroom = int(magnitude_bits(largest_value<DType::e2m1>()) >> 23) - 127;
            const int exponent = int(largest >> 23) - headroom;
            return exponent > 0 ? exponent : 0;
        }
        if (largest == 0) return encode<DType::ue4m3>(1.0f);
        const uint32_t code = encode<DType::ue4m3>(bit_cast<float>(largest) /
                                                   (largest_value<DType::e2m1>() * global_scale));
        return code > 0 ? code : 1;
    }

    int64_t count() const { return out.scales.rows * out.scales.cols; }
    TILEWRIGHT_HOST_DEVICE void operator()(int64_t item) const {
        const BlockPosition block(item, out.format, out.scales.cols);
        const uint32_t scale = choose_scale(largest_magnitude(w, block));
        out.scales.at<uint8_t>(block.row, block.index) = scale;
        const float unit = decode_scale(out.format, scale) * global_scale;
        for (int64_t col = block.first; col < block.first + block.size; col += 2) {
            out.codes.at<uint8_t>(block.row, col / 2) =
                encode<DType::e2m1>(load_float(w, block.row, col) / unit) |
                encode<DType::e2m1>(load_float(w, block.row, col + 1) / unit) << 4;
        }
    }
};

/// Finds the first block with a bad scale or value, and the range of each row's scales.
struct Survey {
    /// Of blocks with a code that is not zero. Both stay 0 in a row that has none.
    struct RowRange {
        Maximum above_highest;  ///< the highest scale byte, plus 1
        Maximum below_lowest;   ///< 256 less the lowest
    };
    ConstQuantizedView q;
    Maximum* first_bad;
    RowRange* ranges;

    int64_t count() const { return q.scales.rows * q.scales.cols; }
    TILEWRIGHT_HOST_DEVICE void operator()(int64_t item) const {
        const BlockPosition block(item, q.format, q.scales.cols);
        uint32_t largest = 0;
        for (int i = 0; i < block.size; ++i) {
            const uint32_t magnitude = load_code(q, block.row, block.first + i) & 7;
            largest = magnitude > largest ? magnitude : largest;
        }
        const uint32_t byte = q.scales.at<const uint8_t>(block.row, block.index);
        const float value =
            weight_value(largest, decode_scale(q.format, byte), load_global_scale(q, block.row));
        if (byte > largest_code(info(q.format).scale) || magnitude_bits(value) >= f32_infinity) {
            report_first(first_bad, item);
        }
        if (largest != 0) {
            raise_to(&ranges[block.row].above_highest, byte + 1);
            raise_to(&ranges[block.row].below_lowest, 256 - byte);
        }
    }
};

struct Dequantize {
    ConstQuantizedView q;
    MatrixView out;

    int64_t count() const { return q.scales.rows * q.scales.cols; }
    TILEWRIGHT_HOST_DEVICE void operator()(int64_t item) const {
        const BlockPosition block(item, q.format, q.scales.cols);
        const float scale =
            decode_scale(q.format, q.scales.at<const uint8_t>(block.row, block.index));
        const float global_scale = load_global_scale(q, block.row);
        for (int64_t col = block.first; col < block.first + block.size; ++col) {
            out.at<float>(block.row, col) =
                weight_value(load_code(q, block.row, col), scale, global_scale);
        }
    }
};

}  // namespace tilewright::detail
