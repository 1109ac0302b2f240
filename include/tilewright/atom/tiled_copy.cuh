// Runs tiled copies to and from a tile in shared memory, whose base is the address `tile_base`.
// The partition starts at the tile's element `corner`; a stage is an offset added to the base.
#pragma once

#include "tilewright/atom/copy.cuh"
#include "tilewright/atom/tiled_copy.hpp"
#include "tilewright/layout/view.hpp"

namespace tilewright {
namespace detail {

template <TiledCopy tiled, SharedLayout tile>
struct SharedCopy {
    static constexpr bool fits = tiled.fits() && !tiled.atom.in_tensor_memory();
    static constexpr Partition addressed = fits ? tiled.addressed() : Partition{};
    static constexpr bool same_elements = tiled.element_bits == tile.element_bits &&
                                          tiled.held.rows <= size(tile.layout.mode(0)) &&
                                          tiled.held.columns <= size(tile.layout.mode(1));
    static constexpr bool ok = fits && same_elements && moves_whole_runs(addressed, tile.layout);
    static constexpr int instructions = ok ? tiled.instructions() : 0;
    static constexpr int words = tiled.atom.words();

    static_assert(fits || is_refused<tiled.held>, TILEWRIGHT_COPY_MISFIT);
    static_assert(
        !fits || same_elements,
        "give the shared tile the copy's element size, and at least its rows and columns");
    static_assert(ok || !fits || !same_elements,
                  "the elements behind each address must be adjacent in the shared tile: change "
                  "the tile's Major, or switch between the atom and its _trans form");

    /// The first element behind a thread's address.
    static TILEWRIGHT_DEVICE RowColumn start(int thread, int instruction) {
        constexpr int run = addressed.values() / tiled.instructions();
        return row_column_at<addressed>(thread, instruction * run);
    }

    static TILEWRIGHT_DEVICE uint32_t offset(RowColumn corner, int thread, int instruction) {
        constexpr SharedLayout stage{make_layout(tile.layout.mode(0), tile.layout.mode(1)),
                                     tile.element_bits, tile.mode, tile.major};
        const RowColumn place = start(thread, instruction);
        return byte_at<stage>(corner.row + place.row, corner.column + place.column);
    }

    template <bool store, class Array>
    static TILEWRIGHT_DEVICE void move(Array& held, uint32_t base, int thread, RowColumn corner) {
        static_assert(sizeof(Array) == 4 * words * instructions,
                      "pass an array of 32-bit registers that holds just this thread's values");
#pragma unroll
        for (int i = 0; i < instructions; ++i) {
            const uint32_t address = base + offset(corner, thread, i);
            decltype(+flat_element(held, 0)) part[words];
            if constexpr (!store) copy<tiled.atom>(part, address);
#pragma unroll
            for (int j = 0; j < words; ++j) {
                if constexpr (store) {
                    part[j] = flat_element(held, i * words + j);
                } else {
                    flat_element(held, i * words + j) = part[j];
                }
            }
            if constexpr (store) copy<tiled.atom>(address, part);
        }
    }
};

}  // namespace detail

/// ldmatrix into an array of any rank, such as `ARegisters<atom> a[k_repeats][m_repeats]`.
template <TiledCopy tiled, SharedLayout tile, class Array>
TILEWRIGHT_DEVICE void load_shared(Array& to, uint32_t tile_base, int thread,
                                   RowColumn corner = {}) {
    using Copy = detail::SharedCopy<tiled, tile>;
    if constexpr (Copy::ok) Copy::template move<false>(to, tile_base, thread, corner);
}

/// stmatrix from an array of any rank.
template <TiledCopy tiled, SharedLayout tile, class Array>
TILEWRIGHT_DEVICE void store_shared(uint32_t tile_base, const Array& from, int thread,
                                    RowColumn corner = {}) {
    using Copy = detail::SharedCopy<tiled, tile>;
    if constexpr (Copy::ok) Copy::template move<true>(from, tile_base, thread, corner);
}

/// Starts cp.async copies of `from`, with zeros past its edges. `from` has stride 1 along the
/// shared tile's major mode, and its address and other stride are multiples of the atom's size.
template <TiledCopy tiled, SharedLayout tile, class T>
TILEWRIGHT_DEVICE void fill_shared(uint32_t tile_base, const TileView<T>& from, int thread,
                                   RowColumn corner = {}) {
    using Copy = detail::SharedCopy<tiled, tile>;
    if constexpr (Copy::ok) {
        static_assert(8 * sizeof(T) == tiled.element_bits,
                      "pass a view of the copy's element type; view sub-byte data as bytes");
        constexpr int run = tiled.values_per_instruction();
        constexpr bool along_k = tile.major == Major::k;
        TILEWRIGHT_CHECK(from.strides[along_k] == 1, "the view must be contiguous like the tile");
#pragma unroll
        for (int i = 0; i < Copy::instructions; ++i) {
            const auto [row, column] = Copy::start(thread, i);
            const int64_t left = along_k ? from.extents[1] - column : from.extents[0] - row;
            const bool inside = from.contains(row, column);
            const int valid = inside ? int(detail::lesser<int64_t>(left, run) * sizeof(T)) : 0;
            copy<tiled.atom>(tile_base + Copy::offset(corner, thread, i),
                             inside ? &from(row, column) : from.data, valid);
        }
    }
}

}  // namespace tilewright
