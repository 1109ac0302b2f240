// The block-scaled GEMM of sm_120 and sm_121. CTAs are persistent.
//
//   one thread -- TMA --> ring of stages -- ldmatrix, mma.sync --> 4 or 8 consumer warps
//   shared memory: [stage][w's codes | x's codes | w's scales | x's scales], barriers, experts
#pragma once

#include "tilewright/atom/control.cuh"
#include "tilewright/format/scale_layout.hpp"
#include "tilewright/kernels/operands/source.cuh"
#include "tilewright/kernels/scheduler/places.cuh"
#include "tilewright/kernels/sm120/tiles.hpp"
#include "tilewright/kernels/sm80/warp_tile.cuh"
#include "tilewright/pipeline/ring.cuh"

namespace tilewright::detail::sm120 {

using Params = BlackwellParams;

template <int pair, int shape>
struct Kernel {
    static constexpr Tile tile = make_tile(pair, shape);
    static constexpr MmaAtom atom = tile.atom();
    static constexpr int row_bytes = tile.row_bytes(), stage_bytes = tile.stage_bytes();
    static constexpr int x_terms = tile.pair.x_terms(), scale_depth = tile.scale_depth();
    static constexpr int consumer_warps = tile.consumer_warps(), token_warps = tile.token_warps;
    static constexpr int warp_tokens = tile.tokens / token_warps,
                         warp_rows = tile_rows / tile.row_warps;
    static constexpr int consumers = 32 * consumer_warps;
    static constexpr bool has_spare_registers = true;
    using Warp = WarpTile<atom, warp_tokens, warp_rows, SwizzleMode(row_bytes)>;
    using Loader = StageLoader<StageMap(tile)>;
    using Places = detail::Places<tile.tokens, tile_rows, Groups::any>;
    using Params = BlackwellParams;
    static constexpr Partition held = warp_accumulators(warp_tokens, warp_rows);
    static constexpr bool runs_here = true;
    static constexpr int budgeted_threads = tile.threads(), blocks_per_sm = 1;
};

extern __shared__ __align__(1024) uint8_t shared[];

template <class K>
TILEWRIGHT_DEVICE void produce(const Params& p, const typename K::Places& places,
                               const StageRing& ring) {
    RingCursor cursor;
    places.for_each(false, [&](Segment segment, const Place& place) {
#pragma unroll 1
        for (int step = segment.begin; step < segment.end; ++step, ring.advance(cursor)) {
            const uint32_t stage = shared_address(shared) + cursor.stage * K::stage_bytes;
            K::Loader::load(p, place, step, stage, ring.acquire(cursor, p.delivered_bytes));
        }
    });
}

/// The block scales of so many rows. Each register has four scales of a row, and its lanes cover 32
/// rows: two atoms' tokens or four atoms' rows of w, which the selectors tell apart.
template <int rows>
struct ScaleWords {
    static constexpr int count = ceil_div(rows, 32);
    alignas(4 * count) uint32_t words[count];

    /// Where this lane's words are in a 128x4 block. Rows 32 apart are neighbours there.
    static TILEWRIGHT_DEVICE int offset(int first_row) {
        constexpr Layout lane_rows{{4, 8}, {8, 1}};
        return at<ScaleRows::inner>(first_row + at<lane_rows>(threadIdx.x % 32));
    }
};

template <class K>
class Consumer {
public:
    TILEWRIGHT_DEVICE Consumer(const StageRing& ring, int warp)
        : ring_(ring),
          corner_{warp % K::token_warps * K::warp_tokens, warp / K::token_warps * K::warp_rows} {}

    TILEWRIGHT_DEVICE void run(const Params& p, const typename K::Places& places) {
        places.for_each(false, [&](Segment segment, const Place& place) {
            const auto own = [&](int) { return place.from(corner_.row, corner_.column); };
            complete_segment<K>(p, segment, own, [&](Accumulator& acc) {
                multiply(segment.end - segment.begin, acc);
            });
        });
    }

private:
    using Warp = typename K::Warp;
    using Accumulator = typename Warp::Accumulator;
    using XScales = ScaleWords<K::warp_tokens>;
    using WScales = ScaleWords<K::warp_rows>;
    static constexpr int slice_scales = K::atom.k / K::atom.scale_block();
    static_assert(Warp::slices % 2 == 0);

