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

/// Whether the kernels can read the scales of this FP8 x where they are.
inline bool reads_scales(const ConstQuantizedView& x, bool by_chunk) {
    const ConstMatrixView& scales = x.scales;
    if (scales.type != DType::f32 || x.global_scale.cols > 1) return false;
    if (!by_chunk) return scales.rows == 1 || scales.row_stride == 1;
    return has_row_tiles(x) && scales.row_stride == 1 && scales.col_stride > 0 &&
           scales.rows % x_scale_alignment == 0 && scales.col_stride % x_scale_alignment == 0 &&
           reinterpret_cast<uintptr_t>(scales.data) % (4 * x_scale_alignment) == 0;
}

/// x in the pairing's operand type. It must suit TMA.
struct Operand {
    ConstMatrixView values;
    TokenScales scales = {};
    bool settled = false;  ///< by the kernel that makes it; see Feed::settles
    XTerms terms = {};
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

/// The kernel's short ways store `run` columns of the product at once.
inline Finish choose_finish(const Pairing& pairing, const Launch& call, int run) {
    const auto& [y, residual, activation, gate] = call.epilogue;
    const bool gates = activation == Activation::swiglu;
    if (gates) run /= 2;
    const auto is_in_runs = [&](const ConstMatrixView& matrix) {
        return matrix.col_stride == 1 && matrix.cols % run == 0 && matrix.row_stride % run == 0 &&
               reinterpret_cast<uintptr_t>(matrix.data) % (run * info(matrix.type).bits / 8) == 0;
    };
    if (call.custom_kernel || !is_in_runs(y)) return Finish::any;
    const bool is_simple = !residual.data && (gates || activation == Activation::none);
    if (y.type == DType::f32) return is_simple && !gates ? Finish::in_fp32 : Finish::any;
    // Only FP8 kernels scale tokens on the shortest ways.
    if (is_simple && (pairing.operand == DType::e4m3 || !call.x.scales.data))
        return gates ? Finish::gated : Finish::rounded;
    const bool can_add = !residual.data || (residual.type == y.type && is_in_runs(residual));
    return can_add && !gates ? Finish::activated : Finish::any;
}

inline Product product_of(const Launch& call, const Pairing& pairing, const Schedule& schedule,
                          int run = 2) {
    return {.w = call.w,
            .experts = call.experts,
            .schedule = schedule,
            .m = int(call.x.values.rows),
            .x_scales = call.x.scales,
            .x_terms = call.x.terms,
            .bias = call.bias,
            .y = call.epilogue.y,
            .finish = choose_finish(pairing, call, run),
            .workspace = call.workspace};
}

}  // namespace tilewright::detail::slab
