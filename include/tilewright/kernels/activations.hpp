// Jobs that bring x into the form that the chosen kernel reads.
#pragma once

#include "tilewright/kernels/elementwise.hpp"
#include "tilewright/kernels/recipes.hpp"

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
    const uint32_t* largest = nullptr;    ///< as FindLargest leaves it
    const float* given_scales = nullptr;  ///< or null
    float* scales = nullptr;

    struct alignas(16) Piece {
        uint32_t pairs[span / 2];
    };

    /// Takes the largest term out of `rest`. Truncating cannot overflow.
    TILEWRIGHT_HOST_DEVICE uint32_t take_term(float& rest) const {
        const float value = rest;
        const uint32_t code = largest            ? encode<DType::f16>(value)
                              : is_finite(value) ? bit_cast<uint32_t>(value) >> 16
                                                 : encode<DType::bf16>(value);
        const float term = largest ? decode<DType::f16>(code) : decode<DType::bf16>(code);
        rest = is_finite(value) ? value - term : 0;
        return code;
    }

    int64_t count() const { return out.rows * (terms.pitch / span); }
    TILEWRIGHT_HOST_DEVICE void operator()(int64_t item) const {
        const int64_t row = item * span / terms.pitch, first = item * span - row * terms.pitch;
        const int exponent = largest ? greater(int(largest[row] >> 23) - 127 - 14, -126) : 0;
        if (largest && first == 0)
            scales[row] = power_of_two(exponent) * (given_scales ? given_scales[row] : 1);
        float rests[span];
        for (int i = 0; i < span; ++i)
            rests[i] =
                first + i < x.cols ? load_float(x, row, first + i) * power_of_two(-exponent) : 0;
        TILEWRIGHT_ROLLED
        for (int term = terms.count - 1; term >= 0; --term) {
            Piece piece = {};
            for (int i = 0; i < span; ++i) piece.pairs[i / 2] |= take_term(rests[i]) << i % 2 * 16;
            *reinterpret_cast<Piece*>(&out.at<uint16_t>(row, term * terms.pitch + first)) = piece;
        }
    }
};

/// Quantized x as bf16, which holds a code times a byte scale, and the fp32 scales of each token or
/// [tile, token]. An item is a run.
struct WidenActivations {
    ConstQuantizedView x;
    MatrixView out;
    float* token_scales;

    int64_t count() const { return Run::count(x.format, out.rows, out.cols); }
    TILEWRIGHT_HOST_DEVICE void operator()(int64_t item) const {
        const Run run(item, x.format, out.cols);
        const float scale = load_scale(x, run.row, run.first);
        const bool is_exact = has_byte_scales(x.format);
        for (int64_t col = run.first; col < run.end; ++col) {
            const float element = decode_element(x.format, load_code(x, run.row, col));
            out.at<uint16_t>(run.row, col) =
                encode<DType::bf16>(is_exact ? element * scale : element);
        }
        const int64_t span =
            info(x.format).scaling == Scaling::tile ? info(x.format).block : out.cols;
        if (run.first % span != 0) return;
        token_scales[run.first / span * out.rows + run.row] =
            (is_exact ? 1 : scale) * load_global_scale(x, run.row);
    }
};

/// x's values after quantizing to FP8 with a scale for every 128 of a token, which is an item.
struct RoundByTile {
    static constexpr int span = info(Format::fp8_block).block;
    ConstMatrixView x;
    MatrixView out;

    int64_t count() const { return x.rows * ceil_div(x.cols, span); }
    TILEWRIGHT_HOST_DEVICE void operator()(int64_t item) const {
        const int64_t row = item / ceil_div(x.cols, span),
                      first = item % ceil_div(x.cols, span) * span;
        const int64_t end = lesser(first + span, x.cols);
        uint32_t largest = 0;
        for (int64_t col = first; col < end; ++col)
            largest = greater(largest, magnitude_bits(load_float(x, row, col)));
        const float scale = choose_float_scale(largest, largest_value<DType::e4m3>());
        for (int64_t col = first; col < end; ++col) {
            out.at<float>(row, col) =
                decode<DType::e4m3>(encode<DType::e4m3>(load_float(x, row, col) / scale)) * scale;
        }
    }
};

}  // namespace tilewright::detail
