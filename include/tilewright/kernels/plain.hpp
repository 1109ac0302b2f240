// The product in plain fp32, for GPUs without the tensor cores that the kernels need.
#pragma once

#include "tilewright/kernels/epilogue.hpp"
#include "tilewright/kernels/experts.hpp"
#include "tilewright/kernels/panels.hpp"

namespace tilewright::detail {

/// An item is one token against two weight rows.
struct PlainLinear {
    ConstMatrixView x;
    Panels panels;
    Experts experts;
    ConstMatrixView bias;
    Epilogue epilogue;

    TILEWRIGHT_HOST_DEVICE float product(int expert, int64_t token, int64_t row) const {
        float sum = 0;
        for_each_weight(experts.of(expert, panels), row, [&](int64_t col, float weight) {
            sum += weight * load_float(x, token, col);
        });
        return bias.data ? sum + load_float(bias, expert, row) : sum;
    }

    int64_t count() const { return x.rows * ceil_div(panels.rows, 2); }
    TILEWRIGHT_HOST_DEVICE void operator()(int64_t item) const {
        const int64_t pairs = ceil_div(panels.rows, 2), row = item % pairs * 2;
        const int token = int(item / pairs), expert = experts.expert_of(token);
        float first = 0, second = 0;
        TILEWRIGHT_ROLLED
        for (int i = 0; expert >= 0 && i < 2 && row + i < panels.rows; ++i) {
            (i ? second : first) = product(expert, token, row + i);
        }
        epilogue(token, int(row), first, second);
    }
};

}  // namespace tilewright::detail
