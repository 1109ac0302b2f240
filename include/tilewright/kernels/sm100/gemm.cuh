// The product on sm_100 and sm_110. A cluster of one CTA or a pair takes tile after tile, in three
// roles that only rings of barriers connect.
//
//   a loader warp in each CTA -- TMA --> ring of stages --> a multiplier warp in the first CTA
//     -- tcgen05.mma --> 2 accumulators in tensor memory --> 8 writer warps in each CTA --> y
//   shared memory: barriers, [stage][w's codes | x's codes | w's scales | x's scales], experts
//
// One thread of the first two issues everything. The whole warp still runs their loops, since only
// then do addresses and descriptors stay in uniform registers.
#pragma once

#include "tilewright/atom/copy.cuh"
#include "tilewright/atom/tcgen05.cuh"
#include "tilewright/kernels/epilogue/store.cuh"
#include "tilewright/kernels/scheduler/stream_k.cuh"
#include "tilewright/kernels/sm100/cta.cuh"

namespace tilewright::detail::sm100 {

template <class K>
TILEWRIGHT_DEVICE void load_stages(const Cta<K>& cta) {
    const Params& p = cta.p;
    if (elect_one()) K::Loader::warm_up(p, cta.places);
    __syncwarp();
    wait_for_prior_kernels();
    RingCursor cursor;
    cta.template for_each_segment</*asks=*/true>([&](Segment segment) {
        const Place place = cta.places.find(segment.tile);
#pragma unroll 1
        for (int step = segment.begin; step < segment.end; ++step, cta.stages.advance(cursor)) {
            cta.stages.wait_free(cursor);
            if (elect_one()) {
                const Mbarrier full = expect_at_leader<K::cluster_size>(
                    cta.stages.full(cursor.stage), p.delivered_bytes);
                K::Loader::load(p, place, step, cta.stage(cursor), full);
            }
            __syncwarp();
        }
    });
    if constexpr (K::cluster_size > 1) cta.stages.drain(cursor);
}

template <class K>
class Multiplier {
public:
    TILEWRIGHT_DEVICE explicit Multiplier(const Cta<K>& cta)
        : cta_(cta), allocation_(cta.allocation()) {}

    TILEWRIGHT_DEVICE void run() const {
        RingCursor stage, acc;
        const auto multiply_steps = [&](int count) {
            cta_.results.wait_free(acc);
#pragma unroll 1
            for (int step = 0; step < count; ++step, cta_.stages.advance(stage)) {
                cta_.stages.wait(stage);
                Memory::fence_after_sync();
                if (elect_one()) {
                    multiply(cta_.stage(stage), allocation_ + cta_.accumulator(acc), step > 0);
                    cta_.commit(cta_.stages.empty(stage.stage));
                }
                __syncwarp();
            }
            if (elect_one()) cta_.commit(cta_.results.full(acc.stage));
            __syncwarp();
            cta_.results.advance(acc);
        };
        const bool promotes = cta_.promotes();
        cta_.for_each_segment([&](Segment segment) {
            const int steps = segment.end - segment.begin;
#pragma unroll 1
            for (int i = promotes ? steps : 1; i > 0; --i) multiply_steps(promotes ? 1 : steps);
        });
    }

private:
    using Memory = typename K::Memory;
    static constexpr SharedLayout w_codes = K::tile.codes(block_rows),
                                  x_codes = K::tile.codes(K::tokens / K::cluster_size);
    static constexpr int atom_depth = K::atom.k, scale_block = K::atom.scale_block();
    static constexpr int x_rows = K::tile.scale_rows() - 1, scale_depth = K::tile.scale_depth();

    /// The counterpart of StageMap::scales_at in tensor memory. There x comes first, with its rows
    /// adjacent.
    TILEWRIGHT_DEVICE uint32_t scales_in_tensor_memory(int row, int along) const {
        const int block = row > 0 ? along * x_rows + row - 1 : scale_depth * x_rows + along;
        return allocation_ + K::scales_column + 4 * block;
    }

