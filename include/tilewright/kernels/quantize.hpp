// Jobs that make canonical data, from any type and strides.
#pragma once

#include "tilewright/kernels/experts.hpp"
#include "tilewright/kernels/recipes.hpp"

namespace tilewright::detail {

TILEWRIGHT_HOST_DEVICE inline uint32_t largest_magnitude(const ConstMatrixView& w, const Run& run) {
    uint32_t largest = 0;
    TILEWRIGHT_ROLLED
    for (int64_t col = run.first; col < run.end; ++col) {
        largest = greater(largest, magnitude_bits(load_float(w, run.row, col)));
    }
    return largest;
}

/// What a run's largest magnitude means to a scale that all rows share. NVFP4's own block scale
/// carries a NaN or an infinity, so those stay in their row. Rows of no expert may hold anything.
struct SharedScale {
    Format format;
    Experts experts = {};

    TILEWRIGHT_HOST_DEVICE uint32_t counted(uint32_t largest, int64_t row) const {
        const bool is_carried = format == Format::nvfp4 && largest >= f32_infinity;
        return is_carried || !experts.has_expert(int(row)) ? 0 : largest;
    }
};

/// Raises zeroed maxima: one for each fp32 scale of the format, or else one in all. An item is a
/// run.
struct FindLargest {
    ConstMatrixView w;
    Format format;
    MatrixView maxima;
    Experts experts = {};

    int64_t count() const { return Run::count(format, w.rows, w.cols); }
    TILEWRIGHT_HOST_DEVICE void operator()(int64_t item) const {
        const Run run(item, format, w.cols);
        const ScaleIndex at =
            has_float_scales(format) ? scale_index(format, run.row, run.first) : ScaleIndex{};
        raise_to(&maxima.at<uint32_t>(at.row, at.col),
                 SharedScale{format, experts}.counted(largest_magnitude(w, run), run.row));
    }
};

/// Turns those maxima into scales, in place. An item is one of them.
struct ChooseFloatScales {
    Format format;
    MatrixView maxima;

    int64_t count() const { return maxima.rows * maxima.cols; }
    TILEWRIGHT_HOST_DEVICE void operator()(int64_t item) const {
        uint32_t& bits = maxima.at<uint32_t>(item / maxima.cols, item % maxima.cols);
        bits = bit_cast<uint32_t>(choose_float_scale(bits, float_scale_range(format)));
    }
};

/// Writes codes and byte scales; `out` already has its fp32 scales. An item is a run.
struct Quantize {
    ConstMatrixView w;
    QuantizedView out;
    Rounding rounding;
    uint32_t* unfit;  ///< if not null, raised to NaN by a weight that the format cannot hold

    template <DType element>
    TILEWRIGHT_HOST_DEVICE void quantize(const Run& run) const {
        const uint32_t largest = largest_magnitude(w, run);
        const float global_scale = load_global_scale(out, 0);
        if (unfit && !fits<element>(largest)) raise_to(unfit, f32_nan);
        if (has_byte_scales(out.format)) {
            out.scales.at<uint8_t>(run.row, scale_index(out.format, run.row, run.first).col) =
                is_mx(out.format) ? choose_mx_scale<element>(largest, rounding)
                                  : choose_nvfp4_scale(largest, global_scale);
        }
        const float unit = load_scale(out, run.row, run.first) * global_scale;
        store_codes<element>(out.codes, run.row, run.first, run.end, [&](int64_t col) {
            return encode<element>(load_float(w, run.row, col) / unit);
        });
    }

    int64_t count() const { return Run::count(out.format, w.rows, w.cols); }
    TILEWRIGHT_HOST_DEVICE void operator()(int64_t item) const {
        const Run run(item, out.format, w.cols);
        visit_element(out.format, [&]<DType element>() { quantize<element>(run); });
    }
};

/// Runs only to word an error. An item is one element.
struct FindUnfit {
    ConstMatrixView w;
    Format format;
    Maximum* first;

    int64_t count() const { return w.rows * w.cols; }
    TILEWRIGHT_HOST_DEVICE void operator()(int64_t item) const {
        const uint32_t magnitude = magnitude_bits(load_float(w, item / w.cols, item % w.cols));
        if (!visit_element(format, [&]<DType element>() { return fits<element>(magnitude); })) {
            report_first(first, item);
        }
    }
};

}  // namespace tilewright::detail
