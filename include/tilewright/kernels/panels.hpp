// The packed order that holds any weights: panels of 16 rows, interleaved so that a CPU's vector
// lanes, or a GPU's threads, each take one row. Codes and scales keep their canonical bits.
#pragma once

#include "tilewright/kernels/elementwise.hpp"

namespace tilewright::detail {

inline constexpr int panel_rows = 16;
inline constexpr int codes_per_word = 8;

struct Panels {
    Format format;
    int64_t rows, cols;
    float* global_scales;  ///< [padded row]
    uint32_t* words;       ///< [panel][word along K][row in panel]
    uint8_t* scales;       ///< [panel][block along K][row in panel]

    TILEWRIGHT_HOST_DEVICE int64_t padded_rows() const { return round_up(rows, panel_rows); }
    TILEWRIGHT_HOST_DEVICE int64_t row_words() const { return cols / codes_per_word; }
    TILEWRIGHT_HOST_DEVICE int64_t row_blocks() const { return cols / info(format).block; }
    TILEWRIGHT_HOST_DEVICE int block_words() const { return info(format).block / codes_per_word; }

    TILEWRIGHT_HOST_DEVICE uint32_t& word(int64_t row, int64_t index) const {
        return words[(row / panel_rows * row_words() + index) * panel_rows + row % panel_rows];
    }
    TILEWRIGHT_HOST_DEVICE uint8_t& scale(int64_t row, int64_t index) const {
        return scales[(row / panel_rows * row_blocks() + index) * panel_rows + row % panel_rows];
    }
};

/// An item is one word. Rows past N become zeros.
struct PackPanels {
    ConstQuantizedView q;
    Panels out;

    int64_t count() const { return out.padded_rows() * out.row_words(); }
    TILEWRIGHT_HOST_DEVICE void operator()(int64_t item) const {
        const int64_t row = item / out.row_words(), index = item % out.row_words();
        const bool inside = row < out.rows;
        uint32_t word = 0;
        for (int i = 0; inside && i < 4; ++i) {
            word |= uint32_t(q.codes.at<const uint8_t>(row, 4 * index + i)) << (8 * i);
        }
        out.word(row, index) = word;
        if (index % out.block_words() == 0) {
            const int64_t block = index / out.block_words();
            out.scale(row, block) = inside ? q.scales.at<const uint8_t>(row, block) : 0;
        }
    }
};

/// An item is one word.
struct UnpackPanels {
    Panels w;
    QuantizedView out;

    int64_t count() const { return w.rows * w.row_words(); }
    TILEWRIGHT_HOST_DEVICE void operator()(int64_t item) const {
        const int64_t row = item / w.row_words(), index = item % w.row_words();
        for (int i = 0; i < 4; ++i) {
            out.codes.at<uint8_t>(row, 4 * index + i) = w.word(row, index) >> (8 * i);
        }
        if (index % w.block_words() == 0) {
            const int64_t block = index / w.block_words();
            out.scales.at<uint8_t>(row, block) = w.scale(row, block);
        }
    }
};

/// The GPU's slow exact path, in plain fp32. An item is one weight row against a few tokens.
struct PanelLinear {
    static constexpr int tokens = 4;
    ConstMatrixView x;
    Panels w;
    ConstMatrixView bias;
    MatrixView y;

    int64_t count() const { return w.rows * ceil_div(x.rows, tokens); }
    TILEWRIGHT_HOST_DEVICE void operator()(int64_t item) const {
        const int64_t row = item % w.rows, first = item / w.rows * tokens;
        const float global_scale = w.global_scales[row];
        float sums[tokens] = {};
        for (int64_t index = 0; index < w.row_words(); ++index) {
            const uint32_t word = w.word(row, index);
            const float scale = decode_scale(w.format, w.scale(row, index / w.block_words()));
            for (int i = 0; i < codes_per_word; ++i) {
                const float weight = weight_value(word >> (4 * i), scale, global_scale);
                for (int t = 0; t < tokens; ++t) {
                    if (first + t < x.rows) {
                        sums[t] += weight * load_float(x, first + t, index * codes_per_word + i);
                    }
                }
            }
        }
        const float offset = bias.data ? load_float(bias, 0, row) : 0.0f;
        for (int t = 0; t < tokens; ++t) {
            if (first + t < x.rows) store_float(y, first + t, row, sums[t] + offset);
        }
    }
};

}  // namespace tilewright::detail
