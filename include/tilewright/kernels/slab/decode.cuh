// Turns packed chunks into an MMA's A registers. A decoder's `start` loads what a whole chunk
// shares, and `decode` gives half a chunk: two K steps. `choose_term` is for spread.cuh.
#pragma once

#include "tilewright/atom/control.cuh"
#include "tilewright/atom/copy.cuh"
#include "tilewright/atom/mbarrier.cuh"
#include "tilewright/atom/registers.cuh"
#include "tilewright/atom/scalar.cuh"
#include "tilewright/kernels/sixteen.cuh"
#include "tilewright/kernels/slab/pairings.hpp"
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

/// What a decoder is made from.
struct DecoderRoom {
    const Weights& w;
    Header& header;  ///< in shared memory, with the scale table after it
    int threads;     ///< of the block's consumers
};

/// For weights that already have the operand's type.
template <Order order>
class Verbatim {
public:
    TILEWRIGHT_DEVICE explicit Verbatim(const DecoderRoom&) {}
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

/// fp16 weights as two bf16 terms, exactly. The first is a little short of the weight, so that both
/// have its sign and an infinite x gives no NaN.
template <Order order>
class Splitter : public Verbatim<order> {
public:
    using Verbatim<order>::Verbatim;
    TILEWRIGHT_DEVICE void choose_term(int term) { is_rest_ = term; }
    TILEWRIGHT_DEVICE void decode(const uint32_t* chunk, int thread, int half, HalfChunk& a) const {
        Verbatim<order>::decode(chunk, thread, half, a);
#pragma unroll
        for (int i = 0; i < 8; ++i) {
            uint32_t& pair = a[i / 4][i % 4];
            pair = pick_bytes(term_of(pair, 0), term_of(pair, 1), 0x7632);
        }
    }

private:
    TILEWRIGHT_DEVICE uint32_t term_of(uint32_t pair, int half) const {
        const float weight = Sixteen<DType::f16>::widen(pair, half);
        const uint32_t first = __float_as_uint(weight * (1 - 0x1p-20f)) & 0xFFFF0000;
        return is_rest_ ? __float_as_uint(weight - __uint_as_float(first)) : first;
    }

    bool is_rest_ = false;
};

/// What each scale byte stands for in the present term, in shared memory. A chunk has a word of
/// them for a thread: its two rows in each of the two halves.
template <Order order, class Entry>
class ScaleTable {
public:
    Entry entries[4];

    TILEWRIGHT_DEVICE explicit ScaleTable(const DecoderRoom& room)
        : byte_pitches_(room.w.byte_pitches),
          own_(reinterpret_cast<Entry*>(&room.header + 1)),
          table_(warp_uniform(shared_address(own_))),
          threads_(room.threads) {}

    /// Each of the block's consumers fills its part, and all wait for it.
    template <class EntryOf>
    TILEWRIGHT_DEVICE void fill(bool is_in_use, EntryOf entry_of) const {
        if (is_in_use) sync_threads(1, threads_);
        int first = threadIdx.x;
        pin_registers(first);  // or what follows from it would be kept throughout the mainloop
#pragma unroll 1
        for (int byte = first; byte < 256; byte += threads_) own_[byte] = entry_of(byte);
        sync_threads(1, threads_);
    }

    /// Where a chunk has the thread's bytes. A kernel may fetch them ahead.
    static TILEWRIGHT_DEVICE int word_of(int thread) {
        constexpr Order own = order;
        constexpr int first = own.code_words(), pair_words = own.pair_words();
        constexpr int block = info(own.format).block;
        const int element = own.element_of(thread, 0);
        return first + element % slab_rows / 2 * pair_words + element / slab_rows / block;
    }

    /// One dot product picks a byte and makes it an address.
    TILEWRIGHT_DEVICE void look_up(uint32_t bytes, int half) {
#pragma unroll
        for (int i = 2 * half; i < 2 * half + 2; ++i)
            entries[i] = *shared_pointer<Entry>(table_ + __dp4a(bytes, byte_pitches_[i], 0u));
    }

private:
    const uint32_t* byte_pitches_;
    Entry* own_;
    uint32_t table_;
    int threads_;
};

/// An MX scale whose depth 0 stands for 2^top. Blocks of zeros may lie deeper than the type
/// reaches.
template <Format format, DType operand>
TILEWRIGHT_DEVICE float scale_at_depth(int depth, int top) {
    constexpr int depths = operand_depths(format, operand);
    return depth < depths ? __int_as_float((127 + top - depth) << 23) : 0;
}

TILEWRIGHT_CONSTEXPR uint32_t both_halves(uint32_t half) { return half << 16 | half; }

/// To bf16 or fp16, exactly.
///
/// A code's magnitude bits, dropped on the boundary between a wider float's exponent and mantissa,
/// are its value times a fixed power of two; subnormals land on subnormals. One packed multiply by
/// the block's scale finishes a pair. Logic runs at half rate and bounds small batches, so shifts
/// go left, where the multiplier can do them.
template <Order order, DType type>
class WideCodes {
public:
    /// What the sums need besides the row's factor.
    TILEWRIGHT_DEVICE float adjust(float row_factor) const {
        return is_bf16 ? row_factor : row_factor * header_.f16_factor;
    }

protected:
    static constexpr bool is_bf16 = type == DType::bf16;

