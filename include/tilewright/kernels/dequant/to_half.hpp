// Floats of 4 to 8 bits to bf16 or fp16, exactly. One packed order serves both types.
#pragma once

#include "tilewright/kernels/dequant/scale_codes.hpp"
#if defined(__CUDACC__)
#include "tilewright/kernels/dequant/decoder.cuh"
#endif

namespace tilewright::detail::dequant {

/// A word of scales serves two rows, one in each half, and two blocks. An NVFP4 scale's byte sits
/// at bits 4 to 11 of its half, where a bf16 has its lower exponent and upper mantissa bits. The
/// odd block's are rotated into the bits between.
inline constexpr int scale_shift = 4, odd_scale_rotation = 8;

#if defined(__CUDACC__)

/// A code's magnitude bits, dropped on the boundary between a wider float's exponent and mantissa,
/// are its value times a fixed power of two; subnormals land on subnormals. One packed multiply by
/// the block's scale finishes a pair. Logic runs at half rate and bounds small batches, so shifts
/// go left, where the multiplier can do them.
template <Order order, DType type>
class WideCodes {
protected:
    static constexpr bool is_bf16 = type == DType::bf16;
    /// The binades by which converted codes lie below dropped ones, and which scales make up for.
    static constexpr int shortfall = !order.converts ? 0 : is_bf16 ? 2 : -14;

    TILEWRIGHT_DEVICE void load(const uint32_t* chunk, int thread) {
        if constexpr (bits < 8) load_words<order>(chunk, thread, 0, codes_);
    }

    /// Half a chunk, yet to be scaled.
    TILEWRIGHT_DEVICE void widen(const uint32_t* chunk, int thread, int half, HalfChunk& a) const {
        if constexpr (order.converts) {
            convert_nibbles(codes_[2 * half], a[0]);
            convert_nibbles(codes_[2 * half + 1], a[1]);
        } else if constexpr (bits == 4) {
            widen_nibbles(codes_[2 * half], a[0]);
            widen_nibbles(codes_[2 * half + 1], a[1]);
        } else if constexpr (bits == 6) {
            const uint32_t* w = codes_ + 3 * half;
            const uint32_t hidden = (w[0] >> 5 & 0x03030303) | (w[1] >> 3 & 0x0C0C0C0C) |
                                    (w[2] >> 1 & 0x10101010) | (w[2] << 1 & 0x80808080);
            widen_bytes({w[0], w[1], w[2], hidden}, a);
        } else {
            uint32_t words[4];
            load_words<order>(chunk, thread, 4 * half, words);
            widen_bytes(words, a);
        }
    }

    static constexpr Layout rows = weight_rows(weight_atom(16).a_layout());

    /// By the scales of the thread's two rows.
    static TILEWRIGHT_DEVICE void scale(uint32_t (&step)[4], uint32_t scales) {
        step[0] = multiply_pair<type, row_of<0>>(step[0], scales);
        step[1] = multiply_pair<type, row_of<1>>(step[1], scales);
        step[2] = multiply_pair<type, row_of<2>>(step[2], scales);
        step[3] = multiply_pair<type, row_of<3>>(step[3], scales);
    }

private:
    static constexpr int bits = code_bits(order.format);
    template <int reg>
    static constexpr int row_of = at<rows>(0, 2 * reg);

    /// The conversion gives only fp16. Its subnormals are a sign and a fixed-point number, as the
    /// smallest bf16 are, so the bits of 2^-19 times a code are those of 2^-128 times it there.
    static TILEWRIGHT_DEVICE void convert_nibbles(uint32_t word, uint32_t (&a)[4]) {
        widen_e2m1(word, a);
#pragma unroll
        for (int i = 0; is_bf16 && i < 4; ++i) a[i] = multiply_pair<DType::f16, 0>(a[i], 1 << 5);
    }

