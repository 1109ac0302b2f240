// What one instance of the mma.sync kernel is, and how its threads fill a stage with cp.async.
#pragma once

#include "tilewright/kernels/scheduler/places.cuh"
#include "tilewright/kernels/sm80/dequant_tiles.hpp"
#include "tilewright/kernels/sm80/row_loader.cuh"

namespace tilewright::detail::sm80 {

template <int types_index, int shape>
struct Kernel {
    static constexpr Tile tile = make_tile(types_index, shape);
    static constexpr OperandTypes types = tile.types;
    static constexpr Order order = tile.order();
    static constexpr MmaAtom atom = tile.atom();
    static_assert(tile.shared_bytes(0) <= Target{89}.chip().shared_bytes_per_block());

    using Params = sm80::Params;
    static constexpr Feature feature =
        types.converts ? Feature::cvt_e2m1x2 : Feature::mma_bf16_m16n8k16;
    static constexpr bool runs_here =
        enabled<feature> && !enabled<Feature::wgmma> &&
        (atom.family != MmaFamily::sm89_sp || has_sparse_fp8(compiled_target));
    static constexpr int budgeted_threads = tile.threads(), blocks_per_sm = tile.blocks_per_sm;

    static constexpr bool scales_x = tile.scales_x(), promotes = tile.types.promotes;
    static constexpr int tokens = tile.tokens, slabs = tile.slabs(), k_slices = tile.k_slices;
    static constexpr int group_slabs = tile.group_slabs, slice_threads = tile.slice_threads();
    static constexpr int chunk_bytes = order.chunk_bytes(), chunk_depth = order.chunk_depth();
    static constexpr int weights_at = tile.weights_at(), x_scales_at = tile.x_scales_at();
    static constexpr int slice_bytes = tile.slice_bytes(), stage_bytes = tile.stage_bytes();
    static constexpr int stages = tile.stages();
    static constexpr int decoder_at = tile.decoder_at(), expert_table_at = tile.expert_table_at();

    static TILEWRIGHT_DEVICE int k_slice() {
        return k_slices == 1 ? 0 : threadIdx.x / slice_threads;
    }
    static TILEWRIGHT_DEVICE int slice_thread() { return threadIdx.x % slice_threads; }
    static TILEWRIGHT_DEVICE int group_thread() { return threadIdx.x % group_threads; }
    /// The first of this thread's slabs in a tile.
    static TILEWRIGHT_DEVICE int own_slab() { return slice_thread() / group_threads * group_slabs; }

    static TILEWRIGHT_DEVICE int slab_chunks(const Params& p) {
        return ceil_div(uint32_t(p.w.cols), chunk_depth);
    }
};

/// One thread's part in loading its K slice's chunks, one after another.
template <class K>
class Loader {
public:
    /// Past the edge the last slab is loaded again. Those rows are never stored.
    TILEWRIGHT_DEVICE Loader(const Params& p, const Place& place, int first_step, int x_term = 0)
        : p_(p),
          own_(piece * thread_among<group_threads>()),
          chunk_(first_step * K::k_slices + K::k_slice()),
          x_(p.x, x_term, place.token, place.end, chunk_ * Tile::row_bytes, p.depth_bytes) {
        const int last_slab = (uint32_t(p.n) - 1) / slab_rows;
        const auto* expert =
            reinterpret_cast<const uint8_t*>(p.experts.of(place.group, p.w.chunks));
#pragma unroll
        for (int s = 0; s < K::group_slabs; ++s) {
            const int slab =
                min(int(uint32_t(place.row) / slab_rows) + K::own_slab() + s, last_slab);
            weights_[s] =
                expert + (int64_t(slab) * K::slab_chunks(p) + chunk_) * K::chunk_bytes + own_;
        }
        scaled_token_ = min(place.token + K::slice_thread(), p.m - 1);
    }

    /// Has the weights of the next steps on their way to L2.
    TILEWRIGHT_DEVICE void prefetch(int chunks) const {
        constexpr int line = 128, lines = ceil_div(K::chunk_bytes, line);
        for (int i = own_ / piece; i < chunks * lines; i += group_threads) {
            const int ahead = i / lines * K::k_slices * K::chunk_bytes + i % lines * line;
#pragma unroll
            for (const uint8_t* own : weights_) prefetch_to_l2(own - own_ + ahead);
        }
    }

    /// Starts the copies of the next chunk into the slice's part of a stage.
    TILEWRIGHT_DEVICE void load(uint32_t to) {
        load_weights(to + K::weights_at + K::own_slab() * K::chunk_bytes);
        x_.copy(to, p_.x, K::k_slices * Tile::row_bytes);
        if constexpr (K::scales_x) load_x_scales(to + K::x_scales_at);
    }

private:
    static constexpr CopyAtom atom = "cp_async_x4"_copy;
    static constexpr int piece = 4 * atom.words();

    TILEWRIGHT_DEVICE void load_weights(uint32_t to) {
        const int own = own_;
#pragma unroll
        for (int s = 0; s < K::group_slabs; ++s) {
#pragma unroll
            for (int pass = 0; pass < K::chunk_bytes; pass += piece * group_threads) {
                if (pass + own < K::chunk_bytes)
                    copy<atom>(to + own + (s * K::chunk_bytes + pass), weights_[s] + pass);
            }
            weights_[s] += K::k_slices * K::chunk_bytes;
        }
    }

    TILEWRIGHT_DEVICE void load_x_scales(uint32_t to) {
        constexpr uint32_t span = info(K::order.format).block;
        if (p_.x_tile_scales.data && K::slice_thread() < K::tokens) {
            copy<"cp_async_x1"_copy>(
                to + 4 * K::slice_thread(),
                p_.x_tile_scales.address(0, chunk_ * K::chunk_depth / span) + scaled_token_);
        }
        chunk_ += K::k_slices;
    }

    const Params& p_;
    const uint8_t* weights_[K::group_slabs];
    int own_;  ///< the thread's bytes in a chunk
    int chunk_, scaled_token_;
    RowLoader<K::tokens, Tile::row_bytes, K::slice_threads> x_;
};

}  // namespace tilewright::detail::sm80
