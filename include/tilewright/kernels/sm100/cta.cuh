// What the roles of a tcgen05 kernel have in common: its constants, and the CTA's memory.
#pragma once

#include "tilewright/kernels/scheduler/places.cuh"
#include "tilewright/kernels/sm100/work.cuh"

namespace tilewright::detail::sm100 {

template <int pair, int shape>
struct Kernel {
    static constexpr Tile tile = make_tile(pair, shape);
    static constexpr MmaAtom atom = tile.atom();
    static constexpr int tokens = tile.tokens, cluster_size = tile.cluster_size;
    static constexpr int stage_bytes = tile.stage_bytes(), scales_column = tile.scales_column();
    static constexpr int chunk = tile.chunk(), overlap = tile.overlap();
    static constexpr int columns = tile.allocated_columns();
    using Memory = TensorMemory<cluster_size>;
    using Loader = StageLoader<StageMap(tile)>;
    using Params = sm100::Params;
    static constexpr bool runs_here = enabled<Feature::tcgen05_alloc>;
    static constexpr int budgeted_threads = block_threads, blocks_per_sm = 1;
};

template <class K>
class Cta : public Allocation<K> {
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

    /// Whether each step has a result of its own, which the writers scale and add up.
    TILEWRIGHT_DEVICE bool promotes() const {
        return K::atom.family == MmaFamily::sm100_mxf8f6f4 && p.promotes &&
               warp_uniform(*p.promotes);
    }

    static TILEWRIGHT_DEVICE uint32_t stage(RingCursor cursor) {
        return address(control_bytes) + cursor.stage * K::stage_bytes;
    }

    /// The first column of the accumulator at that place in `results`.
    static TILEWRIGHT_DEVICE uint32_t accumulator(RingCursor cursor) {
        return (K::overlap > 0 ? cursor.phase : cursor.stage) * (K::tokens - K::overlap);
    }

private:
    static constexpr int work_offset = 0,
                         stages_offset = work_offset + Work<K::cluster_size>::bytes;
    static constexpr int results_offset = stages_offset + max_stages * StageRing::bytes_per_stage;
    static_assert(results_offset + 2 * StageRing::bytes_per_stage <=
                  Allocation<K>::allocation_offset);

    static TILEWRIGHT_DEVICE uint32_t address(int offset) {
        return shared_address(shared) + offset;
    }
};

}  // namespace tilewright::detail::sm100
