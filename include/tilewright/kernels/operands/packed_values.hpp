// Jobs that read the values of packed weights, for the products that derivatives are made of.
#pragma once

#include "tilewright/kernels/dequant/pack.hpp"
#include "tilewright/kernels/operands/row_major.hpp"
#include "tilewright/kernels/reference/panels.hpp"

namespace tilewright::detail {

/// Where the weights from (row, col) on go.
struct Window {
    /// Of `row`, `col` and out's row stride: whole slabs and chunks.
    static constexpr int alignment = 128;
    MatrixView out;  ///< f32, bf16 or f16
    int64_t row, col;
    const float* global_scales;
};

/// From `panels` or 2:4 `slabs` if they have rows, and else from `rows`. An item is one weight.
struct DequantizeRows {
    Window to;
    Panels panels = {};
    ConstQuantizedView rows = {};  ///< with its fp32 scales
    ScaleView<uint8_t> block_scales = {};
    dequant::Weights slabs = {};

    TILEWRIGHT_HOST_DEVICE float value(int64_t row, int64_t col) const {
        if (panels.rows > 0) return panels.value(row, col);
        if (slabs.rows > 0) {
            const Format format = slabs.order.format;
            const uint32_t code = dequant::load_code(slabs, row, col);
            return Scales(format, slabs.row_scales[row], to.global_scales[row])
                .weight(decode_element(format, code));
        }
        const Format format = rows.format;
        const float scale = has_byte_scales(format)
                                ? decode_scale(format, block_scales(row, col / info(format).block))
                                : load_scale(rows, row, col);
        return Scales(format, scale, to.global_scales[row])
            .weight(decode_element(format, load_code(rows, row, col)));
    }

    Items items() const { return {to.out.rows, to.out.cols}; }
    TILEWRIGHT_HOST_DEVICE void operator()(int64_t row, int64_t col) const {
        store_float(to.out, row, col, value(to.row + row, to.col + col));
    }
};

/// An item is one thread's bundle of a chunk.
struct DequantizeSlabs {
    Window to;
    dequant::Weights w;

    Items items() const {
        const int64_t depth = round_up(to.out.cols, w.order.chunk_depth());
        return {ceil_div(to.out.rows, dequant::slab_rows), depth * dequant::slab_rows / bundle};
    }
    TILEWRIGHT_HOST_DEVICE void operator()(uint32_t slab, uint32_t index) const {
        visit_format(w.order.format, [&]<Format format>() {
            if constexpr (dequant::Decoders::serves(format, DType::e4m3)) {
                if (w.order.operand_bits == 8) return copy<format, DType::e4m3>(slab, index);
            }
            if constexpr (dequant::can_convert(format)) {
                if (w.order.converts) return copy<format, DType::bf16, true>(slab, index);
            }
            copy<format, DType::bf16>(slab, index);
        });
    }

private:
    static constexpr int bundle = dequant::Order::bundle;

    /// Compiled for each order, so that the places of the bits are constants.
    template <Format format, DType operand, bool converts = false>
    TILEWRIGHT_HOST_DEVICE void copy(uint32_t slab, uint32_t index) const {
        using namespace dequant;
        using Packer = decltype(Decoders::find<format, operand>());
        constexpr Order order{format, info(operand).bits, converts};
        constexpr int bundles = order.thread_words() / order.bundle_words();
        constexpr int run = order.operand_bits == 8 ? 4 : 2;  // of neighbours along K
        const uint32_t thread = index % group_threads, own = index / group_threads % bundles;
        const uint32_t corner = order.element_of(thread, bundle * own);
        const uint32_t row = slab * slab_rows + corner % slab_rows;
        const uint32_t col =
            index / group_threads / bundles * order.chunk_depth() + corner / slab_rows;
        Weights ordered = w;
        ordered.order = order;

        uint32_t words[order.bundle_words()];
        const uint32_t* chunk = ordered.chunk(to.row + row, to.col + col);
        TILEWRIGHT_UNROLL
        for (int i = 0; i < order.bundle_words(); ++i)
            words[i] = chunk[order.word_index(thread, own * order.bundle_words() + i)];
        TILEWRIGHT_UNROLL
        for (int first = 0; first < bundle; first += run) {
            const int down = order.element_of(0, first) % slab_rows,
                      across = order.element_of(0, first) / slab_rows;
            // The tables have whole slabs of rows, and no scale changes within 16 of K.
            const uint32_t w_row = uint32_t(to.row) + row + down;
            const uint32_t code = load_scale_bits<Packer>(
                ordered, w_row, uint32_t(to.col) + (col / 16 + across / 16) * 16);
            const auto scales = Scales::of_bits(format, code, to.global_scales[w_row]);
            float values[run];
            TILEWRIGHT_UNROLL
            for (int i = 0; i < run; ++i)
                values[i] = scales.weight(decode<info(format).element>(
                    code_in<Packer>([&](int word) { return words[word]; }, order, first + i)));
            if (row + down < to.out.rows)
                store_rounded(to.out.type, address_of(to.out, row + down, col + across), values);
        }
    }
};

}  // namespace tilewright::detail
