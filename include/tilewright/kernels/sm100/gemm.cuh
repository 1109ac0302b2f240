// The product on sm_100 and sm_110. A team of one block or a pair takes tile after tile, in three
// roles that only rings of barriers connect:
//
//   a loader warp in each block copies codes and scales into stages of shared memory;
//   a multiplier warp in the first block turns stages into sums in tensor memory;
//   writer warps in each block store one accumulator while the other is being filled.
//
// One thread of the first two issues everything. The whole warp still runs their loops, since only
// then do addresses and descriptors stay in uniform registers.
#pragma once

#include "tilewright/atom/control.cuh"
#include "tilewright/atom/copy.cuh"
#include "tilewright/atom/tcgen05.cuh"
#include "tilewright/atom/tma_pair.cuh"
#include "tilewright/kernels/sm100/block.cuh"
#include "tilewright/kernels/sm100/output.cuh"
#include "tilewright/kernels/split_sum.cuh"

namespace tilewright::detail::sm100 {

template <class K>
class Loader {
public:
    TILEWRIGHT_DEVICE explicit Loader(const Block<K>& block) : b_(block), p_(block.p) {}

    TILEWRIGHT_DEVICE void run() {
        if (elect_one()) warm_up();
        __syncwarp();
        wait_for_prior_kernels();
        b_.template for_each_segment</*asks=*/true>([&](Segment segment) {
            const native::Place place = b_.places[segment.tile];
#pragma unroll 1
            for (int step = segment.begin; step < segment.end; ++step, b_.stages.advance(cursor_)) {
                b_.stages.wait_free(cursor_);
                if (elect_one()) load_stage(place, step);
                __syncwarp();
            }
        });
        if constexpr (K::team > 1) b_.stages.drain(cursor_);
    }

private:
    /// A map of codes counts FP4 in bytes, unless it pads them.
    static constexpr int code_step = lesser(K::depth, int(swizzle));
    static constexpr int scale_step = K::scale_depth * native::scale_block_units;

    /// The maps, and the first stages' weights, travel while the kernel before this one finishes.
    TILEWRIGHT_DEVICE void warm_up() const {
        prefetch(p_.w.codes);
        prefetch(p_.x.codes);
        if constexpr (K::scale_depth > 0) {
            prefetch(p_.w.scales);
            prefetch(p_.x.scales);
        }
        if (p_.experts.count > 0) return;
        Segment first;
        if (!Segments(p_.schedule, blockIdx.x / K::team).next(p_.schedule, first)) return;
        const native::Place place = b_.places[first.tile];
        const int end = min(first.end, first.begin + b_.settings.stages);
#pragma unroll 1
        for (int step = first.begin; step < end; ++step) {
            tma_prefetch(p_.w.codes, place.group * p_.w.group_step,
                         place.row + b_.rank * block_rows, step * code_step);
        }
    }

    TILEWRIGHT_DEVICE void load_stage(const native::Place& place, int step) const {
        const uint32_t stage = b_.stage(cursor_);
        Mbarrier full = b_.stages.full(cursor_.stage);
        if (b_.rank == 0) full.arrive_expecting(b_.settings.delivered_bytes);
        if constexpr (K::team > 1) full.address = cluster_address(full.address, 0);
        const auto load = [&](int offset, const TensorMap& map, int group, int row, int col) {
            if constexpr (K::team > 1) {
                tma_pair_load(stage + offset, map, group, row, col, full);
            } else {
                tma_load(stage + offset, map, group, row, col, full);
            }
        };

        const int w_group = place.group * p_.w.group_step, x_group = place.group * p_.x.group_step;
        const int row = place.row + b_.rank * block_rows;
        const int col = step * code_step;
        load(0, p_.w.codes, w_group, row, p_.x_term_pitch > 0 ? col % p_.x_term_pitch : col);
        load(K::x_offset, p_.x.codes, x_group, place.token + b_.rank * (K::tokens / K::team), col);
        if constexpr (K::scale_depth > 0) {
            load(K::scales_at(0, 0), p_.w.scales, w_group, uint32_t(row) / native::scale_block_rows,
                 step * scale_step);
            if constexpr (K::team == 1) {
                load(K::scales_at(1, 0), p_.x.scales, x_group, place.scale_row, step * scale_step);
            } else if (b_.rank < K::x_scale_rows) {
                tma_pair_multicast(stage + K::scales_at(1 + b_.rank, 0), p_.x.scales, x_group,
                                   place.scale_row + b_.rank, step * scale_step, full, 0b11);
            }
        }
    }

