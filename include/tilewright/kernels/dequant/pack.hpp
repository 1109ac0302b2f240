// Jobs that move canonical data into slabs and back.
#pragma once

#include "tilewright/kernels/dequant/operand_types.hpp"

namespace tilewright::detail::dequant {

TILEWRIGHT_CONSTEXPR uint32_t rotate_left(uint32_t word, int bits) {
    return word << (bits & 31) | word >> (-bits & 31);
}

/// The packer of an order that is known only at run time. A whole job for each would take long to
/// compile.
struct AnyPacker {
    TILEWRIGHT_CONSTEXPR static int code_bit(Order order, int value, int bit) {
        return Decoders::visit(order, [&](auto own) { return own.code_bit(order, value, bit); });
    }
    TILEWRIGHT_CONSTEXPR static ScalePlace scale_place(Order order, int row, int block) {
        return Decoders::visit(order, [&](auto own) { return own.scale_place(order, row, block); });
    }
};

/// An item is one word. Padding becomes zeros.
struct Pack {
    ConstQuantizedView q;
    Weights out;

    Items items() const { return {out.slabs() * out.slab_chunks(), out.order.chunk_words()}; }
    TILEWRIGHT_HOST_DEVICE void operator()(int64_t chunk, int index) const {
        const Order& order = out.order;
        const int64_t row = chunk / out.slab_chunks() * slab_rows;
        const int64_t col = chunk % out.slab_chunks() * order.chunk_depth();
        if (const int word = index - order.code_words(); word >= 0) {
            out.chunk(row, col)[index] =
                order.sparse ? metadata(row, col, word) : scales(row, col, word);
            return;
        }
        const int thread = index % group_threads, word = index / group_threads;
        out.chunk(row, col)[order.word_index(thread, word)] = Decoders::visit(
            order, [&]<class Packer>(Packer) { return codes<Packer>(row, col, thread, word); });
    }

private:
    /// The nibble for the four weights from `col` on. Zeros are kept too, if they must make up two.
    TILEWRIGHT_HOST_DEVICE uint32_t kept_places(int64_t row, int64_t col) const {
        uint32_t kept = row < out.rows ? nonzeros(q, row, col) : 0;
        for (uint32_t place = 1; (kept & (kept - 1)) == 0; place <<= 1) kept |= place;
        return (kept & 1 ? 0 : kept & 2 ? 1 : 2) | (kept & 8 ? 3 : kept & 4 ? 2 : 1) << 2;
    }

    TILEWRIGHT_HOST_DEVICE uint32_t metadata(int64_t row, int64_t col, int word) const {
        uint32_t packed = 0;
        TILEWRIGHT_ROLLED
        for (int i = 0; i < 8; ++i) {
            const int four = out.order.four_of(8 * word + i);
            packed |= kept_places(row + four % slab_rows, col + four / slab_rows * 4) << 4 * i;
        }
        return packed;
    }

    template <class Packer>
    TILEWRIGHT_HOST_DEVICE uint32_t codes(int64_t first_row, int64_t first_col, int thread,
                                          int word) const {
        const Order& order = out.order;
        const int bits = code_bits(order.format), own = word % order.bundle_words();
        const int first_value = word / order.bundle_words() * Order::bundle;
        uint32_t packed = 0;
        for (int value = 0; value < Order::bundle; ++value) {
            if (Packer::code_bit(order, value, 0) / 32 > own ||
                Packer::code_bit(order, value, bits - 1) / 32 < own) {
                continue;
            }
            const int element = order.element_of(thread, first_value + value);
            const int64_t row = first_row + element % slab_rows, k = element / slab_rows;
            int64_t col = first_col + (order.sparse ? k / 2 * 4 : k);
            if (order.sparse) col += kept_places(row, col) >> k % 2 * 2 & 3;
            const uint32_t code = row >= out.rows     ? 0
                                  : col < out.cols    ? load_code(q, row, col)
                                  : is_int4(q.format) ? load_zero_point(q, row, out.cols - 1)
                                                      : 0;
            for (int bit = 0; bit < bits; ++bit) {
                const int place = Packer::code_bit(order, value, bit);
                if (place / 32 == own) packed |= (code >> bit & 1) << place % 32;
            }
        }
        return packed;
    }

