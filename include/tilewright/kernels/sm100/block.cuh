// What the roles of a tcgen05 kernel have in common: its constants, and the block's memory.
#pragma once

#include "tilewright/atom/tensor_memory.cuh"
#include "tilewright/kernels/native/places.cuh"
#include "tilewright/kernels/sm100/tiles.hpp"
#include "tilewright/kernels/sm100/work.cuh"

namespace tilewright::detail::sm100 {

template <int pairing, int shape>
struct Kernel {
    static constexpr Tile tile = make_tile(pairing, shape);
    static constexpr MmaAtom atom = tile.atom();
    static constexpr int tokens = tile.tokens, team = tile.team, depth = tile.depth();
    static constexpr int stage_bytes = tile.stage_bytes(), x_offset = tile.x_offset();
    static constexpr int scale_depth = tile.scale_depth(), x_scale_rows = tile.x_scale_rows();
    static constexpr int scales_offset = tile.scales_offset(), scales_column = tile.scales_column();
    static constexpr int chunk = tile.chunk(), overlap = tile.overlap();
    static constexpr int columns = tile.allocated_columns();
    using Memory = TensorMemory<team>;

    /// Where a block of scales is in its stage. Row 0 is that of w, and those of x follow.
    static TILEWRIGHT_DEVICE int scales_at(int row, int along) {
        return scales_offset + (row * scale_depth + along) * native::scale_block_bytes;
    }
};

extern __shared__ __align__(1024) uint8_t shared[];

template <class K>
class Block {
public:
    const native::Params& p;
    const Settings& settings;
    const int rank = blockIdx.x % K::team;
    const Work<K::team> work{address(work_offset), settings.steals};
    /// From the loaders to the multiplier. In a pair, only the first block's `full` barriers count.
    const StageRing stages{address(stages_offset), settings.stages};
    /// From the multiplier to the writers, and only the first block's `empty` barriers count.
    /// Accumulators that overlap make one stage, which is free once the shared columns are read.
    const StageRing sums{address(sums_offset), K::overlap > 0 ? 1 : 2};
    const native::Places<K::tokens, block_rows * K::team> places{
        p, shared + control_bytes + settings.stages* K::stage_bytes};

    TILEWRIGHT_DEVICE Block(const native::Params& params, const Settings& chosen)
        : p(params), settings(chosen) {}

    TILEWRIGHT_DEVICE void init_barriers() const {
        work.init(K::team * (output_warps + 1) + 1);
        stages.init(1);
        sums.init(K::team * output_warps);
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

    /// The first column of the accumulator at that place in `sums`.
    static TILEWRIGHT_DEVICE uint32_t accumulator(RingCursor cursor) {
        return (K::overlap > 0 ? cursor.lap : cursor.stage) * (K::tokens - K::overlap);
    }

    /// A barrier of the whole team, which also hands over tensor memory.
    static TILEWRIGHT_DEVICE void sync() {
        K::Memory::fence_before_sync();
        K::team > 1 ? cluster_sync_shared() : __syncthreads();
        K::Memory::fence_after_sync();
    }

private:
    static constexpr int work_offset = 0, stages_offset = work_offset + Work<K::team>::bytes;
    static constexpr int sums_offset = stages_offset + max_stages * StageRing::bytes_per_stage;
    static constexpr int allocation_offset = sums_offset + 2 * StageRing::bytes_per_stage;
    static_assert(allocation_offset + sizeof(uint32_t) <= control_bytes);

    static TILEWRIGHT_DEVICE uint32_t address(int offset) {
        return shared_address(shared) + offset;
    }
};

}  // namespace tilewright::detail::sm100