    const Block<K>& b_;
    const native::Params& p_;
    RingCursor cursor_;
};

template <class K>
class Multiplier {
public:
    TILEWRIGHT_DEVICE explicit Multiplier(const Block<K>& block)
        : b_(block), allocation_(block.allocation()) {}

    TILEWRIGHT_DEVICE void run() const {
        RingCursor stage, sums;
        b_.for_each_segment([&](Segment segment) {
            b_.sums.wait_free(sums);
#pragma unroll 1
            for (int step = segment.begin; step < segment.end; ++step, b_.stages.advance(stage)) {
                b_.stages.wait(stage);
                Memory::fence_after_sync();
                if (elect_one()) {
                    multiply(b_.stage(stage), allocation_ + b_.accumulator(sums),
                             step != segment.begin);
                    commit(b_.stages.empty(stage.stage));
                }
                __syncwarp();
            }
            if (elect_one()) commit(b_.sums.full(sums.stage));
            __syncwarp();
            b_.sums.advance(sums);
        });
    }

private:
    using Memory = typename K::Memory;
    static constexpr SharedLayout w_codes = K::tile.w_codes(), x_codes = K::tile.x_codes();
    static constexpr int atom_depth = K::atom.k, scale_block = K::atom.scale_block();

    /// The counterpart of K::scales_at in tensor memory. There x comes first, with its rows
    /// adjacent.
    TILEWRIGHT_DEVICE uint32_t scales_in_tensor_memory(int row, int along) const {
        const int block =
            row > 0 ? along * K::x_scale_rows + row - 1 : K::scale_depth * K::x_scale_rows + along;
        return allocation_ + K::scales_column + 4 * block;
    }

    /// Every step has the same columns for its scales: one thread's copies and MMAs run in order.
    TILEWRIGHT_DEVICE void multiply(uint32_t stage, uint32_t sums, bool accumulate) const {
#pragma unroll
        for (int along = 0; along < K::scale_depth; ++along) {
#pragma unroll
            for (int row = 0; row <= K::x_scale_rows; ++row) {
                Memory::copy_scales(scales_in_tensor_memory(row, along), stage,
                                    K::scales_at(row, along));
            }
        }
        const uint64_t w = matrix_descriptor<w_codes, MmaInstruction::tcgen05>(stage);
        const uint64_t x = matrix_descriptor<x_codes, MmaInstruction::tcgen05>(stage + K::x_offset);
#pragma unroll
        for (int k = 0; k < K::depth; k += atom_depth) {
            const uint64_t a = advance_descriptor<w_codes>(w, 0, k),
                           b = advance_descriptor<x_codes>(x, 0, k);
            if constexpr (scale_block > 0) {
                const int along = k / scale_block / native::scale_block_cols;
                const uint32_t id = k / scale_block % native::scale_block_cols;
                const TensorScales scales{scales_in_tensor_memory(0, along),
                                          scales_in_tensor_memory(1, along), id, id};
                tcgen05_mma<K::atom>(sums, a, b, scales, accumulate || k > 0,
                                     b_.settings.description);
            } else {
                tcgen05_mma<K::atom>(sums, a, b, accumulate || k > 0, b_.settings.description);
            }
        }
    }

    static TILEWRIGHT_DEVICE void commit(Mbarrier done) {
        K::team > 1 ? Memory::commit(done, 0b11) : Memory::commit(done);
    }

    const Block<K>& b_;
    uint32_t allocation_;
};

template <class K>
class Writer {
public:
    TILEWRIGHT_DEVICE Writer(const Block<K>& block, int warp)
        : b_(block), warp_(warp), allocation_(block.allocation()) {}

