// Runs jobs and moves bytes on either kind of device.
#pragma once

#include <variant>
#include <vector>

#include "tilewright/gemm/operations.hpp"
#include "tilewright/kernels/activations.hpp"
#include "tilewright/kernels/dequantize.hpp"
#include "tilewright/kernels/plain.hpp"
#include "tilewright/kernels/quantize.hpp"
#include "tilewright/kernels/slab/pack.hpp"
#include "tilewright/kernels/sm80/tile_codes.hpp"

namespace tilewright::detail {

using Job = std::variant<Convert, CopyCodes, Fill, FindLargest, ChooseFloatScales, Quantize,
                         FindUnfit, Survey, Dequantize, SpreadGlobalScale, PackPanels, UnpackPanels,
                         PlainLinear, WidenActivations, SplitActivations, RoundByTile, SplitGate,
                         slab::Pack, slab::Unpack, sm80::TileCodes>;

/// A device and a stream on it.
struct Queue {
    Device device;
    Stream stream;
    bool overlaps = true;  ///< whether a kernel may start before the one ahead of it has finished

    void run(const Job& job) const;
    void clear(void* data, std::size_t bytes) const;
    void finish() const;

    /// Between the host and the device, either way. Finishes the queue.
    void copy(void* to, const void* from, std::size_t bytes) const;

    /// Errors quote the element that caused them.
    template <class T>
    T read(const T& element) const {
        T value;
        copy(&value, &element, sizeof value);
        return value;
    }
};

/// A matrix's values on the host, row by row.
std::vector<float> read_floats(const ConstMatrixView& matrix, Stream stream);

template <class Void>
BasicMatrixView<Void> sub_matrix(BasicMatrixView<Void> matrix, int64_t row, int64_t col,
                                 int64_t rows, int64_t cols) {
    using Byte = std::conditional_t<std::is_const_v<Void>, const char, char>;
    matrix.data =
        static_cast<Byte*>(matrix.data) +
        (row * matrix.row_stride + col * matrix.col_stride) * (info(matrix.type).bits / 8);
    matrix.rows = rows;
    matrix.cols = cols;
    return matrix;
}

}  // namespace tilewright::detail
