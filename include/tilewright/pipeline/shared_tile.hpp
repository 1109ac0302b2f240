// Tiles in shared memory that know their type and layout, and the tensors that they are copied from
// and to. One type then decides the swizzle, the boxes of a copy and an MMA's descriptors.
#pragma once

#include "tilewright/atom/tensor_map.hpp"
#include "tilewright/format/element.hpp"
#include "tilewright/layout/swizzle.hpp"

namespace tilewright {
namespace detail {

/// The largest multiple of 8 that divides `extent`, up to the 256 lines that a box may have.
TILEWRIGHT_CONSTEXPR int box_height(int extent) {
    int height = lesser(extent, 256);
    while (height > 8 && (extent % height != 0 || height % 8 != 0)) --height;
    return height;
}

/// The bytes of each: the widest swizzle that divides a line.
TILEWRIGHT_CONSTEXPR int box_width(int line_bytes) { return lesser(line_bytes & -line_bytes, 128); }

}  // namespace detail

/// An operand of `height` (M or N) by `depth` (K) elements, or a result of M by N, at an address
/// that is a multiple of 1024. It has the widest swizzle that divides its contiguous mode.
template <class T, int height, int depth, Major contiguous = Major::k>
struct SharedTile {
    using Value = T;
    static constexpr int rows = height, columns = depth;
    static constexpr Major major = contiguous;

    /// The tile as it lies in global memory: so many lines, each of `line` adjacent elements.
    static constexpr int lines = major == Major::k ? rows : columns;
    static constexpr int line = major == Major::k ? columns : rows;

private:
    static constexpr int bits = detail::Element<T>::bits, line_bytes = line * bits / 8;
    static constexpr bool ok = lines > 0 && lines % 8 == 0 && line > 0 && line* bits % 128 == 0;
    static constexpr int width = ok ? detail::box_width(line_bytes) : 16;
    static_assert(ok,
                  "give a SharedTile a multiple of 16 bytes along its contiguous mode, and a "
                  "multiple of 8 elements along the other");

public:
    static constexpr int bytes = lines * line_bytes;

    /// One TMA instruction moves a box. All lines of one column of boxes come before the next.
    static constexpr int box_lines = detail::box_height(lines), box_line = 8 * width / bits;
    static constexpr SharedLayout layout =
        ok ? shared_tile(SwizzleMode(width), major, bits, {rows, columns},
                         {major == Major::mn, major == Major::k})
           : SharedLayout{};

    uint32_t address;
};

/// The one-byte block scales of `height` rows, `depth` for each, in 128x4 order.
template <int height, int depth>
struct SharedScales {
    static_assert(height > 0 && height % 128 == 0 && depth > 0 && depth % 4 == 0,
                  "give SharedScales whole blocks of 128 rows by 4 scales");
    static constexpr int rows = height, columns = depth, bytes = rows * columns;

    uint32_t address;
};

namespace detail {

/// Where a tile starts in a tensor.
template <class Tile, int rank, bool written>
struct TilePlace {
    const TensorMap* map;
    int corner[rank];
};

/// A tensor of 2 to 5 dimensions in global memory, and how `Tile` is cut from its last two. It
/// comes from pipeline/tile_map.hpp as a `const __grid_constant__` parameter, or from
/// pipeline/device_map.cuh.
template <class Tile, int rank, bool written>
struct TileMap {
    TensorMap map;

    /// The tile that starts at this element. The last index is a multiple of 16 bytes.
    template <class... Index>
    TILEWRIGHT_FOLDED TilePlace<Tile, rank, written> at(Index... index) const {
        static_assert(sizeof...(Index) == rank, "pass one index for each dimension of the tensor");
        return {&map, {int(index)...}};
    }
};

}  // namespace detail

template <class Tile, int rank = 2>
using TileSource = detail::TileMap<Tile, rank, false>;
template <class Tile, int rank = 2>
using TileTarget = detail::TileMap<Tile, rank, true>;

}  // namespace tilewright
