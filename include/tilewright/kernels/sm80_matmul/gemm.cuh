// `matmul` for any GPU from Ampere on. All threads fill a ring of stages by cp.async, and all warps
// drain it with ldmatrix and mma.sync. Blocks are persistent.
#pragma once

#include "tilewright/atom/control.cuh"
#include "tilewright/atom/mbarrier.cuh"
#include "tilewright/kernels/native/warp_output.cuh"
#include "tilewright/kernels/sm80_matmul/tiles.hpp"

namespace tilewright::detail::sm80_matmul {

using native::Params;
using native::Place;

template <int index>
struct Kernel {
    static constexpr Tile tile = tiles[index];
    static constexpr MmaAtom atom = tile.atom();
    static constexpr int threads = tile.threads(), consumers = threads,
                         stage_bytes = tile.stage_bytes();
    static constexpr int tokens = tile.tokens, rows = tile.rows, token_warps = tile.token_warps;
    static constexpr int warp_tokens = tokens / token_warps, warp_rows = rows / tile.row_warps;
    using Warp = WarpTile<atom, warp_tokens, warp_rows, SwizzleMode(row_bytes)>;
    static constexpr bool is_used = tile.is_used_on(compiled_target);
    static constexpr bool promotes = tile.kind.promotes;
    static constexpr int promoted_steps = promoted_depth / tile.depth();
    static constexpr bool has_spare_registers = tokens * rows / threads < 64;
};

extern __shared__ __align__(1024) uint8_t shared[];

/// A thread's part in copying `rows` of an operand, a stage after another.
template <int rows, int threads>
class Feeder {
public:
    /// Rows past the end repeat the last one, and their sums are dropped.
    TILEWRIGHT_DEVICE Feeder(const Source& source, int member, int first_row, int row_count) {
#pragma unroll
        for (int i = 0; i < pieces; ++i) {
            const int row = min(first_row + start(i).row, row_count - 1);
            from_[i] = source.data + member * source.member_bytes + row * source.row_bytes;
        }
    }

    /// Zeros take the place of bytes from `end` on.
    TILEWRIGHT_DEVICE void copy_stage(uint32_t to, int first_byte, int end) const {
        const int byte = first_byte + start(0).column, valid = min(max(end - byte, 0), 16);
#pragma unroll
        for (int i = 0; i < pieces; ++i) {
            copy<atom>(to + byte_at<tile>(start(i).row, start(i).column),
                       from_[i] + (valid ? byte : 0), valid);
        }
    }

private:
    static constexpr CopyAtom atom{CopyInstruction::cp_async, CopyForm::plain, 4};
    static constexpr SharedLayout tile =
        shared_tile(SwizzleMode(row_bytes), Major::k, 8, {rows, row_bytes});
    static constexpr Partition part = make_partition(
        row_major({threads * 16 / row_bytes, row_bytes / 16}), row_major({1, 16}), rows, row_bytes);
    static constexpr int pieces = part.values() / 16;

    static TILEWRIGHT_DEVICE RowColumn start(int piece) {
        return row_column_at<part>(threadIdx.x, 16 * piece);
    }

    const uint8_t* from_[pieces];
};

/// One segment's sums.
template <class K>
class Mainloop {
public:
    using Warp = typename K::Warp;
    using Sums = typename Warp::Sums;

    TILEWRIGHT_DEVICE Mainloop(const Params& p, const Sources& sources, const Place& place,
                               Segment segment, RowColumn corner)
        : sources_(sources),
          x_(sources.x, place.group, place.token, p.m),
          w_(sources.w, place.group, place.row, p.n),
          place_(place),
          segment_(segment),
          corner_(corner),
          end_byte_(min(sources.depth_bytes, segment.end * row_bytes)) {}

    /// Each slice is loaded while the one before it is multiplied, also from stage to stage.
    TILEWRIGHT_DEVICE void run(Sums& totals) const {
        static_assert(Warp::slices == 2);
        __syncthreads();  // the last segment has left the ring
#pragma unroll
        for (int i = 0; i < stages - 1; ++i) fill(segment_.begin + i);
        typename Warp::Fragments first, second;
        [[maybe_unused]] Sums recent = {};
        Sums& sums = K::promotes ? recent : totals;
        wait();
        load(first, segment_.begin, 0);
#pragma unroll 1
        for (int step = segment_.begin; step < segment_.end; ++step) {
            load(second, step, 1);
            fill(step + stages - 1);
            multiply(first, sums);
            wait();
            load(first, step + 1, 0);
            multiply(second, sums);
            if constexpr (K::promotes) {
                if ((step + 1) % K::promoted_steps == 0 || step + 1 == segment_.end) {
                    promote(step / K::promoted_steps, recent, totals);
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
    TILEWRIGHT_DEVICE void fill(int step) const {
        x_.copy_stage(stage_of(step), step * row_bytes, end_byte_);
        w_.copy_stage(stage_of(step) + w_offset, step * row_bytes, end_byte_);
        cp_async_commit();
    }

    /// Until the oldest stage in flight is full, and every warp has read the one before it.
    static TILEWRIGHT_DEVICE void wait() {
        cp_async_wait<stages - 2>();
        __syncthreads();
    }

    TILEWRIGHT_DEVICE void load(typename Warp::Fragments& to, int step, int slice) const {
        Warp::load(to, stage_of(step) + corner_.row * row_bytes,
                   stage_of(step) + w_offset + corner_.column * row_bytes, slice);
    }

    static TILEWRIGHT_DEVICE void multiply(const typename Warp::Fragments& from, Sums& sums) {
        Warp::for_each_atom(sums, from, [&]<int, int>(auto& d, const auto& x, const auto& w) {
            mma<K::atom>(d, x, w);
        });
    }

    TILEWRIGHT_DEVICE void promote(int run, Sums& recent, Sums& totals) const {
        static_assert(promoted_depth % K::tokens == 0 && promoted_depth % K::rows == 0);
        const float scale = sources_.x.tile_scales(place_.token / promoted_depth, run) *
                            sources_.w.tile_scales(place_.row / promoted_depth, run);
#pragma unroll
        for (int i = 0; i < K::warp_tokens * K::warp_rows / 32; ++i) {
            totals.values[i] += recent.values[i] * scale;
        }
        recent = {};
    }

    const Sources& sources_;
    Feeder<K::tokens, K::threads> x_;
    Feeder<K::rows, K::threads> w_;
    Place place_;
    Segment segment_;
    RowColumn corner_;
    int end_byte_;
};

template <class K>
TILEWRIGHT_DEVICE void run_block(const Params& p, const Sources& sources) {
    if constexpr (enabled<Feature::griddepcontrol>) wait_for_prior_kernels();
    const int warp = warp_index();
    const RowColumn corner{warp % K::token_warps * K::warp_tokens,
                           warp / K::token_warps * K::warp_rows};
    const native::Places<K::tokens, K::rows> places(p, nullptr);
    Segments segments(p.schedule, blockIdx.x);
    for (Segment segment; segments.next(p.schedule, segment);) {
        const Place place = places[segment.tile];
        native::complete_segment<K>(p, segment, place, corner, [&](auto& sums) {
            Mainloop<K>(p, sources, place, segment, corner).run(sums);
        });
    }
}

template <class K>
__global__ __launch_bounds__(K::threads,
                             1) void warp_gemm_kernel(const __grid_constant__ Params p,
                                                      const __grid_constant__ Sources sources) {
    if constexpr (K::is_used) run_block<K>(p, sources);
}

}  // namespace tilewright::detail::sm80_matmul