    TILEWRIGHT_DEVICE explicit WideCodes(const Header& header) : header_(header) {}
    const Header& header_;

    TILEWRIGHT_DEVICE void load(const uint32_t* chunk, int thread) {
        if constexpr (bits < 8) load_words<order>(chunk, thread, 0, codes_);
    }

    /// Half a chunk, yet to be scaled.
    TILEWRIGHT_DEVICE void widen(const uint32_t* chunk, int thread, int half, HalfChunk& a) const {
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
class Widener : public WideCodes<order, type> {
    using Codes = WideCodes<order, type>;

public:
    /// The shuffles keep ptxas from working these out again in every step.
    TILEWRIGHT_DEVICE explicit Widener(const DecoderRoom& room) : Codes(room.header) {
        if constexpr (is_bf16) {
            const int exponent = unit - room.header.headroom;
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
    static constexpr int floor = 192, unit = 127 + 126 + 127 - top_exponent - floor;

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
        } else {
            return placed & mask;
        }
    }

    uint32_t factor_ = 0;  ///< two of 2^(unit - headroom)
    uint32_t minus_floor_ = 0;
    uint32_t scales_[2];
};

/// For MX scales in bf16, whose exponent has room for half of all depths.
template <Order order>
class MxToBf16 : public WideCodes<order, DType::bf16> {
    using Codes = WideCodes<order, DType::bf16>;

public:
    /// The top scale is Widener's.
    TILEWRIGHT_DEVICE explicit MxToBf16(const DecoderRoom& room)
        : Codes(room.header),
          factor_(warp_uniform(both_halves(0x8000 | (127 + 125 - room.header.headroom) << 7))) {}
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

    /// The top scale is Widener's. Block by block, codes keep their plain values.
    TILEWRIGHT_DEVICE explicit MxToF16(const DecoderRoom& room) : Codes(room.header), table_(room) {
        constexpr int top = top_exponent - 15;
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

/// FP4 to FP8, for the FP8 rate. The table gives a scale's eight magnitudes, and the codes select
/// among them. MX products are exact. NVFP4's are divided by 6 and rounded, which keeps each
/// block's largest value exact, unless they come as two terms.
template <Order order>
class Folder {
public:
    using Table = ScaleTable<order, uint2>;

    TILEWRIGHT_DEVICE explicit Folder(const DecoderRoom& room)
        : header_(room.header), table_(room) {
        fill(0, false);
    }
    TILEWRIGHT_DEVICE void choose_term(int term) { fill(term, true); }
    TILEWRIGHT_DEVICE float adjust(float row_factor) const { return row_factor; }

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

/// All `threads` consumers of a block call it. `shared` has the pairing's `decoder_bytes`. The
/// header goes there at once, since a load after the mainloop would queue behind the next weights.
template <Pairing pairing>
TILEWRIGHT_DEVICE auto make_decoder(const Weights& w, void* shared, int threads) {
    constexpr Order order = pairing.order();
    const DecoderRoom room{w, *static_cast<Header*>(shared), threads};
    if constexpr (pairing.has_header()) {
        if (threadIdx.x == 0) room.header = *w.header;
        sync_threads(1, threads);
    }
    if constexpr (order.folds()) {
        return Folder<order>(room);
    } else if constexpr (!pairing.decodes()) {
        return Verbatim<order>(room);
    } else if constexpr (pairing.format == Format::fp16) {
        return Splitter<order>(room);
    } else if constexpr (pairing.has_scale_table()) {
        return MxToF16<order>(room);
    } else if constexpr (is_mx(pairing.format)) {
        return MxToBf16<order>(room);
    } else {
        return Widener<order, pairing.operand>(room);
    }
}

}  // namespace tilewright::detail::slab
