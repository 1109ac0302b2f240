// Which thread holds which element of a tile.
#pragma once

#include "tilewright/layout/at.hpp"
#include "tilewright/layout/tiling.hpp"

namespace tilewright {

struct Partition {
    /// (thread, value) to `row + rows * column`. Tiled MMAs and make_partition nest the value as
    /// (within one atom or block, repeat down the rows, repeat across the columns).
    Layout layout;
    int rows = 1;
    int columns = 1;

    constexpr bool operator==(const Partition&) const = default;

    TILEWRIGHT_CONSTEXPR int threads() const { return int(size(layout.mode(0))); }
    TILEWRIGHT_CONSTEXPR int values() const { return int(size(layout.mode(1))); }

    /// Kernels use row_column_at.
    TILEWRIGHT_CONSTEXPR RowColumn operator()(int thread, const Tuple& value) const {
        const int64_t index = layout(thread, value);
        return {int(index % rows), int(index / rows)};
    }
};

namespace detail {

inline constexpr int largest_tile_extent = 1 << 15;

/// Stands in after a static_assert. Its users do nothing, so that no more errors follow.
TILEWRIGHT_CONSTEXPR Partition refused_partition() { return {column_major({1, 1}), 1, 0}; }

template <Partition partition>
inline constexpr bool is_refused = partition.columns == 0;

/// Whether the layout takes each value below its size once.
TILEWRIGHT_CONSTEXPR bool is_permutation(const Layout& layout) {
    return size(contiguous_inverse(layout)) == size(layout);
}

}  // namespace detail

/// Deals out a tile of `rows` x `columns`. `threads` maps a place in a grid to a thread, each of
/// which takes one block; `block` maps a place in that block to a value. The grid then repeats.
TILEWRIGHT_CONSTEXPR Partition make_partition(const Layout& threads, const Layout& block, int rows,
                                              int columns) {
    TILEWRIGHT_CHECK(rank(threads) == 2 && detail::is_permutation(threads) && rank(block) == 2 &&
                         detail::is_permutation(block),
                     "give threads and values as (rows, columns) layouts that number each once");
    const int64_t block_rows = size(block.mode(0)), block_columns = size(block.mode(1));
    const int64_t down = size(threads.mode(0)), across = size(threads.mode(1));
    const int64_t grid_rows = detail::checked_product(down, block_rows);
    const int64_t grid_columns = detail::checked_product(across, block_columns);
    TILEWRIGHT_CHECK(rows > 0 && rows <= detail::largest_tile_extent && columns > 0 &&
                         columns <= detail::largest_tile_extent && rows % grid_rows == 0 &&
                         columns % grid_columns == 0,
                     "make the tile a multiple of threads x block in each mode, up to 32768");
    const Layout corners({down, across}, {block_rows, block_columns * rows});
    const Layout within({block_rows, block_columns}, {1, rows});
    const Layout values =
        make_layout(composition(within, right_inverse(block)), Layout(rows / grid_rows, grid_rows),
                    Layout(columns / grid_columns, grid_columns * rows));
    return {make_layout(composition(corners, right_inverse(threads)), values), rows, columns};
}

template <Partition partition>
TILEWRIGHT_FOLDED RowColumn row_column_at(int thread, int value) {
    return row_column_at<partition.layout, partition.rows>(thread, value);
}

}  // namespace tilewright
