// What the decoders share. One turns packed chunks into an MMA's A registers: `start` loads what a
// whole chunk shares, and `decode` gives half a chunk, which is two K steps. `choose_term` is for
// spread.cuh. A decoder whose operand is f32 gives two bf16 terms.
#pragma once

#include "tilewright/atom/control.cuh"
#include "tilewright/atom/mbarrier.cuh"
#include "tilewright/atom/registers.cuh"
#include "tilewright/atom/scalar.cuh"
#include "tilewright/atom/tiled_copy.cuh"
#include "tilewright/kernels/dequant/scale_codes.hpp"

namespace tilewright::detail::dequant {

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

/// The first bf16 terms of two weights, or the rest. The first is a little short of the weight, so
/// that both have its sign and an infinite x gives no NaN.
TILEWRIGHT_DEVICE uint32_t bf16_terms(float low, float high, bool is_rest) {
    const auto term = [&](float weight) {
        const float first = __uint_as_float(__float_as_uint(weight * (1 - 0x1p-20f)) & 0xFFFF0000);
        return is_rest ? weight - first : first;
    };
    return round_pair<DType::bf16>(term(low), term(high));
}

TILEWRIGHT_CONSTEXPR uint32_t both_halves(uint32_t half) { return half << 16 | half; }

/// What a decoder is made from.
struct DecoderRoom {
    const Weights& w;
    Header& header;  ///< in shared memory, with the scale table after it
    int threads;     ///< of the CTA's consumers
};

/// Half of a 2:4 chunk is one sparse step. It comes as a[0], with its metadata in a[1][0].
template <Order order, class Dense>
class SparseDecoder : public Dense {
public:
    using Dense::Dense;
    TILEWRIGHT_DEVICE void decode(const uint32_t* chunk, int thread, int half, HalfChunk& a) const {
        constexpr int first = order.code_words(), words = (order.chunk_words() - first) / 2;
        Dense::decode(chunk, thread, 0, a);
#pragma unroll
        for (int i = 0; i < 4; ++i) a[0][i] = a[half][i];
        constexpr Layout own = weight_atom(order.operand_bits, true).metadata_word_layout();
        a[1][0] = chunk[first + half * words + at<own>(thread, 0)];
    }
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

    /// Each of the CTA's consumers fills its part, and all wait for it.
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

}  // namespace tilewright::detail::dequant
