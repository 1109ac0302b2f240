// Operations that go from offsets back to indices: complement and the inverses.
#pragma once

#include "tilewright/layout/composition.hpp"

namespace tilewright {
namespace detail {

/// The first offset that the layout does not reach.
TILEWRIGHT_CONSTEXPR int64_t first_gap(const Layout& layout) {
    int64_t reached = 1;
    const SortedLeaves sorted(layout);
    for (const Leaf& leaf : sorted.leaves) {
        if (leaf.stride <= reached) reached += (leaf.extent - 1) * leaf.stride;
    }
    return reached;
}

/// A right inverse, which is the largest unless leaves overlap.
TILEWRIGHT_CONSTEXPR Layout contiguous_inverse(const Layout& layout) {
    const SortedLeaves sorted(layout);
    Tree result;
    int64_t reached = 1;
    for (int i = 0; i < sorted.leaves.count; ++i) {
        const Leaf& leaf = sorted.leaves.leaves[i];
        if (leaf.stride != reached) continue;
        push_merged(result, leaf.extent, sorted.index_step[i]);
        reached *= leaf.extent;
    }
    return Layout(result.seal());
}

/// max_common_vector for layouts that may reach an offset at several indices.
TILEWRIGHT_CONSTEXPR int64_t enumerate_common_vector(const Layout& a, const Layout& b) {
    const int64_t indices = lesser(size(a), size(b));
    TILEWRIGHT_CHECK(indices <= enumeration_limit,
                     "max_common_vector of layouts that repeat offsets is limited to 65536 "
                     "indices: filter them first");
    uint64_t common[enumeration_limit / 64 + 1] = {};
    for (int64_t i = 0; i < indices; ++i) {
        const int64_t offset = value_at(a.tree, i);
        if (offset < indices && offset == value_at(b.tree, i)) {
            common[offset / 64] |= uint64_t(1) << offset % 64;
        }
    }
    int64_t count = 0;
    while (common[count / 64] >> count % 64 & 1) ++count;
    return count;
}

/// True if the leaves are sure to reach no offset twice.
TILEWRIGHT_CONSTEXPR bool leaves_are_disjoint(const Layout& layout) {
    int64_t reached = 1, indices = 1;
    const SortedLeaves sorted(layout);
    for (const Leaf& leaf : sorted.leaves) {
        if (leaf.stride < reached) return false;
        reached += (leaf.extent - 1) * leaf.stride;
        indices *= leaf.extent;
    }
    return indices == size(layout);
}

}  // namespace detail

/// The smallest increasing R for which (filter(layout), R) covers each of [0, N) once, N >= cover.
TILEWRIGHT_CONSTEXPR Layout complement(const Layout& layout, int64_t cover) {
    TILEWRIGHT_CHECK(cover >= 1 && cover <= detail::largest_index,
                     "the size that a complement covers must be from 1 to 2^62");
    detail::Tree gaps;
    int64_t covered = 1;
    const detail::SortedLeaves sorted(layout);
    for (const detail::Leaf& leaf : sorted.leaves) {
        TILEWRIGHT_CHECK(leaf.stride % covered == 0,
                         "the layout has no complement: it overlaps itself or leaves uneven gaps. "
                         "Make each stride a multiple of extent * stride of the next smaller one");
        if (leaf.stride > covered) gaps.push(detail::Leaf{leaf.stride / covered, covered});
        covered = detail::checked_product(leaf.stride, leaf.extent);
    }
    if (cover > covered) gaps.push(detail::Leaf{(cover - 1) / covered + 1, covered});
    return Layout(gaps.seal());
}

TILEWRIGHT_CONSTEXPR Layout complement(const Layout& layout) {
    return complement(layout, cosize(layout));
}

/// The largest R with layout(R(i)) = i.
TILEWRIGHT_CONSTEXPR Layout right_inverse(const Layout& layout) {
    const Layout inverse = detail::contiguous_inverse(layout);
    TILEWRIGHT_CHECK(size(inverse) == detail::first_gap(layout),
                     "cannot find the largest right inverse of a layout whose leaves overlap: "
                     "remove the overlap first");
    return inverse;
}

/// An R that covers every offset of `layout`, with layout(R(layout(i))) = layout(i).
TILEWRIGHT_CONSTEXPR Layout left_inverse(const Layout& layout) {
    const detail::SortedLeaves sorted(coalesce(layout));
    detail::Tree result;
    detail::Leaf below{1, 1};
    int64_t step_below = 0;
    for (int i = 0; i < sorted.leaves.count; ++i) {
        const detail::Leaf& leaf = sorted.leaves.leaves[i];
        const int64_t room = leaf.stride / below.stride;
        TILEWRIGHT_CHECK(leaf.stride % below.stride == 0 && room >= below.extent,
                         "cannot find a left inverse: the leaves must not overlap, and each "
                         "stride must be a multiple of the next smaller one");
        if (room > 1) detail::push_merged(result, room, step_below);
        below = leaf;
        step_below = sorted.index_step[i];
    }
    if (below.extent > 1) detail::push_merged(result, below.extent, step_below);
    return Layout(result.seal());
}

/// The largest n for which each offset below n has the same index in both layouts: how many
/// elements a copy between them can move at once.
TILEWRIGHT_CONSTEXPR int64_t max_common_vector(const Layout& a, const Layout& b) {
    const Layout from_a = detail::contiguous_inverse(a), from_b = detail::contiguous_inverse(b);
    int64_t count = 1;
    for (int i = 0; i < detail::lesser(from_a.tree.count, from_b.tree.count); ++i) {
        const detail::Leaf &x = from_a.tree.leaves[i], &y = from_b.tree.leaves[i];
        if (x.stride != y.stride) break;
        count *= detail::lesser(x.extent, y.extent);
        if (x.extent != y.extent) break;
    }
    const bool proved = count == detail::lesser(detail::first_gap(a), detail::first_gap(b)) ||
                        (detail::leaves_are_disjoint(a) && detail::leaves_are_disjoint(b));
    return proved ? count : detail::enumerate_common_vector(a, b);
}

}  // namespace tilewright
