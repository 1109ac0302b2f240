// Non-owning views of plain and quantized matrices, whose types and extents are run-time values.
#pragma once

#include "tilewright/format/block_format.hpp"

namespace tilewright {

/// Where memory lives.
struct Device {
    int gpu = -1;  ///< the CUDA device ordinal, or -1 for the CPU

    TILEWRIGHT_HOST_DEVICE static constexpr Device cpu() { return {}; }
    TILEWRIGHT_HOST_DEVICE static constexpr Device cuda(int ordinal = 0) { return {ordinal}; }
    TILEWRIGHT_HOST_DEVICE constexpr bool is_gpu() const { return gpu >= 0; }
    bool operator==(const Device&) const = default;
};

/// A strided matrix; a vector is one row. Strides count elements and default to row-major.
template <class Void>
struct BasicMatrixView {
    Void* data = nullptr;
    DType type = DType::f32;
    int64_t rows = 0;
    int64_t cols = 0;
    Device device = {};
    int64_t row_stride = cols;
    int64_t col_stride = 1;

    /// The element as a T, which must have the size of `type`.
    template <class T>
    TILEWRIGHT_HOST_DEVICE T& at(int64_t row, int64_t col) const {
        return static_cast<T*>(data)[row * row_stride + col * col_stride];
    }

    template <class Other>
    requires(!__is_same(Void, const void) && __is_same(Other, const void)) TILEWRIGHT_HOST_DEVICE
    operator BasicMatrixView<Other>() const {
        return {data, type, rows, cols, device, row_stride, col_stride};
    }
};
using MatrixView = BasicMatrixView<void>;
using ConstMatrixView = BasicMatrixView<const void>;

/// An [N, K] matrix as checkpoints store it.
template <class Void>
struct BasicQuantizedView {
    Format format = Format::nvfp4;
    /// FP4 and FP6: u8 [N, K x bits / 8], a little-endian bit stream. FP8: e4m3 or u8 [N, K].
    /// INT8: s8 or u8 [N, K]. 16-bit formats: their own type, [N, K].
    BasicMatrixView<Void> codes = {};
    /// By block: u8 or the format's scale type, [N, K / block]. By tensor, row or tile: f32 (an
    /// input may be bf16 or f16), [1, 1], [N, 1] or one for each tile. 16-bit formats: empty.
    /// An fp8_block x of `linear` may also have a scale for every 128 of a row.
    BasicMatrixView<Void> scales = {};
    BasicMatrixView<Void> global_scale = {};  ///< f32 [1, 1] or [1, N]; left empty, it is 1
    BasicMatrixView<Void> zero_points = {};  ///< INT4: u8, shaped as scales; left empty, they are 8

    TILEWRIGHT_HOST_DEVICE int64_t rows() const { return codes.rows; }
    TILEWRIGHT_HOST_DEVICE int64_t cols() const {
        const int bits = detail::code_bits(format);
        return bits < 8 ? codes.cols * 8 / bits : codes.cols;
    }

    template <class Other>
    requires(!__is_same(Void, const void) && __is_same(Other, const void)) TILEWRIGHT_HOST_DEVICE
    operator BasicQuantizedView<Other>() const {
        return {format, codes, scales, global_scale, zero_points};
    }
};
using QuantizedView = BasicQuantizedView<void>;
using ConstQuantizedView = BasicQuantizedView<const void>;

}  // namespace tilewright