    TILEWRIGHT_HOST_DEVICE uint32_t scales(int64_t first_row, int64_t first_col, int word) const {
        const Order& order = out.order;
        if (is_int4(order.format)) {
            const int64_t row = first_row + word / order.pair_words() * 2 + word % 2;
            const int64_t col = first_col + word % order.pair_words() / 2 * order.block();
            if (row >= out.rows || col >= out.cols) return 0;
            return Int4::raised(int4_word(q, row, col), Int4::gain(order, out.row_highest[row]));
        }
        if (!has_byte_scales(order.format))
            return bit_cast<uint32_t>(load_scale(q, first_row, first_col));
        uint32_t packed = 0;
        TILEWRIGHT_ROLLED
        for (int i = 0; i < 4 * order.pair_words(); ++i) {
            const int64_t row = first_row + word / order.pair_words() * 2 + i % 2;
            const int64_t block = first_col / info(order.format).block + i / 2;
            const bool inside = row < out.rows && block < q.scales.cols;
            const auto [own, rotation] = AnyPacker::scale_place(order, i % 2, i / 2);
            if (!inside || own != word % order.pair_words()) continue;
            const uint32_t byte = q.scales.at<const uint8_t>(row, block);
            packed |= rotate_left(recode_scale(order, byte, out.row_highest[row]), rotation);
        }
        return packed;
    }
};

/// The code of a bundle's value, where `word_at(i)` reads the bundle's words.
template <class Packer, class WordAt>
TILEWRIGHT_HOST_DEVICE inline uint32_t code_in(WordAt word_at, Order order, int value) {
    uint32_t code = 0;
    for (int bit = 0; bit < code_bits(order.format); ++bit) {
        const int place = Packer::code_bit(order, value, bit);
        code |= (word_at(place / 32) >> place % 32 & 1) << bit;
    }
    return code;
}

TILEWRIGHT_HOST_DEVICE inline uint32_t load_code(const Weights& w, int64_t row, int64_t col) {
    const Order& order = w.order;
    const uint32_t* chunk = w.chunk(row, col);
    int k = int(uint32_t(col) % order.chunk_depth());
    if (order.sparse) {
        const int nibble = order.nibble_of(int(row % slab_rows), k);
        const int places = int(chunk[order.code_words() + nibble / 8] >> nibble % 8 * 4 & 15);
        if (k % 4 != places % 4 && k % 4 != places / 4) return 0;
        k = k / 4 * 2 + (k % 4 == places / 4);
    }
    const int holder = order.holder_of(int(row % slab_rows) + slab_rows * k);
    const int thread = holder % group_threads, value = holder / group_threads;
    const int first = value / Order::bundle * order.bundle_words();
    return code_in<AnyPacker>(
        [&](int word) { return chunk[order.word_index(thread, first + word)]; }, order,
        value % Order::bundle);
}

/// The canonical scale of that element: a byte, the bits of an fp32, or an `int4_word`.
template <class Packer>
TILEWRIGHT_HOST_DEVICE inline uint32_t load_scale_bits(const Weights& w, int64_t row, int64_t col) {
    const Order& order = w.order;
    const uint32_t* scales = w.chunk(row, col) + order.code_words();
    if (info(order.format).scaling == Scaling::tile) return *scales;
    if (order.pair_words() == 0) return bit_cast<uint32_t>(w.row_scales[row]);
    const int block = int(uint32_t(col) % order.chunk_depth() / order.block());
    scales += row % slab_rows / 2 * order.pair_words();
    if (is_int4(order.format))
        return Int4::raised(scales[2 * block + row % 2], -Int4::gain(order, w.row_highest[row]));
    const auto [own, rotation] = Packer::scale_place(order, int(row % 2), block);
    return restore_scale(order, rotate_left(scales[own], -rotation) & 255, w.row_highest[row]);
}

/// An item is a run.
struct Unpack {
    Weights w;
    QuantizedView out;

    Items items() const { return Run::items(out.format, w.rows, w.cols); }
    TILEWRIGHT_HOST_DEVICE void operator()(int64_t row, int64_t index) const {
        const Run run(row, index, out.format, w.cols);
        store_codes(out, run, [&](int64_t col) { return load_code(w, row, col); });
        const uint32_t scale = load_scale_bits<AnyPacker>(w, row, run.first);
        const ScaleIndex at = scale_index(out.format, run.row, run.first);
        if (has_byte_scales(out.format)) out.scales.at<uint8_t>(at.row, at.col) = scale;
        if (has_float_scales(out.format)) store_word_scale(out, at, scale);
    }
};

}  // namespace tilewright::detail::dequant
