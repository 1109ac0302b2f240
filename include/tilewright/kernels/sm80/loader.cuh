// What one instance of the mma.sync kernel is, and how its threads fill a stage with cp.async.
#pragma once

#include "tilewright/atom/scalar.cuh"
#include "tilewright/atom/tiled_copy.cuh"
#include "tilewright/kernels/expert_tiles.cuh"
#include "tilewright/kernels/sm80/tiles.hpp"

namespace tilewright::detail::sm80 {

template <int pairing_index, int shape>
struct Kernel {
    static constexpr Tile tile = make_tile(pairing_index, shape);
    static constexpr Pairing pairing = tile.pairing;
    static constexpr Order order = tile.order();
    static constexpr MmaAtom atom = tile.atom();
    static_assert(tile.shared_bytes(0) <= Target{89}.chip().shared_bytes_per_block());

    static constexpr bool scales_x = tile.scales_x(), promotes = tile.pairing.promotes;
    static constexpr int tokens = tile.tokens, slabs = tile.slabs(), teams = tile.teams;
    static constexpr int group_slabs = tile.group_slabs, team_threads = tile.team_threads();
    static constexpr int chunk_bytes = order.chunk_bytes(), chunk_depth = order.chunk_depth();
    static constexpr int weights_at = tile.weights_at(), x_scales_at = tile.x_scales_at();
    static constexpr int team_bytes = tile.team_bytes(), stage_bytes = tile.stage_bytes();
    static constexpr int stages = tile.stages();
    static constexpr int decoder_at = tile.decoder_at(), expert_table_at = tile.expert_table_at();

    static TILEWRIGHT_DEVICE int team() { return teams == 1 ? 0 : threadIdx.x / team_threads; }
    static TILEWRIGHT_DEVICE int team_thread() { return threadIdx.x % team_threads; }
    static TILEWRIGHT_DEVICE int group_thread() { return threadIdx.x % group_threads; }
    /// The first of this thread's slabs in a tile.
    static TILEWRIGHT_DEVICE int own_slab() { return team_thread() / group_threads * group_slabs; }

    static TILEWRIGHT_DEVICE int slab_chunks(const Params& p) {
        return ceil_div(uint32_t(p.w.cols), chunk_depth);
    }
};

/// The value, through a shuffle that keeps ptxas from working it out again in every step.
TILEWRIGHT_DEVICE int computed_once(int value) {
    return __shfl_sync(0xFFFFFFFF, value, threadIdx.x);
}

/// A block's share of one tile.
struct Work {
    Segment segment;
    TokenRange tokens;
    int first_slab;
};

/// One thread's part in loading its team's chunks, one after another.
template <class K>
class Loader {
public:
    /// Past the edge the last slab is loaded again. Those rows are never stored.
    TILEWRIGHT_DEVICE Loader(const Params& p, const Work& work) : p_(p) {
        const int chunk = work.segment.begin * K::teams + K::team();
        const int last_slab = (uint32_t(p.w.rows) - 1) / slab_rows;
        const auto* expert =
            reinterpret_cast<const uint8_t*>(p.experts.of(work.tokens.expert, p.w.chunks));
#pragma unroll
        for (int s = 0; s < K::group_slabs; ++s) {
            const int slab = min(work.first_slab + K::own_slab() + s, last_slab);
            weights_[s] = expert + (int64_t(slab) * K::slab_chunks(p) + chunk) * K::chunk_bytes +
                          piece * K::group_thread();
        }
        const auto [row, column] = row_column_at<x_pieces>(K::team_thread(), 0);
        x_ = p.x + (work.tokens.first + row) * p.x_pitch + (chunk * Tile::row_bytes + column);
        bytes_left_ = p.x_row_bytes - (chunk * Tile::row_bytes + column);
        tokens_left_ = computed_once(min(work.tokens.end - work.tokens.first, K::tokens) - row);
        x_place_ = computed_once(byte_at<x_bytes>(row, column));
        depth_ = chunk * K::chunk_depth;
        scaled_token_ = min(work.tokens.first + K::team_thread(), p.m - 1);
    }