    static TILEWRIGHT_DEVICE void widen_nibbles(uint32_t word, uint32_t (&a)[4]) {
        // The last pair's bits, brought down to 0, 1, 3 and 4. Multiplying then makes several
        // shifted copies at once, which do not collide.
        const uint32_t last = (word >> 10) & both_halves(0x001B);
        if constexpr (is_bf16) {
            constexpr uint32_t mask = both_halves(0x81C0);
#pragma unroll
            for (int pair = 0; pair < 3; ++pair) a[pair] = (word << 3 * pair) & mask;
            a[3] = (last * (1 << 3 | 1 << 8 | 1 << 14)) & mask;
        } else {
            // fp16 wants the magnitude three bits higher, so the sign travels apart.
            constexpr uint32_t sign = both_halves(0x8000), magnitude = both_halves(0x0E00);
            const uint32_t first_two = select_bits(both_halves(0x9000), word, word << 3);
            a[0] = first_two & (sign | magnitude);
            a[1] = (first_two << 3) & (sign | magnitude);
            a[2] = mask_or(word << 6, sign, (word << 9) & magnitude);
            a[3] = mask_or(word << 4, sign, (last * (1 << 6 | 1 << 11)) & magnitude);
        }
    }

    /// Each byte is first sign-extended to 16 bits, so that any shift leaves a sign on top.
    static TILEWRIGHT_DEVICE void widen_bytes(const uint32_t (&words)[4], HalfChunk& a) {
        constexpr int shift =
            info(type).mantissa_bits - info(info(order.format).element).mantissa_bits;
        constexpr uint32_t mask = both_halves(0x8000u | ((1u << (bits - 1)) - 1) << shift);
#pragma unroll
        for (int i = 0; i < 8; ++i) {
            a[i / 4][i % 4] =
                (pick_bytes(words[i / 2], 0, i % 2 ? 0xB3A2 : 0x9180) << shift) & mask;
        }
    }

    uint32_t codes_[order.thread_words()];
};

/// For NVFP4's scales, and for FP8 weights, which have none in a chunk.
template <Order order, DType type>
class ScaledToHalf : public WideCodes<order, type> {
    using Codes = WideCodes<order, type>;

public:
    /// The shuffles keep ptxas from working these out again in every step.
    TILEWRIGHT_DEVICE explicit ScaledToHalf(const DecoderRoom& room) {
        if constexpr (is_bf16) {
            const int exponent = plain + Codes::shortfall - room.header.headroom;
            factor_ = warp_uniform(both_halves(exponent << 7));
            if constexpr (has_scales)
                minus_floor_ = warp_uniform(both_halves(0x8000 | (exponent + floor - 127) << 7));
        }
    }

    TILEWRIGHT_DEVICE void start(const uint32_t* chunk, int thread) {
        Codes::load(chunk, thread);
        if constexpr (has_scales) {
            const uint2 words = *reinterpret_cast<const uint2*>(
                chunk + scales_at + at<Codes::rows>(thread, 0) / 2 * pair_words);
            scales_[0] = words.x, scales_[1] = words.y;
        }
    }

    TILEWRIGHT_DEVICE void decode(const uint32_t* chunk, int thread, int half, HalfChunk& a) const {
        Codes::widen(chunk, thread, half, a);
#pragma unroll
        for (int i = 0; i < 2; ++i) Codes::scale(a[i], widen_scales(2 * half + i));
    }

private:
    static constexpr bool is_bf16 = Codes::is_bf16, has_scales = has_byte_scales(order.format);
    static constexpr int pair_words = order.pair_words(), scales_at = order.code_words();
    /// bf16 exponent fields: of a scale whose own exponent is 0, and of the factor that then takes
    /// an e2m1 code times the top scale to its plain value.
    static constexpr int floor = 192, plain = 127 + 126 + 127 - top_exponent - floor;

