// Simpler ways to write the same layout.
#pragma once

#include "tilewright/layout/layout.hpp"

namespace tilewright {
namespace detail {

/// Appends a bare leaf, or grows the last one if the new leaf continues it.
TILEWRIGHT_CONSTEXPR void push_merged(Tree& leaves, int64_t extent, int64_t stride) {
    if (leaves.count > 0 && stride % leaves.last().extent == 0 &&
        stride / leaves.last().extent == leaves.last().stride) {
        leaves.last().extent = checked_product(leaves.last().extent, extent);
    } else {
        leaves.push(Leaf{extent, stride});
    }
}

/// The bare leaves that change the offset, by rising stride.
struct SortedLeaves {
    Tree leaves;
    int64_t index_step[max_leaves] = {};  ///< the index at which each leaf's digit is 1

    TILEWRIGHT_CONSTEXPR explicit SortedLeaves(const Layout& layout) {
        int64_t step = 1;
        for (const Leaf& leaf : layout.tree) {
            if (leaf.extent > 1 && leaf.stride > 0) {
                int i = leaves.count++;
                for (; i > 0 && leaves.leaves[i - 1].stride > leaf.stride; --i) {
                    leaves.leaves[i] = leaves.leaves[i - 1];
                    index_step[i] = index_step[i - 1];
                }
                leaves.leaves[i] = {leaf.extent, leaf.stride};
                index_step[i] = step;
            }
            step *= leaf.extent;
        }
    }
};

}  // namespace detail

/// The same leaves without nesting.
TILEWRIGHT_CONSTEXPR Layout flatten(const Layout& layout) {
    if (layout.tree.is_leaf()) return layout;
    detail::Tree leaves;
    for (const detail::Leaf& leaf : layout.tree)
        leaves.push(detail::Leaf{leaf.extent, leaf.stride});
    return Layout(leaves.wrap());
}

/// The same function of one index, with the fewest leaves.
TILEWRIGHT_CONSTEXPR Layout coalesce(const Layout& layout) {
    detail::Tree leaves;
    for (const detail::Leaf& leaf : layout.tree) {
        if (leaf.extent > 1) detail::push_merged(leaves, leaf.extent, leaf.stride);
    }
    return Layout(leaves.seal());
}

/// Coalesces each subtree at which `profile` has an integer: {1, 1} keeps two modes apart.
TILEWRIGHT_CONSTEXPR Layout coalesce(const Layout& layout, const Tuple& profile) {
    if (profile.tree.is_leaf()) return coalesce(layout);
    const int entries = profile.tree.rank();
    TILEWRIGHT_CHECK(entries <= rank(layout), "the profile has more entries than there are modes");
    detail::Tree modes;
    for (int i = 0; i < rank(layout); ++i) {
        modes.push((i < entries ? coalesce(layout.mode(i), profile.mode(i)) : layout.mode(i)).tree);
    }
    return Layout(modes.wrap());
}

/// Drops the leaves of stride 0, then coalesces.
TILEWRIGHT_CONSTEXPR Layout filter(const Layout& layout) {
    detail::Tree leaves = layout.tree;
    for (detail::Leaf& leaf : leaves) {
        if (leaf.stride == 0) leaf.extent = 1;
    }
    return coalesce(Layout(leaves));
}

}  // namespace tilewright