    /// Tokens past the last are not loaded. What lies in their place is multiplied, though never
    /// stored, so it starts as zeros.
    static TILEWRIGHT_DEVICE void clear_x(uint8_t* ring) {
#pragma unroll 1
        for (int part = K::team(); part < K::stages * K::teams; part += K::teams) {
            auto* box = reinterpret_cast<uint4*>(ring + part * K::team_bytes);
            for (int i = K::team_thread(); i < K::tokens * row_pieces; i += K::team_threads)
                box[i] = {};
        }
    }

    /// Has the weights of the next steps on their way to L2.
    TILEWRIGHT_DEVICE void prefetch(int chunks) const {
        constexpr int line = 128, lines = ceil_div(K::chunk_bytes, line);
        for (int i = K::group_thread(); i < chunks * lines; i += group_threads) {
            const int ahead = i / lines * K::teams * K::chunk_bytes + i % lines * line;
#pragma unroll
            for (const uint8_t* own : weights_)
                prefetch_to_l2(own - piece * K::group_thread() + ahead);
        }
    }

    /// Before the first copy: x starts so many 16-bit columns further on.
    TILEWRIGHT_DEVICE void skip_x(int columns) { x_ += 2 * columns; }

    /// Starts the copies of the next chunk into the team's part of a stage.
    TILEWRIGHT_DEVICE void load(uint32_t to) {
        load_weights(to + K::weights_at + K::own_slab() * K::chunk_bytes);
        load_x(to);
        if constexpr (K::scales_x) load_x_scales(to + K::x_scales_at);
    }

private:
    static constexpr CopyAtom atom = "cp_async_x4"_copy;
    static constexpr int piece = 4 * atom.words(), row_pieces = Tile::row_bytes / piece;
    static constexpr int pass_rows = K::team_threads / row_pieces;
    static constexpr SharedLayout x_bytes = K::tile.x_box(8);
    static constexpr Partition x_pieces =
        make_partition(row_major({pass_rows, row_pieces}), row_major({1, piece}),
                       greater(K::tokens, pass_rows), Tile::row_bytes);

    TILEWRIGHT_DEVICE void load_weights(uint32_t to) {
        const int own = piece * K::group_thread();
#pragma unroll
        for (int s = 0; s < K::group_slabs; ++s) {
#pragma unroll
            for (int pass = 0; pass < K::chunk_bytes; pass += piece * group_threads) {
                if (pass + own < K::chunk_bytes)
                    copy<atom>(to + own + (s * K::chunk_bytes + pass), weights_[s] + pass);
            }
            weights_[s] += K::teams * K::chunk_bytes;
        }
    }

    /// With zeros past the end of a row.
    TILEWRIGHT_DEVICE void load_x(uint32_t to) {
        const int valid = min(max(bytes_left_, 0), piece);
#pragma unroll
        for (int pass = 0; pass < K::tokens; pass += pass_rows) {
            if (pass >= tokens_left_) continue;
            copy<atom>(to + x_place_ + byte_at<x_bytes>(pass, 0), x_ + pass * p_.x_pitch, valid);
        }
        x_ += K::teams * Tile::row_bytes;
        bytes_left_ -= K::teams * Tile::row_bytes;
    }

    TILEWRIGHT_DEVICE void load_x_scales(uint32_t to) {
        constexpr uint32_t span = info(K::order.format).block;
        if (p_.x_tile_scales && K::team_thread() < K::tokens) {
            copy<"cp_async_x1"_copy>(
                to + 4 * K::team_thread(),
                p_.x_tile_scales + depth_ / span * p_.x_scales.chunk_stride + scaled_token_);
        }
        depth_ += K::teams * K::chunk_depth;
    }

    const Params& p_;
    const uint8_t *weights_[K::group_slabs], *x_;
    int x_place_, bytes_left_, tokens_left_;
    int depth_, scaled_token_;
};

}  // namespace tilewright::detail::sm80
