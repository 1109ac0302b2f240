// Evaluates a compile-time layout at run-time indices. Extents and strides become template
// arguments, so the code is shifts, masks and adds, and no Layout exists at run time.
#pragma once

#include "tilewright/layout/composition.hpp"

#if defined(__CUDACC__)
#define TILEWRIGHT_FOLDED __host__ __device__ __forceinline__ constexpr
#else
#define TILEWRIGHT_FOLDED constexpr
#endif

namespace tilewright {
namespace detail {

template <Layout layout>
inline constexpr bool is_wide = greater(size(layout), cosize(layout)) >= int64_t(1) << 31;

TILEWRIGHT_CONSTEXPR int64_t index_step(const Tree& tree, int leaf) {
    int64_t step = 1;
    for (int i = 0; i < leaf; ++i) step *= tree.leaves[i].extent;
    return step;
}

template <int64_t step, int64_t extent, int64_t stride, bool last, class Unsigned>
TILEWRIGHT_FOLDED Unsigned leaf_offset(Unsigned index) {
    const Unsigned rest = index / Unsigned(step);
    return (last ? rest : rest % Unsigned(extent)) * Unsigned(stride);
}

template <Layout flat, class Unsigned, int... i>
TILEWRIGHT_FOLDED Unsigned sum_leaves(Unsigned index, Indices<i...>) {
    return (leaf_offset<index_step(flat.tree, i), flat.tree.leaves[i].extent,
                        flat.tree.leaves[i].stride, i + 1 == sizeof...(i)>(index) +
            ...);
}

template <Layout flat, class Unsigned>
TILEWRIGHT_FOLDED Unsigned flat_offset(Unsigned index) {
    return sum_leaves<flat>(index, indices<flat.tree.count>());
}

template <Layout layout, class Unsigned, int... mode, class... Index>
TILEWRIGHT_FOLDED Unsigned sum_modes(Indices<mode...>, Index... index) {
    return (flat_offset<coalesce(layout.mode(mode))>(Unsigned(index)) + ...);
}

/// The layout of the rows (axis 0) or the columns of one whose values are `row + rows * column`.
TILEWRIGHT_CONSTEXPR Layout matrix_axis(const Layout& layout, int64_t rows, int axis) {
    return compose(Layout({rows, 1}, {1 - axis, axis}), layout);
}

}  // namespace detail

/// `layout` at one index, or at one index for each mode. Indices must be in range. The result is
/// an int, or an int64_t if the layout's size or offsets need it.
template <Layout layout, class... Index>
TILEWRIGHT_FOLDED auto at(Index... index) {
    // The arithmetic is unsigned, since only then is division by a power of two a plain shift.
    using Unsigned = detail::Either<detail::is_wide<layout>, uint64_t, uint32_t>;
    using Signed = detail::Either<detail::is_wide<layout>, int64_t, int32_t>;
    constexpr int count = sizeof...(Index);
    if constexpr (count == 1) {
        return Signed(detail::flat_offset<coalesce(layout)>(Unsigned(index)...));
    } else if constexpr (count == rank(layout)) {
        return Signed(detail::sum_modes<layout, Unsigned>(detail::indices<count>(), index...));
    } else {
        static_assert(count == 1, "pass at<layout> one index, or one index for each of its modes");
        return Signed();
    }
}

struct RowColumn {
    int row;
    int column;

    constexpr bool operator==(const RowColumn&) const = default;
};

/// `at` for a layout, such as a thread-value layout, whose values are `row + rows * column`.
template <Layout layout, int rows, class... Index>
TILEWRIGHT_FOLDED RowColumn row_column_at(Index... index) {
    return {at<detail::matrix_axis(layout, rows, 0)>(index...),
            at<detail::matrix_axis(layout, rows, 1)>(index...)};
}

}  // namespace tilewright
