// From a sum to y, in the steps that a kernel spreads over its threads. Call none of them before
// wait_for_prior_kernels, nor for a token or row that does not exist.
#pragma once

#include "tilewright/kernels/native/params.hpp"

namespace tilewright::detail::native {

/// What a row of w brings to its column of y.
struct ColumnTerms {
    float factor, bias;

    TILEWRIGHT_DEVICE float finish(float sum, float token_factor) const {
        return fmaf(sum * factor, token_factor, bias);
    }
};

TILEWRIGHT_DEVICE ColumnTerms column_terms(const Params& p, int group, int row) {
    const ConstMatrixView& bias = p.output.bias;
    return {p.w.row_scales(row, group) * p.w.global_scales(row, group),
            bias.data ? load_float(bias, group, row) : 0.0f};
}

TILEWRIGHT_DEVICE float token_factor(const Params& p, int token) {
    const Output& o = p.output;
    return p.x.row_scales(token) * p.x.global_scales(token) *
           (o.device_alpha ? o.alpha * *o.device_alpha : o.alpha);
}

/// If `p.direct`: where the rounded pair of columns `col` and `col + 1` goes.
TILEWRIGHT_DEVICE uint16_t* direct_address(const Params& p, int group, int token, int col) {
    return &p.output.epilogue.y.at<uint16_t>(token, col) + group * p.output.y_stride;
}

/// Any output. Takes the finished columns `col`, which is even, and `col + 1`, which may be past N.
/// Its code is long, so call it from one place, in a loop that is not unrolled.
TILEWRIGHT_DEVICE void store_pair(const Params& p, int group, int token, int col, float first,
                                  float second) {
    const Output& o = p.output;
    if (o.beta != 0) {
        const ConstMatrixView c = batch_member(o.c, o.c_stride, group);
        first += o.beta * load_float(c, token, col);
        if (col + 1 < p.n) second += o.beta * load_float(c, token, col + 1);
    }
    Epilogue epilogue = o.epilogue;
    epilogue.y = batch_member(epilogue.y, o.y_stride, group);
    epilogue(token, col, first, second);
}

}  // namespace tilewright::detail::native
