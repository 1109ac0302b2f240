// The warps that take the sums of a tcgen05 kernel that decodes out of tensor memory, and store y.
// Each warpgroup keeps both slabs' sums for its share of the tokens in registers, so the next tile
// starts as soon as they are read, and parts of a sum can have scales of their own.
#pragma once

#include "tilewright/atom/copy.cuh"
#include "tilewright/kernels/epilogue/store.cuh"
#include "tilewright/kernels/sm100/dequant_cta.cuh"

namespace tilewright::detail::sm100_dequant {

template <class K>
class Writer {
public:
    TILEWRIGHT_DEVICE Writer(const Cta<K>& cta, int warp)
        : cta_(cta),
          p_(cta.p),
          warp_(warp),
          first_cell_(cta.allocation() + cta.lanes_of(warp, 0) + first_token()) {}

    template <class Function>
    TILEWRIGHT_DEVICE void run(const Function& function) {
        wait_for_prior_kernels();
        cta_.places.clear_other_rows(warp_, K::writers / 32);
        cta_.for_each_segment([&](Segment segment, const Place& tile) {
            const Place place = tile.from(first_token(), 0);
            const StreamKReduce<K::writers, K::decoders> total(
                p_.schedule, segment.tile,
                static_cast<char*>(p_.workspace) + cta_.rank * p_.rank_workspace,
                blockIdx.x / K::cluster_size);
            const bool is_split = can_split && segment.end - segment.begin < p_.schedule.steps;
#pragma unroll
            for (int s = 0; s < block_slabs; ++s)
                Scaling::prefetch(p_, place.from(0, s * slab_rows));
            if (is_split) total.prepare();
            Accumulator acc = {};
            add_passes(segment, place, acc);
            if (!is_split || total.template finish<4>(acc)) store(place, acc, function);
            __syncwarp();
        });
    }

private:
    static constexpr int tokens = K::tokens * group_threads / K::writers;
    static constexpr Partition held = slab_accumulators(tokens);
    static constexpr int slab_values = held.values();
    using Accumulator = float[block_slabs * slab_values];
    using Scaling =
        TileScaling<held, K::atom.b == DType::e4m3 && !K::promotes ? Scaled::fp8 : Scaled::weights>;
    using TokenScales = AxisValues<Scaling::tokens>;
    static constexpr bool can_split = K::tile.can_split();

    /// One copy gives a thread its values of 32 tokens in one slab.
    static constexpr CopyAtom load{CopyInstruction::tcgen05_ld, CopyForm::lanes16x256b, 4};
    static constexpr int load_values = load.words(), load_tokens = load.columns();
    using Part = float[block_slabs][load_values];

    /// The decoders choose their terms themselves.
    struct NoDecoder {
        TILEWRIGHT_DEVICE void choose_term(int) const {}
    };

    TILEWRIGHT_DEVICE int first_token() const { return warp_ / 4 * tokens; }

    TILEWRIGHT_DEVICE void add_passes(Segment segment, const Place& place, Accumulator& acc) {
        if constexpr (K::types.spreads_by_blocks()) {
            if (cta_.passes.goes_by_blocks()) return add_blocks(segment, place, acc);
        }
        NoDecoder decoder;
        cta_.passes.template run<block_slabs>(
            decoder, [&] { return place; }, acc,
            [&] {
                if constexpr (K::promotes) {
                    add_steps(segment, place, acc);
                } else {
                    take_result([&](int first, const Part& part) {
#pragma unroll
                        for (int i = 0; i < block_slabs * load_values; ++i) {
                            const int s = i / load_values, value = i % load_values;
                            acc[s * slab_values + first + value] += part[s][value];
                        }
                    });
                }
            });
    }

    /// Calls add(a slab's first value, part) for each part of the next accumulator, and frees it.
    template <class Add>
    TILEWRIGHT_DEVICE void take_result(Add add) {
        cta_.results.wait(cursor_);
        K::Memory::fence_after_sync();
#pragma unroll
        for (int token = 0; token < tokens; token += load_tokens) {
            Part part;
#pragma unroll
            for (int s = 0; s < block_slabs; ++s)
                copy<load>(part[s],
                           first_cell_ + cta_.accumulator(cursor_) + cta_.lanes_of(0, s) + token);
            K::Memory::wait_loads();
            if (token + load_tokens == tokens) {
                K::Memory::fence_before_sync();
                sm100::arrive_at_leader<K::cluster_size>(cta_.results.empty(cursor_.stage));
            }
            add(token / load_tokens * load_values, part);
        }
        cta_.results.advance(cursor_);
    }

