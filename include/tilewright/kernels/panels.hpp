// The packed order that holds any weights: panels of 16 rows, interleaved so that a CPU's vector
// lanes, or a GPU's threads, each take one row. Codes and scales keep their canonical bits.
#pragma once

#include "tilewright/kernels/elementwise.hpp"

namespace tilewright::detail {

inline constexpr int panel_rows = 16;
/// K is padded with zeros to a multiple of this.
inline constexpr int panel_depth = 8;

/// Kernels decode this many codes at a time: a whole number of words.
TILEWRIGHT_CONSTEXPR int step_codes(int bits) {
    return panel_depth * bits % 32 == 0 ? panel_depth : 2 * panel_depth;
}

struct Panels {
    Format format;
    int64_t rows, cols;
    float* global_scales;  ///< [padded row]
    uint32_t* words;       ///< [panel][word of the row's bit stream][row in panel], then the scales

    TILEWRIGHT_HOST_DEVICE int64_t padded_rows() const { return round_up(rows, panel_rows); }
    TILEWRIGHT_HOST_DEVICE int64_t padded_cols() const { return round_up(cols, panel_depth); }
    TILEWRIGHT_HOST_DEVICE int64_t row_words() const {
        return padded_cols() * code_bits(format) / 32;
    }
    TILEWRIGHT_HOST_DEVICE int64_t word_count() const { return padded_rows() * row_words(); }
    TILEWRIGHT_HOST_DEVICE ScaleIndex scale_grid() const {
        return scale_shape(format, padded_rows(), cols);
    }
    TILEWRIGHT_HOST_DEVICE int64_t scale_count() const {
        return scale_grid().row * scale_grid().col;
    }
    /// From `words` on.
    int64_t bytes() const {
        return word_count() * 4 + scale_count() * info(info(format).scale).bits / 8;
    }

    TILEWRIGHT_HOST_DEVICE uint32_t& word(int64_t row, int64_t index) const {
        return words[(row / panel_rows * row_words() + index) * panel_rows + row % panel_rows];
    }
    /// They are [panel][block along K][row in panel].
    TILEWRIGHT_HOST_DEVICE uint8_t& byte_scale(ScaleIndex at) const {
        const int64_t line = at.row / panel_rows * scale_grid().col + at.col;
        return reinterpret_cast<uint8_t*>(words +
                                          word_count())[line * panel_rows + at.row % panel_rows];
    }
    /// They are row-major.
    TILEWRIGHT_HOST_DEVICE float& float_scale(ScaleIndex at) const {
        return reinterpret_cast<float*>(words + word_count())[at.row * scale_grid().col + at.col];
    }
    /// Where the scales of that row and those below it start.
    const void* scales_from(int64_t row) const {
        if (has_byte_scales(format)) return &byte_scale({row, 0});
        return &float_scale(scale_index(format, row, 0));
    }
    /// The scale of that element.
    TILEWRIGHT_HOST_DEVICE float scale(int64_t row, int64_t col) const {
        const ScaleIndex at = scale_index(format, row, col);
        if (has_byte_scales(format)) return decode_scale(format, byte_scale(at));
        return has_float_scales(format) ? float_scale(at) : 1.0f;
    }
};

/// The words of a row that an item of the next two jobs moves. While they last, it also moves a
/// scale.
struct WordSpan {
    static constexpr int longest = 8;
    int64_t row, first, end;

    TILEWRIGHT_HOST_DEVICE static int64_t per_row(const Panels& w) {
        return ceil_div(w.row_words(), longest);
    }
    TILEWRIGHT_HOST_DEVICE WordSpan(const Panels& w, int64_t item)
        : row(item / per_row(w)),
          first(item % per_row(w) * longest),
          end(lesser(first + longest, w.row_words())) {}
};

/// Padding becomes zeros.
struct PackPanels {
    ConstQuantizedView q;
    Panels out;

