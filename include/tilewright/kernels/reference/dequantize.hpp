// Jobs that check and read canonical data.
#pragma once

#include <cmath>

#include "tilewright/kernels/reference/elementwise.hpp"

namespace tilewright::detail {

/// What packing needs to know of a row.
struct RowFacts {
    /// The lowest and highest byte scale of the blocks that are not all zeros, or -1 if there are
    /// none. INT4's scales count as their exponent fields, and other fp32 scales as 0.
    int lowest, highest;
    float global_scale;
    float scale = 1;  ///< the format's fp32 scale, if it has one for the tensor or the row
};

/// A bit for each of the four weights from `col` on whose code is not a zero of either sign.
TILEWRIGHT_HOST_DEVICE inline uint32_t nonzeros(const ConstQuantizedView& q, int64_t row,
                                                int64_t col) {
    uint32_t found = 0;
    TILEWRIGHT_ROLLED
    for (int i = 0; i < 4 && col + i < q.cols(); ++i)
        found |= uint32_t(load_code(q, row, col + i) << (33 - code_bits(q.format)) != 0) << i;
    return found;
}

/// Finds the first four weights that are not 2:4. An item is four weights.
struct FindDense {
    ConstQuantizedView q;
    Maximum* first;  ///< zeroed, and raised to the complement of their index

    Items items() const { return {q.rows(), ceil_div(q.cols(), 4)}; }
    TILEWRIGHT_HOST_DEVICE void operator()(int64_t row, int64_t four) const {
        uint32_t rest = nonzeros(q, row, 4 * four);
        for (int kept = 0; kept < 2; ++kept) rest &= rest - 1;
        if (rest != 0) raise_to(first, ~Maximum(row * q.cols() + 4 * four));
    }
};

/// Finds the first weight with a bad code, scale or value, and the range of each row's scales. An
/// item is a run.
struct Survey {
    ConstQuantizedView q;
    Maximum* first_bad;     ///< zeroed, and raised to the complement of its index
    uint32_t (*ranges)[2];  ///< zeroed maxima for each row, of 256 - byte and of byte + 1

    TILEWRIGHT_HOST_DEVICE void survey(const Run& run) const {
        const uint32_t amax = visit_element(q.format, [&]<DType element>() {
            constexpr uint32_t all_but_sign = (1u << (info(element).bits - 1)) - 1;
            uint32_t most = 0;
            for (int64_t col = run.first; col < run.end; ++col) {
                const uint32_t code = load_code<element>(q.codes, run.row, col);
                most = greater(
                    most, element == DType::s8 ? lesser(code, 256 - code) : code & all_but_sign);
            }
            return most;
        });
        uint32_t byte = 0;
        bool is_scale = true;
        if (has_byte_scales(q.format)) {
            byte = q.scales.at<const uint8_t>(run.row, scale_index(q.format, 0, run.first).col);
            is_scale = byte <= largest_code(info(q.format).scale);
        }
        const Scales scales(q, run.row, run.first);
        const auto is_good = [&](uint32_t code) {
            return is_scale && is_finite(scales.weight(decode_element(q.format, code)));
        };
        if (!is_good(amax)) {
            int64_t col = run.first;
            while (is_good(load_code(q, run.row, col))) ++col;
            raise_to(first_bad, ~Maximum(run.row * q.cols() + col));
        }
        if (amax == 0 || (has_byte_scales(q.format) && decode_scale(q.format, byte) == 0)) return;
        include(run.row, byte);
    }

    TILEWRIGHT_HOST_DEVICE void survey_int4(const Run& run) const {
        const float scale = load_scale(q, run.row, run.first);
        const uint32_t bits = bit_cast<uint32_t>(scale), exponent = bits >> 23 & 255;
        const uint32_t zero_point = load_zero_point(q, run.row, run.first);
        // In floats, as ptxas 13.0 drops the minus sign from an integer max(a, max(b, -b)).
        float steps = 0;
        for (int64_t col = run.first; col < run.end; ++col) {
            const float code = float(load_code<DType::u4>(q.codes, run.row, col));
            steps = fmaxf(steps, fabsf(code - float(zero_point)));
        }
        const bool has_weights = steps != 0 && scale != 0;
        if (zero_point > zero_point_bits || (bits & zero_point_bits) != 0 ||
            (has_weights && exponent == 0) ||
            !is_finite(steps * scale * load_global_scale(q, run.row))) {
            raise_to(first_bad, ~Maximum(run.row * q.cols() + run.first));
        }
        if (has_weights) include(run.row, exponent);
    }

    TILEWRIGHT_HOST_DEVICE void include(int64_t row, uint32_t byte) const {
        raise_to(&ranges[row][0], 256 - byte);
        raise_to(&ranges[row][1], byte + 1);
    }

    Items items() const { return Run::items(q.format, q.rows(), q.cols()); }
    TILEWRIGHT_HOST_DEVICE void operator()(int64_t row, int64_t index) const {
        const Run run(row, index, q.format, q.cols());
        is_int4(q.format) ? survey_int4(run) : survey(run);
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

    Items items() const { return Run::items(q.format, out.rows, out.cols); }
    TILEWRIGHT_HOST_DEVICE void operator()(int64_t row, int64_t index) const {
        const Run run(row, index, q.format, out.cols);
        const Scales scales(q, run.row, run.first);
        const float joint = q.format == Format::nvfp4 ? joint_scale(run) : 0;
        // The joint scale may overflow where no weight does.
        const bool joins = q.format == Format::nvfp4 && is_finite(joint * 6);
        visit_element(q.format, [&]<DType element>() {
            for (int64_t col = run.first; col < run.end; ++col) {
                const float code = decode<element>(load_code<element>(q.codes, run.row, col));
                out.at<float>(row, col) = joins ? code * joint : scales.weight(code);
            }
        });
    }
};

/// Writes each row's global scale, times the tensor's scale in a format that has only one. An item
/// is a row.
struct SpreadGlobalScale {
    ConstQuantizedView q;
    MatrixView out;

    Items items() const { return {q.rows(), 1}; }
    TILEWRIGHT_HOST_DEVICE void operator()(int64_t row, int64_t) const {
        const bool absorbs = info(q.format).scaling == Scaling::tensor;
        out.at<float>(0, row) = (absorbs ? load_scale(q, 0, 0) : 1.0f) * load_global_scale(q, row);
    }
};

}  // namespace tilewright::detail
