// The quantizer without its checks.
#pragma once

#include "jobs.hpp"

namespace tilewright::detail {

/// Queues the work, and neither allocates nor waits. If `is_static`, out's global scale is already
/// there and stands for the tensor's scale; otherwise it is written.
void enqueue_quantize(const Quantize& job, bool is_static, const Queue& queue);

}  // namespace tilewright::detail
