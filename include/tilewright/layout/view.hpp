// Memory whose extents and strides are known only at run time, cut into tiles with masked edges.
#pragma once

#include "tilewright/layout/partition.hpp"

#if defined(__CUDA_ARCH__)
#define TILEWRIGHT_UNROLL _Pragma("unroll")
#else
#define TILEWRIGHT_UNROLL
#endif

namespace tilewright {

/// A mode of a view is a compile-time layout, `inner`, repeated at a run-time stride for as long as
/// the run-time extent needs. This is the plain case; a nested mode is a struct like it.
struct Strided {
    static constexpr Layout inner{};
};

namespace detail {

template <class Mode>
TILEWRIGHT_FOLDED int64_t mode_offset(int64_t index, int64_t stride) {
    constexpr uint64_t period = size(Mode::inner);
    return at<Mode::inner>(uint64_t(index) % period) + int64_t(uint64_t(index) / period) * stride;
}

}  // namespace detail

/// `TileView<float>{pointer, {rows, columns}, {row_stride, 1}}`. It does not own its memory.
template <class T, class Rows = Strided, class Columns = Strided, class... More>
struct TileView {
    static constexpr int modes = 2 + sizeof...(More);

    T* data;
    int64_t extents[modes];
    int64_t strides[modes];      ///< in elements
    int64_t origin[modes] = {};  ///< where this tile starts in the view that it was cut from

    /// Whether an element exists. A tile at an edge has fewer than its nominal shape.
    template <class... Index>
    TILEWRIGHT_FOLDED bool contains(Index... index) const {
        static_assert(sizeof...(Index) == modes, "pass one index for each mode of the view");
        int mode = 0;
        return ((uint64_t(index) < uint64_t(extents[mode++])) && ...);
    }

    /// An element, with no check that it exists.
    template <class... Index>
    TILEWRIGHT_FOLDED T& operator()(int64_t row, int64_t column, Index... more) const {
        return matrix(more...).data[detail::mode_offset<Rows>(origin[0] + row, strides[0]) +
                                    detail::mode_offset<Columns>(origin[1] + column, strides[1])];
    }

    /// The tile of this shape whose place in the grid of tiles is `index`. It is empty past the
    /// end.
    template <int... shape, class... Index>
    TILEWRIGHT_FOLDED TileView tile(Index... index) const {
        static_assert(
            sizeof...(shape) == modes && sizeof...(Index) == modes && ((shape > 0) && ...),
            "pass one positive tile extent and one index for each mode of the view");
        TileView part = *this;
        int mode = 0;
        (part.narrow(mode++, int64_t(index) * shape, shape), ...);
        return part;
    }

    /// The first two modes, at these indices of the others.
    template <class... Index>
    TILEWRIGHT_FOLDED TileView<T, Rows, Columns> matrix(Index... more) const {
        static_assert(sizeof...(Index) == sizeof...(More), "pass one index for each further mode");
        T* base = data;
        [[maybe_unused]] int mode = 1;
        ((++mode, base += detail::mode_offset<More>(origin[mode] + more, strides[mode])), ...);
        const int64_t rows = contains(0, 0, more...) ? extents[0] : 0;
        return {base, {rows, extents[1]}, {strides[0], strides[1]}, {origin[0], origin[1]}};
    }

private:
    TILEWRIGHT_FOLDED void narrow(int mode, int64_t start, int64_t length) {
        const bool inside = start >= 0 && start < extents[mode];
        origin[mode] += start;
        extents[mode] = inside ? detail::lesser(extents[mode] - start, length) : 0;
    }
};

namespace detail {

template <class T>
inline constexpr int element_count = 1;
template <class T, int count>
inline constexpr int element_count<T[count]> = int(count* element_count<T>);

/// Element `index` of an array of any rank.
template <class T>
TILEWRIGHT_FOLDED T& flat_element(T& value, int) {
    return value;
}

template <class T, int count>
TILEWRIGHT_FOLDED auto& flat_element(T (&values)[count], int index) {
    constexpr int each = element_count<T>;
    return flat_element(values[index / each], index % each);
}

template <class T>
inline constexpr bool is_integer = !__is_class(T) && requires(T value) {
    value % 2;
};

/// `to = from`, unless that would change what the value means. Unsigned integers hold the bits of
/// narrow floats, and nothing says which floats.
template <class To, class From>
TILEWRIGHT_FOLDED void assign_element(To& to, const From& from) {
    if constexpr (is_integer<To>) {
        static_assert(is_integer<From> && sizeof(From) <= sizeof(To),
                      "this would cut values down to an integer type: give the view and the array "
                      "one type, or use a float type such as BFloat16 for both");
    } else if constexpr (is_integer<From>) {
        static_assert(From(-1) < From(1),
                      "this would read the bits in an unsigned integer as a number: give the view "
                      "and the array one type, or use a float type such as BFloat16 for both");
    }
    to = from;
}

template <Partition partition, class Values>
TILEWRIGHT_FOLDED int value_count() {
    constexpr int count = element_count<Values>;
    static_assert(count == partition.values() || is_refused<partition>,
                  "give the array partition.values() elements");
    return count;
}

}  // namespace detail

/// Reads a thread's elements of a tile into an array of any rank, with zeros past the edges.
template <Partition partition, class View, class Values>
TILEWRIGHT_FOLDED void load_tile(const View& tile, int thread, Values& values) {
    TILEWRIGHT_UNROLL
    for (int i = 0; i < detail::value_count<partition, Values>(); ++i) {
        const auto [row, column] = row_column_at<partition>(thread, i);
        auto& value = detail::flat_element(values, i);
        value = {};
        if (tile.contains(row, column)) detail::assign_element(value, tile(row, column));
    }
}

/// Writes a thread's elements of a tile, skipping those past the edges. Both functions convert
/// between float types, and refuse at compile time to mix floats with the integers that hold bits.
template <Partition partition, class View, class Values>
TILEWRIGHT_FOLDED void store_tile(const View& tile, int thread, const Values& values) {
    TILEWRIGHT_UNROLL
    for (int i = 0; i < detail::value_count<partition, Values>(); ++i) {
        const auto [row, column] = row_column_at<partition>(thread, i);
        if (tile.contains(row, column)) {
            detail::assign_element(tile(row, column), detail::flat_element(values, i));
        }
    }
}

}  // namespace tilewright
