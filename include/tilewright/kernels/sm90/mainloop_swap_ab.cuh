// The mainloop for nearly every tile. It computes y's transpose, w x^T: only wgmma's A operand can
// come from registers, which is where weights are decoded, and B can be as narrow as 8 tokens.
// A warpgroup decodes half a chunk while the tensor cores multiply the half before it.
#pragma once

#include "tilewright/atom/wgmma.cuh"
#include "tilewright/kernels/dequant/spread.cuh"
#include "tilewright/kernels/epilogue/scaling.cuh"
#include "tilewright/kernels/sm90/reader.cuh"

namespace tilewright::detail::sm90 {

template <class K>
class MainloopSwapAB {
    static constexpr MmaAtom atom = K::tile.atom();
    static constexpr bool has_x_scales = atom.b == DType::e4m3 && !K::scales_x;

public:
    /// [8 tokens][2 rows of w][2 tokens]
    static constexpr Partition held = slab_accumulators(K::tokens);
    using Accumulator = CRegisters<atom>;
    using Scaling = TileScaling<held, has_x_scales ? Scaled::fp8 : Scaled::weights>;

    TILEWRIGHT_DEVICE MainloopSwapAB(const Params& p, int group)
        : p_(p),
          passes_(p, shared + K::decoder_at),
          decoder_(make_decoder<K::types>(p.w, shared + K::decoder_at, consumers)),
          slab_(group % K::slabs),
          k_slice_(k_slices == 1 ? 0 : group / K::slabs),
          reader_(p, at<K::stage_weights>(slab_, k_slice_ * chunks),
                  k_slice_ * chunks * K::box_bytes),
          thread_(reader_.thread() % group_threads) {}

    /// The warpgroup's part of a tile.
    TILEWRIGHT_DEVICE Place own(const Place& tile) const { return tile.from(0, slab_ * slab_rows); }
    TILEWRIGHT_DEVICE float unit() const { return passes_.unit(); }

    /// `load_early` is called before the mainloop, or after one that has no registers for its
    /// loads.
    template <class Find, class Load>
    TILEWRIGHT_DEVICE void multiply(Find place, Load load_early, int steps, Accumulator& acc) {
        if constexpr (K::types.spreads_by_blocks()) {
            if (passes_.goes_by_blocks())
                return multiply_by_blocks(place(), steps, acc), load_early();
        }
        load_early();
        // The producers repeat the weights for each term of x.
        if constexpr (K::types.takes_x_terms()) steps = warp_uniform(steps * p_.x_terms.count);
        passes_.template run<1>(decoder_, place, acc, [&] {
            if constexpr (!K::types.promotes) {
                multiply_in_place(steps, acc);
            } else if constexpr (K::tile.zigzags()) {
                multiply_in_halves(steps, acc);
            } else if constexpr (K::order.folds()) {
                multiply_folded(steps, acc);
            } else {
                multiply_promoting(steps, acc);
            }
        });
    }

private:
    static constexpr int consumers = K::tile.consumers(), k_slices = K::tile.k_slices;
    static constexpr int chunks = K::tile.group_chunks(), step_depth = K::order.step_depth();
    using Decoder = DecoderOf<K::types>;

    static constexpr bool has_table = K::types.has_scale_table();

    /// Scales that index a table are loaded a step ahead, from this word of a chunk.
    TILEWRIGHT_DEVICE int find_scale_word() const {
        if constexpr (has_table) return opaque(Decoder::Table::word_of(thread_));
        return 0;
    }

