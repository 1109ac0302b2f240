// Turns packed chunks into an MMA's A registers. A decoder's `start` loads what a whole chunk
// shares, and `decode` gives half a chunk: two K steps.
#pragma once

#include "tilewright/atom/control.cuh"
#include "tilewright/atom/copy.cuh"
#include "tilewright/atom/mbarrier.cuh"
#include "tilewright/atom/scalar.cuh"
#include "tilewright/kernels/slab/scale_codes.hpp"

namespace tilewright::detail::slab {

using HalfChunk = uint32_t[chunk_steps / 2][4];

/// Some of a thread's words of codes, in loads of up to 16 bytes.
template <Order order, int count>
TILEWRIGHT_DEVICE void load_words(const uint32_t* chunk, int thread, int first,
                                  uint32_t (&words)[count]) {
    constexpr Order own = order;
#pragma unroll
    for (int i = 0; i < count; i += 4) {
        const uint32_t* from = chunk + own.word_index(thread, first + i);
        if (i + 4 <= count) {
            const uint4 run = *reinterpret_cast<const uint4*>(from);
            words[i] = run.x, words[i + 1] = run.y;
            words[(i + 2) % count] = run.z, words[(i + 3) % count] = run.w;
        } else {
            const uint2 run = *reinterpret_cast<const uint2*>(from);
            words[i] = run.x, words[i + 1] = run.y;
        }
    }
}

/// For weights that already have the operand's type.
template <Order order>
class Verbatim {
public:
    TILEWRIGHT_DEVICE Verbatim(const Weights&, void*, int) {}
    TILEWRIGHT_DEVICE float adjust(float row_factor) const { return row_factor; }
    TILEWRIGHT_DEVICE void start(const uint32_t*, int) {}
    TILEWRIGHT_DEVICE void decode(const uint32_t* chunk, int thread, int half, HalfChunk& a) const {
#pragma unroll
        for (int i = 0; i < 2; ++i) {
            if constexpr (order.is_operand_tile()) {
                // A lane names one row of a register's matrix.
                constexpr CopyAtom ldmatrix{CopyInstruction::ldmatrix, CopyForm::plain, 4};
                const int row = thread / 32 * 16 + thread % 16,
                          k = (4 * half + 2 * i + thread / 16 % 2) * 16;
                copy<ldmatrix>(a[i], shared_address(chunk) + byte_at<operand_slab>(row, k));
            } else {
                load_words<order>(chunk, thread, 8 * half + 4 * i, a[i]);
            }
        }
    }
};

TILEWRIGHT_CONSTEXPR uint32_t both_halves(uint32_t half) { return half << 16 | half; }

/// To bf16 or fp16, exactly.
///
/// A code's magnitude bits, dropped on the boundary between a wider float's exponent and mantissa,
/// are its value times a fixed power of two; subnormals land on subnormals. One packed multiply by
/// the block's scale finishes a pair. Logic runs at half rate and bounds small batches, so shifts
/// go left, where the multiplier can do them.
template <Order order, DType type>
class Widener {
public:
    /// The shuffles keep ptxas from working these out again in every step.
    TILEWRIGHT_DEVICE Widener(const Weights& w, void*, int) {
        const int headroom = *w.headroom;
        factor_ =
            warp_uniform(is_bf16 ? both_halves((unit - headroom) << 7) : (126 - headroom) << 23);
        if constexpr (is_bf16 && order.format == Format::nvfp4) {
            minus_floor_ = warp_uniform(both_halves(0x8000 | (unit - headroom + floor - 127) << 7));
        }
    }

    /// What the sums need besides the row's factor.
    TILEWRIGHT_DEVICE float adjust(float row_factor) const {
        return is_bf16 ? row_factor : row_factor * __uint_as_float(factor_);
    }

    TILEWRIGHT_DEVICE void start(const uint32_t* chunk, int thread) {
        const uint32_t* scales = chunk + scales_at + at<rows>(thread, 0) / 2 * pair_words;
        if constexpr (bits < 8) load_words<order>(chunk, thread, 0, codes_);
        if constexpr (pair_words == 2) {
            const uint2 words = *reinterpret_cast<const uint2*>(scales);
            scales_[0] = words.x, scales_[1] = words.y;
        } else if constexpr (pair_words == 1) {
            scales_[0] = *scales;
        }
    }