    /// Every step has the same columns for its scales: one thread's copies and MMAs run in order.
    TILEWRIGHT_DEVICE void multiply(uint32_t stage, uint32_t acc, bool accumulate) const {
        constexpr StageMap map = K::tile;
        constexpr int x_terms = map.pair.x_terms();
#pragma unroll
        for (int along = 0; along < scale_depth; ++along) {
#pragma unroll
            for (int row = 0; row <= x_rows; ++row) {
                Memory::copy_scales(scales_in_tensor_memory(row, along), stage,
                                    map.scales_at(row, along));
            }
        }
        const uint64_t w = matrix_descriptor<w_codes, MmaInstruction::tcgen05>(stage);
        const uint64_t x = matrix_descriptor<x_codes, MmaInstruction::tcgen05>(stage + map.x_at());
#pragma unroll
        for (int i = 0; i < map.depth / atom_depth * x_terms; ++i) {
            const int k = i / x_terms * atom_depth, term = i % x_terms;
            const uint64_t a = advance_descriptor<w_codes>(w, 0, k, 0),
                           b = advance_descriptor<x_codes>(x, 0, k, term);
            if constexpr (scale_block > 0) {
                const int along = k / scale_block / scale_block_cols;
                const uint32_t id = k / scale_block % scale_block_cols;
                const TensorScales scales{
                    scales_in_tensor_memory(0, along),
                    scales_in_tensor_memory(1 + term * map.x_scale_rows(), along), id, id};
                tcgen05_mma<K::atom>(acc, a, b, scales, accumulate || i > 0, cta_.p.description);
            } else {
                tcgen05_mma<K::atom>(acc, a, b, accumulate || i > 0, cta_.p.description);
            }
        }
    }

    const Cta<K>& cta_;
    uint32_t allocation_;
};

template <class K>
class Writer {
public:
    TILEWRIGHT_DEVICE Writer(const Cta<K>& cta, int warp)
        : cta_(cta), warp_(warp), allocation_(cta.allocation()) {}

    template <class Function>
    TILEWRIGHT_DEVICE void run(const Function& function) {
        wait_for_prior_kernels();
        cta_.places.clear_other_rows(warp_, output_warps);
        cta_.for_each_segment([&](Segment segment) {
            write(segment, function);
            cta_.results.advance(cursor_);
        });
    }

private:
    using Memory = typename K::Memory;
    using Chunk = float[K::chunk];
    static constexpr int chunks = K::tokens / (output_groups * K::chunk);
    static constexpr bool can_split = K::tile.can_split();
    static constexpr Layout cells = accumulator_addresses(K::atom);
    static constexpr CopyAtom load{CopyInstruction::tcgen05_ld, CopyForm::lanes32x32b, K::chunk};
    static constexpr CopyAtom store{CopyInstruction::tcgen05_st, CopyForm::lanes32x32b, K::chunk};

    /// This warp's first row, and the first token of one of its chunks, both within the CTA's
    /// tile.
    TILEWRIGHT_DEVICE int first_row() const { return warp_ % 4 * 32; }
    TILEWRIGHT_DEVICE int first_token(int chunk) const {
        return (chunk * output_groups + warp_ / 4) * K::chunk;
    }
    TILEWRIGHT_DEVICE uint32_t address(int chunk) const {
        return allocation_ + cta_.accumulator(cursor_) + at<cells>(first_row(), first_token(chunk));
    }

    /// A lane loads one row of w, which is a column of y. Neighbouring lanes trade, so that each
    /// has both their columns for every other token.
    static constexpr Partition held{
        {{{2, 16}, {2, K::chunk / 2}}, {{1, 2 * K::chunk}, {K::chunk, 2}}}, K::chunk, 32};
    using Scaling = TileScaling<held, Scaled::both>;

    template <class Function>
    TILEWRIGHT_DEVICE void store_chunk(Fragment<float, held>& acc, const Place& place,
                                       const Function& function) const {
        const int lane = threadIdx.x % 32;
        Scaling scaling;
        scaling.load_scales(cta_.p, place);
        scaling.load_rest(cta_.p, place);
#pragma unroll
        for (int i = 0; i < K::chunk; i += 2) {
            const float first = acc[i], second = acc[i + 1];
            const float traded = __shfl_xor_sync(0xFFFFFFFF, lane % 2 ? first : second, 1);
            acc.set(i, lane % 2 ? traded : first);
            acc.set(i + 1, lane % 2 ? second : traded);
        }
        scaling.combine(cta_.p);
        TileStore<held>(cta_.p, place)(acc, scaling, function);
        __syncwarp();
    }

