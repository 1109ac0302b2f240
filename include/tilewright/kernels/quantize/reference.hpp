// Jobs that make canonical data, from any type and strides.
#pragma once

#include "tilewright/kernels/quantize/recipes.hpp"
#include "tilewright/kernels/scheduler/experts.hpp"

namespace tilewright::detail {

TILEWRIGHT_HOST_DEVICE inline uint32_t amax_of(const ConstMatrixView& w, const Run& run) {
    uint32_t amax = 0;
    TILEWRIGHT_ROLLED
    for (int64_t col = run.first; col < run.end; ++col) {
        amax = greater(amax, magnitude_bits(load_float(w, run.row, col)));
    }
    return amax;
}

/// Raises zeroed maxima: one for each fp32 scale of the format, or else one in all. An item is a
/// run.
struct FindAmax {
    ConstMatrixView w;
    Format format;
    MatrixView maxima;
    Experts experts = {};

    /// What an amax means to a scale that all rows share. NVFP4's own block scale carries a NaN or
    /// an infinity, so those stay in their row. Rows of no expert may hold anything.
    TILEWRIGHT_HOST_DEVICE uint32_t counted(uint32_t amax, int64_t row) const {
        const bool is_carried = format == Format::nvfp4 && amax >= f32_infinity;
        return is_carried || !experts.has_expert(int(row)) ? 0 : amax;
    }

    Items items() const { return Run::items(format, w.rows, w.cols); }
    TILEWRIGHT_HOST_DEVICE void operator()(int64_t row, int64_t index) const {
        const Run run(row, index, format, w.cols);
        const ScaleIndex at =
            has_float_scales(format) ? scale_index(format, run.row, run.first) : ScaleIndex{};
        raise_to(&maxima.at<uint32_t>(at.row, at.col), counted(amax_of(w, run), run.row));
    }
};

/// Turns those maxima into scales, in place. An item is one of them.
struct ChooseFloatScales {
    float range;
    MatrixView maxima;

    Items items() const { return {maxima.rows, maxima.cols}; }
    TILEWRIGHT_HOST_DEVICE void operator()(int64_t row, int64_t col) const {
        uint32_t& bits = maxima.at<uint32_t>(row, col);
        bits = bit_cast<uint32_t>(choose_float_scale(bits, range));
    }
};

/// Writes codes and byte scales; `out` already has its fp32 scales. An item is a run.
struct Quantize {
    ConstMatrixView w;
    QuantizedView out;
    /// The default is what activations get, and means `nearest` outside MX.
    Rounding rounding = Rounding::floor;
    uint32_t* unfit =
        nullptr;  ///< if not null, raised to NaN by a weight that the format cannot hold

    /// Whether ChooseScales runs first, and writes all the scales.
    TILEWRIGHT_HOST_DEVICE bool has_chosen_scales() const {
        return rounding == Rounding::search || is_int4(out.format);
    }

    template <DType element>
    TILEWRIGHT_HOST_DEVICE void quantize(const Run& run) const {
        const uint32_t amax = amax_of(w, run);
        const float global_scale = load_global_scale(out, 0);
        if (unfit && !fits<element>(amax)) raise_to(unfit, f32_nan);
        if (has_byte_scales(out.format) && !has_chosen_scales()) {
            out.scales.at<uint8_t>(run.row, scale_index(out.format, run.row, run.first).col) =
                is_mx(out.format) ? choose_mx_scale<element>(amax, rounding)
                                  : choose_nvfp4_scale(amax, global_scale);
        }
        const float unit = load_scale(out, run.row, run.first) * global_scale;
        store_codes(out, run, [&](int64_t col) {
            return nearest_code<element>(load_float(w, run.row, col) / unit);
        });
    }

    Items items() const { return Run::items(out.format, w.rows, w.cols); }
    TILEWRIGHT_HOST_DEVICE void operator()(int64_t row, int64_t index) const {
        const Run run(row, index, out.format, w.cols);
        visit_element(out.format, [&]<DType element>() { quantize<element>(run); });
    }
};

/// Quantizes x to FP8 with a scale for every 128 of a token, which is an item, for kernels that
/// cannot multiply FP8. `out` gets the codes' values, or the values of x if there are no `scales`.
struct RoundByTile {
    static constexpr int span = info(Format::fp8_block).block;
    ConstMatrixView x;
    MatrixView out;
    float* scales = nullptr;  ///< [tile, token]

    Items items() const { return {x.rows, ceil_div(x.cols, span)}; }
    TILEWRIGHT_HOST_DEVICE void operator()(int64_t row, int64_t index) const {
        Run run(row, 0, Format::fp8_block, x.cols);
        run.first = index * span, run.end = lesser(run.first + span, x.cols);
        const float scale = choose_float_scale(amax_of(x, run), largest_value<DType::e4m3>());
        if (scales) scales[index * x.rows + row] = scale;
        for (int64_t col = run.first; col < run.end; ++col) {
            const uint32_t code = encode<DType::e4m3>(load_float(x, run.row, col) / scale);
            store_float(out, run.row, col, decode<DType::e4m3>(code) * (scales ? 1 : scale));
        }
    }
};

}  // namespace tilewright::detail
