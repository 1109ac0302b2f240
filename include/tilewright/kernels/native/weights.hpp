// An operand in the form that TMA reads, and the jobs on it. Codes and scales keep their
// canonical bits.
#pragma once

#include "tilewright/kernels/matmul.hpp"
#include "tilewright/kernels/native/pairings.hpp"

namespace tilewright::detail::native {

/// Row-major codes, then block scales in 128x4 order or an fp32 scale for each row. All padding is
/// zero.
struct Weights {
    /// TMA pads FP4 and FP6 only in rows that are multiples of this.
    static constexpr int depth_multiple = 128;
    Format format;
    int64_t rows, cols;
    uint8_t* data = nullptr;

    TILEWRIGHT_HOST_DEVICE int64_t row_bytes() const {
        return round_up(cols, depth_multiple) * code_bits(format) / 8;
    }
    TILEWRIGHT_HOST_DEVICE int64_t code_bytes() const { return round_up(rows * row_bytes(), 128); }
    TILEWRIGHT_HOST_DEVICE int64_t scale_cols() const {
        return has_byte_scales(format) ? cols / info(format).block : has_float_scales(format);
    }
    int64_t bytes() const {
        return code_bytes() + (has_byte_scales(format) ? scale_128x4_bytes(rows, scale_cols())
                                                       : round_up(rows * scale_cols() * 4, 128));
    }

    TILEWRIGHT_HOST_DEVICE MatrixView codes(Device device) const {
        const DType type = code_type(format);
        const int64_t stride = row_bytes() * 8 / info(type).bits;
        return {data, type, rows, code_cols(format, cols), device, stride};
    }
    TILEWRIGHT_HOST_DEVICE ScaleView<uint8_t> block_scales() const {
        return scale_128x4_view(data + code_bytes(), rows, scale_cols());
    }
    TILEWRIGHT_HOST_DEVICE float* row_scales() const {
        return reinterpret_cast<float*>(data + code_bytes());
    }
};

/// Copies codes into longer rows, which it fills up with zeros. An item is 16 bytes of them.
struct PadCodes {
    ConstMatrixView from;
    uint8_t* to;
    int64_t row_bytes;  ///< a multiple of 16

    struct alignas(16) Piece {
        uint32_t words[4];
    };

    template <class Unit>
    TILEWRIGHT_HOST_DEVICE Piece gather(int64_t row, int64_t first) const {
        constexpr int per_word = 4 / sizeof(Unit);
        Piece piece = {};
        for (int i = 0; i < 4 * per_word; ++i) {
            const uint32_t unit = first + i < from.cols ? from.at<const Unit>(row, first + i) : 0;
            piece.words[i / per_word] |= unit << (i % per_word * 32 / per_word);
        }
        return piece;
    }

    int64_t count() const { return from.rows * (row_bytes / 16); }
    TILEWRIGHT_HOST_DEVICE void operator()(int64_t item) const {
        const int64_t row = item / (row_bytes / 16), byte = item * 16 - row * row_bytes;
        reinterpret_cast<Piece*>(to)[item] = info(from.type).bits == 16
                                                 ? gather<uint16_t>(row, byte / 2)
                                                 : gather<uint8_t>(row, byte);
    }
};

}  // namespace tilewright::detail::native
