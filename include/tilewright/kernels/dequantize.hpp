// Jobs that check and read canonical data.
#pragma once

#include "tilewright/kernels/elementwise.hpp"

namespace tilewright::detail {

/// Finds the first weight with a bad code, scale or value, and the byte scales that each row uses.
/// An item is a run.
struct Survey {
    /// A bit for each scale byte of a run with a code that is not zero. fp32 scales count as 0.
    struct UsedScales {
        Maximum words[4];
    };
    ConstQuantizedView q;
    Maximum* first_bad;
    UsedScales* used;

    template <DType element>
    TILEWRIGHT_HOST_DEVICE void survey(const Run& run) const {
        constexpr uint32_t all_but_sign = (1u << (info(element).bits - 1)) - 1;
        const auto magnitude = [&](int64_t col) {
            return load_code<element>(q.codes, run.row, col) & all_but_sign;
        };
        uint32_t largest = 0;
        for (int64_t col = run.first; col < run.end; ++col) {
            largest = greater(largest, magnitude(col));
        }
        uint32_t byte = 0;
        bool is_scale = true;
        if (has_byte_scales(q.format)) {
            byte = q.scales.at<const uint8_t>(run.row, scale_index(q.format, 0, run.first).col);
            is_scale = byte <= largest_code(info(q.format).scale);
        }
        const Scales scales(q, run.row, run.first);
        if (!is_scale || !is_finite(scales.weight(decode<element>(largest)))) {
            int64_t col = run.first;
            while (is_scale && is_finite(scales.weight(decode<element>(magnitude(col))))) ++col;
            report_first(first_bad, run.row * q.cols() + col);
        }
        if (largest != 0) set_bit(&used[run.row].words[byte / 64], byte % 64);
    }

    int64_t count() const { return Run::count(q.format, q.rows(), q.cols()); }
    TILEWRIGHT_HOST_DEVICE void operator()(int64_t item) const {
        const Run run(item, q.format, q.cols());
        visit_element(q.format, [&]<DType element>() { survey<element>(run); });
    }
};

/// An item is a run.
struct Dequantize {
    ConstQuantizedView q;
    MatrixView out;
    ConstMatrixView divisors = {};  ///< shaped as q.global_scale; used where it is their reciprocal

    /// NVFP4's producers first round its two scales to one, and some of them divide to do so.
    TILEWRIGHT_HOST_DEVICE float joint_scale(const Run& run) const {
        const float scale = load_scale(q, run.row, run.first);
        const float global = load_global_scale(q, run.row);
        if (!divisors.data) return scale * global;
        const float divisor = divisors.at<const float>(0, divisors.cols == 1 ? 0 : run.row);
        return 1 / divisor == global ? scale / divisor : scale * global;
    }

    int64_t count() const { return Run::count(q.format, out.rows, out.cols); }
    TILEWRIGHT_HOST_DEVICE void operator()(int64_t item) const {
        const Run run(item, q.format, out.cols);
        const Scales scales(q, run.row, run.first);
        const float joint = q.format == Format::nvfp4 ? joint_scale(run) : 0;
        // The joint scale may overflow where no weight does.
        const bool joins = q.format == Format::nvfp4 && is_finite(joint * 6);
        visit_element(q.format, [&]<DType element>() {
            for (int64_t col = run.first; col < run.end; ++col) {
                const float code = decode<element>(load_code<element>(q.codes, run.row, col));
                out.at<float>(run.row, col) = joins ? code * joint : scales.weight(code);
            }
        });
    }
};

/// Writes each row's global scale, times the tensor's scale in a format that has only one. An item
/// is a row.
struct SpreadGlobalScale {
    ConstQuantizedView q;
    MatrixView out;

    int64_t count() const { return q.rows(); }
    TILEWRIGHT_HOST_DEVICE void operator()(int64_t row) const {
        const bool absorbs = info(q.format).scaling == Scaling::tensor;
        out.at<float>(0, row) = (absorbs ? load_scale(q, 0, 0) : 1.0f) * load_global_scale(q, row);
    }
};

}  // namespace tilewright::detail
