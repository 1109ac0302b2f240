// What `explain` and `explain_matmul` share.
#pragma once

#include "gpu/runtime.hpp"
#include "native/plan.hpp"
#include "tilewright/gemm/explain.hpp"

namespace tilewright::detail {

/// The GPU that the options name, which need not be here.
gpu::Facts imagined_gpu(const ExplainOptions& options);

Candidate native_candidate(const native::Plan& plan);

}  // namespace tilewright::detail
