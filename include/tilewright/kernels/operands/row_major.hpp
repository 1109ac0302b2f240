// Operands in rows, and the packed order that Blackwell's TMA reads. Codes and scales keep their
// canonical bits.
#pragma once

#include "tilewright/kernels/epilogue/epilogue.hpp"
#include "tilewright/kernels/operands/format_pairs.hpp"
#include "tilewright/kernels/operands/widen.hpp"

namespace tilewright::detail {

/// TMA pads FP4 and FP6 only from addresses and strides that are multiples of this.
inline constexpr int padded_alignment = 32;

/// An operand's rows, which start at multiples of 16 bytes.
struct Rows {
    const uint8_t* data;
    int64_t row_bytes, matrix_bytes;  ///< strides
    Factors tile_scales = {};
};

/// Row-major codes, then any block scales in 128x4 order, then any fp32 scales of each row or tile.
/// A tile also has a block of MXFP8's scales; see FormatPair. All padding is zero.
struct RowMajorWeights {
    /// TMA pads FP4 and FP6 only in rows that are multiples of this.
    static constexpr int depth_multiple = 128;
    Format format;
    int64_t rows, cols;
    uint8_t* data = nullptr;

    int64_t row_bytes() const { return round_up(cols, depth_multiple) * code_bits(format) / 8; }
    int64_t code_bytes() const { return round_up(rows * row_bytes(), 128); }
    bool is_tiled() const { return info(format).scaling == Scaling::tile; }
    int64_t scale_cols() const {
        return has_byte_scales(format) || is_tiled() ? cols / FormatPair{format, format}.block()
                                                     : 0;
    }
    int64_t block_scale_bytes() const { return scale_128x4_bytes(rows, scale_cols()); }
    int64_t bytes() const {
        const MatrixView scales = float_scales();
        return code_bytes() + block_scale_bytes() + round_up(scales.rows * scales.cols * 4, 128);
    }

    MatrixView codes(Device device) const {
        const DType type = code_type(format);
        const int64_t stride = row_bytes() * 8 / info(type).bits;
        return {data, type, rows, code_cols(format, cols), device, stride};
    }
    /// Those with the padding of their rows.
    MatrixView padded_codes(Device device) const {
        MatrixView all = codes(device);
        all.cols = all.row_stride;
        return all;
    }
    ScaleView<uint8_t> block_scales() const {
        return scale_128x4_view(data + code_bytes(), rows, scale_cols());
    }
    MatrixView float_scales() const {
        const auto [down, across] = is_tiled() ? scale_shape(format, rows, cols)
                                               : ScaleIndex{rows, has_float_scales(format)};
        const uintptr_t first =
            reinterpret_cast<uintptr_t>(data) + code_bytes() + block_scale_bytes();
        return {reinterpret_cast<void*>(first), DType::f32, down, across};
    }
};

}  // namespace tilewright::detail
