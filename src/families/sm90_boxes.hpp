// The tensor map of y, for Hopper's two families.
#pragma once

#include "gemm/operands.hpp"
#include "tilewright/kernels/sm90/boxes.hpp"

namespace tilewright::detail {

/// If TMA can store the results. It writes whole runs of 16 bytes, which must reach nothing else.
inline std::optional<gpu::Tensor> y_boxes(const Gemm& gemm) {
    const Epilogue& e = gemm.epilogue;
    const bool is_plain = e.beta == 0 && e.activation == Activation::none && !gemm.custom;
    if (!is_plain || gemm.experts.count > 0 || e.y.type == DType::f32 || gemm.n() % 8 != 0 ||
        !is_k_major({plain_operand(e.y), e.y_stride}, e.y.type))
        return {};
    constexpr int rows = size(out_box.layout.mode(0));
    return gpu::Tensor{e.y, rows, out_box.bytes() / rows, true, gemm.batches, 2 * e.y_stride};
}

}  // namespace tilewright::detail
