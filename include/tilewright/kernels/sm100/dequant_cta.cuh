// What the roles of a tcgen05 kernel that decodes have in common: its constants, the CTA's rings,
// and the order of its steps.
#pragma once

#include "tilewright/kernels/dequant/spread.cuh"
#include "tilewright/kernels/scheduler/places.cuh"
#include "tilewright/kernels/sm100/cluster.cuh"
#include "tilewright/kernels/sm100/dequant_tiles.hpp"

namespace tilewright::detail::sm100_dequant {

template <int types_index, int shape>
struct Kernel {
    static constexpr Tile tile = make_tile(types_index, shape);
    static constexpr OperandTypes types = tile.types;
    static constexpr Order order = tile.order();
    static constexpr MmaAtom atom = tile.atom();
    static constexpr SharedLayout x_boxes = tile.x_boxes();
    static constexpr int tokens = tile.tokens, cluster_size = tile.cluster_size;
    static constexpr int chunks = tile.chunks(), chunk_depth = order.chunk_depth();
    static constexpr int chunk_bytes = order.chunk_bytes(), weight_bytes = tile.weight_bytes();
    static constexpr int x_at = tile.x_at(), x_bytes = tile.x_bytes(), x_stages = tile.x_stages();
    static constexpr int weights_at = tile.weights_at(), accumulators = tile.accumulators();
    static constexpr int operand_columns = tile.operand_columns();
    static constexpr int operand_stages = tile.operand_stages();
    static constexpr int decoders = tile.decoder_groups() * group_threads;
    static constexpr int writers = tile.writer_groups() * group_threads;
    static constexpr bool promotes = tile.promotes();

    using Memory = TensorMemory<cluster_size>;
    using Params = sm100_dequant::Params;
    static constexpr int columns = sm100::Tile::tensor_columns;
    static constexpr bool runs_here = enabled<Feature::tcgen05_alloc>;
    static constexpr int budgeted_threads = block_threads, blocks_per_sm = 1;
};

using sm100::shared;

/// In a pair, only the leader's barriers count where the multiplier waits.
template <class K>
class Cta : public sm100::Allocation<K> {
public:
    const Params& p;

    const int rank = blockIdx.x % K::cluster_size;
    /// From the loader of x to the multiplier.
    const StageRing x{shared_address(shared), K::x_stages};
    /// From the decoders to the multiplier.
    const StageRing operands{x.full(K::x_stages).address, K::operand_stages};
    /// From the multiplier to the writers.
    const StageRing results{operands.full(K::operand_stages).address, K::accumulators};
    /// From the loader of weights to the decoders.
    const StageRing weights{results.full(K::accumulators).address, p.weight_stages};
    const Passes<K::types> passes{p, p.w.header};
    const Places<K::tokens, K::tile.rows(), Groups::experts> places{
        p, shared + K::weights_at + p.weight_stages* K::weight_bytes};

    TILEWRIGHT_DEVICE explicit Cta(const Params& params) : p(params) {}

    TILEWRIGHT_DEVICE void init_barriers() const {
        x.init(1);
        operands.init(1, 0, 1, K::cluster_size * K::decoders / 32);
        results.init(K::cluster_size * K::writers / 32);
        weights.init(K::decoders / 32);
    }

    /// Calls visit(segment, place), with the place of this CTA's own rows.
    template <class Visit>
    TILEWRIGHT_DEVICE void for_each_segment(Visit visit) const {
        Segments segments(p.schedule, blockIdx.x / K::cluster_size);
        const int tiles = warp_uniform(places.count());
        for (Segment segment; segments.next(p.schedule, segment) && segment.tile < tiles;)
            visit(segment, places.find(segment.tile).from(0, rank * sm100::block_rows));
    }

    /// Calls visit(place, segment, term) for each pass along K, of each term of the weights.
    template <class Visit>
    TILEWRIGHT_DEVICE void for_each_pass(Visit visit) const {
        const int count = warp_uniform(passes.count());
        for_each_segment([&](Segment segment, const Place& place) {
            int term = 0;
#pragma unroll 1
            do visit(place, segment, term);
            while (++term < count);
        });
    }

    /// Calls visit(step, x's term, whether it is the first) for each step of a pass.
    template <class Visit>
    TILEWRIGHT_DEVICE void for_each_step(Segment segment, Visit visit) const {
        const int x_terms = K::types.takes_x_terms() ? p.x_terms.count : 1;
#pragma unroll 1
        for (int term = 0; term < x_terms; ++term) {
#pragma unroll 1
            for (int step = segment.begin; step < segment.end; ++step)
                visit(step, term, term == 0 && step == segment.begin);
        }
    }

    /// Past the edge it is the last slab, whose rows are then never stored.
    TILEWRIGHT_DEVICE const uint32_t* packed_slab(const Place& place, int slab) const {
        const uint32_t own = min(uint32_t(place.row + slab * slab_rows), p.n - 1u) / slab_rows;
        return p.experts.of(warp_uniform(place.group), p.w.chunks) +
               uint64_t(uint32_t(warp_uniform(own))) * (slab_chunks() * (K::chunk_bytes / 4));
    }
    /// The words from there to a chunk. Past the edge it is the last, which meets the zeros that
    /// TMA puts past the end of x.
    TILEWRIGHT_DEVICE uint32_t packed_chunk(uint32_t chunk) const {
        return min(chunk, slab_chunks() - 1) * (K::chunk_bytes / 4);
    }
    TILEWRIGHT_DEVICE uint32_t slab_chunks() const {
        return ceil_div(uint32_t(p.w.cols), K::chunk_depth);
    }

    static TILEWRIGHT_DEVICE uint32_t x_stage(RingCursor cursor) {
        return shared_address(shared) + K::x_at + cursor.stage * K::x_bytes;
    }
    /// Where a chunk of a slab is, from the start of shared memory.
    static TILEWRIGHT_DEVICE int chunk_at(RingCursor cursor, int slab, int chunk) {
        return K::weights_at + cursor.stage * K::weight_bytes +
               (slab * K::chunks + chunk) * K::chunk_bytes;
    }

    // Columns of tensor memory.
    static TILEWRIGHT_DEVICE uint32_t accumulator(RingCursor cursor) {
        return cursor.stage * K::tokens;
    }
    static TILEWRIGHT_DEVICE uint32_t operand(RingCursor cursor) {
        return K::accumulators * K::tokens + cursor.stage * K::operand_columns;
    }

    /// A warp reaches 32 lanes of tensor memory, and has 16 rows of each slab. So the slabs take
    /// turns in the lanes, and the copies of 16 lanes give each thread what it would have in wgmma.
    static TILEWRIGHT_DEVICE uint32_t lanes_of(int warp, int slab) {
        constexpr Layout lanes{{4, block_slabs}, {32 << 16, 16 << 16}};
        return at<lanes>(warp % 4, slab);
    }
};

}  // namespace tilewright::detail::sm100_dequant
