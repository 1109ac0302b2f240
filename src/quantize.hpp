// The quantizer without its checks.
#pragma once

#include "jobs.hpp"

namespace tilewright::detail {

/// Queues the work, and neither allocates nor waits. If `is_static`, out's global scale is already
/// there and stands for the tensor's scale; otherwise it is written, for the rows that `experts`
/// have.
void enqueue_quantize(const Quantize& job, bool is_static, const Queue& queue,
                      const Experts& experts = {});

/// `dequantize_into`, for weights whose checkpoint held the global scale's reciprocal.
void dequantize_dividing(const ConstQuantizedView& q, const ConstMatrixView& divisors,
                         const MatrixView& out, Stream stream);

}  // namespace tilewright::detail
