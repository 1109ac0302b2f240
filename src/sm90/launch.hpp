// What a launch of Hopper's kernel needs besides its plan.
#pragma once

#include "sm90/plan.hpp"
#include "tilewright/kernels/epilogue.hpp"
#include "tilewright/kernels/sm90/params.hpp"

namespace tilewright::detail::sm90 {

inline bool suits_tma(const ConstMatrixView& matrix) {
    const bool rows_fit =
        matrix.row_stride * info(matrix.type).bits % 128 == 0 && matrix.row_stride >= matrix.cols;
    return matrix.col_stride == 1 && reinterpret_cast<uintptr_t>(matrix.data) % 16 == 0 &&
           (matrix.rows == 1 || rows_fit);
}

/// x in the pairing's operand type. It must suit TMA.
struct Operand {
    ConstMatrixView values;
    TokenScales scales = {};
};

struct Launch {
    Operand x;
    Weights w;
    Experts experts;
    ConstMatrixView bias;
    Epilogue epilogue;
    void* workspace;
    /// A user's instance of the kernel and its second argument, in place of ours.
    const void* custom_kernel = nullptr;
    const void* custom_epilogue = nullptr;
};

}  // namespace tilewright::detail::sm90
