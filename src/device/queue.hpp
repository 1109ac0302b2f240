// Runs jobs and moves bytes on either kind of device.
#pragma once

#include <variant>
#include <vector>

#include "tilewright/gemm/operations.hpp"
#include "tilewright/kernels/moe/jobs.hpp"
#include "tilewright/kernels/moe/masked.hpp"
#include "tilewright/kernels/operands/activations.hpp"
#include "tilewright/kernels/operands/packed_values.hpp"
#include "tilewright/kernels/operands/plain.hpp"
#include "tilewright/kernels/quantize/jobs.hpp"
#include "tilewright/kernels/reference/exact.hpp"

namespace tilewright::detail {

/// All work but a family's kernel. Most are independent items; see reference/elementwise.hpp.
using Job = std::variant<Convert, CopyCodes, Fill, FindAmax, ChooseFloatScales, ChooseScales,
                         Quantize, RoundByTile, RoundToTwoTerms, Survey, FindDense, Dequantize,
                         SpreadGlobalScale, PackPanels, UnpackPanels, dequant::Pack,
                         dequant::Unpack, WidenOperand, WidenToTerms, StagePlain, UntileScales,
                         SplitActivations, SplitGate, DequantizeRows, DequantizeSlabs, ExactGemm,
                         NormalizeRows, QuantizeRows, QuantizeTiles, TileScales, Gather, WeighRows,
                         GateHalves, Combine, MaskedOffsets, MaskedCopy>;

/// A device and a stream on it.
struct Queue {
    Device device;
    Stream stream;
    bool overlaps = true;  ///< whether PDL may start a kernel before the one ahead has finished
    int threads = 0;       ///< the most of the CPU's; 0 means all

    void run(const Job& job) const;
    void clear(void* data, int64_t bytes) const { run(Fill{{data, DType::f32, 1, bytes / 4}, 0}); }
    void finish() const { copy(nullptr, nullptr, 0); }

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

template <class Void>
BasicMatrixView<Void> sub_matrix(BasicMatrixView<Void> matrix, int64_t row, int64_t col,
                                 int64_t rows, int64_t cols) {
    matrix.data = address_of(matrix, row, col, info(matrix.type).bits / 8);
    matrix.rows = rows;
    matrix.cols = cols;
    return matrix;
}

}  // namespace tilewright::detail
