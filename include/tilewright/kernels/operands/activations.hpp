// x as several terms, where the operand type does not hold it.
#pragma once

#include "tilewright/kernels/reference/elementwise.hpp"

namespace tilewright::detail {

/// How x is split if the operand type does not hold it. The same weights meet each term in turn.
struct XTerms {
    /// Of the pitch, so that no kernel's step along K straddles two terms.
    static constexpr int alignment = 512;
    int count = 1;
    int pitch = 0;  ///< the columns from one term to the next; 0 if x is not split
};

/// x as the sum of 16-bit terms, which lie side by side from the smallest on, padded with zeros.
/// bf16 terms are exact. For fp16 ones, a power of two brings each token's largest value near the
/// top, and values are kept to 2^-39 of that one. An item is a few neighbours of a token.
struct SplitActivations {
    static constexpr int span = 8;
    ConstMatrixView x;
    XTerms terms;
    MatrixView out;
    // For fp16 terms, of each token:
    const uint32_t* amax = nullptr;       ///< as FindAmax leaves it
    const float* given_scales = nullptr;  ///< or null
    float* scales = nullptr;

    /// Takes the largest term out of `rest`. Truncating cannot overflow.
    TILEWRIGHT_HOST_DEVICE uint32_t take_term(float& rest) const {
        const float value = rest;
        const uint32_t code = amax               ? encode<DType::f16>(value)
                              : is_finite(value) ? bit_cast<uint32_t>(value) >> 16
                                                 : encode<DType::bf16>(value);
        const float term = amax ? decode<DType::f16>(code) : decode<DType::bf16>(code);
        rest = is_finite(value) ? value - term : 0;
        return code;
    }

    Items items() const { return {out.rows, terms.pitch / span}; }
    TILEWRIGHT_HOST_DEVICE void operator()(int64_t row, int64_t index) const {
        const int64_t first = index * span;
        const int exponent = amax ? greater(int(amax[row] >> 23) - 127 - 14, -126) : 0;
        if (amax && first == 0)
            scales[row] = power_of_two(exponent) * (given_scales ? given_scales[row] : 1);
        float rests[span];
        for (int i = 0; i < span; ++i)
            rests[i] =
                first + i < x.cols ? load_float(x, row, first + i) * power_of_two(-exponent) : 0;
        TILEWRIGHT_ROLLED
        for (int term = terms.count - 1; term >= 0; --term) {
            Vector<DType::f16, span> codes;
            for (int i = 0; i < span; ++i) codes.put(i, take_term(rests[i]));
            codes.store(&out.at<uint16_t>(row, term * terms.pitch + first));
        }
    }
};

}  // namespace tilewright::detail