    /// The tensor cores keep the sums, and never drain between stages. A warp is held up while its
    /// wgmmas start, so each wait and load stands a step ahead of what needs it.
    TILEWRIGHT_DEVICE void multiply_in_place(int steps, Accumulator& acc) {
        const int scale_word = find_scale_word();
        pin_registers(acc);
        reader_.wait_for_weights();
        decoder_.start(own_chunk(reader_, 0), thread_);
#pragma unroll 1
        for (int step = 0; step < steps; ++step) {
            // Both waits are here, as a branch among the halves makes ptxas serialize the wgmmas.
            const Reader<K> next = reader_.ahead(step + 1 < steps);
            reader_.wait_for_x();
            next.wait_for_weights();
#pragma unroll
            for (int c = 0; c < chunks; ++c) {
                const uint32_t* coming =
                    own_chunk(c + 1 < chunks ? reader_ : next, (c + 1) % chunks);
                const uint32_t coming_scales = has_table ? coming[scale_word] : 0;
                HalfChunk first[1], second[1];
                wgmma_wait<1>();  // frees the registers of the half before last
                decoder_.decode(own_chunk(reader_, c), thread_, 0, first[0]);
                issue(acc, first, 2 * c, true);

                wgmma_wait<1>();
                if (c == 0) reader_.release_previous(step > 0);
                decoder_.decode(own_chunk(reader_, c), thread_, 1, second[0]);
                if constexpr (has_table) {
                    decoder_.start(coming, thread_, coming_scales);
                } else {
                    decoder_.start(coming, thread_);
                }
                issue(acc, second, 2 * c + 1, true);
            }
            reader_ = next;
        }
        wgmma_wait<0>();
        pin_registers(acc);
        reader_.leave();
    }

    /// The tensor cores' FP8 accumulator keeps about 14 bits, so each stage, which is 256 of K, is
    /// summed alone and added in fp32. The next half chunk is decoded before the wait.
    TILEWRIGHT_DEVICE void multiply_folded(int steps, Accumulator& acc) {
        const int scale_word = find_scale_word();
        HalfChunk first[1], second[1];
        reader_.wait_for_weights();
        decoder_.start(own_chunk(reader_, 0), thread_);
        decoder_.decode(nullptr, thread_, 0, first[0]);
#pragma unroll 1
        for (int step = 0; step < steps; ++step) {
            const Reader<K> next = reader_.ahead(step + 1 < steps);
            reader_.wait_for_x();
            next.wait_for_weights();
            Accumulator part;  // its first wgmma overwrites it
            // Or ptxas gives the narrowest tile too few registers, and serializes its wgmmas.
            for (int i = 0; K::tokens == 8 && i < 4; ++i) part[i] = 0;
#pragma unroll
            for (int c = 0; c < chunks; ++c) {
                const uint32_t* coming =
                    own_chunk(c + 1 < chunks ? reader_ : next, (c + 1) % chunks);
                const uint32_t coming_scales = coming[scale_word];
                issue(part, first, 2 * c, c > 0);
                wgmma_wait<1>();
                if (c == 0) reader_.release_previous(step > 0);
                decoder_.decode(nullptr, thread_, 1, second[0]);
                decoder_.start(coming, thread_, coming_scales);
                issue(part, second, 2 * c + 1, true);
                wgmma_wait<1>();
                decoder_.decode(nullptr, thread_, 0, first[0]);
            }
            reader_ = next;
            add_part<0>(part, acc);
        }
        reader_.leave();
    }

    /// The same with a partial accumulator for only half the tokens. Chunks meet the halves in the
    /// order A B, B A, A B, so that each part spans two chunks while only one is held decoded.
    TILEWRIGHT_DEVICE void multiply_in_halves(int steps, Accumulator& acc) {
        Halves halves{find_scale_word(), steps};
        Reader<K> next = reader_;
        reader_.wait_for_weights();
        start_chunk(halves, reader_, own_chunk(reader_, 0)[halves.scale_word]);
        pin_registers(halves.part);
        // The ends are peeled, as a branch among the wgmmas makes ptxas serialize them.
        end_half<0>(halves, next, acc, false);
#pragma unroll 1
        while (halves.steps_left > 1) {
            begin_half<1>(halves);
            end_half<1>(halves, next, acc, true);
            begin_half<0>(halves);
            end_half<0>(halves, next, acc, true);
        }
        begin_half<1>(halves);
        if (halves.steps_left > 0) {
            end_half<1>(halves, next, acc, true);
            begin_half<0>(halves);
            add_part<0>(halves.part, acc);
        } else {
            add_part<1>(halves.part, acc);
        }
        reader_.leave();
    }

    static constexpr MmaAtom half_atom = K::tile.atom_of(round_up(K::tokens / 2, 8));

    struct Halves {
        int scale_word, steps_left;
        uint32_t scales = 0;
        CRegisters<half_atom> part = {};
        HalfChunk a[2];
    };