    /// For fp8_block. A step's scales are loaded during the one before, and a CTA's rows share w's.
    TILEWRIGHT_DEVICE void add_steps(Segment segment, const Place& place, Accumulator& acc) {
        constexpr int w_scale_at = K::order.code_words();
        const int thread = threadIdx.x % group_threads;
        const uint32_t* w_scales = cta_.packed_slab(place, 0) + w_scale_at;
        const Factors& x_scales = p_.x_tile_scales;
        TokenScales next;
        float next_w;
        const float* x_from[TokenScales::count];
        const auto load_scales = [&](int step, bool exists) {
            next_w = __uint_as_float(w_scales[cta_.packed_chunk(step * K::chunks)]);
#pragma unroll
            for (int i = 0; i < next.count; ++i) {
                next.held[i] = load_factor(exists && x_scales.data, x_from[i]);
                x_from[i] += x_scales.part_stride;
            }
        };
#pragma unroll
        for (int i = 0; i < next.count; ++i)
            x_from[i] = x_scales.address(min(place.token + next.index_of(thread, i), p_.m - 1),
                                         segment.begin);
        load_scales(segment.begin, true);
        // Only the scales of w start again, as x in several terms has none.
        cta_.for_each_step(segment, [&](int step, int, bool) {
            TokenScales scales = next;
#pragma unroll
            for (float& scale : scales.held) scale *= next_w;
            load_scales(step + 1 < segment.end ? step + 1 : segment.begin, step + 1 < segment.end);
            take_result([&](int first, const Part& part) {
#pragma unroll
                for (int i = 0; i < load_values; i += 4) {
                    const int token = at<Scaling::tokens>(0, first + i);
                    const float2 both{scales.get(thread, token), scales.get(thread, token + 1)};
#pragma unroll
                    for (int pair = 0; pair < 2 * block_slabs; ++pair) {
                        const int s = pair / 2, value = i + pair % 2 * 2;
                        fma_pair(part[s] + value, both, acc + s * slab_values + first + value);
                    }
                }
            });
        });
    }

    /// For widely spread scales; see spread.cuh. Each result is that of half a chunk.
    TILEWRIGHT_DEVICE void add_blocks(Segment segment, const Place& place, Accumulator& acc) {
        BlockScales<K::types> scales[block_slabs];
        static_assert(BlockScales<K::types>::half_blocks == 1);
#pragma unroll
        for (int s = 0; s < block_slabs; ++s) scales[s] = {p_, place.from(0, s * slab_rows)};
        const uint32_t* const slabs[] = {cta_.packed_slab(place, 0), cta_.packed_slab(place, 1)};
#pragma unroll 1
        for (int half = 2 * K::chunks * segment.begin; half < 2 * K::chunks * segment.end; ++half) {
#pragma unroll
            for (int s = 0; s < block_slabs; ++s)
                scales[s].choose(slabs[s] + cta_.packed_chunk(half / 2),
                                 threadIdx.x % group_threads, half % 2, 0);
            take_result([&](int first, const Part& part) {
#pragma unroll
                for (int s = 0; s < block_slabs; ++s)
                    scales[s].add(part[s], acc + s * slab_values + first);
            });
        }
    }

    /// In a loop that holds one copy of the epilogue, so the accumulators move down after a slab.
    template <class Function>
    TILEWRIGHT_DEVICE void store(const Place& corner, Accumulator& acc,
                                 const Function& function) const {
#pragma unroll 1
        for (int s = 0; s < block_slabs && corner.token < corner.end; ++s) {
            const Place place = corner.from(0, s * slab_rows);
            Scaling scaling;
            scaling.load_scales(p_, place);
            scaling.load_rest(p_, place);
            scaling.combine(p_, cta_.passes.unit());
            TileStore<held, false, 16>(p_, place)(reinterpret_cast<Fragment<float, held>&>(acc),
                                                  scaling, function);
#pragma unroll
            for (int i = 0; i < slab_values; ++i) acc[i] = acc[slab_values + i];
        }
    }

    const Cta<K>& cta_;
    const Params& p_;
    int warp_;  ///< among the writers
    uint32_t first_cell_;
    RingCursor cursor_;
};

}  // namespace tilewright::detail::sm100_dequant
