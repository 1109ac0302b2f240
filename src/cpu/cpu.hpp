// The CPU's threads, and its product with weights in panels.
#pragma once

#include <functional>
#include <vector>

#include "cpu/kernel.hpp"
#include "tilewright/kernels/epilogue/epilogue.hpp"
#include "tilewright/kernels/reference/panels.hpp"

namespace tilewright::detail::cpu {

/// This processor's, widest first.
const std::vector<const Kernel*>& usable_kernels();

int64_t workspace_floats(int64_t m, int64_t k);

/// Stores x w^T as rows of that group's result, from `first_token` on. Weights that did not go
/// through `pack` `may_be_special`.
void multiply(const Kernel& kernel, const ConstQuantizedView& x, const Panels& w,
              bool may_be_special, float* wide_x, int threads, const Epilogue& epilogue,
              int64_t group, int64_t first_token);

/// One product of a batch, whose operands are both f32, f64 or s8.
void multiply_plain(const Kernel& kernel, const ConstMatrixView& x, const ConstMatrixView& w,
                    int threads, const Epilogue& epilogue, int64_t group);

/// Whether bounds on its codes and scales show that `Survey` would find no fault.
bool is_surely_good(const ConstQuantizedView& q);

/// Calls body(0) ... body(tasks - 1) on at most `threads` threads (0: all), this one among them.
/// The body must not throw.
void parallel_for(int64_t tasks, int threads, const std::function<void(int64_t)>& body);

}  // namespace tilewright::detail::cpu
