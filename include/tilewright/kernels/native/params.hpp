// The arguments that the sm_100 and sm_120 kernels share. They compute y = x w^T from two K-major
// operands: `linear`'s x and weights, or `matmul`'s a and b.
//
// A group is an expert or a member of a batch.
#pragma once

#include "tilewright/atom/tensor_map.hpp"
#include "tilewright/kernels/epilogue.hpp"
#include "tilewright/kernels/experts.hpp"
#include "tilewright/kernels/matmul.hpp"
#include "tilewright/kernels/native/pairings.hpp"
#include "tilewright/kernels/schedule.hpp"

namespace tilewright::detail::native {

/// A map of scales counts its columns in these many to a 128x4 block.
inline constexpr int scale_block_units = scale_block_bytes / 8;

/// Both maps have three dimensions, and give zeros outside the matrix.
struct Source {
    /// (group, row, column). A column is an element, but a byte where FP4 stays two to a byte.
    TensorMap codes;
    /// (group, block of 128 rows, block along K x scale_block_units). Boxes arrive unswizzled, as
    /// [block of rows][block along K][512 bytes].
    ///
    /// w's blocks are the usual ones. Each token tile of x starts a block of its own, whatever its
    /// size and its first token: see Place::scale_row.
    TensorMap scales;
    int group_step;  ///< 1, or 0 if all groups share this operand: multiply a group by it
    Factors row_scales, global_scales;  ///< by (row, group)
};

/// y = epilogue(alpha x scaled sum + bias + beta x c).
struct Output {
    Epilogue epilogue;
    ConstMatrixView bias = {};  ///< [group, row of w]
    float alpha = 1, beta = 0;
    const float* device_alpha = nullptr;
    ConstMatrixView c = {};
    int64_t c_stride = 0, y_stride = 0;  ///< between the members of a batch

    /// Whether nothing follows the bias but rounding to 16 bits, and neighbours in y make a word.
    bool is_direct() const {
        const MatrixView& y = epilogue.y;
        return epilogue.activation == Activation::none && !epilogue.residual.data && beta == 0 &&
               y.type != DType::f32 && y.col_stride == 1 &&
               (y.cols | y.row_stride | y_stride) % 2 == 0 &&
               reinterpret_cast<uintptr_t>(y.data) % 4 == 0;
    }
};

/// The shared memory that a block needs for Places.
TILEWRIGHT_CONSTEXPR int place_table_bytes(int experts) {
    return experts > 0 ? round_up((experts + 1) * 8, 16) : 0;
}

struct Params {
    Source x, w;
    int m, n;
    int x_term_pitch;  ///< see XTerms
    Experts experts;
    /// Its blocks are teams, and its row tiles are those of each member of the batch in turn. With
    /// experts, its token tiles are an upper bound, and no tile is split.
    Schedule schedule;
    int member_row_tiles;
    Output output;
    bool direct;      ///< output.is_direct()
    void* workspace;  ///< for WorkspaceSum
};

}  // namespace tilewright::detail::native
