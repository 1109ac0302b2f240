// The same memory, counted in wider or narrower elements.
#pragma once

#include "tilewright/layout/coalesce.hpp"

namespace tilewright {

/// The layout in elements `factor` times as wide. It must cover whole aligned groups of `factor`.
TILEWRIGHT_CONSTEXPR Layout upcast(const Layout& layout, int64_t factor) {
    TILEWRIGHT_CHECK(factor >= 1, "the factor of an upcast must be at least 1");
    detail::Tree result = layout.tree, within_group;
    bool whole = true;
    for (detail::Leaf& leaf : result) {
        if (leaf.stride % factor == 0 || leaf.extent == 1) {
            leaf.stride = leaf.stride == 0 ? 0 : (leaf.stride - 1) / factor + 1;
            continue;
        }
        const int64_t steps =
            detail::lesser(leaf.extent, detail::greater<int64_t>(factor / leaf.stride, 1));
        whole = whole && factor % leaf.stride == 0 && leaf.extent % steps == 0;
        within_group.push(detail::Leaf{steps, leaf.stride});
        leaf.extent /= steps;
        leaf.stride = 1;
    }
    int64_t covered = 1;
    const detail::SortedLeaves sorted(Layout(within_group.seal()));
    for (const detail::Leaf& leaf : sorted.leaves) {
        whole = whole && leaf.stride == covered;
        covered *= leaf.extent;
    }
    TILEWRIGHT_CHECK(whole && covered == factor,
                     "the upcast would split a wide element: use a factor whose aligned groups "
                     "the layout covers whole");
    return Layout(result);
}

/// The layout in elements 1 / `factor` as wide: the leaf of stride 1 grows, and the others scale.
TILEWRIGHT_CONSTEXPR Layout downcast(const Layout& layout, int64_t factor) {
    TILEWRIGHT_CHECK(factor >= 1, "the factor of a downcast must be at least 1");
    detail::Tree result = layout.tree;
    int unit = -1;
    for (int i = 0; i < result.count; ++i) {
        if (result.leaves[i].stride != 1) continue;
        if (unit < 0 || (result.leaves[unit].extent == 1 && result.leaves[i].extent > 1)) unit = i;
    }
    TILEWRIGHT_CHECK(unit >= 0 || factor == 1, "a downcast needs a leaf of stride 1 to grow");
    for (int i = 0; i < result.count; ++i) {
        int64_t& scaled = i == unit ? result.leaves[i].extent : result.leaves[i].stride;
        scaled = detail::checked_product(scaled, factor);
    }
    return Layout(result);
}

}  // namespace tilewright
