// The tables of Hopper's kernels: their tiles, and the resources that follow. The planner, the
// launcher and the kernel all read them.
#pragma once

#include "tilewright/kernels/slab/pairings.hpp"

namespace tilewright::detail::sm90 {

using namespace slab;

/// How blocks get their work. Each has a kernel of its own, which keeps both lean.
enum class Grid {
    persistent,  ///< a block takes tile after tile; split tiles add up through the workspace
    clustered,   ///< a cluster takes one tile, split along K, and adds up in shared memory
};

struct TileShape {
    Grid grid;
    int tokens;
    int row_groups;    ///< consumer warpgroups side by side along N, a slab each
    int depth_groups;  ///< and along K; more than one only if clustered
    bool common;
};

// clang-format off
inline constexpr TileShape tile_shapes[] = {
    {Grid::persistent,   8, 2, 1, false},
    {Grid::persistent,  16, 2, 1, true},
    {Grid::persistent,  32, 2, 1, false},
    {Grid::persistent,  64, 2, 1, true},
    {Grid::persistent,  96, 2, 1, false},
    {Grid::persistent, 128, 2, 1, true},
    {Grid::persistent, 128, 3, 1, false},
    {Grid::persistent, 160, 2, 1, false},
    {Grid::persistent, 256, 2, 1, true},
    {Grid::clustered,    8, 1, 2, false},
    {Grid::clustered,    8, 1, 4, false},
    {Grid::clustered,   16, 1, 2, true},
    {Grid::clustered,   32, 1, 2, false},
    {Grid::clustered,   64, 2, 1, true},
    {Grid::clustered,  128, 2, 1, false},
    {Grid::clustered,  128, 3, 1, false},
};
// clang-format on
inline constexpr int tile_count = sizeof(tile_shapes) / sizeof(TileShape);

/// One kernel.
struct Tile : TileShape {
    static constexpr int row_bytes = 128;  ///< of x in a chunk: the widest swizzle
    Pairing pairing;

    TILEWRIGHT_CONSTEXPR Order order() const { return pairing.order(); }
    TILEWRIGHT_CONSTEXPR int groups() const { return row_groups * depth_groups; }
    TILEWRIGHT_CONSTEXPR int consumers() const { return groups() * group_threads; }
    TILEWRIGHT_CONSTEXPR int rows() const { return row_groups * slab_rows; }

    /// Chunks that each warpgroup takes from a stage. Small ones go in twos, to spread its cost.
    TILEWRIGHT_CONSTEXPR int group_chunks() const {
        if (pairing.promotes) return 128 / order().chunk_depth();
        if (order().folds()) return tokens <= 32 ? 2 : 1;
        return order().thread_words() < 8 && tokens <= 128 ? 2 : 1;
    }
    TILEWRIGHT_CONSTEXPR int chunks() const { return group_chunks() * depth_groups; }
    TILEWRIGHT_CONSTEXPR int depth() const { return chunks() * order().chunk_depth(); }

    TILEWRIGHT_CONSTEXPR int accumulators() const { return pairing.promotes ? tokens : tokens / 2; }
    TILEWRIGHT_CONSTEXPR int sm_blocks() const {
        return groups() == 2 && accumulators() <= (order().folds() ? 16 : 32) ? 2 : 1;
    }

    /// Whether consumers need more registers than an even share. They then take them from a whole
    /// producer warpgroup; otherwise the producer is one warp.
    TILEWRIGHT_CONSTEXPR bool moves_registers() const { return accumulators() >= 64; }
    TILEWRIGHT_CONSTEXPR int threads() const {
        return consumers() + (moves_registers() ? group_threads : 32);
    }
    TILEWRIGHT_CONSTEXPR int producer_registers() const { return groups() > 2 ? 56 : 40; }
    TILEWRIGHT_CONSTEXPR int consumer_registers() const {
        const int at_launch = Chip::registers_per_sm / threads() / 8 * 8;
        return (at_launch * (groups() + 1) - producer_registers()) / groups() / 8 * 8;
    }

    /// A consumer needs about this many registers besides its accumulators.
    TILEWRIGHT_CONSTEXPR bool exists() const {
        return (common || pairing.tuned) &&
               (!moves_registers() || accumulators() + 56 <= consumer_registers());
    }

    /// A stage's x: (token, k, chunk).
    TILEWRIGHT_CONSTEXPR SharedLayout x_boxes() const {
        return shared_tile(SwizzleMode::bytes128, Major::k, order().operand_bits,
                           {tokens, order().chunk_depth(), chunks()});
    }
    TILEWRIGHT_CONSTEXPR int box_bytes() const { return tokens * row_bytes; }
    TILEWRIGHT_CONSTEXPR int x_bytes() const { return chunks() * box_bytes(); }

    /// A stage's weights, (slab, chunk) to the byte, are followed by x's scales.
    TILEWRIGHT_CONSTEXPR Layout stage_weights() const {
        return {{row_groups, chunks()}, {chunks() * order().chunk_bytes(), order().chunk_bytes()}};
    }
    TILEWRIGHT_CONSTEXPR int x_scales_at() const {
        return row_groups * chunks() * order().chunk_bytes();
    }
    TILEWRIGHT_CONSTEXPR int weight_bytes() const {
        return x_scales_at() + (pairing.scales_x() ? chunks() * tokens * 4 : 0);
    }
    TILEWRIGHT_CONSTEXPR int partial_bytes() const { return consumers() * tokens / 2 * 4; }
};

constexpr Tile make_tile(int pairing, int shape) { return {tile_shapes[shape], pairings[pairing]}; }

/// Offsets in a block's shared memory. x's stages are at 0, where partial sums later go too.
struct SharedMap {
    int weights, barriers, fold_table, expert_table, bytes;

    TILEWRIGHT_CONSTEXPR SharedMap(const Tile& tile, int stages, int experts)
        : weights(stages * tile.x_bytes()),
          barriers(greater(weights + stages * tile.weight_bytes(),
                           tile.grid == Grid::clustered ? tile.partial_bytes() : 0)),
          fold_table(barriers + stages * 16),
          expert_table(fold_table + (tile.order().folds() ? 256 * 8 : 0)),
          bytes(expert_table + (experts > 0 ? (experts + 1) * 8 : 0)) {}
};

}  // namespace tilewright::detail::sm90
