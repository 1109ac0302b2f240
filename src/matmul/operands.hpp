// What the GPU back ends do to operands before they multiply them.
#pragma once

#include "gpu/runtime.hpp"
#include "scratch.hpp"
#include "tilewright/kernels/matmul.hpp"

namespace tilewright::detail {

template <class Void>
BasicMatrixView<Void> transposed(BasicMatrixView<Void> matrix) {
    std::swap(matrix.rows, matrix.cols);
    std::swap(matrix.row_stride, matrix.col_stride);
    return matrix;
}

bool has_tile_scales(const BatchedOperand& operand);

/// Whether its codes are of that type, need no block scales, and lie in rows that start at
/// multiples of 16 bytes.
bool is_k_major(const BatchedOperand& operand, DType type);

/// The quickest that holds code x block scale of both operands exactly. `has_fp8` says whether the
/// tensor cores multiply e4m3.
OperandKind choose_kind(const Product& product, bool has_fp8);

/// Code x block scale in that type, with the members of a batch one below the other.
MatrixView widen(const BatchedOperand& operand, int64_t batches, DType type, Scratch& scratch,
                 const Queue& queue);

struct KMajor {
    ConstMatrixView first;
    int64_t member_bytes;  ///< 0 if the batch shares it
};

/// The operand's codes if they are K-major in that type, or else its widened copy.
KMajor as_k_major(const BatchedOperand& operand, int64_t batches, DType type, Scratch& scratch,
                  const Queue& queue);

/// Those of the tensor, of rows or of tiles, converted if they are narrower. Absent in other
/// formats.
Factors float_scales(const ConstQuantizedView& q, Scratch& scratch, const Queue& queue);
Factors global_scales(const ConstQuantizedView& q);

/// Puts scales that are in 128x4 order into rows.
void untile_scales(ConstQuantizedView& q, Scratch& scratch, const Queue& queue);

}  // namespace tilewright::detail
