// INT4 codes to bf16, fp16 or e4m3. A code less its zero point is exact in either 16-bit type, and
// its product with the scale is rounded, as when a checkpoint's own library dequantizes it.
#pragma once

#include "tilewright/kernels/dequant/scale_codes.hpp"
#include "tilewright/target/error.hpp"
#if defined(__CUDACC__)
#include "tilewright/kernels/dequant/decoder.cuh"
#endif

namespace tilewright::detail::dequant {

#if defined(__CUDACC__)
/// A nibble put into the mantissa of a power of two, its base, is that base plus the code. Adding
/// the negative of the zero point, made in the same way, leaves their difference.
template <Order order, DType operand>
class Int4Decoder {
    static constexpr bool is_bf16 = operand == DType::bf16 || operand == DType::f32;
    static constexpr DType type = is_bf16 ? DType::bf16 : DType::f16;

public:
    /// bf16's base also divides by 2^headroom, and by 2 as fp16's factor does.
    TILEWRIGHT_DEVICE explicit Int4Decoder(const DecoderRoom& room) {
        if constexpr (is_bf16) base_ = warp_uniform(both_halves((133 - room.header.headroom) << 7));
    }
    /// The small terms come first, as the tensor cores would cut them off beside large sums.
    TILEWRIGHT_DEVICE void choose_term(int term) { is_rest_ = term == 0; }

    TILEWRIGHT_DEVICE void start(const uint32_t* chunk, int thread, uint32_t = 0) {
        start_half(chunk, thread, 0, 0);
        start_half(chunk, thread, 0, 1);
    }
    TILEWRIGHT_DEVICE void start_half(const uint32_t* chunk, int thread, uint32_t, int half) {
        constexpr int first = order.code_words();
        constexpr Layout rows = weight_rows(weight_atom(16).a_layout());
        if (half < loads) load_words<order>(chunk, thread, 4 * half, codes_[half]);
        if (half < blocks) {
            groups_[half] = reinterpret_cast<const uint2*>(
                chunk + first)[at<rows>(thread, 0) / 2 * blocks + half];
        }
    }

    TILEWRIGHT_DEVICE void decode(const uint32_t*, int, int half, HalfChunk& a) const {
        const uint2 group = groups_[half % blocks];
        // Groups of zeros may have any scale.
        const uint32_t scales =
            round_finite_pair<type>(__uint_as_float(group.x), __uint_as_float(group.y));
        uint32_t zeros = mask_or(pick_bytes(group.x, group.y, 0x5410), both_halves(zero_point_bits),
                                 base_ | both_halves(0x8000));
        if constexpr (!is_bf16) zeros = add_pair<type>(zeros, 0x6380'0000);  // 1024 - 64
#pragma unroll
        for (int i = 0; i < 2 * loads; ++i) {
            const uint32_t word = loads == 1 ? codes_[0][2 * half + i] : codes_[half][i];
            const uint32_t pairs[] = {weights<0>(word, zeros, scales, group.x),
                                      weights<1>(word, zeros, scales, group.y),
                                      weights<0>(word >> 8, zeros, scales, group.x),
                                      weights<1>(word >> 8, zeros, scales, group.y)};
#pragma unroll
            for (int j = 0; j < 4 / loads; ++j) {
                if constexpr (operand == DType::e4m3) {
                    a[i / 2][i % 2 * 2 + j] = round_to_e4m3(pairs[j], pairs[j + 2]);
                } else {
                    a[i][j] = pairs[j];
                }
            }
        }
    }

private:
    static constexpr int loads = order.thread_words() / 4, blocks = order.pair_words() / 2;

    /// Two of a row. The odd row's nibbles stay where they are in fp16, whose mantissa is long
    /// enough, over a base of 64.
    template <int row>
    TILEWRIGHT_DEVICE uint32_t weights(uint32_t word, uint32_t zeros, uint32_t scales,
                                       uint32_t group) const {
        const uint32_t based = row == 1 && !is_bf16
                                   ? mask_or(word, both_halves(0xF0), both_halves(0x5400))
                                   : mask_or(word >> 4 * row, both_halves(0x0F), base_);
        const uint32_t steps = add_pair<type>(based, repeat_half<row>(zeros));
        if constexpr (operand != DType::f32) return multiply_pair<type, row>(steps, scales);
        const float scale = __uint_as_float(group & ~zero_point_bits);
        return bf16_terms(half_of<type>(steps, 0) * scale, half_of<type>(steps, 1) * scale,
                          is_rest_);
    }

    uint32_t base_ = both_halves(0x6400);  // fp16's 1024
    uint32_t codes_[loads][4];
    uint2 groups_[blocks];
    bool is_rest_ = false;
};
#endif

struct Int4 : Packer {
    /// Half an FP8 chunk is 64 of K, and has one scale.
    TILEWRIGHT_CONSTEXPR static bool serves(Format format, DType operand) {
        return is_int4(format) && (operand != DType::e4m3 || format != Format::int4_g32);
    }

    /// A word has four pairs, a nibble in each of its halves, of the thread's two rows in turn.
    TILEWRIGHT_CONSTEXPR static int code_bit(Order order, int value, int bit) {
        const int pair = order.folds() ? value / 4 % 2 + value / 2 % 2 * 2 : value / 2 % 4;
        return 32 * (value / 8) + 16 * (value % 2) + 4 * pair + bit;
    }

    /// The binades that raise a row's largest scale until 15 times it just fits fp16 or e4m3.
    TILEWRIGHT_CONSTEXPR static int gain(Order order, int row_highest) {
        return 127 + (order.folds() ? 3 : 11) - row_highest;
    }

    /// Groups of zeros may have any scale, so the exponent wraps around, but stays finite.
    TILEWRIGHT_CONSTEXPR static uint32_t raised(uint32_t word, int binades) {
        const int exponent = int(word >> 23 & 255);
        if (exponent == 0) return word;
        return (word & 0x807FFFFF) | uint32_t((exponent - 1 + binades + 254) % 254 + 1) << 23;
    }

    static double unit(Order order, const RowFacts& row, bool) {
        return std::ldexp(float_scale(row), !order.folds() - gain(order, row.highest));
    }

    /// The headroom is ToHalf's, for operands that are 2^16 times as large.
    static Header header(Order order, std::span<const RowFacts> rows) {
        int headroom = 0;
        for (const RowFacts& row : rows) {
            if (row.lowest > 0 && row.lowest + gain(order, row.highest) <= 0)
                throw Error(
                    "a row has scales that differ by a factor of 2^130 or more: zero the smallest");
            if (const double own = unit(order, row, false); own != 0 && !order.folds())
                headroom = std::clamp(-std::ilogb(own), headroom, 48);
        }
        const auto has_factor = [&](const RowFacts& row) {
            return has_factors(unit(order, row, false), headroom);
        };
        if (!std::all_of(rows.begin(), rows.end(), has_factor)) return {headroom, 1, 1};
        return {headroom, std::ldexp(0.5f, -headroom), 0};
    }

#if defined(__CUDACC__)
    template <Order order, DType operand>
    using Decoder = Int4Decoder<order, operand>;
#endif
};

}  // namespace tilewright::detail::dequant