    template <class Function>
    TILEWRIGHT_DEVICE void write(Segment segment, const Function& function) {
        const Params& p = cta_.p;
        const Place place =
            cta_.places.find(segment.tile).from(0, cta_.rank * block_rows + first_row());
        const int tokens = place.row < p.n ? place.end - place.token : 0;
        Scaling::prefetch(p, place);
        const StreamKReduce<32 * output_warps> total(p.schedule, segment.tile, p.workspace);
        const bool is_idle = first_token(0) >= tokens;
        const bool is_part =
            can_split && !is_idle && segment.end - segment.begin < p.schedule.steps;
        if (is_part) total.prepare();

        if (cta_.promotes()) add_steps(segment, place);
        cta_.results.wait(cursor_);
        Memory::fence_after_sync();
        if (is_idle || (is_part && !add_other_parts(total))) return release();

        // Columns that the accumulators share go first, and they are the last ones of the first.
        const bool backward = K::overlap > 0 && cta_.accumulator(cursor_) == 0;
#pragma unroll 1
        for (int i = 0; i < chunks; ++i) {
            const int chunk = backward ? chunks - 1 - i : i;
            Fragment<float, held> acc;
            copy<load>(acc.registers, address(chunk));
            Memory::wait_loads();
            if (i == (K::overlap > 0 ? 0 : chunks - 1)) release();
            if (first_token(chunk) < tokens)
                store_chunk(acc, place.from(first_token(chunk), 0), function);
        }
    }

    /// Scales and adds up the results of all steps, and puts the sum in the place of the last.
    TILEWRIGHT_DEVICE void add_steps(Segment segment, const Place& place) {
        const Params& p = cta_.p;
        const uint32_t row_tile = uint32_t(min(place.row, p.n - 1)) / scale_block_rows;
        const float* scales =
            p.w_tile_scales.address(row_tile, 0) + place.group * (p.experts.bytes / 4);
        constexpr CopyAtom load_part{CopyInstruction::tcgen05_ld, CopyForm::lanes32x32b, 8};
        Chunk sums[chunks] = {};
#pragma unroll 1
        for (int step = segment.begin;; release(), cta_.results.advance(cursor_)) {
            const float scale = scales[step];
            cta_.results.wait(cursor_);
            Memory::fence_after_sync();
#pragma unroll
            for (int i = 0; i < chunks * K::chunk; i += load_part.words()) {
                float part[load_part.words()];
                copy<load_part>(part, address(i / K::chunk) + i % K::chunk);
                Memory::wait_loads();
#pragma unroll
                for (int j = 0; j < load_part.words(); j += 2)
                    fma_pair(part + j, {scale, scale}, sums[i / K::chunk] + i % K::chunk + j);
            }
            if (++step == segment.end) break;
        }
#pragma unroll
        for (int i = 0; i < chunks; ++i) copy<store>(address(i), sums[i]);
        Memory::wait_stores();
    }

    /// True in the one warp, among those that share its sums, whose accumulator becomes the total.
    TILEWRIGHT_DEVICE bool add_other_parts(const StreamKReduce<32 * output_warps>& total) const {
        float acc[chunks * K::chunk];
        const auto chunk = [&](int i) -> Chunk& { return reinterpret_cast<Chunk*>(acc)[i]; };
#pragma unroll
        for (int i = 0; i < chunks; ++i) copy<load>(chunk(i), address(i));
        Memory::wait_loads();
        if (!total.finish(acc)) return false;
#pragma unroll
        for (int i = 0; i < chunks; ++i) copy<store>(address(i), chunk(i));
        Memory::wait_stores();
        return true;
    }

    TILEWRIGHT_DEVICE void release() const {
        Memory::fence_before_sync();
        arrive_at_leader<K::cluster_size>(cta_.results.empty(cursor_.stage));
    }

    const Cta<K>& cta_;
    int warp_;
    uint32_t allocation_;
    RingCursor cursor_;
};

template <class K, class Function>
TILEWRIGHT_DEVICE void run_cta(K, const Params& p, const Function& function) {
    const Cta<K> cta(p);
    const int warp = warp_index();
    K::Loader::fill_unit_x_scales(p, shared + control_bytes);
    run_roles<K>(cta, warp, mma_warp, [&] {
        if (warp == load_warp) {
            load_stages(cta);
        } else if (warp == mma_warp) {
            if (cta.rank == 0) Multiplier<K>(cta).run();
        } else {
            Writer<K>(cta, warp).run(function);
        }
    });
}

}  // namespace tilewright::detail::sm100
