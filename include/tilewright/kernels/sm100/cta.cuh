// What the roles of a tcgen05 kernel have in common: its constants, and the CTA's memory.
#pragma once

#include "tilewright/atom/tensor_memory.cuh"
#include "tilewright/kernels/scheduler/places.cuh"
#include "tilewright/kernels/sm100/tiles.hpp"
#include "tilewright/kernels/sm100/work.cuh"

namespace tilewright::detail::sm100 {

template <int pair, int shape>
struct Kernel {
    static constexpr Tile tile = make_tile(pair, shape);
    static constexpr MmaAtom atom = tile.atom();
    static constexpr int tokens = tile.tokens, cluster_size = tile.cluster_size,
                         depth = tile.depth();
    static constexpr int stage_bytes = tile.stage_bytes(), x_offset = tile.x_offset();
    static constexpr int scale_depth = tile.scale_depth(), x_scale_rows = tile.x_scale_rows();
    static constexpr int scales_offset = tile.scales_offset(), scales_column = tile.scales_column();
    static constexpr int chunk = tile.chunk(), overlap = tile.overlap();
    static constexpr int columns = tile.allocated_columns();
    using Memory = TensorMemory<cluster_size>;
    using Params = sm100::Params;
    static constexpr bool runs_here = enabled<Feature::tcgen05_alloc>;
    static constexpr int budgeted_threads = block_threads, blocks_per_sm = 1;

    /// Where a block of scales is in its stage. Row 0 is that of w, and those of x follow.
    static TILEWRIGHT_DEVICE int scales_at(int row, int along) {
        return scales_offset + (row * scale_depth + along) * scale_block_bytes;
    }
};

extern __shared__ __align__(1024) uint8_t shared[];

template <class K>
class Cta {
public:
    const Params& p;

    const int rank = blockIdx.x % K::cluster_size;
    const Work<K::cluster_size> work{address(work_offset), p.steals};
    /// From the loaders to the multiplier. In a pair, only the first CTA's `full` barriers count.
    const StageRing stages{address(stages_offset), p.stages};
    /// From the multiplier to the writers, and only the first CTA's `empty` barriers count.
    /// Accumulators that overlap make one stage, which is free once the shared columns are read.
    const StageRing results{address(results_offset), K::overlap > 0 ? 1 : 2};
    const Places<K::tokens, block_rows * K::cluster_size, Groups::any> places{
        p, shared + control_bytes + p.stages* K::stage_bytes};

    TILEWRIGHT_DEVICE explicit Cta(const Params& params) : p(params) {}

    TILEWRIGHT_DEVICE void init_barriers() const {
        work.init(K::cluster_size * (output_warps + 1) + 1);
        stages.init(1);
        results.init(K::cluster_size * output_warps);
    }

    template <bool asks = false, class Visit>
    TILEWRIGHT_DEVICE void for_each_segment(Visit visit) const {
        work.template for_each<asks>(p.schedule, warp_uniform(places.count()), visit);
    }

    static TILEWRIGHT_DEVICE uint32_t stage(RingCursor cursor) {
        return address(control_bytes) + cursor.stage * K::stage_bytes;
    }

    /// Where the allocation's address is written, and that address.
    static TILEWRIGHT_DEVICE uint32_t allocation_slot() { return address(allocation_offset); }
    static TILEWRIGHT_DEVICE uint32_t allocation() {
        return warp_uniform(*reinterpret_cast<const int*>(shared + allocation_offset));
    }

    /// The first column of the accumulator at that place in `results`.
    static TILEWRIGHT_DEVICE uint32_t accumulator(RingCursor cursor) {
        return (K::overlap > 0 ? cursor.phase : cursor.stage) * (K::tokens - K::overlap);
    }

    /// A barrier of the whole cluster, which also hands over tensor memory.
    static TILEWRIGHT_DEVICE void sync() {
        K::Memory::fence_before_sync();
        K::cluster_size > 1 ? cluster_sync_shared() : __syncthreads();
        K::Memory::fence_after_sync();
    }

private:
    static constexpr int work_offset = 0,
                         stages_offset = work_offset + Work<K::cluster_size>::bytes;
    static constexpr int results_offset = stages_offset + max_stages * StageRing::bytes_per_stage;
    static constexpr int allocation_offset = results_offset + 2 * StageRing::bytes_per_stage;
    static_assert(allocation_offset + sizeof(uint32_t) <= control_bytes);

    static TILEWRIGHT_DEVICE uint32_t address(int offset) {
        return shared_address(shared) + offset;
    }
};

}  // namespace tilewright::detail::sm100
