// `matmul` for any GPU from Ampere on. CTAs are persistent.
//
//   every warp -- cp.async --> ring of 4 stages -- ldmatrix, mma.sync --> the same warps
//   shared memory: [stage][x | w], 64 bytes of each row, then any table of experts
#pragma once

#include "tilewright/atom/control.cuh"
#include "tilewright/atom/mbarrier.cuh"
#include "tilewright/kernels/scheduler/places.cuh"
#include "tilewright/kernels/sm80/gemm_tiles.hpp"
#include "tilewright/kernels/sm80/row_loader.cuh"
#include "tilewright/kernels/sm80/warp_tile.cuh"

namespace tilewright::detail::sm80_gemm {

template <int kind, int shape>
struct Kernel {
    static constexpr Tile tile = make_tile(kind, shape);
    static constexpr MmaAtom atom = tile.atom(compiled_target);
    static constexpr int threads = tile.threads(), consumers = threads,
                         stage_bytes = tile.stage_bytes();
    static constexpr int tokens = tile.tokens, rows = tile.rows, token_warps = tile.token_warps;
    static constexpr int warp_tokens = tokens / token_warps, warp_rows = rows / tile.row_warps;
    using Warp = WarpTile<atom, warp_tokens, warp_rows, SwizzleMode(row_bytes)>;
    using Params = sm80_gemm::Params;
    static constexpr Partition held = warp_accumulators(warp_tokens, warp_rows);
    static constexpr bool runs_here = tile.is_used_on(compiled_target);
    static constexpr int budgeted_threads = threads, blocks_per_sm = 1;
    static constexpr Groups groups = tile.kind.takes_packed() ? Groups::any : Groups::batch;
    static constexpr bool promotes = tile.kind.promotes;
    static constexpr int run_steps = tile.kind.run / tile.depth(),
                         scale_steps = promoted_depth / tile.depth();
    static constexpr bool has_spare_registers = tokens * rows / threads < 64;
};

extern __shared__ __align__(1024) uint8_t shared[];

/// Multiplies one segment.
template <class K>
class Mainloop {
public:
    using Warp = typename K::Warp;
    using Accumulator = typename Warp::Accumulator;

    TILEWRIGHT_DEVICE Mainloop(const Params& p, const Place& place, Segment segment,
                               RowColumn corner)
        : p_(p),
          end_byte_(min(p.depth_bytes, segment.end * row_bytes)),
          x_(p.x, place.group, place.token, p.m, segment.begin * row_bytes, end_byte_),
          w_(p.w, place.group, place.row, p.n, segment.begin * row_bytes, end_byte_),
          place_(place),
          segment_(segment),
          corner_(corner) {}

    /// Each slice is loaded while the one before it is multiplied, also from stage to stage.
    TILEWRIGHT_DEVICE void run(Accumulator& totals) {
        static_assert(Warp::slices == 2);
        __syncthreads();  // the last segment has left the ring
#pragma unroll
        for (int i = 0; i < stages - 1; ++i) fill(segment_.begin + i);
        typename Warp::Operands first, second;
        [[maybe_unused]] Accumulator recent = {};
        Accumulator& acc = K::promotes ? recent : totals;
        wait();
        load(first, segment_.begin, 0);
#pragma unroll 1
        for (int step = segment_.begin; step < segment_.end; ++step) {
            load(second, step, 1);
            fill(step + stages - 1);
            multiply(first, acc);
            wait();
            load(first, step + 1, 0);
            multiply(second, acc);
            if constexpr (K::promotes) {
                if ((step + 1) % K::run_steps == 0 || step + 1 == segment_.end) {
                    promote(step / K::scale_steps, recent, totals);
                }
            }
        }
        cp_async_wait<0>();
    }

private:
    static constexpr int w_offset = K::tokens * row_bytes;

    static TILEWRIGHT_DEVICE uint32_t stage_of(uint32_t step) {
        return shared_address(shared) + step % stages * K::stage_bytes;
    }

    /// Steps past the segment's end are zeros, and read nothing.
    TILEWRIGHT_DEVICE void fill(int step) {
        x_.copy(stage_of(step), p_.x, row_bytes);
        w_.copy(stage_of(step) + w_offset, p_.w, row_bytes);
        cp_async_commit();
    }

    /// Until the oldest stage in flight is full, and every warp has read the one before it.
    static TILEWRIGHT_DEVICE void wait() {
        cp_async_wait<stages - 2>();
        __syncthreads();
    }

    TILEWRIGHT_DEVICE void load(typename Warp::Operands& to, int step, int slice) const {
        Warp::load(to, stage_of(step) + corner_.row * row_bytes,
                   stage_of(step) + w_offset + corner_.column * row_bytes, slice);
    }

    static TILEWRIGHT_DEVICE void multiply(const typename Warp::Operands& from, Accumulator& acc) {
        Warp::for_each_atom(acc, from, [&]<int, int>(auto& d, const auto& x, const auto& w) {
            plain_mma<K::atom>(d, x, w);
        });
    }

    TILEWRIGHT_DEVICE void promote(int part, Accumulator& recent, Accumulator& totals) const {
        static_assert(promoted_depth % K::tokens == 0 && promoted_depth % K::rows == 0);
        const float scale = p_.x.tile_scales(place_.token / promoted_depth, part) *
                            p_.w.tile_scales(place_.row / promoted_depth, part);
#pragma unroll
        for (int i = 0; i < K::warp_tokens * K::warp_rows / 32; ++i) {
            totals[i] += recent[i] * scale;
            recent[i] = 0;
        }
    }

    const Params& p_;
    int end_byte_;
    RowLoader<K::tokens, row_bytes, K::threads> x_;
    RowLoader<K::rows, row_bytes, K::threads> w_;
    Place place_;
    Segment segment_;
    RowColumn corner_;
};

template <class K>
TILEWRIGHT_DEVICE void run_cta(K, const Params& p, StoreToY) {
    wait_for_prior_kernels();
    const int warp = warp_index();
    const RowColumn corner{warp % K::token_warps * K::warp_tokens,
                           warp / K::token_warps * K::warp_rows};
    const Places<K::tokens, K::rows, K::groups> places(p, shared + stages * K::stage_bytes);
    if (places.has_experts()) {
        if (warp == 0) places.fill();
        __syncthreads();
        places.clear_other_rows(warp, K::threads / 32);
    }
    places.for_each(false, [&](Segment segment, const Place& place) {
        complete_segment<K, Register<K::atom.c>>(
            p, segment, [&](int tile) { return places.find(tile).from(corner.row, corner.column); },
            [&](auto& acc) { Mainloop<K>(p, place, segment, corner).run(acc); });
    });
}

}  // namespace tilewright::detail::sm80_gemm
