// Jobs for what has no tuned kernel: the exact product in plain fp32, and x in the form that the
// chosen kernel reads.
#pragma once

#include "tilewright/kernels/epilogue.hpp"
#include "tilewright/kernels/experts.hpp"
#include "tilewright/kernels/panels.hpp"
#include "tilewright/kernels/recipes.hpp"
#include "tilewright/kernels/slab/pack.hpp"

namespace tilewright::detail {

/// Any GPU and any weights. An item is one token against two weight rows.
struct PlainLinear {
    ConstMatrixView x;
    Panels panels;
    /// If it has chunks, the weights are here instead: 16-bit ones, of another type than x.
    slab::Weights verbatim;
    Experts experts;
    ConstMatrixView bias;
    Epilogue epilogue;

    TILEWRIGHT_HOST_DEVICE float product(int expert, int64_t token, int64_t row) const {
        const Panels own = experts.of(expert, panels);
        float sum = 0;
        const auto add = [&](int64_t col, float weight) {
            sum += weight * load_float(x, token, col);
        };
        if (verbatim.chunks) {
            slab::Weights w = verbatim;
            w.chunks = experts.of(expert, w.chunks);
            for (int64_t col = 0; col < w.cols; ++col) {
                add(col, decode_element(own.format, slab::load_code(w, row, col)) *
                             own.global_scales[row]);
            }
        } else {
            for_each_weight(own, row, add);
        }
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