    template <class Unit>
    TILEWRIGHT_HOST_DEVICE uint32_t gather(int64_t row, int64_t index) const {
        constexpr int units = 4 / sizeof(Unit);
        uint32_t word = 0;
        for (int i = 0; row < out.rows && i < units && units * index + i < q.codes.cols; ++i) {
            word |= uint32_t(q.codes.at<const Unit>(row, units * index + i)) << (32 / units * i);
        }
        return word;
    }

    TILEWRIGHT_HOST_DEVICE int64_t spans() const {
        return out.padded_rows() * WordSpan::per_row(out);
    }
    int64_t count() const { return greater(spans(), out.scale_count()); }
    TILEWRIGHT_HOST_DEVICE void operator()(int64_t item) const {
        if (item < spans()) {
            const WordSpan span(out, item);
            const bool is_wide = code_bits(q.format) == 16;
            uint32_t* word = &out.word(span.row, span.first);
            for (int64_t index = span.first; index < span.end; ++index, word += panel_rows) {
                *word =
                    is_wide ? gather<uint16_t>(span.row, index) : gather<uint8_t>(span.row, index);
            }
        }
        if (item >= out.scale_count()) return;
        const ScaleIndex at{item / q.scales.cols, item % q.scales.cols};
        const bool inside = at.row < q.scales.rows;
        if (has_byte_scales(q.format)) {
            out.byte_scale(at) = inside ? q.scales.at<const uint8_t>(at.row, at.col) : 0;
        } else {
            out.float_scale(at) = inside ? load_float(q.scales, at.row, at.col) : 0;
        }
    }
};

struct UnpackPanels {
    Panels w;
    QuantizedView out;

    template <class Unit>
    TILEWRIGHT_HOST_DEVICE void scatter(int64_t row, int64_t index) const {
        constexpr int units = 4 / sizeof(Unit);
        const uint32_t word = w.word(row, index);
        for (int i = 0; i < units && units * index + i < out.codes.cols; ++i) {
            out.codes.at<Unit>(row, units * index + i) = word >> (32 / units * i);
        }
    }

    TILEWRIGHT_HOST_DEVICE int64_t spans() const { return w.rows * WordSpan::per_row(w); }
    int64_t count() const { return greater(spans(), out.scales.rows * out.scales.cols); }
    TILEWRIGHT_HOST_DEVICE void operator()(int64_t item) const {
        if (item < spans()) {
            const WordSpan span(w, item);
            const bool is_wide = code_bits(w.format) == 16;
            for (int64_t index = span.first; index < span.end; ++index) {
                is_wide ? scatter<uint16_t>(span.row, index) : scatter<uint8_t>(span.row, index);
            }
        }
        if (item >= out.scales.rows * out.scales.cols) return;
        const ScaleIndex at{item / out.scales.cols, item % out.scales.cols};
        if (has_byte_scales(w.format)) {
            out.scales.at<uint8_t>(at.row, at.col) = w.byte_scale(at);
        } else {
            out.scales.at<float>(at.row, at.col) = w.float_scale(at);
        }
    }
};

/// Calls use(col, weight) with the exact weights of one row, in order.
template <class Use>
TILEWRIGHT_HOST_DEVICE inline void for_each_weight(const Panels& w, int64_t row, Use use) {
    visit_element(w.format, [&]<DType element>() {
        constexpr int bits = info(element).bits;
        const uint32_t* word = &w.word(row, 0);
        uint64_t stream = 0;
        int stream_bits = 0;
        TILEWRIGHT_ROLLED
        for (int64_t first = 0; first < w.cols; first += Run::longest(w.format)) {
            const Scales scales(w.format, w.scale(row, first), w.global_scales[row]);
            const int64_t end = lesser(first + Run::longest(w.format), w.cols);
            TILEWRIGHT_ROLLED
            for (int64_t col = first; col < end; ++col, stream >>= bits, stream_bits -= bits) {
                if (stream_bits < bits) {
                    stream |= uint64_t(*word) << stream_bits;
                    stream_bits += 32;
                    word += panel_rows;
                }
                use(col, scales.weight(decode<element>(uint32_t(stream))));
            }
        }
    });
}

}  // namespace tilewright::detail
