// Shortcuts for the jobs that loading a model runs, where rows are contiguous.
#include <algorithm>
#include <cmath>
#include <cstring>

#include "cpu/cpu.hpp"
#include "cpu/jobs.hpp"

namespace tilewright::detail::cpu {
namespace {

/// The largest of `measure` over a matrix of that type.
template <class T, class Measure>
T largest(const ConstMatrixView& matrix, Measure measure) {
    T most = 0;
    for (int64_t row = 0; row < matrix.rows && matrix.cols > 0; ++row) {
        const T* values = &matrix.at<const T>(row, 0);
        for (int64_t col = 0; col < matrix.cols; ++col)
            most = std::max(most, T(measure(values[col])));
    }
    return most;
}

/// Without its sign. NaN is above every number.
template <class T>
T largest_magnitude(const ConstMatrixView& matrix) {
    return largest<T>(matrix, [](T bits) { return bits & T(~T()) >> 1; });
}

uint8_t largest_byte(const ConstMatrixView& matrix) {
    return largest<uint8_t>(matrix, std::identity());
}

bool is_dense(const ConstMatrixView& matrix) { return matrix.cols <= 1 || matrix.col_stride == 1; }

float element_bound(const ConstQuantizedView& q) {
    if (q.format == Format::int8_row) return 128;
    if (code_bits(q.format) == 16)
        return decode_element(q.format, largest_magnitude<uint16_t>(q.codes));
    if (code_bits(q.format) == 8)
        return decode_element(q.format, largest_magnitude<uint8_t>(q.codes));
    return 32;  // every narrower code is a number below this
}

/// NaN unless every scale is one that the format allows.
float scale_bound(const ConstQuantizedView& q) {
    if (has_byte_scales(q.format)) {
        const uint8_t byte = largest_byte(q.scales);
        return byte <= largest_code(info(q.format).scale) ? decode_scale(q.format, byte) : NAN;
    }
    if (!has_float_scales(q.format)) return 1;
    if (q.scales.type != DType::f32) return NAN;
    const auto is_unfit = [](uint32_t bits) {
        return (bits & zero_point_bits) != 0 || (bits << 1 != 0 && (bits >> 23 & 255) == 0);
    };
    if (is_int4(q.format) && largest<uint32_t>(q.scales, is_unfit)) return NAN;
    return bit_cast<float>(largest_magnitude<uint32_t>(q.scales));
}

/// [line][row in panel] from [row][line].
template <class T>
void interleave(const ConstMatrixView& from, int64_t first_row, int64_t lines, T* to) {
    const int64_t size = info(from.type).bits / 8, pitch = from.row_stride * size;
    const char* start = address_of(from, first_row, 0, int(size));
    for (int64_t line = 0; line < lines; ++line) {
        for (int row = 0; row < panel_rows; ++row)
            std::memcpy(to++, start + row * pitch + line * sizeof(T), sizeof(T));
    }
}

void pack_whole_panel(const ConstQuantizedView& q, const Panels& w, int64_t first_row) {
    interleave(q.codes, first_row, w.row_words(), &w.word(first_row, 0));
    const int64_t scales = w.scale_grid().col;
    if (has_byte_scales(w.format))
        return interleave(q.scales, first_row, scales, &w.byte_scale({first_row, 0}));
    for (int64_t index = 0; index < scales; ++index) {
        const int64_t col = index * info(w.format).block;
        for (int64_t row = first_row; row < first_row + panel_rows; ++row) {
            const ScaleIndex at = scale_index(w.format, row, col);
            w.word_scale(at) = is_int4(w.format)
                                   ? int4_word(q, row, col)
                                   : bit_cast<uint32_t>(load_float(q.scales, at.row, at.col));
        }
    }
}

}  // namespace

bool is_surely_good(const ConstQuantizedView& q) {
    if (!is_dense(q.codes) || !is_dense(q.scales) || !is_dense(q.global_scale)) return false;
    if (q.zero_points.data &&
        (!is_dense(q.zero_points) || largest_byte(q.zero_points) > zero_point_bits)) {
        return false;
    }
    const float global =
        q.global_scale.data ? bit_cast<float>(largest_magnitude<uint32_t>(q.global_scale)) : 1;
    // Adding 1 also bounds the product of any two.
    return (element_bound(q) + 1.0) * (scale_bound(q) + 1.0) * (global + 1.0) < 0x1p127;
}

void run(const PackPanels& job, int threads) {
    const auto& [q, w] = job;
    const bool has_whole_words = w.cols > 0 && w.cols == w.padded_cols();
    if (!has_whole_words || !is_dense(q.codes) || !is_dense(q.scales) || w.rows < panel_rows)
        return run<PackPanels>(job, threads);
    const int64_t whole = w.rows / panel_rows, panels = w.padded_rows() / panel_rows;
    const int64_t step = ceil_div(int64_t(1) << 14, w.cols), runs = job.items().per_row;
    parallel_for(ceil_div(whole, step), threads, [&](int64_t task) {
        for (int64_t panel = task * step; panel < std::min(whole, (task + 1) * step); ++panel)
            pack_whole_panel(job.q, job.w, panel * panel_rows);
    });
    for (int64_t row = whole * panel_rows; row < panels * panel_rows; ++row) {
        for (int64_t index = 0; index < runs; ++index) job(row, index);
    }
}

void run(const CopyCodes& job, int threads) {
    const auto& from = job.from;
    if (from.cols != job.to.cols || from.cols == 0 || !is_dense(from) || !is_dense(job.to))
        return run<CopyCodes>(job, threads);
    const int size = info(from.type).bits / 8;
    for (int64_t row = 0; row < job.to.rows; ++row) {
        std::memmove(address_of(job.to, row, 0, size), address_of(from, row, 0, size),
                     from.cols * size);
    }
}

}  // namespace tilewright::detail::cpu
