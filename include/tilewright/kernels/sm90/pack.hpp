// Jobs that move canonical data into Hopper's order and back. An item is one word of codes; the
// one that starts an even block also moves a word of scales. Padding becomes zeros.
#pragma once

#include "tilewright/kernels/sm90/weight_order.hpp"

namespace tilewright::detail::sm90 {

struct Pack {
    ConstQuantizedView q;
    Weights out;

    int64_t count() const { return CodeWord::count(out); }
    TILEWRIGHT_HOST_DEVICE void operator()(int64_t item) const {
        const CodeWord word(out, item);
        uint32_t codes = 0;
        for (int value = 0; value < word_codes; ++value) {
            if (word.row(value) >= out.rows || word.col(value) >= out.cols) continue;
            const uint32_t code = load_code(q, word.row(value), word.col(value));
            for (int bit = 0; bit < 4; ++bit) codes |= (code >> bit & 1) << code_bit(value, bit);
        }
        word.in(out) = codes;

        const int block_size = info(out.format).block;
        if (word.col(0) % (2 * block_size) != 0) return;
        uint32_t scales = 0;
        for (int i = 0; i < 4; ++i) {
            const int64_t row = word.row(0) + i % 2, block = word.col(0) / block_size + i / 2;
            if (row >= out.rows || block >= q.scales.cols) continue;
            const uint32_t byte = q.scales.at<const uint8_t>(row, block);
            scales |= rotate_left(recode_scale(out.format, byte, out.row_highest[row]),
                                  scale_rotation(i % 2, i / 2));
        }
        out.scale_word(word.row(0), word.col(0) / block_size) = scales;
    }
};

struct Unpack {
    Weights w;
    QuantizedView out;

    int64_t count() const { return CodeWord::count(w); }
    TILEWRIGHT_HOST_DEVICE void operator()(int64_t item) const {
        const CodeWord word(w, item);
        const int block_size = info(w.format).block;
        // A register's two values are neighbours along K, so they make one byte.
        for (int value = 0; value < word_codes; value += 2) {
            const int64_t row = word.row(value), col = word.col(value);
            if (row >= w.rows || col >= w.cols) continue;
            uint32_t byte = 0;
            for (int bit = 0; bit < 8; ++bit) {
                byte |= (word.in(w) >> code_bit(value + bit / 4, bit % 4) & 1) << bit;
            }
            out.codes.at<uint8_t>(row, col / 2) = byte;

            if (col % block_size != 0) continue;
            const int64_t block = col / block_size;
            const uint32_t scales =
                rotate_left(w.scale_word(row, block), -scale_rotation(row % 2, block % 2));
            out.scales.at<uint8_t>(row, block) =
                restore_scale(w.format, scales & 255, w.row_highest[row]);
        }
    }
};

}  // namespace tilewright::detail::sm90
