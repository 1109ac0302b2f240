#pragma once

#include "tilewright/gemm/matmul.hpp"
#include "tilewright/kernels/matmul.hpp"

namespace tilewright::detail {

/// Checks everything but `out`, which the result leaves empty.
Product check_product(const MatmulOperand& a, const MatmulOperand& b, const MatmulOptions& options);

void check_product_out(const Product& product, const MatrixView& out, const MatmulOptions& options);

}  // namespace tilewright::detail