    /// Beside a second mainloop, the widest tile has registers to load only half a chunk ahead.
    static constexpr bool starts_by_halves = K::tokens > 240 && K::types.spreads_by_blocks();

    TILEWRIGHT_DEVICE void start_chunk(Halves& halves, const Reader<K>& stage, uint32_t scales) {
        halves.scales = scales;
        decoder_.start_half(own_chunk(stage, 0), thread_, scales, 0);
        if (!starts_by_halves) decoder_.start_half(own_chunk(stage, 0), thread_, scales, 1);
    }

    /// Starts a part with the chunk that is already decoded.
    template <int half>
    TILEWRIGHT_DEVICE void begin_half(Halves& halves) {
        pin_registers(halves.part);
        wgmma_fence();
        issue_half<half>(halves, 0, false);
        issue_half<half>(halves, 1, true);
    }

    /// Decodes the next chunk, ends the part with it, and adds that up.
    template <int half>
    TILEWRIGHT_DEVICE void end_half(Halves& halves, Reader<K>& next, Accumulator& acc,
                                    bool was_begun) {
        reader_ = next;
        next = reader_.ahead(--halves.steps_left > 0);
        reader_.wait_for_x();
        next.wait_for_weights();
        const uint32_t coming_scales = own_chunk(next, 0)[halves.scale_word];
#pragma unroll
        for (int i = 0; i < 2; ++i) {
            wgmma_wait<1>();
            if (i == 1 && was_begun) reader_.release_previous();
            decoder_.decode(nullptr, thread_, i, halves.a[i]);
            pin_registers(halves.a[i]);
            wgmma_fence();
            issue_half<half>(halves, i, was_begun || i > 0);
            if (starts_by_halves && i == 0)
                decoder_.start_half(own_chunk(reader_, 0), thread_, halves.scales, 1);
        }
        start_chunk(halves, next, coming_scales);
        add_part<half>(halves.part, acc);
    }

    template <int half>
    TILEWRIGHT_DEVICE void issue_half(Halves& halves, int chunk_half, bool accumulate) {
        const uint64_t x = reader_.x_descriptor();
#pragma unroll
        for (int i = 0; i < 2; ++i) {
            const int k = (2 * chunk_half + i) * step_depth;
            wgmma<half_atom>(halves.part, halves.a[chunk_half][i],
                             x + advance_descriptor<K::x_boxes>(0, half * half_atom.n, k, 0),
                             accumulate || i > 0);
        }
        wgmma_commit();
    }

    /// To the nth run of sums that is as long as the part.
    template <int n, int size>
    static TILEWRIGHT_DEVICE void add_part(float (&part)[size], Accumulator& acc) {
        wgmma_wait<0>();
        pin_registers(part);
#pragma unroll
        for (int i = 0; i < size; ++i) acc[n * size + i] += part[i];
        pin_registers(acc);
    }

    /// For widely spread scales; see spread.cuh. A block meets a slice of the tokens at a time, and
    /// the last slice may overlap the one before.
    TILEWRIGHT_DEVICE void multiply_by_blocks(const Place& place, int steps, Accumulator& acc) {
        constexpr int width = K::tile.slice_tokens();
        constexpr MmaAtom slice = K::tile.atom_of(width);
        BlockScales<K::types> scales(p_, place);
        CRegisters<slice> part = {};
        // False, but ptxas must not know, or it starts more parts than it has registers for.
        const bool continues = p_.m < 0;
#pragma unroll 1
        for (int step = 0; step < steps; ++step) {
            reader_.wait();
#pragma unroll 1
            for (int i = 0; i < chunks * scales.half_blocks; ++i) {
                const int c = i / scales.half_blocks, block = i % scales.half_blocks;
                const uint64_t x = reader_.x_descriptor() + c * (K::box_bytes / 16);
                decoder_.start(own_chunk(reader_, c), thread_);
                decoder_.keep_block(thread_, block);
#pragma unroll
                for (int half = 0; half < 2; ++half) {
                    HalfChunk a;
                    decoder_.decode(own_chunk(reader_, c), thread_, half, a);
                    scales.choose(own_chunk(reader_, c), thread_, half, block);
                    pin_registers(a);
#pragma unroll
                    for (int own = 0; own < K::tokens; own += width) {
                        const int first = lesser(own, K::tokens - width);
                        pin_registers(part);
                        wgmma_fence();
#pragma unroll
                        for (int j = 0; j < 2; ++j) {
                            const int k = (2 * half + j) * step_depth;
                            wgmma<slice>(part, a[j],
                                         x + advance_descriptor<K::x_boxes>(0, first, k, 0),
                                         j > 0 || continues);
                        }
                        wgmma_commit();
                        wgmma_wait<0>();
                        pin_registers(part);
                        scales.add(part, acc + first / 2, (own - first) / 2);
                    }
                }
            }
            reader_.leave();
        }
    }