    /// A block's scales for the thread's two rows. Without byte scales, they are the top one.
    TILEWRIGHT_DEVICE uint32_t widen_scales(int block) const {
        constexpr int shift = info(type).mantissa_bits - 3;
        constexpr uint32_t mask = both_halves(0xFF << shift);
        uint32_t placed = both_halves(top_exponent << 3 << shift);
        if constexpr (has_scales) {
            const uint32_t word = scales_[block / 2];
            placed = block % 2 ? __funnelshift_l(word, word,
                                                 (shift - scale_shift - odd_scale_rotation) & 31)
                               : word << (shift - scale_shift);
        }
        if constexpr (is_bf16) {
            // A floor under the exponent makes up for the codes' 2^-126. A zero scale is then the
            // floor itself: subtracting that gives 0, and is lost in rounding from any other scale.
            return fma_bf16_pair(mask_or(placed, mask, both_halves(floor << 7)), factor_,
                                 minus_floor_);
        } else if constexpr (order.converts) {
            constexpr uint32_t lower = (15 + Codes::shortfall) << 10;
            return multiply_pair<type, 0>(placed & mask, lower);
        } else {
            return placed & mask;
        }
    }

    uint32_t factor_ = 0;  ///< two of 2^(plain - headroom)
    uint32_t minus_floor_ = 0;
    uint32_t scales_[2];
};

/// For MX scales in bf16, whose exponent has room for half of all depths.
template <Order order>
class MxToBf16 : public WideCodes<order, DType::bf16> {
    using Codes = WideCodes<order, DType::bf16>;

public:
    /// The top scale is ScaledToHalf's.
    TILEWRIGHT_DEVICE explicit MxToBf16(const DecoderRoom& room)
        : factor_(warp_uniform(
              both_halves(0x8000 | (127 + 125 + Codes::shortfall - room.header.headroom) << 7))) {}
    TILEWRIGHT_DEVICE void choose_term(int term) { flipped_ = term ? 0x7F7F7F7F : 0xFFFFFFFF; }

    TILEWRIGHT_DEVICE void start(const uint32_t* chunk, int thread) {
        Codes::load(chunk, thread);
        depths_ = chunk[scales_at + at<Codes::rows>(thread, 0) / 2];
    }

    /// A depth in the term is flipped into 128 to 255, and becomes a negative number with an
    /// exponent of 1 to 128. Others become positive, and so zeros under a negative factor.
    TILEWRIGHT_DEVICE void decode(const uint32_t* chunk, int thread, int half, HalfChunk& a) const {
        Codes::widen(chunk, thread, half, a);
        const uint32_t bytes = (depths_ ^ flipped_) & both_halves(0xFF << 8 * half);
        const uint32_t placed = (half ? bytes >> 1 : bytes << 7) + both_halves(0x8000 - (127 << 7));
        const uint32_t scales = relu_product_bf16_pair(placed, factor_);
#pragma unroll
        for (auto& step : a) Codes::scale(step, scales);
    }

private:
    static constexpr int scales_at = order.code_words();

    uint32_t factor_, flipped_ = 0xFFFFFFFF, depths_;
};

/// For MX scales in fp16.
template <Order order>
class MxToF16 : public WideCodes<order, DType::f16> {
    using Codes = WideCodes<order, DType::f16>;

public:
    using Table = ScaleTable<order, uint32_t>;

    /// The top scale is ScaledToHalf's. Block by block, codes keep their plain values.
    TILEWRIGHT_DEVICE explicit MxToF16(const DecoderRoom& room) : table_(room) {
        constexpr int top = top_exponent - 15 + Codes::shortfall;
        const bool by_blocks = room.header.terms > 0;
        table_.fill(false, [&](int depth) {
            return round_pair<DType::f16>(
                scale_at_depth<order.format, DType::f16>(by_blocks ? 1 : depth, top), 0);
        });
    }
    TILEWRIGHT_DEVICE void keep_block(int, int) {}

    TILEWRIGHT_DEVICE void start(const uint32_t* chunk, int thread) {
        start(chunk, thread, chunk[Table::word_of(thread)]);
    }
    TILEWRIGHT_DEVICE void start(const uint32_t* chunk, int thread, uint32_t scales) {
        Codes::load(chunk, thread);
        table_.look_up(scales, 0);
        table_.look_up(scales, 1);
    }

