// What a launch of a kernel that multiplies by slabs needs besides its plan.
#pragma once

#include "tilewright/kernels/epilogue.hpp"
#include "tilewright/kernels/slab/product.hpp"

namespace tilewright::detail::slab {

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

/// Whether the kernel's own short epilogue can write y.
inline bool is_direct(const Pairing& pairing, const Launch& call) {
    const MatrixView& y = call.epilogue.y;
    const bool only_rounds = !call.custom_kernel && call.epilogue.activation == Activation::none &&
                             !call.epilogue.residual.data;
    const bool has_type = pairing.operand == DType::e4m3
                              ? y.type != DType::f32
                              : y.type == pairing.operand && !call.x.scales.data;
    const bool in_words = y.col_stride == 1 && y.cols % 2 == 0 && y.row_stride % 2 == 0 &&
                          reinterpret_cast<uintptr_t>(y.data) % 4 == 0;
    return only_rounds && has_type && in_words;
}

inline Product product_of(const Launch& call, const Pairing& pairing, const Schedule& schedule) {
    return {.w = call.w,
            .experts = call.experts,
            .schedule = schedule,
            .m = int(call.x.values.rows),
            .x_scales = call.x.scales,
            .bias = call.bias,
            .y = call.epilogue.y,
            .direct = is_direct(pairing, call),
            .workspace = call.workspace};
}

}  // namespace tilewright::detail::slab
