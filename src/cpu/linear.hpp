// The CPU back end of `linear`.
#pragma once

#include "tilewright/gemm/explain.hpp"
#include "tilewright/kernels/experts.hpp"
#include "tilewright/kernels/panels.hpp"

namespace tilewright::detail::cpu {

std::size_t workspace_bytes(int64_t m, int64_t k);

/// This processor's kernels, widest first, or only the one that `config` names.
Explanation explain(std::string_view config);

/// `options` gives the bias, with a row for each expert, and the workspace, config and threads.
void linear(const ConstMatrixView& x, const Panels& w, const Experts& experts,
            const Epilogue& epilogue, const LinearOptions& options);

/// One dense layer, with a plain epilogue.
void linear(const ConstMatrixView& x, const Panels& w, const MatrixView& y,
            const LinearOptions& options);

}  // namespace tilewright::detail::cpu