    /// Each stage is summed alone, and then scaled and added in fp32. Meanwhile the other
    /// warpgroups have the tensor cores.
    TILEWRIGHT_DEVICE void multiply_promoting(int steps, Accumulator& acc) {
        constexpr bool scales_w = K::types.has_tile_scales();
        constexpr int w_scale_at = K::order.code_words();
        Accumulator part = {};
#pragma unroll 1
        for (int step = 0; step < steps; ++step) {
            pin_registers(part);
            reader_.wait();
#pragma unroll
            for (int c = 0; c < chunks; ++c) {
                HalfChunk a[2];
                decoder_.start(own_chunk(reader_, c), thread_);
                decoder_.decode(own_chunk(reader_, c), thread_, 0, a[0]);
                decoder_.decode(own_chunk(reader_, c), thread_, 1, a[1]);
                issue(part, a, 2 * c, c > 0);
            }
            // Or ptxas puts the loads below between the wgmmas, which then wait for them.
            __syncwarp();
            const float w_scale = scales_w ? __uint_as_float(own_chunk(reader_, 0)[w_scale_at]) : 1;
            const float* x_scales =
                reader_.x_scales() + k_slice_ * K::tokens + at<Scaling::tokens>(thread_, 0);
            float scales[K::tokens / 8][2];
#pragma unroll
            for (int q = 0; q < K::tokens / 8; ++q) {
                float2 own{1, 1};
                if constexpr (K::scales_x) own = *reinterpret_cast<const float2*>(x_scales + q * 8);
                scales[q][0] = own.x * w_scale;
                scales[q][1] = own.y * w_scale;
            }
            if constexpr (K::scales_x) pin_registers(scales);
            wgmma_wait<0>();
            pin_registers(part);
            reader_.leave();
#pragma unroll
            for (int i = 0; i < K::tokens / 2; ++i) {
                acc[i] = fmaf(part[i], scales[i / 4][i % 2], acc[i]);
            }
        }
    }

    /// Multiplies so many halves of a chunk, from the stage's half `first` on.
    template <int halves>
    TILEWRIGHT_DEVICE void issue(Accumulator& acc, HalfChunk (&a)[halves], int first,
                                 bool accumulate) {
        const uint64_t x = reader_.x_descriptor();
        if constexpr (atom.sparse()) {
            for (HalfChunk& half : a) pin_registers(half[0]), pin_registers(half[1][0]);
        } else {
            pin_registers(a);
        }
        wgmma_fence();
#pragma unroll
        for (int i = 0; i < 2 * halves; i += atom.k / step_depth) {
            const int k = (first % 2 * 2 + i) * step_depth;
            const uint64_t b = x + advance_descriptor<K::x_boxes>(0, 0, k, first / 2);
            if constexpr (atom.sparse()) {
                wgmma<atom>(acc, a[i / 2][0], b, SparseMetadata<>{a[i / 2][1][0]},
                            accumulate || i > 0);
            } else {
                wgmma<atom>(acc, a[i / 2][i % 2], b, accumulate || i > 0);
            }
        }
        wgmma_commit();
    }

    TILEWRIGHT_DEVICE const uint32_t* own_chunk(const Reader<K>& stage, int c) const {
        return reinterpret_cast<const uint32_t*>(stage.weights() + at<K::stage_weights>(0, c));
    }

    const Params& p_;
    Passes<K::types> passes_;
    Decoder decoder_;
    int slab_, k_slice_;
    Reader<K> reader_;
    int thread_;
};

}  // namespace tilewright::detail::sm90
