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

template <int pairing, int shape>
struct Kernel {
    static constexpr Tile tile = make_tile(pairing, shape);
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
    static constexpr int fold_table_at = fixed.fold_table;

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

/// A consumer's place in both rings.
template <class K>
class Reader {
public:
    TILEWRIGHT_DEVICE explicit Reader(const Params& p) : p_(p), rings_(p) {}

    TILEWRIGHT_DEVICE void wait_for_weights() const { rings_.weights.wait(weights_); }
    TILEWRIGHT_DEVICE void wait_for_x() const {
        rings_.x.wait({x_stage(), count_ / K::x_stages % 2});
    }
    TILEWRIGHT_DEVICE void wait() const {
        wait_for_weights();
        wait_for_x();
    }
    /// At the next stage if there is one, and else at this one again, which spares a branch.
    TILEWRIGHT_DEVICE Reader ahead(bool exists) const {
        Reader next = *this;
        if (exists) next.advance();
        return next;
    }
    TILEWRIGHT_DEVICE void advance() {
        previous_ = weights_.stage;
        rings_.weights.advance(weights_);
        ++count_;
    }

    /// Frees the stage before this one, if `wanted`. Both blocks of a pair write to this one's x.
    TILEWRIGHT_DEVICE void release_previous(bool wanted = true) const {
        const int x_previous = (count_ - 1) % K::x_stages;
        // No && here: a branch among the wgmmas makes ptxas serialize them.
        const bool arrives = wanted & (threadIdx.x % 32 == 0);
        if (arrives) {
            rings_.weights.release(previous_);
            rings_.x.release(x_previous);
        }
        if (arrives & K::is_paired(p_)) arrive_at(rings_.x.empty(x_previous), K::member(p_) ^ 1);
    }

    /// The descriptor of x in this stage, given that of the first.
    TILEWRIGHT_DEVICE uint64_t x(uint64_t first) const {
        return first + uint32_t(x_stage() * (K::x_bytes / 16));
    }
    TILEWRIGHT_DEVICE const uint8_t* x() const { return shared + K::x_at + x_stage() * K::x_bytes; }
    TILEWRIGHT_DEVICE const uint8_t* weights() const {
        return shared + K::weights_at + weights_.stage * K::weight_bytes;
    }
    TILEWRIGHT_DEVICE const float* x_scales() const {
        return floats(K::x_scales_at + x_stage() * K::x_scale_bytes);
    }
    TILEWRIGHT_DEVICE const float* weight_scales() const {
        return floats(p_.shared.weight_scales + weights_.stage * K::weight_scale_bytes);
    }

private:
    static TILEWRIGHT_DEVICE const float* floats(int offset) {
        return reinterpret_cast<const float*>(shared + offset);
    }
    TILEWRIGHT_DEVICE int x_stage() const { return count_ % K::x_stages; }

    const Params& p_;
    Rings<K> rings_;
    uint32_t count_ = 0;
    RingCursor weights_;
    int previous_ = 0;
};

}  // namespace tilewright::detail::sm90
