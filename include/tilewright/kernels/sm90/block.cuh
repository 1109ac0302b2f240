// What one instance of Hopper's kernel is, and what all the warps of a block share.
#pragma once

#include "tilewright/atom/cluster.cuh"
#include "tilewright/atom/control.cuh"
#include "tilewright/kernels/expert_tiles.cuh"
#include "tilewright/kernels/sm90/params.hpp"
#include "tilewright/pipeline/ring.cuh"

namespace tilewright::detail::sm90 {

extern __shared__ __align__(1024) uint8_t shared[];

/// Where a tile lies in y.
struct Place {
    TokenRange tokens;
    int first_slab;
};

template <int pairing_index, int shape>
struct Kernel {
    static constexpr Tile tile = make_tile(pairing_index, shape);
    static constexpr Pairing pairing = tile.pairing;
    static constexpr Order order = tile.order();
    static constexpr SharedLayout x_boxes = tile.x_boxes();
    static constexpr Layout stage_weights = tile.stage_weights();

    static constexpr bool clustered = tile.grid == Grid::clustered, upright = tile.upright();
    static constexpr bool scales_x = tile.pairing.scales_x(), can_pair = tile.can_pair();
    static constexpr int tokens = tile.tokens, slabs = tile.slabs, chunks = tile.chunks();
    static constexpr int x_bytes = tile.x_bytes(), box_bytes = tile.box_bytes();
    static constexpr int weight_bytes = tile.weight_bytes(), chunk_bytes = tile.chunk_bytes();
    static constexpr int x_stages = tile.x_stages(), x_scale_bytes = tile.x_scale_bytes();
    static constexpr int weight_scale_bytes = tile.weight_scale_bytes();

    static constexpr SharedMap fixed{tile, 0, 0, 0};
    static constexpr int x_at = fixed.x, x_scales_at = fixed.x_scales, weights_at = fixed.weights;
    static constexpr int decoder_at = fixed.decoder;

    static TILEWRIGHT_DEVICE bool is_grouped(const Params& p) {
        return !clustered && p.experts.count > 0;
    }
    static TILEWRIGHT_DEVICE bool is_paired(const Params& p) { return can_pair && p.paired; }
    /// The block or its pair, as the schedule numbers it, and the block's place in the pair.
    static TILEWRIGHT_DEVICE int worker(const Params& p) { return blockIdx.x >> is_paired(p); }
    static TILEWRIGHT_DEVICE int member(const Params& p) { return blockIdx.x & is_paired(p); }

    static TILEWRIGHT_DEVICE auto expert_tiles(const Params& p) {
        constexpr int alignment = scales_x ? x_scale_alignment : 1;
        return ExpertTiles<tokens, alignment>(shared + p.shared.expert_table, p.experts.count);
    }

    /// The block's next segment and its place; false if there is none. A grouped schedule only
    /// bounds the tiles, since their number depends on the offsets.
    static TILEWRIGHT_DEVICE bool next(const Params& p, Segments& segments, Segment& segment,
                                       Place& place) {
        if (!segments.next(p.schedule, segment)) return false;
        const TilePosition position = p.schedule.position(segment.tile);
        const int row_tile = (position.row_tile << is_paired(p)) + member(p);
        place = {{position.token_tile * tokens, 0, p.m, 0}, row_tile * slabs};
        if (!is_grouped(p)) return true;
        place.tokens = expert_tiles(p).find(position.token_tile);
        return position.token_tile < expert_tiles(p).count();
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
