// Chooses scales for which an amax is not enough: those of least squared error, and INT4's.
#pragma once

#include "tilewright/kernels/quantize/reference.hpp"

// A GPU keeps an array in registers only if its loop is unrolled, and GCC makes vectors of the loop
// only if it is not.
#if defined(__CUDA_ARCH__)
#define TILEWRIGHT_LANES _Pragma("unroll")
#elif defined(__CUDACC__) || defined(__clang__)
#define TILEWRIGHT_LANES
#else
#define TILEWRIGHT_LANES _Pragma("GCC unroll 1")
#endif

namespace tilewright::detail {

/// Writes the scales of a job whose `out` has its global scale. An item is one of them.
struct ChooseScales {
    Quantize job;

    /// Which of scale_at(0) ... scale_at(count - 1) errs least. Ties go to `usual`, and then to the
    /// first. Every product that feeds a sum is exact, so fusing the two changes no bit.
    template <DType element, int count, class ScaleAt>
    TILEWRIGHT_HOST_DEVICE int least_error(const Run& run, uint32_t amax, int usual,
                                           ScaleAt scale_at) const {
        // Under another scale, a weight of the top binade might round to infinity.
        if (job.rounding != Rounding::search || amax >= magnitude_bits(0x1p127f)) return usual;
        const float global_scale = load_global_scale(job.out, 0);
        const bool is_negated = scale_at(usual) < 0;
        float scales[count], reciprocals[count];
        double errors[count] = {};
        for (int i = 0; i < count; ++i)
            scales[i] = magnitude_of(scale_at(i)), reciprocals[i] = 1 / scales[i];
        TILEWRIGHT_ROLLED
        for (int64_t col = run.first; col < run.end; ++col) {
            const float value = load_float(job.w, run.row, col) / global_scale,
                        size = magnitude_of(value);
            const float top = largest_magnitude<element>((value < 0) != is_negated);
            TILEWRIGHT_LANES
            for (int i = 0; i < count; ++i) {
                const double error =
                    size - nearest_magnitude<element>(size * reciprocals[i], top) * scales[i];
                errors[i] += error * error;
            }
        }
        int best = usual;
        double least = errors[usual];
        for (int i = 0; i < count; ++i) {
            if (errors[i] < least) best = i, least = errors[i];
        }
        return best;
    }

    /// Tries the codes from `below` under the usual one to `above` over it.
    template <DType element, int below, int above>
    TILEWRIGHT_HOST_DEVICE uint32_t best_byte(const Run& run, uint32_t amax, int usual) const {
        const Format format = job.out.format;
        const int lowest = is_mx(format) ? 0 : 1, highest = largest_code(info(format).scale);
        if (usual > highest) return usual;  // NaN
        const auto byte_at = [&](int i) {
            return greater(lesser(usual - below + i, highest), lowest);
        };
        return byte_at(least_error<element, below + 1 + above>(
            run, amax, below, [&](int i) { return decode_scale(format, byte_at(i)); }));
    }

    template <DType element>
    TILEWRIGHT_HOST_DEVICE uint32_t byte_scale(const Run& run) const {
        const uint32_t amax = amax_of(job.w, run);
        // A larger power of two than the least that does not clip has no value nearer to a weight.
        if (is_mx(job.out.format)) {
            const uint32_t unclipped = choose_mx_scale<element>(amax, Rounding::rceil);
            return best_byte<element, 1, 0>(run, amax, unclipped);
        }
        const uint32_t usual = choose_nvfp4_scale(amax, load_global_scale(job.out, 0));
        return best_byte<DType::e2m1, 2, 6>(run, amax, usual);
    }

    /// The extreme is clipped by half a step at most. Clipping more lowers the squared error, but
    /// moves a model's outputs further.
    TILEWRIGHT_HOST_DEVICE float int4_scale(const Run& run) const {
        uint32_t top = 0;  // a magnitude, and under it the sign
        TILEWRIGHT_ROLLED
        for (int64_t col = run.first; col < run.end; ++col) {
            const auto bits = bit_cast<uint32_t>(load_float(job.w, run.row, col));
            top = greater(top, bits << 1 | bits >> 31);
        }
        const auto scale_at = [&](int i) {
            return choose_int4_scale(top >> 1, top & 1, float(60 + i) / 8);
        };
        return scale_at(least_error<DType::u4, 9>(run, top >> 1, 4, scale_at));
    }

    Items items() const { return {job.out.scales.rows, job.out.scales.cols}; }
    TILEWRIGHT_HOST_DEVICE void operator()(int64_t row, int64_t index) const {
        const QuantizedView& out = job.out;
        const int64_t span = info(out.format).block ? info(out.format).block : job.w.cols;
        Run run(row, 0, out.format, job.w.cols);
        run.first = index * span, run.end = lesser(run.first + span, job.w.cols);
        visit_element(out.format, [&]<DType element>() {
            if constexpr (element == DType::u4) {
                out.scales.at<float>(row, index) = int4_scale(run);
                if (out.zero_points.data)
                    out.zero_points.at<uint8_t>(row, index) = symmetric_zero_point;
            } else if constexpr (info(element).bits < 16 && element != DType::s8) {
                out.scales.at<uint8_t>(row, index) = byte_scale<element>(run);
            }
        });
    }
};

}  // namespace tilewright::detail
