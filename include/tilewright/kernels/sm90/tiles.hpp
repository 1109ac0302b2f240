// The table of Hopper's tiles, and the resources that follow from a row. The planner, the launcher
// and the kernel all read it.
#pragma once

#include "tilewright/kernels/sm90/weight_order.hpp"

namespace tilewright::detail::sm90 {

/// How blocks get their work. Each has a kernel of its own, which keeps both lean.
enum class Grid {
    persistent,  ///< a block takes tile after tile; split tiles add up through the workspace
    clustered,   ///< a cluster takes one tile, split along K, and adds up in shared memory
};

struct Tile {
    Grid grid;
    int tokens;
    int row_groups;    ///< consumer warpgroups side by side along N, a slab each
    int depth_groups;  ///< and along K; more than one only if clustered
    int group_chunks;  ///< chunks that each takes from a stage
    int sm_blocks;     ///< blocks that an SM's registers must hold

    TILEWRIGHT_CONSTEXPR int slabs() const { return row_groups; }
    TILEWRIGHT_CONSTEXPR int rows() const { return slabs() * slab_rows; }
    TILEWRIGHT_CONSTEXPR int chunks() const { return group_chunks * depth_groups; }
    TILEWRIGHT_CONSTEXPR int depth() const { return chunks() * chunk_depth; }
    TILEWRIGHT_CONSTEXPR int groups() const { return row_groups * depth_groups; }
    TILEWRIGHT_CONSTEXPR int consumers() const { return groups() * group_threads; }
    TILEWRIGHT_CONSTEXPR int accumulators() const { return tokens / 2; }

    /// Whether consumers need more registers than an even share. They then take them from a whole
    /// producer warpgroup; otherwise the producer is one warp.
    TILEWRIGHT_CONSTEXPR bool moves_registers() const {
        return accumulators() >= 64 && sm_blocks == 1;
    }
    TILEWRIGHT_CONSTEXPR int threads() const {
        return consumers() + (moves_registers() ? group_threads : 32);
    }
    TILEWRIGHT_CONSTEXPR int producer_registers() const { return groups() > 2 ? 32 : 40; }
    TILEWRIGHT_CONSTEXPR int consumer_registers() const {
        const int at_launch = Chip::registers_per_sm / threads() / 8 * 8;
        return (at_launch * (groups() + 1) - producer_registers()) / groups() / 8 * 8;
    }

    /// One chunk of x.
    TILEWRIGHT_CONSTEXPR SharedLayout token_box() const {
        return shared_tile(SwizzleMode::bytes128, Major::k, 16, {tokens, chunk_depth});
    }
    TILEWRIGHT_CONSTEXPR int box_bytes() const { return tokens * chunk_depth * 2; }
    TILEWRIGHT_CONSTEXPR int x_bytes() const { return chunks() * box_bytes(); }
    TILEWRIGHT_CONSTEXPR int weight_bytes(Format format) const {
        return slabs() * chunks() * chunk_bytes(format);
    }
    TILEWRIGHT_CONSTEXPR int partial_bytes() const { return consumers() * accumulators() * 4; }
};

// clang-format off
inline constexpr Tile tiles[] = {
    {Grid::persistent,   8, 2, 1, 2, 2},
    {Grid::persistent,  16, 2, 1, 2, 2},
    {Grid::persistent,  32, 2, 1, 2, 2},
    {Grid::persistent,  64, 2, 1, 2, 2},
    {Grid::persistent,  64, 3, 1, 2, 1},
    {Grid::persistent,  96, 3, 1, 2, 1},
    {Grid::persistent, 128, 2, 1, 2, 1},
    {Grid::persistent, 128, 3, 1, 2, 1},
    {Grid::persistent, 192, 3, 1, 1, 1},
    {Grid::persistent, 256, 2, 1, 1, 1},
    {Grid::clustered,    8, 1, 2, 2, 2},
    {Grid::clustered,    8, 2, 1, 2, 2},
    {Grid::clustered,    8, 1, 4, 2, 2},
    {Grid::clustered,   16, 1, 2, 2, 2},
    {Grid::clustered,   16, 1, 4, 2, 1},
    {Grid::clustered,   32, 1, 2, 2, 2},
    {Grid::clustered,   32, 2, 1, 2, 2},
    {Grid::clustered,   64, 2, 1, 2, 2},
    {Grid::clustered,  128, 2, 1, 2, 1},
    {Grid::clustered,  128, 3, 1, 2, 1},
};
// clang-format on
inline constexpr int tile_count = sizeof(tiles) / sizeof(Tile);

/// Offsets in a block's shared memory. x's stages are at 0, where partial sums later go too.
struct SharedMap {
    int weights, barriers, bytes;

    TILEWRIGHT_CONSTEXPR SharedMap(const Tile& tile, Format format, int stages)
        : weights(stages * tile.x_bytes()),
          barriers(greater(weights + stages * tile.weight_bytes(format),
                           tile.grid == Grid::clustered ? tile.partial_bytes() : 0)),
          bytes(barriers + stages * 16) {}
};

}  // namespace tilewright::detail::sm90