    /// What one instruction's depth needs, for one term of x.
    struct Slice {
        typename Warp::Operands codes;
        XScales x_scales;
        WScales w_scales;
    };

    /// Each slice is loaded while the one before it is multiplied, also from stage to stage.
    TILEWRIGHT_DEVICE void multiply(int steps, Accumulator& acc) {
        constexpr int last = Warp::slices * K::x_terms - 1;
        Slice slices[2];
        ring_.wait(cursor_);
        load<0>(slices[0], slices[1]);
#pragma unroll 1
        while (true) {
            for_each_index<last>([&]<int i>() {
                load<i + 1>(slices[1 - i % 2], slices[i % 2]);
                multiply<i>(slices[i % 2], acc);
            });
            // The branch keeps the fence of `release` behind the MMAs that hide those loads.
            if (--steps == 0) break;
            release();
            ring_.wait(cursor_);
            load<0>(slices[0], slices[1]);
            multiply<last>(slices[1], acc);
        }
        multiply<last>(slices[1], acc);
        release();
    }

    template <int index>
    TILEWRIGHT_DEVICE void load(Slice& to, const Slice& before) const {
        const uint8_t* stage = shared + cursor_.stage * K::stage_bytes;
        constexpr int along = index / K::x_terms, term = index % K::x_terms;
        constexpr int x_at = K::tile.x_at(term), w_scales_at = K::tile.scales_at(0),
                      x_scales_at = K::tile.scales_at(1 + term);
        Warp::load(to.codes, shared_address(stage) + x_at + corner_.row * K::row_bytes,
                   shared_address(stage) + corner_.column * K::row_bytes, along);
        constexpr int scale = along * slice_scales;
        if constexpr (K::scale_depth == 0) {
            return;
        } else if constexpr (scale % scale_block_cols != 0) {
            to.x_scales = before.x_scales;
            to.w_scales = before.w_scales;
        } else {
            const uint8_t* block = stage + scale / scale_block_cols * scale_block_bytes;
            to.x_scales = *reinterpret_cast<const XScales*>(block + x_scales_at +
                                                            XScales::offset(corner_.row));
            to.w_scales = *reinterpret_cast<const WScales*>(block + w_scales_at +
                                                            WScales::offset(corner_.column));
        }
    }

    template <int index>
    static TILEWRIGHT_DEVICE void multiply(const Slice& slice, Accumulator& acc) {
        Warp::for_each_atom(
            acc, slice.codes, [&]<int m, int n>(auto& d, const auto& x, const auto& w) {
                if constexpr (K::scale_depth == 0) {
                    plain_mma<K::atom>(d, x, w);
                } else {
                    constexpr int byte = index / K::x_terms * slice_scales % scale_block_cols;
                    mma<K::atom, ScaleSelectors{byte, m % 2, byte, n % 4}>(
                        d, x, w, slice.x_scales.words[m / 2], slice.w_scales.words[n / 4]);
                }
            });
    }

    TILEWRIGHT_DEVICE void release() {
        fence_async_proxy();  // or a refill could overtake loads that are still on their way
        __syncwarp();
        if (threadIdx.x % 32 == 0) ring_.release(cursor_.stage);
        ring_.advance(cursor_);
    }

    StageRing ring_;
    RingCursor cursor_;
    RowColumn corner_;  ///< this warp's first token and row in the tile
};

template <class K>
TILEWRIGHT_DEVICE void run_cta(K, const Params& p, StoreToY) {
    uint8_t* barriers = shared + p.stages * K::stage_bytes;
    const StageRing ring(shared_address(barriers), p.stages);
    const typename K::Places places(p, barriers + barrier_bytes);
    const int warp = warp_index();
    const bool produces = warp == K::consumer_warps;
    if (produces && elect_one()) {
        ring.init(K::consumer_warps);
        K::Loader::warm_up(p, places);
    }
    K::Loader::fill_unit_x_scales(p, shared);
    wait_for_prior_kernels();
    if (warp == 0 && p.experts.count > 0) places.fill();
    __syncthreads();
    launch_dependents();

    if (!produces) {
        places.clear_other_rows(warp, K::consumer_warps);
        Consumer<K>(ring, warp).run(p, places);
    } else if (elect_one()) {
        produce<K>(p, places, ring);
    }
}

}  // namespace tilewright::detail::sm120
