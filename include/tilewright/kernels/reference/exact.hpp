// The product without tensor cores, for empty products and for GPUs before Ampere.
#pragma once

#include "tilewright/kernels/epilogue/epilogue.hpp"
#include "tilewright/kernels/scheduler/experts.hpp"

namespace tilewright::detail {

/// An element's value in a product. A matrix without scales may be fp32.
TILEWRIGHT_HOST_DEVICE inline float load_value(const ConstQuantizedView& q, int64_t row,
                                               int64_t col) {
    const bool is_wide = q.codes.type == DType::f32;
    return Scales(q, row, col)
        .weight(is_wide ? q.codes.at<const float>(row, col)
                        : decode_element(q.format, load_code(q, row, col)));
}

/// An item is one token against two rows of w.
struct ExactGemm {
    ConstQuantizedView x, w;  ///< w counts only if `panels` has no rows
    Panels panels;
    int64_t n, batches, x_stride, w_stride;
    Experts experts;
    Epilogue epilogue;

    Items items() const { return {batches * x.rows(), ceil_div(n, 2)}; }
    TILEWRIGHT_HOST_DEVICE void operator()(int64_t line, int64_t pair) const {
        const int64_t batch = line / x.rows(), token = line % x.rows(), col = 2 * pair;
        const ConstQuantizedView a = moved(x, batch * x_stride), b = moved(w, batch * w_stride);
        if (x.codes.type == DType::f64) return multiply<double, double>(a, b, batch, token, col);
        if (x.codes.type == DType::s8 && x.format == Format::bf16)
            return multiply<int8_t, uint32_t>(a, b, batch, token, col);
        const int expert = experts.expert_of(int(token));
        float first = 0, second = 0;
        TILEWRIGHT_ROLLED
        for (int64_t row = col; expert >= 0 && row < lesser(col + 2, n); ++row) {
            TILEWRIGHT_ROLLED
            for (int64_t run = 0; run < x.cols(); run += 16) {  // short sums keep the error small
                float sum = 0;
                TILEWRIGHT_ROLLED
                for (int64_t k = run; k < lesser(run + 16, x.cols()); ++k) {
                    sum += load_value(a, token, k) * (panels.rows > 0
                                                          ? experts.of(expert, panels).value(row, k)
                                                          : load_value(b, row, k));
                }
                (row > col ? second : first) += sum;
            }
        }
        Epilogue own = epilogue;
        if (expert < 0) own.bias = {};
        own.store(batch + greater(expert, 0), token, col, first, second);
    }

private:
    template <class T, class Sum>
    TILEWRIGHT_HOST_DEVICE void multiply(const ConstQuantizedView& a, const ConstQuantizedView& b,
                                         int64_t batch, int64_t token, int64_t col) const {
        Sum sums[2] = {};
        TILEWRIGHT_ROLLED
        for (int64_t k = 0; k < x.cols(); ++k) {
            for (int i = 0; i < 2; ++i)
                sums[i] +=
                    a.codes.at<const T>(token, k) * b.codes.at<const T>(lesser(col + i, n - 1), k);
        }
        store_sums(epilogue, batch, token, col, sums);
    }
};

}  // namespace tilewright::detail
