// Folds FP4 codes and their block scales into FP8, for the FP8 rate. MX products are exact. NVFP4's
// are divided by 6 and rounded, which keeps each block's amax exact, unless they come as two terms.
#pragma once

#include "tilewright/kernels/dequant/scale_codes.hpp"
#if defined(__CUDACC__)
#include "tilewright/kernels/dequant/decoder.cuh"
#endif

namespace tilewright::detail::dequant {

#if defined(__CUDACC__)
/// The table gives a scale's eight magnitudes, and the codes select among them.
template <Order order>
class FoldToFp8 {
public:
    using Table = ScaleTable<order, uint2>;

    TILEWRIGHT_DEVICE explicit FoldToFp8(const DecoderRoom& room)
        : header_(room.header), table_(room) {
        fill(0, false);
    }
    TILEWRIGHT_DEVICE void choose_term(int term) { fill(term, true); }

    TILEWRIGHT_DEVICE void start(const uint32_t* chunk, int thread) {
        start(chunk, thread, chunk[Table::word_of(thread)]);
    }
    TILEWRIGHT_DEVICE void start(const uint32_t* chunk, int thread, uint32_t scales) {
        start_half(chunk, thread, scales, 0);
        start_half(chunk, thread, scales, 1);
    }
    TILEWRIGHT_DEVICE void start_half(const uint32_t* chunk, int thread, uint32_t scales,
                                      int half) {
        load_words<order>(chunk, thread, 4 * half, codes_[half]);
        table_.look_up(scales, half);
    }

    /// After `start`, zeros the other blocks that share each half chunk with this one.
    TILEWRIGHT_DEVICE void keep_block(int thread, int block) {
        constexpr int first = order.code_words(), pair_words = order.pair_words();
        const uint32_t mask = (Table::word_of(thread) - first) % pair_words == block ? ~0u : 0;
#pragma unroll
        for (uint2& entry : table_.entries) entry.x &= mask, entry.y &= mask;
    }

    TILEWRIGHT_DEVICE void decode(const uint32_t*, int, int half, HalfChunk& a) const {
        constexpr uint32_t signs = 0x80808080;
#pragma unroll
        for (int row = 0; row < 2; ++row) {
            const uint2 entry = table_.entries[2 * half + row];
#pragma unroll
            for (int i = 0; i < 2; ++i) {
                const uint32_t word = codes_[half][2 * i + row], selectors = word & 0x77777777;
                a[i][row] = mask_or(word, signs, pick_bytes(entry.x, entry.y, selectors));
                a[i][2 + row] =
                    mask_or(word << 4, signs, pick_bytes(entry.x, entry.y, selectors >> 16));
            }
        }
    }

private:
    TILEWRIGHT_DEVICE void fill(int term, bool is_in_use) const {
        const bool is_spread = header_.terms > 0;
        table_.fill(is_in_use, [&](int byte) {
            float values[2][4];
#pragma unroll
            for (int code = 0; code < 8; ++code) {
                values[code / 4][code % 4] =
                    folded(tilewright::decode<DType::e2m1>(code), byte, term, is_spread);
            }
            return uint2{encoded(values[0]), encoded(values[1])};
        });
    }

    static TILEWRIGHT_DEVICE float folded(float magnitude, int byte, int term, bool is_spread) {
        if constexpr (is_mx(order.format)) {
            return magnitude * scale_at_depth<order.format, DType::e4m3>(
                                   is_spread ? folded_gain : byte, folded_gain);
        } else {
            const float weight = magnitude * normalized_value(byte), eighth = weight / 8;
            if (!is_spread) return divide(weight, 6, 1.0f / 6);
            const float cut =
                floorf(__uint_as_float(__float_as_uint(eighth) & 0xFFF00000) * 512) / 512;
            return term == 0 ? cut : (eighth - cut) * (1 << folded_rest_depth);
        }
    }

    /// An e5m2 is the upper byte of an fp16.
    static TILEWRIGHT_DEVICE uint32_t encoded(const float (&values)[4]) {
        if constexpr (is_mx(order.format)) {
            return pick_bytes(round_pair<DType::f16>(values[0], values[1]),
                              round_pair<DType::f16>(values[2], values[3]), 0x7531);
        } else {
            return round_to_e4m3(values);
        }
    }

    const Header& header_;
    Table table_;
    uint32_t codes_[2][4];
};
#endif

struct Fp4ToFp8 : Packer {
    TILEWRIGHT_CONSTEXPR static bool serves(Format format, DType operand) {
        return operand == DType::e4m3 && info(format).element == DType::e2m1;
    }

    /// A word is one row of a step. Magnitudes are `prmt` selectors, and signs fill the gaps.
    TILEWRIGHT_CONSTEXPR static int code_bit(Order, int value, int bit) {
        const int byte = value % 4, row = value / 4 % 2, upper = value / 8;
        return 32 * row + (bit < 3 ? 16 * upper + 4 * byte + bit : 8 * byte + 7 - 4 * upper);
    }

    TILEWRIGHT_CONSTEXPR static ScalePlace scale_place(Order order, int row, int block) {
        return {block % order.pair_words(), 8 * (row % 2) + 16 * (block / order.pair_words())};
    }

    static double unit(Order order, const RowFacts& row, bool is_spread) {
        const Format format = order.format;
        const double scale = float_scale(row);
        if (is_mx(format))
            return std::ldexp(scale, mx_exponent(format, row) - (is_spread ? 0 : folded_gain));
        return std::ldexp(is_spread ? 8 * scale : float(6 * scale), -lift(order, row.highest));
    }

    static Header header(Order order, std::span<const RowFacts> rows) {
        const Format format = order.format;
        const auto is_usual = [&](const RowFacts& row) {
            if (!is_float(unit(order, row, false))) return false;
            if (is_mx(format) || row.highest < 0) return true;
            return normalized_value(recode_scale(order, row.lowest, row.highest)) >=
                   least_rounded_scale;
        };
        const bool fits = deepest_scale(format, rows) < operand_depths(format, DType::e4m3);
        return {0, 1, fits && std::all_of(rows.begin(), rows.end(), is_usual) ? 0 : 2};
    }

#if defined(__CUDACC__)
    template <Order order, DType>
    using Decoder = FoldToFp8<order>;
#endif
};

}  // namespace tilewright::detail::dequant
