// What one instance of Hopper's kernel is, and its one thread that loads.
#pragma once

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
    static constexpr MmaAtom atom =
        wgmma_atom(tile.tokens, tile.pairing.operand, Storage::registers);
    static constexpr SharedLayout x_boxes = tile.x_boxes();
    static constexpr Layout stage_weights = tile.stage_weights();

    static constexpr bool clustered = tile.grid == Grid::clustered;
    static constexpr bool scales_x = tile.pairing.scales_x();
    static constexpr int tokens = tile.tokens, slabs = tile.row_groups, chunks = tile.chunks();
    static constexpr int x_bytes = tile.x_bytes(), box_bytes = tile.box_bytes();
    static constexpr int weight_bytes = tile.weight_bytes(), x_scales_at = tile.x_scales_at();

    static TILEWRIGHT_DEVICE bool is_grouped(const Params& p) {
        return !clustered && p.experts.count > 0;
    }

    static TILEWRIGHT_DEVICE auto expert_tiles(const Params& p) {
        return ExpertTiles < tokens,
               scales_x ? x_scale_alignment : 1 > (shared + p.shared.expert_table, p.experts.count);
    }

    /// The block's next segment and its place; false if there is none. A grouped schedule only
    /// bounds the tiles, since their number depends on the offsets.
    static TILEWRIGHT_DEVICE bool next(const Params& p, Segments& segments, Segment& segment,
                                       Place& place) {
        if (!segments.next(p.schedule, segment)) return false;
        const TilePosition position = p.schedule.position(segment.tile);
        place = {{position.token_tile * tokens, 0, p.m, 0}, position.row_tile * slabs};
        if (!is_grouped(p)) return true;
        place.tokens = expert_tiles(p).find(position.token_tile);
        return position.token_tile < expert_tiles(p).count();
    }
};

template <class K>
class Producer {
public:
    TILEWRIGHT_DEVICE Producer(const Params& p, const StageRing& ring) : p_(p), ring_(ring) {}

    TILEWRIGHT_DEVICE void run() const {
        prefetch(p_.x_map);
        // Weights that are read once should not push x out of L2.
        const bool read_once = p_.m <= K::tokens * max(p_.experts.count, 1);
        const CachePolicy policy = read_once ? CachePolicy::evict_first() : CachePolicy::normal();

        // Weights do not depend on the kernel before this one, so they fill the ring while it ends.
        Walk walk(p_);
        for (Walk ahead = walk; ahead.cursor.lap == 0 && ahead.has_step; ahead.advance(p_, ring_)) {
            load_weights(ahead, ring_.acquire(ahead.cursor, stage_bytes), policy);
        }
        wait_for_prior_kernels();
        for (; walk.cursor.lap == 0 && walk.has_step; walk.advance(p_, ring_)) {
            load_x(walk, ring_.full(walk.cursor.stage));
        }
        for (; walk.has_step; walk.advance(p_, ring_)) {
            const Mbarrier full = ring_.acquire(walk.cursor, stage_bytes);
            load_weights(walk, full, policy);
            load_x(walk, full);
        }
    }

private:
    static constexpr int stage_bytes = K::x_bytes + K::weight_bytes;
    static constexpr int chunk_bytes = K::order.chunk_bytes(), chunk_depth = K::order.chunk_depth();

    /// The block's steps, across its segments.
    struct Walk {
        Segments segments;
        Segment rest = {};
        Place place = {};
        RingCursor cursor;
        bool has_step;

        TILEWRIGHT_DEVICE explicit Walk(const Params& p)
            : segments(p.schedule, blockIdx.x), has_step(K::next(p, segments, rest, place)) {}

        TILEWRIGHT_DEVICE void advance(const Params& p, const StageRing& ring) {
            ring.advance(cursor);
            if (++rest.begin == rest.end)
                has_step = !K::clustered && K::next(p, segments, rest, place);
        }
    };

    TILEWRIGHT_DEVICE int slab_chunks() const { return ceil_div(uint32_t(p_.w.cols), chunk_depth); }
    TILEWRIGHT_DEVICE uint32_t weights_stage(const Walk& walk) const {
        return shared_address(shared) + p_.shared.weights + walk.cursor.stage * K::weight_bytes;
    }

    /// Past the edges the last slab or chunk is loaded again. Those rows are never stored, and
    /// those chunks meet the zeros that TMA puts past the end of x.
    TILEWRIGHT_DEVICE void load_weights(const Walk& walk, Mbarrier full, CachePolicy policy) const {
        const int last_slab = (uint32_t(p_.w.rows) - 1) / slab_rows;
        const int first = walk.rest.begin * K::chunks;
        const auto* expert =
            reinterpret_cast<const uint8_t*>(p_.experts.of(walk.place.tokens.expert, p_.w.chunks));
#pragma unroll
        for (int s = 0; s < K::slabs; ++s) {
            const int slab = min(walk.place.first_slab + s, last_slab);
            const uint8_t* from = expert + int64_t(slab) * (uint32_t(slab_chunks()) * chunk_bytes);
            const uint32_t to = weights_stage(walk) + at<K::stage_weights>(s, 0);
            if (K::chunks == 1 || first + K::chunks <= slab_chunks()) {
                bulk_load(to, from + uint32_t(first) * chunk_bytes, K::chunks * chunk_bytes, full,
                          policy);
            } else {
#pragma unroll 1
                for (int c = 0; c < K::chunks; ++c) {
                    const uint32_t chunk = min(first + c, slab_chunks() - 1);
                    bulk_load(to + c * chunk_bytes, from + chunk * chunk_bytes, chunk_bytes, full,
                              policy);
                }
            }
        }
    }

    TILEWRIGHT_DEVICE void load_x(const Walk& walk, Mbarrier full) const {
        const int token = walk.place.tokens.first;
#pragma unroll
        for (int c = 0; c < K::chunks; ++c) {
            const int chunk = walk.rest.begin * K::chunks + c;
            tma_load(shared_address(shared) + walk.cursor.stage * K::x_bytes + c * K::box_bytes,
                     p_.x_map, token, chunk * chunk_depth, full);
            if constexpr (K::scales_x) {
                bulk_load(weights_stage(walk) + K::x_scales_at + c * K::tokens * 4,
                          p_.x_scales.data +
                              min(chunk, slab_chunks() - 1) * p_.x_scales.chunk_stride + token,
                          K::tokens * 4, full);
            }
        }
    }

    const Params& p_;
    StageRing ring_;
};

}  // namespace tilewright::detail::sm90
