// Copies of whole tiles: by TMA between global and shared memory, and between that and fragments.
#pragma once

#include "tilewright/atom/control.cuh"
#include "tilewright/atom/fragment.cuh"
#include "tilewright/atom/tiled_copy.cuh"
#include "tilewright/atom/tma.cuh"
#include "tilewright/format/scale_layout.hpp"
#include "tilewright/pipeline/shared_tile.hpp"

namespace tilewright {
namespace detail {

template <class Tile>
concept IsSharedTile = requires {
    Tile::box_lines;
};

/// A feature that depends on a template's parameter, so that its guard runs only on use.
template <class User, Feature feature>
inline constexpr Feature on_use = feature;

template <BoxCopy copy, class Tile, class Mapped, int rank, bool written>
TILEWRIGHT_DEVICE void copy_boxes(Tile tile, const TilePlace<Mapped, rank, written>& place,
                                  Mbarrier full = {}, uint16_t ranks = 0) {
    static_assert(same_type<Tile, Mapped>,
                  "make the map for the type of SharedTile that it copies");
    static_assert(written == BoxOpcode<copy, rank>::stores,
                  "load from a TileSource, and store to a TileTarget");
    constexpr int bits = Element<typename Tile::Value>::bits;
    TILEWRIGHT_LOOP_CHECK(place.corner[rank - 1] % (128 / bits) == 0,
                          "start a tile at a multiple of 16 bytes along the last dimension");
    int at[rank];
#pragma unroll
    for (int i = 2; i < rank; ++i) at[i] = place.corner[rank - 1 - i];
#pragma unroll
    for (int across = 0; across < Tile::line; across += Tile::box_line) {
#pragma unroll
        for (int down = 0; down < Tile::lines; down += Tile::box_lines) {
            at[0] = (place.corner[rank - 1] + across) / (bits < 8 ? 2 : 1);
            at[1] = place.corner[rank - 2] + down;
            const uint32_t offset = Tile::major == Major::k ? byte_at<Tile::layout>(down, across)
                                                            : byte_at<Tile::layout>(across, down);
            copy_box<copy>(tile.address + offset, *place.map, at, full, ranks);
        }
    }
}

/// Whether a mode's first `count` indices are whole leaves, and then a divisor of the next.
TILEWRIGHT_CONSTEXPR bool splits_at(const Layout& mode, int64_t count) {
    const Layout flat = coalesce(mode);
    for (const Leaf& leaf : flat.tree) {
        if (leaf.extent % count == 0) return true;
        if (count % leaf.extent != 0) return false;
        count /= leaf.extent;
    }
    return false;
}

/// Whether every step of the partition along the tile's contiguous mode is a power of two.
TILEWRIGHT_CONSTEXPR bool follows_swizzle(const Partition& held, Major major) {
    for (int mode = 0; mode < 2; ++mode) {
        for (const Leaf& leaf : straight_leaves(held, mode)) {
            const int64_t step =
                major == Major::k ? leaf.stride / held.rows : leaf.stride % held.rows;
            if (step != 0 && !is_power_of_two(step)) return false;
        }
    }
    return true;
}

/// The widest ldmatrix or stmatrix that moves a partition of the tile; no repeats if there is none.
TILEWRIGHT_CONSTEXPR CopyAtom matrix_copy(CopyInstruction instruction, const Partition& held,
                                          const SharedLayout& tile) {
    const CopyForm form = tile.major == Major::k ? CopyForm::plain : CopyForm::trans;
    const bool possible = (form == CopyForm::plain || tile.element_bits == 16) &&
                          splits_at(held.layout.mode(0), 32) && follows_swizzle(held, tile.major);
    for (int repeats = 4; possible && repeats > 0; repeats /= 2) {
        const TiledCopy tiled{{instruction, form, repeats}, held, tile.element_bits};
        if (tiled.fits() && splits_at(held.layout.mode(1), tiled.values_per_instruction()) &&
            moves_whole_runs(tiled.addressed(), tile.layout)) {
            return tiled.atom;
        }
    }
    return {instruction, form, 0};
}

/// How many of a thread's values, up to 16 bytes, always lie side by side and aligned in the tile.
TILEWRIGHT_CONSTEXPR int adjacent_values(const Partition& held, const SharedLayout& tile) {
    const Tree values = straight_leaves(held, 1);
    const int step = tile.major == Major::k ? held.rows : 1;
    if (values.count == 0 || values.leaves[0].stride != step) return 1;
    const int64_t extent = values.leaves[0].extent;
    return int(lesser<int64_t>(extent & -extent, 128 / tile.element_bits));
}

template <class Register, int count>
struct alignas(count * sizeof(Register)) RegisterRun {
    Register registers[count];
};

template <bool store, class Tile, class F>
TILEWRIGHT_DEVICE void move_fragment(Tile tile, int thread, F& fragment) {
    using T = typename F::Value;
    constexpr Partition held = F::partition;
    constexpr bool same_shape = held.rows == Tile::rows && held.columns == Tile::columns;
    static_assert(same_shape, "give the fragment's partition the shape of the SharedTile");
    static_assert(same_type<T, typename Tile::Value>,
                  "convert the fragment to the element type of the SharedTile");
    if constexpr (same_shape && same_type<T, typename Tile::Value>) {
        constexpr CopyAtom atom = matrix_copy(
            store ? CopyInstruction::stmatrix : CopyInstruction::ldmatrix, held, Tile::layout);
        constexpr int run = adjacent_values(held, Tile::layout);
        const auto pointer = [&](int value) {
            const auto [row, column] = row_column_at<F::partition>(thread, value);
            return __cvta_shared_to_generic(tile.address + byte_at<Tile::layout>(row, column));
        };
        if constexpr (atom.repeats > 0 && enabled<atom.feature()>) {
            using Copy = SharedCopy<TiledCopy{atom, held, F::bits}, Tile::layout>;
            Copy::template move<store>(fragment.registers, tile.address, thread, {});
        } else if constexpr (run * F::bits >= 32) {
            constexpr int width = greater(F::bits, 32), count = run * F::bits / width;
            using Run = RegisterRun<decltype(+fragment.registers[0]), count>;
#pragma unroll
            for (int i = 0; i < F::count; i += run) {
                Run moved;
                if constexpr (!store) moved = *static_cast<const Run*>(pointer(i));
#pragma unroll
                for (int j = 0; j < count; ++j) {
                    auto& own = fragment.registers[i * F::bits / width + j];
                    if constexpr (store) {
                        moved.registers[j] = own;
                    } else {
                        own = moved.registers[j];
                    }
                }
                if constexpr (store) *static_cast<Run*>(pointer(i)) = moved;
            }
        } else {
            static_assert(F::bits >= 8, "give each thread runs of 8 adjacent 4-bit elements");
#pragma unroll
            for (int i = 0; i < F::count; ++i) {
                if constexpr (store) {
                    *static_cast<T*>(pointer(i)) = fragment[i];
                } else {
                    fragment.set(i, *static_cast<const T*>(pointer(i)));
                }
            }
        }
    }
}

/// The partition's first `columns` columns, if its later values repeat them across the rest.
/// Otherwise a refused partition.
TILEWRIGHT_CONSTEXPR Partition first_columns(const Partition& whole, int columns) {
    if (columns == whole.columns) return whole;
    Layout values = coalesce(whole.layout.mode(1));
    Leaf& last = values.tree.leaves[values.tree.count - 1];
    const int64_t parts = whole.columns / columns;
    if (whole.columns % columns != 0 || last.extent % parts != 0 ||
        last.stride * last.extent != int64_t(whole.rows) * whole.columns) {
        return refused_partition();
    }
    last.extent /= parts;
    return {make_layout(whole.layout.mode(0), coalesce(values)), whole.rows, columns};
}

// The next two are variables for nvcc's sake, as Reduction in atom/reduce.cuh explains.
template <Partition whole, int columns>
inline constexpr Partition first_columns_of = first_columns(whole, columns);
template <Partition held>
inline constexpr Leaf first_value_leaf = straight_leaves(held, 1).leaves[0];

}  // namespace detail

/// One thread starts to load `source.at(...)`, with zeros outside the tensor. `full` must expect
/// `Tile::bytes`.
template <detail::IsSharedTile Tile, class Place>
TILEWRIGHT_DEVICE void tma_load(Tile to, const Place& from, Mbarrier full) {
    detail::copy_boxes<detail::BoxCopy::load>(to, from, full);
}

/// `tma_load` for scales, from a view of them in 128x4 order that starts at a whole block.
template <int rows, int columns>
TILEWRIGHT_DEVICE void tma_load(SharedScales<rows, columns> to,
                                const detail::ScaleView<const uint8_t>& from, Mbarrier full) {
    TILEWRIGHT_LOOP_CHECK(
        from.origin[0] % 128 == 0 && from.origin[1] % 4 == 0 &&
            from.contains(rows - 128, columns - 4),
        "start the scales at a block of 128x4, and keep all their blocks in the view");
#pragma unroll
    for (int row = 0; row < rows; row += 128) {
        bulk_load<detail::on_use<decltype(to), Feature::cp_async_bulk>>(
            to.address + row * columns, &from(row, 0), 128 * columns, full);
    }
}

/// What a store does to the elements that are there.
enum class StoreMode { overwrite, add };

/// One thread starts to store a tile at `target.at(...)`, skipping elements outside the tensor. The
/// tile's writers first call fence_async_proxy, and tma_store_commit and tma_store_wait follow.
template <StoreMode mode = StoreMode::overwrite, class Place, detail::IsSharedTile Tile>
TILEWRIGHT_DEVICE void tma_store(const Place& to, Tile from) {
    using T = typename Tile::Value;
    static_assert(mode == StoreMode::overwrite || sizeof(T) == 4 ||
                      detail::same_type<T, BFloat16> || detail::same_type<T, Float16>,
                  "TMA adds only float, BFloat16, Float16 and 32-bit integers");
    using detail::BoxCopy;
    detail::copy_boxes<mode == StoreMode::add ? BoxCopy::add : BoxCopy::store>(from, to);
}

/// A thread's share of a shared tile. Whole warps call it, as it uses ldmatrix where that fits.
template <Partition held, detail::IsSharedTile Tile>
TILEWRIGHT_DEVICE auto load_fragment(Tile from, int thread) {
    Fragment<typename Tile::Value, held> fragment = {};
    detail::move_fragment<false>(from, thread, fragment);
    return fragment;
}

/// The scales that a thread gives to a block-scaled mma.sync: `load_fragment<Mma::a_scales>`.
template <Partition held, int rows, int columns>
TILEWRIGHT_DEVICE auto load_fragment(SharedScales<rows, columns> from, int thread) {
    static_assert(held.rows == rows && held.columns == columns,
                  "give SharedScales the shape of the partition");
    using Scales = Fragment<uint8_t, held>;
    constexpr detail::Leaf first = detail::first_value_leaf<held>;
    constexpr bool whole_words = first.stride == rows && first.extent % 4 == 0;
    const auto view =
        scale_128x4_view(detail::shared_pointer<uint8_t>(from.address), rows, columns);
    Scales scales = {};
#pragma unroll
    for (int i = 0; i < Scales::count; i += whole_words ? 4 : 1) {
        const auto [row, column] = row_column_at<held>(thread, i);
        if constexpr (whole_words) {
            scales.registers[i / 4] = reinterpret_cast<const uint32_t&>(view(row, column));
        } else {
            scales.set(i, view(row, column));
        }
    }
    return scales;
}

/// Writes a fragment to a shared tile. Whole warps call it, as it uses stmatrix where that fits.
template <detail::IsSharedTile Tile, detail::IsFragment F>
TILEWRIGHT_DEVICE void store_fragment(Tile to, int thread, const F& fragment) {
    detail::move_fragment<true>(to, thread, fragment);
}

/// A whole epilogue, which all the partition's threads call: it converts the fragment to the tile's
/// type, and stores it at `target.at(...)` by way of `via`, in several rounds if `via` has fewer
/// columns. `via` may be a tile that these threads have just read. `barrier` is an id for
/// sync_threads that no other threads use meanwhile.
template <StoreMode mode = StoreMode::overwrite, class Mapped, int rank, bool written,
          detail::IsFragment F, detail::IsSharedTile Tile>
TILEWRIGHT_DEVICE void store_fragment(detail::TilePlace<Mapped, rank, written> to, int thread,
                                      const F& fragment, Tile via, int barrier) {
    constexpr Partition held = detail::first_columns_of<F::partition, Tile::columns>;
    static_assert(!detail::is_refused<held>,
                  "give the SharedTile the fragment's columns, or a part of them that divides "
                  "every thread's values alike");
    if constexpr (!detail::is_refused<held>) {
        using Part = Fragment<typename F::Value, held>;
        constexpr int threads = held.threads();
        constexpr Feature tma = detail::on_use<Tile, Feature::tma>;
#pragma unroll
        for (int first = 0; first < F::count; first += Part::count) {
            Part part = {};
#pragma unroll
            for (int i = 0; i < Part::count; ++i) part.set(i, fragment[first + i]);
            sync_threads(barrier, threads);
            store_fragment(via, thread, convert<typename Tile::Value>(part));
            fence_async_proxy<tma>();
            sync_threads(barrier, threads);
            if (thread == 0) {
                tma_store<mode>(to, via);
                tma_store_commit<tma>();
                tma_store_wait<0, tma>();
            }
            to.corner[Tile::major == Major::k ? rank - 1 : rank - 2] += Tile::columns;
        }
    }
}

}  // namespace tilewright