    TILEWRIGHT_DEVICE void run() {
        wait_for_prior_kernels();
        b_.places.clear_other_rows(warp_, output_warps);
        b_.for_each_segment([&](Segment segment) {
            write(segment);
            b_.sums.advance(cursor_);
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

    /// This warp's first row, and the first token of one of its chunks, both within the block's
    /// tile.
    TILEWRIGHT_DEVICE int first_row() const { return warp_ % 4 * 32; }
    TILEWRIGHT_DEVICE int first_token(int chunk) const {
        return (chunk * output_groups + warp_ / 4) * K::chunk;
    }
    TILEWRIGHT_DEVICE uint32_t address(int chunk) const {
        return allocation_ + b_.accumulator(cursor_) + at<cells>(first_row(), first_token(chunk));
    }

    TILEWRIGHT_DEVICE void write(Segment segment) const {
        const native::Params& p = b_.p;
        const native::Place place = b_.places[segment.tile];
        const int row = place.row + b_.rank * block_rows + first_row();
        const int tokens = row < p.n ? place.token_end - place.token : 0;
        const WarpOutput output(p, place, row + threadIdx.x % 32);
        const WorkspaceSum<32 * output_warps> total(p.schedule, segment.tile, p.workspace);
        const bool is_idle = first_token(0) >= tokens;
        const bool is_part =
            can_split && !is_idle && segment.end - segment.begin < p.schedule.steps;
        if (is_part) total.prepare();

        b_.sums.wait(cursor_);
        Memory::fence_after_sync();
        if (is_idle || (is_part && !add_other_parts(total))) return release();

        // Columns that the accumulators share go first, and they are the last ones of the first.
        const bool backward = K::overlap > 0 && b_.accumulator(cursor_) == 0;
#pragma unroll 1
        for (int i = 0; i < chunks; ++i) {
            const int chunk = backward ? chunks - 1 - i : i;
            Chunk sums;
            copy<load>(sums, address(chunk));
            Memory::wait_loads();
            if (i == (K::overlap > 0 ? 0 : chunks - 1)) release();
            if (first_token(chunk) < tokens) output.store(sums, place.token + first_token(chunk));
        }
    }

    /// True in the one warp, among those that share its sums, whose accumulator becomes the total.
    TILEWRIGHT_DEVICE bool add_other_parts(const WorkspaceSum<32 * output_warps>& total) const {
        float sums[chunks * K::chunk];
        const auto chunk = [&](int i) -> Chunk& { return reinterpret_cast<Chunk*>(sums)[i]; };
#pragma unroll
        for (int i = 0; i < chunks; ++i) copy<load>(chunk(i), address(i));
        Memory::wait_loads();
        if (!total.finish(sums)) return false;
#pragma unroll
        for (int i = 0; i < chunks; ++i) copy<store>(address(i), chunk(i));
        Memory::wait_stores();
        return true;
    }

    TILEWRIGHT_DEVICE void release() const {
        Memory::fence_before_sync();
        arrive_at_leader<K::team>(b_.sums.empty(cursor_.stage));
    }

    const Block<K>& b_;
    int warp_;
    uint32_t allocation_;
    RingCursor cursor_;
};

template <class K>
__global__ __launch_bounds__(block_threads,
                             1) void gemm_kernel(const __grid_constant__ native::Params p,
                                                 const __grid_constant__ Settings settings) {
    const Block<K> block(p, settings);
    const int warp = warp_index();

    if (warp == load_warp && elect_one()) block.init_barriers();
    __syncwarp();
    if constexpr (K::team > 1) block.sync();  // a pair allocates together, so both must be running
    if (warp == mma_warp) {
        K::Memory::template allocate<K::columns>(block.allocation_slot());
        K::Memory::relinquish();
    } else if (warp == 0 && p.experts.count > 0) {
        wait_for_prior_kernels();
        block.places.fill();
    }
    block.sync();
    launch_dependents();  // no sooner, or they might take the tensor memory and then wait for us

    if (warp == load_warp) {
        Loader<K>(block).run();
    } else if (warp == mma_warp) {
        if (block.rank == 0) Multiplier<K>(block).run();
    } else {
        Writer<K>(block, warp).run();
    }
    __syncwarp();
    block.sync();
    if (warp == mma_warp) K::Memory::template free<K::columns>(block.allocation());
}

}  // namespace tilewright::detail::sm100
