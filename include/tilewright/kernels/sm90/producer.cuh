// The two threads of Hopper's kernel that load: one the weights, and one x.
#pragma once

#include "tilewright/kernels/dequant/spread.cuh"
#include "tilewright/kernels/sm90/cta.cuh"

namespace tilewright::detail::sm90 {

template <class K>
class Producer {
public:
    TILEWRIGHT_DEVICE explicit Producer(const Params& p) : p_(p) {}

    /// Starts while the kernel before this one still runs. Only a few stages are asked for at a
    /// time: more would not come sooner, and every other access of the GPU would queue behind them.
    TILEWRIGHT_DEVICE void load_weights() const {
        const StageRing ring = Rings<K>(p_).weights;
        // Weights that are read once should not push x out of L2.
        const bool read_once = p_.m <= K::tokens * max(p_.experts.count, 1);
        const CachePolicy policy = read_once ? CachePolicy::evict_first() : CachePolicy::normal();
        RingCursor cursor;
        for_each_step([&](const Place& place, int step, int) {
            // The oldest stage on its way. Before the first phase, the wait ends at once.
            const int oldest = cursor.stage - p_.in_flight;
            ring.wait({oldest < 0 ? oldest + p_.stages : oldest, cursor.phase ^ (oldest < 0)});
            const Mbarrier full = ring.acquire(cursor, K::weight_bytes + K::weight_scale_bytes);
            copy_weights(place, step, cursor.stage, full, policy);
            ring.advance(cursor);
        });
    }

    TILEWRIGHT_DEVICE void load_x() const {
        const StageRing ring = Rings<K>(p_).x;
        RingCursor cursor;
        bool waited = false;
        for_each_step([&](const Place& place, int step, int first_column) {
            const Mbarrier full = ring.acquire(
                cursor, K::chunks * (p_.x_box_rows * Tile::row_bytes + scale_bytes(place.token)));
            if (!waited) wait_for_prior_kernels();
            waited = true;
            copy_x(place.token, first_column, step, cursor.stage, full);
            ring.advance(cursor);
        });
        // A CTA without work keeps its SM's place, and the order of the stream.
        wait_for_prior_kernels();
        // The other CTA of a pair arrives at these barriers to the last.
        if (K::is_paired(p_)) ring.drain(cursor);
    }

private:
    static constexpr int packed_bytes = K::order.chunk_bytes(),
                         chunk_depth = K::order.chunk_depth();

    template <class Visit>
    TILEWRIGHT_DEVICE void for_each_step(Visit visit) const {
        const Passes<K::types> passes(p_, p_.w.header);
        // Reading it early hides the wait, but takes a register.
        constexpr bool keeps_count = K::tile.producer_registers() > 24;
        const int count = keeps_count ? passes.count() : 0;
        Segments segments(p_.schedule, K::worker(p_));
        Segment segment;
        Place place;
        while (K::next(p_, segments, segment, place)) {
            int pass = 0;
#pragma unroll 1
            do {
                const int x_terms = K::types.takes_x_terms() ? p_.x_terms.count : 1;
#pragma unroll 1
                for (int term = 0; term < x_terms; ++term) {
#pragma unroll 1
                    for (int step = segment.begin; step < segment.end; ++step)
                        visit(place, step, term * p_.x_terms.pitch);
                }
            } while (++pass < (keeps_count ? count : passes.count()));
            if (K::clustered) return;
        }
    }

    TILEWRIGHT_DEVICE int slab_chunks() const { return ceil_div(uint32_t(p_.w.cols), chunk_depth); }

    /// The bytes of scales that a chunk of x has.
    TILEWRIGHT_DEVICE int scale_bytes(int token) const {
        return K::scales_x ? 4 * min(K::tokens, round_up(p_.m, x_scale_alignment) - token) : 0;
    }

    /// Past the edges the last slab or chunk is loaded again. Those rows are never stored, and
    /// those chunks meet the zeros that TMA puts past the end of x.
    TILEWRIGHT_DEVICE void copy_weights(const Place& place, int step, int stage, Mbarrier full,
                                        CachePolicy policy) const {
        const int first = step * K::chunks;
        const auto* expert =
            reinterpret_cast<const uint8_t*>(p_.experts.of(place.group, p_.w.chunks));
        const uint32_t base = shared_address(shared);
#pragma unroll
        for (int s = 0; s < K::slabs; ++s) {
            const int slab =
                min(uint32_t(place.row + s * slab_rows), uint32_t(p_.n - 1)) / slab_rows;
            const uint8_t* from = expert + int64_t(slab) * (uint32_t(slab_chunks()) * packed_bytes);
            const uint32_t to =
                base + K::weights_at + stage * K::weight_bytes + at<K::stage_weights>(s, 0);
            if (K::chunks == 1 || first + K::chunks <= slab_chunks()) {
                from += uint32_t(first) * packed_bytes;
                bulk_load(to, from, K::chunks * K::chunk_bytes, full, policy);
                if constexpr (K::weight_scale_bytes > 0) {
                    bulk_load(base + p_.shared.weight_scales + (stage * K::slabs + s) * 16,
                              from + K::chunk_bytes, 16, full, policy);
                }
            } else {
#pragma unroll 1
                for (int c = 0; c < K::chunks; ++c) {
                    const uint32_t chunk = min(first + c, slab_chunks() - 1);
                    bulk_load(to + c * packed_bytes, from + chunk * packed_bytes, packed_bytes,
                              full, policy);
                }
            }
        }
    }

    TILEWRIGHT_DEVICE void copy_x(int token, int first_column, int step, int stage,
                                  Mbarrier full) const {
        const uint32_t base = shared_address(shared);
#pragma unroll
        for (int c = 0; c < K::chunks; ++c) {
            const int chunk = step * K::chunks + c, half = K::cta_rank(p_);
            const uint32_t box = base + K::x_at + stage * K::x_bytes + c * K::box_bytes;
            if (K::is_paired(p_)) {
                tma_multicast(box + half * (K::box_bytes / 2), p_.x_map,
                              token + half * (K::tokens / 2), first_column + chunk * chunk_depth,
                              full, 0b11);
            } else {
                tma_load(box, p_.x_map, token, first_column + chunk * chunk_depth, full);
            }
            if constexpr (K::scales_x) {
                const float* scales = p_.x_tile_scales.address(0, min(chunk, slab_chunks() - 1));
                bulk_load(base + K::x_scales_at + (stage * K::chunks + c) * K::tokens * 4,
                          scales + token, scale_bytes(token), full);
            }
        }
    }

    const Params& p_;
};

}  // namespace tilewright::detail::sm90