    TILEWRIGHT_DEVICE void decode(const uint32_t* chunk, int thread, int half, HalfChunk& a) const {
        Codes::widen(chunk, thread, half, a);
        const uint32_t scales = pick_bytes(table_.entries[half], table_.entries[2 + half], 0x5410);
#pragma unroll
        for (auto& step : a) Codes::scale(step, scales);
    }

private:
    Table table_;
};
#endif

struct ToHalf : Packer {
    TILEWRIGHT_CONSTEXPR static bool serves(Format format, DType operand) {
        const DType code = info(format).element;
        return info(operand).bits == 16 && (code == DType::e2m1 || code == DType::e2m3 ||
                                            code == DType::e3m2 || code == DType::e4m3);
    }

    TILEWRIGHT_CONSTEXPR static int code_bit(Order order, int value, int bit) {
        const int bits = code_bits(order.format);
        if (bits == 4 && !order.converts) {
            // Register r's pair sits 3r bits below bf16's own places, and the last takes the rest.
            const int pair = value / 2 % 4, in_bf16 = bit < 3 ? 6 + bit : 15;
            const int left_over = bit < 2 ? 13 + bit : 8 + bit;
            return 32 * (value / 8) + 16 * (value % 2) +
                   (pair < 3 ? in_bf16 - 3 * pair : left_over);
        }
        if (bits == 6) {
            // A byte each, with the sign on top. The last four hide in the others' bits 5 and 6.
            return value < 12 ? 8 * value + (bit < 5 ? bit : 7)
                              : 32 * (bit / 2) + 8 * (value - 12) + 5 + bit % 2;
        }
        return bits * value + bit;
    }

    TILEWRIGHT_CONSTEXPR static ScalePlace scale_place(Order order, int row, int block) {
        const int shift = is_mx(order.format) ? 0 : scale_shift;
        return {block / 2, 16 * (row % 2) + shift + odd_scale_rotation * (block % 2)};
    }

    /// The decoder is gauged for e2m1, and leaves other elements larger by their greater bias.
    static double unit(Order order, const RowFacts& row, bool) {
        const Format format = order.format;
        const int gain = info(info(format).element).bias() - 1;
        const int top = format == Format::nvfp4 ? e4m3_top : mx_exponent(format, row);
        return std::ldexp(float_scale(row), top - gain);
    }

    /// bf16 operands are divided by 2^headroom, one number for the whole matrix, and the row
    /// factors multiply it back. Accumulators are then no larger than the results, and cannot
    /// overflow first. At 32, operands are too small for any sum of 2^17 terms to overflow. The
    /// headroom gives way to keep it and any depth together under 118, so that products stay clear
    /// of underflow.
    static Header header(Order order, std::span<const RowFacts> rows) {
        const Format format = order.format;
        int wanted = 0;
        for (const RowFacts& row : rows) {
            if (const double own = unit(order, row, false))
                wanted = std::clamp(-std::ilogb(own), wanted, 32);
        }
        // Tiles' scales come later, so the sum of one tile must be safe by itself.
        if (info(format).scaling == Scaling::tile) wanted = 24;
        const int deepest = deepest_scale(format, rows);
        // The scales of converted codes would overflow with none.
        const int headroom = std::max<int>(std::clamp(118 - deepest, 0, wanted), order.converts);
        const auto has_factor = [&](const RowFacts& row) {
            return has_factors(unit(order, row, false), headroom);
        };
        if (deepest < operand_depths(format, DType::f16) &&
            std::all_of(rows.begin(), rows.end(), has_factor)) {
            return {headroom, std::ldexp(0.5f, -headroom), 0};
        }
        return {headroom, 1, deepest < operand_depths(format, DType::bf16) ? 1 : 2};
    }

#if defined(__CUDACC__)
    template <Order order, DType operand>
    using Decoder = Either<!is_mx(order.format), ScaledToHalf<order, operand>,
                           Either<operand == DType::bf16, MxToBf16<order>, MxToF16<order>>>;
#endif
};

}  // namespace tilewright::detail::dequant
