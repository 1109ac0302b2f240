// Quantizers that run at memory speed, for dense 16-bit input. They give the bits of the jobs in
// kernels/quantize.hpp.
#pragma once

#include "jobs.hpp"

namespace tilewright::detail::gpu {

/// A thread loads this many neighbours at once.
inline constexpr int piece_size = 16;

inline bool is_aligned(const ConstMatrixView& matrix) {
    return matrix.col_stride == 1 && reinterpret_cast<uintptr_t>(matrix.data) % 16 == 0;
}

/// Whether threads can load it in pieces.
inline bool is_dense(const ConstMatrixView& w) {
    return info(w.type).bits == 16 && w.rows > 0 && w.cols > 0 && w.cols % piece_size == 0 &&
           is_aligned(w) && w.row_stride % 8 == 0;
}

/// Whether the functions below take that job.
inline bool is_dense(const Quantize& job) {
    const auto is_contiguous = [](const ConstMatrixView& matrix) {
        return (matrix.cols <= 1 || matrix.col_stride == 1) &&
               (matrix.rows <= 1 || matrix.cols == 0 || matrix.row_stride == matrix.cols);
    };
    return is_dense(job.w) && is_aligned(job.out.codes) && is_contiguous(job.out.codes) &&
           is_contiguous(job.out.scales);
}

/// Raises `largest` to the bits of w's largest magnitude.
void find_largest_dense(const ConstMatrixView& w, const SharedScale& scale, uint32_t* largest,
                        const Queue& queue);

/// Does the job, and also chooses the scales of rows and tiles.
void quantize_dense(const Quantize& job, const Queue& queue);

}  // namespace tilewright::detail::gpu
