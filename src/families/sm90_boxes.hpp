// The tensor map of y, for Hopper's two families.
#pragma once

#include "gemm/operands.hpp"
#include "tilewright/kernels/sm90/boxes.hpp"

namespace tilewright::detail {

/// If TMA can store the results. It writes whole runs of 16 bytes, which must reach nothing else.
/// Every kernel stores 16 bits so, and some their `own` type of 32.
inline std::optional<gpu::Tensor> y_boxes(const Gemm& gemm, std::optional<DType> own = {}) {
    const Epilogue& e = gemm.epilogue;
    const int bytes = info(e.y.type).bits / 8;
    const bool is_plain = e.beta == 0 && e.activation == Activation::none && !gemm.custom &&
                          (e.y.type != DType::s32 || (e.exact_alpha == 1 && !e.device_alpha));
    if (!is_plain || gemm.experts.count > 0 || (bytes != 2 && e.y.type != own) ||
        gemm.n() * bytes % 16 != 0 || !is_k_major({plain_operand(e.y), e.y_stride}, e.y.type))
        return {};
    constexpr int rows = size(out_box.layout.mode(0));
    return gpu::Tensor{e.y, rows, out_box.bytes() / rows, true, gemm.batches, bytes * e.y_stride};
}

}  // namespace tilewright::detail
