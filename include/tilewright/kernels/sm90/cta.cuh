// What one instance of Hopper's kernel is, and what all the warps of a CTA share.
#pragma once

#include "tilewright/atom/cluster.cuh"
#include "tilewright/atom/control.cuh"
#include "tilewright/kernels/quantize/jobs.hpp"
#include "tilewright/kernels/scheduler/places.cuh"
#include "tilewright/kernels/sm90/dequant_tiles.hpp"
#include "tilewright/pipeline/ring.cuh"

namespace tilewright::detail::sm90 {

extern __shared__ __align__(1024) uint8_t shared[];

template <int types_index, int shape>
struct Kernel {
    static constexpr Tile tile = make_tile(types_index, shape);
    static constexpr OperandTypes types = tile.types;
    static constexpr Order order = tile.order();
    static constexpr SharedLayout x_boxes = tile.x_boxes();
    static constexpr Layout stage_weights = tile.stage_weights();

    static constexpr bool clustered = tile.grid == Grid::clustered, has_x_as_a = tile.has_x_as_a();
    static constexpr bool scales_x = tile.types.scales_x(), can_pair = tile.can_pair();
    static constexpr int tokens = tile.tokens, slabs = tile.slabs, chunks = tile.chunks();
    static constexpr int x_bytes = tile.x_bytes(), box_bytes = tile.box_bytes();
    static constexpr int weight_bytes = tile.weight_bytes(), chunk_bytes = tile.chunk_bytes();
    static constexpr int x_stages = tile.x_stages(), x_scale_bytes = tile.x_scale_bytes();
    static constexpr int weight_scale_bytes = tile.weight_scale_bytes();

    static constexpr SharedMap fixed{tile, {}};
    static constexpr int x_at = fixed.x, x_scales_at = fixed.x_scales, weights_at = fixed.weights;
    static constexpr int decoder_at = fixed.decoder, staging_at = fixed.staging;

    using Params = sm90::Params;
    static constexpr bool runs_here = enabled<Feature::wgmma>;
    static constexpr int budgeted_threads = tile.budgeted_threads();
    static constexpr int blocks_per_sm = tile.blocks_per_sm();

    static TILEWRIGHT_DEVICE bool is_paired(const Params& p) { return can_pair && p.paired; }
    static TILEWRIGHT_DEVICE bool borrows_inbox(const Params& p) { return p.shared.inbox == x_at; }
    /// Whether its CTAs must meet at the start, as they do not before they send their sums.
    static TILEWRIGHT_DEVICE bool meets_early(const Params& p) {
        return clustered && !borrows_inbox(p) && p.schedule.cluster > 1;
    }
    /// The CTA or its pair, as the schedule numbers it, and the CTA's place in the pair.
    static TILEWRIGHT_DEVICE int worker(const Params& p) { return blockIdx.x >> is_paired(p); }
    static TILEWRIGHT_DEVICE int cta_rank(const Params& p) { return blockIdx.x & is_paired(p); }

    static TILEWRIGHT_DEVICE auto places(const Params& p) {
        return Places < tokens, slabs * slab_rows, clustered ? Groups::none : Groups::experts,
               scales_x ? x_scale_alignment : 1 > (p, shared + p.shared.expert_table);
    }
    static TILEWRIGHT_DEVICE bool next(const Params& p, Segments& segments, Segment& segment,
                                       Place& place) {
        return places(p).next(segments, segment, place, {0, is_paired(p)}, cta_rank(p));
    }
};

/// Weights come from memory and need not wait for the kernel before. x comes from L2, and must. So
/// each has a ring of its own, and that of the weights is the deeper.
template <class K>
struct Rings {
    Mbarrier inbox;  ///< for the sums of a cluster
    StageRing x, weights;

    TILEWRIGHT_DEVICE explicit Rings(const Params& p)
        : inbox{shared_address(shared)},
          x(inbox.address + Mbarrier::bytes, K::x_stages),
          weights(x.full(K::x_stages).address, p.stages) {}
};

}  // namespace tilewright::detail::sm90