    TILEWRIGHT_DEVICE void decode(const uint32_t* chunk, int thread, int half, HalfChunk& a) const {
        if constexpr (bits == 4) {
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
#pragma unroll
        for (int i = 0; i < 2; ++i) {
            const uint32_t scales = widen_scales((2 * half + i) * 2 * pair_words / chunk_steps);
            a[i][0] = multiply_pair<type, row_of<0>>(a[i][0], scales);
            a[i][1] = multiply_pair<type, row_of<1>>(a[i][1], scales);
            a[i][2] = multiply_pair<type, row_of<2>>(a[i][2], scales);
            a[i][3] = multiply_pair<type, row_of<3>>(a[i][3], scales);
        }
    }

private:
    static constexpr bool is_bf16 = type == DType::bf16;
    static constexpr int bits = code_bits(order.format), pair_words = order.pair_words();
    static constexpr int scales_at = order.code_words();
    /// bf16 exponent fields: of a scale whose own exponent is 0, and of the factor that then takes
    /// an e2m1 code times the top scale to its plain value.
    static constexpr int floor = 192, unit = 127 + 126 + 127 - top_exponent - floor;
    static constexpr Layout rows = weight_rows(weight_atom(16).a_layout());
    template <int reg>
    static constexpr int row_of = at<rows>(0, 2 * reg);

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

    /// A block's scales for the thread's two rows. Without byte scales, they are the top one.
    TILEWRIGHT_DEVICE uint32_t widen_scales(int block) const {
        constexpr bool is_mx_scale = is_mx(order.format);
        constexpr int shift = info(type).mantissa_bits - 3;
        constexpr uint32_t mask = both_halves((is_mx_scale ? 0xF8 : 0xFF) << shift);
        constexpr uint32_t top = both_halves(top_exponent << 3 << shift);
        uint32_t placed = top;
        if constexpr (pair_words > 0) {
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
        } else {
            // An all-zero MX block may have any exponent, and infinity would make it NaN.
            return is_mx_scale ? min_f16_pair(placed & mask, top) : placed & mask;
        }
    }

    uint32_t factor_;  ///< bf16: two of 2^(unit - headroom). fp16: the fp32 2^-(headroom + 1)
    uint32_t minus_floor_ = 0;
    uint32_t codes_[order.thread_words()], scales_[2];
};

/// FP4 to e4m3, for the FP8 rate. A table in shared memory gives a scale's eight magnitudes, and
/// the codes select among them. MX products are exact. NVFP4's are divided by 6 and rounded, which
/// keeps each block's largest value exact.
template <Order order>
class Folder {
public:
    /// Each of `threads` consumers fills its part of the table, and all wait for it.
    TILEWRIGHT_DEVICE Folder(const Weights&, void* table, int threads)
        : table_(warp_uniform(shared_address(table))) {
        for (int index = threadIdx.x; index < 256; index += threads) {
            static_cast<uint2*>(table)[index] = {entry_word(index, 0), entry_word(index, 4)};
        }
        // Lane 0's constants, which ptxas would otherwise set again in every step.
        for (int i = 0; i < 4; ++i)
            byte_pitches_[i] = warp_uniform((sizeof(uint2) << 8 * i) + threadIdx.x % 32);
        sync_threads(1, threads);
    }

    TILEWRIGHT_DEVICE float adjust(float row_factor) const { return row_factor; }

    /// Where a chunk has the thread's scales. They choose what `start` loads, so a kernel may fetch
    /// them ahead.
    static TILEWRIGHT_DEVICE int scale_word(int thread) {
        const int element = at<folded_chunk>(thread, 0);
        return scales_at + element % slab_rows / 2 * pair_words + element / slab_rows / block;
    }
    TILEWRIGHT_DEVICE void start(const uint32_t* chunk, int thread) {
        start(chunk, thread, chunk[scale_word(thread)]);
    }
    TILEWRIGHT_DEVICE void start(const uint32_t* chunk, int thread, uint32_t scales) {
        load_words<order>(chunk, thread, 0, codes_);
        // One dot product picks a byte and makes it an address.
#pragma unroll
        for (int i = 0; i < 4; ++i)
            entries_[i] = *shared_pointer<uint2>(__dp4a(scales, byte_pitches_[i], table_));
    }

    TILEWRIGHT_DEVICE void decode(const uint32_t*, int, int half, HalfChunk& a) const {
        constexpr uint32_t signs = 0x80808080;
#pragma unroll
        for (int row = 0; row < 2; ++row) {
            const uint2 entry = entries_[2 * half + row];
#pragma unroll
            for (int i = 0; i < 2; ++i) {
                const uint32_t word = codes_[4 * half + 2 * i + row], selectors = word & 0x77777777;
                a[i][row] = mask_or(word, signs, pick_bytes(entry.x, entry.y, selectors));
                a[i][2 + row] =
                    mask_or(word << 4, signs, pick_bytes(entry.x, entry.y, selectors >> 16));
            }
        }
    }

private:
    static constexpr int pair_words = order.pair_words(), scales_at = order.code_words();
    static constexpr int block = info(order.format).block;

    static TILEWRIGHT_DEVICE uint32_t entry_word(int index, int first_code) {
        float values[4];
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            const float magnitude = tilewright::decode<DType::e2m1>(first_code + i);
            values[i] =
                is_mx(order.format)
                    ? magnitude * power_of_two(min(index, folded_top) - folded_top + folded_gain)
                    : divide(magnitude * normalized_value(index), 6, 1.0f / 6);
        }
        return round_to_e4m3(values);
    }

    uint32_t table_, byte_pitches_[4];
    uint32_t codes_[order.thread_words()];
    uint2 entries_[4];
};

template <Order order, DType type>
TILEWRIGHT_DEVICE auto make_decoder(const Weights& w, void* table, int threads) {
    if constexpr (order.folds()) {
        return Folder<order>(w, table, threads);
    } else if constexpr (code_bits(order.format) == order.operand_bits) {
        return Verbatim<order>(w, table, threads);
    } else {
        return Widener<order, type>(w, table, threads);
    }
}

}  // namespace tilewright::detail::slab
