// Copies a box of an operand's rows to swizzled shared memory with cp.async, stage after stage.
#pragma once

#include "tilewright/atom/tiled_copy.cuh"
#include "tilewright/kernels/epilogue/scaling.cuh"
#include "tilewright/kernels/operands/row_major.hpp"

namespace tilewright::detail {

/// A thread's part in copying so many `rows` of `width` bytes.
template <int rows, int width, int threads>
class RowLoader {
public:
    /// It copies bytes [begin, end) of rows [first_row, end_row), and zeros in place of all else.
    TILEWRIGHT_DEVICE RowLoader(const Rows& source, int matrix, int first_row, int end_row,
                                int begin, int end) {
        const auto [row, column] = row_column_at<part>(thread_among<threads>(), 0);
        from_ = source.data + matrix * source.matrix_bytes + (first_row + row) * source.row_bytes +
                (begin + column);
        rows_left_ = opaque(end_row - first_row - row), bytes_left_ = end - begin - column;
        place_ = opaque(byte_at<box>(row, column));
    }

    /// The next box lies `step` bytes further along the rows.
    TILEWRIGHT_DEVICE void copy(uint32_t to, const Rows& source, int step) {
        const int valid = min(max(bytes_left_, 0), 16);
#pragma unroll
        for (int down = 0; down < rows; down += pass_rows) {
            if (rows < pass_rows && place_ >= rows * width) break;
            tilewright::copy<"cp_async_x4"_copy>(to + place_ + down * width,
                                                 from_ + down * source.row_bytes,
                                                 down < rows_left_ ? valid : 0);
        }
        from_ += step, bytes_left_ -= step;
    }

private:
    static constexpr int pass_rows = threads * 16 / width;
    static_assert(pass_rows % 8 == 0 && (rows < pass_rows || rows % pass_rows == 0));
    static constexpr SharedLayout box =
        shared_tile(SwizzleMode(width), Major::k, 8, {pass_rows, width});
    static constexpr Partition part =
        make_partition(row_major({pass_rows, width / 16}), row_major({1, 16}), pass_rows, width);

    const uint8_t* from_;
    int rows_left_, bytes_left_, place_;
};

}  // namespace tilewright::detail
