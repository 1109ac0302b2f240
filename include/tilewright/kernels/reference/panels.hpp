// The packed order that holds any weights: panels of 16 rows, interleaved so that a CPU's vector
// lanes, or a GPU's threads, each take one row. Codes and scales keep their canonical bits.
#pragma once

#include "tilewright/kernels/reference/elementwise.hpp"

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
    /// From `words` on.
    int64_t bytes() const {
        return word_count() * 4 +
               scale_grid().row * scale_grid().col * info(info(format).scale).bits / 8;
    }

    TILEWRIGHT_HOST_DEVICE uint32_t& word(int64_t row, int64_t index) const {
        return words[(row / panel_rows * row_words() + index) * panel_rows + row % panel_rows];
    }
    /// Scales are [panel][block along K][row in panel], but those of tiles are row-major.
    TILEWRIGHT_HOST_DEVICE int64_t scale_place(ScaleIndex at) const {
        const int height = info(format).scaling == Scaling::tile ? 1 : panel_rows;
        return (at.row / height * scale_grid().col + at.col) * height + at.row % height;
    }
    TILEWRIGHT_HOST_DEVICE uint8_t& byte_scale(ScaleIndex at) const {
        return reinterpret_cast<uint8_t*>(words + word_count())[scale_place(at)];
    }
    /// The bits of an fp32, or an `int4_word`.
    TILEWRIGHT_HOST_DEVICE uint32_t& word_scale(ScaleIndex at) const {
        return words[word_count() + scale_place(at)];
    }
    /// Where the scales of that row and those below it start.
    const void* scales_from(int64_t row) const {
        if (has_byte_scales(format)) return &byte_scale({row, 0});
        return &word_scale(scale_index(format, row, 0));
    }
    /// A weight's value in a product.
    TILEWRIGHT_HOST_DEVICE float value(int64_t row, int64_t col) const {
        const ScaleIndex at = scale_index(format, row, col);
        const uint32_t scale = has_byte_scales(format)    ? byte_scale(at)
                               : has_float_scales(format) ? word_scale(at)
                                                          : bit_cast<uint32_t>(1.0f);
        const int64_t first = col * code_bits(format), last = first + code_bits(format) - 1;
        const uint64_t window = uint64_t(word(row, last / 32)) << 32 | word(row, first / 32);
        const uint32_t code = window >> first % 32 & ((1u << code_bits(format)) - 1);
        return Scales::of_bits(format, scale, global_scales[row])
            .weight(decode_element(format, code));
    }
};

/// Copies a run's words and its scale into panels, where padding becomes zeros, or back out.
template <class View>
struct CopyPanels {
    static constexpr bool packs = same_type<View, ConstQuantizedView>;
    View q;
    Panels w;

    template <class Unit>
    TILEWRIGHT_HOST_DEVICE void copy_word(int64_t row, int64_t index) const {
        constexpr int units = 4 / sizeof(Unit), bits = 32 / units;
        uint32_t word = packs ? 0 : w.word(row, index);
        for (int i = 0; row < w.rows && i < units && units * index + i < q.codes.cols; ++i) {
            Unit& code = *(Unit*)address_of(q.codes, row, units * index + i, sizeof(Unit));
            packs ? word |= uint32_t(code) << bits* i : code = word >> bits * i;
        }
        // In INT4, the code of 0 is the zero point.
        if (const int used = int(w.cols - 8 * index);
            packs && is_int4(w.format) && row < w.rows && used < 8)
            word |= (load_zero_point(q, row, 8 * index) & zero_point_bits) * 0x11111111 << 4 * used;
        if (packs) w.word(row, index) = word;
    }

    /// Even empty weights may have scales.
    Items items() const {
        return Run::items(w.format, greater<int64_t>(w.padded_rows(), 1),
                          greater<int64_t>(w.cols, 1));
    }
    TILEWRIGHT_HOST_DEVICE void operator()(int64_t row, int64_t index) const {
        const Run run(row, index, w.format, w.rows > 0 ? w.padded_cols() : 0);
        const int bits = code_bits(w.format);
        for (int64_t word = run.first * bits / 32; word < run.end * bits / 32; ++word)
            bits == 16 ? copy_word<uint16_t>(row, word) : copy_word<uint8_t>(row, word);
        const ScaleIndex at = scale_index(w.format, row, run.first);
        if (at.row >= w.scale_grid().row || at.col >= w.scale_grid().col) return;
        const bool inside = at.row < q.scales.rows, is_byte = has_byte_scales(w.format);
        if constexpr (!packs) {
            if (inside && is_byte) q.scales.template at<uint8_t>(at.row, at.col) = w.byte_scale(at);
            if (inside && !is_byte) store_word_scale(q, at, w.word_scale(at));
        } else if (is_byte) {
            w.byte_scale(at) = inside ? q.scales.template at<const uint8_t>(at.row, at.col) : 0;
        } else if (is_int4(w.format)) {
            w.word_scale(at) = inside ? int4_word(q, row, run.first) : 0;
        } else {
            w.word_scale(at) =
                inside ? bit_cast<uint32_t>(load_float(q.scales, at.row, at.col)) : 0;
        }
    }
};
using PackPanels = CopyPanels<ConstQuantizedView>;
using UnpackPanels = CopyPanels<QuantizedView>;

}  // namespace tilewright::detail
