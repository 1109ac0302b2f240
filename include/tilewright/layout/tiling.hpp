// Divides, which cut a layout into tiles, and products, which repeat one.
#pragma once

#include "tilewright/layout/inverse.hpp"

namespace tilewright {
namespace detail {

TILEWRIGHT_CONSTEXPR Layout divide(const Layout& a, const Layout& tile) {
    return compose(a, make_layout(tile, complement(tile, size(a))));
}

TILEWRIGHT_CONSTEXPR Layout repeats(const Layout& block, const Layout& pattern) {
    return compose(complement(block, checked_product(size(block), cosize(pattern))), pattern);
}

TILEWRIGHT_CONSTEXPR Layout product(const Layout& block, const Layout& pattern) {
    return make_layout(block, repeats(block, pattern));
}

/// Regroups a logical divide or product as (first halves, (second halves, untouched modes)).
TILEWRIGHT_CONSTEXPR Layout zip(const Layout& logical, const Tiler& tiler) {
    if (tiler.is_skip()) return make_layout(Layout(), logical);
    if (!tiler.is_list()) return logical;
    Tree firsts, seconds, untouched;
    for (int i = 0; i < rank(logical); ++i) {
        if (tiler.entry(i).is_skip()) {
            untouched.push(logical.tree.mode(i));
        } else {
            const Layout halves = zip(logical.mode(i), tiler.entry(i));
            firsts.push(halves.tree.mode(0));
            seconds.push(halves.tree.mode(1));
        }
    }
    return make_layout(firsts.count ? Layout(firsts.wrap()) : Layout(),
                       Layout(seconds.push(untouched).wrap()));
}

/// A zipped layout with the modes of its second half, or of both, moved to the top level.
TILEWRIGHT_CONSTEXPR Layout unpack(const Layout& zipped, bool both) {
    const Tree first = zipped.tree.mode(0), second = zipped.tree.mode(1);
    Tree modes;
    for (int i = 0; i < (both ? first.rank() : 1); ++i) modes.push(both ? first.mode(i) : first);
    for (int i = 0; i < second.rank(); ++i) modes.push(second.mode(i));
    return Layout(modes.wrap());
}

/// The layout with exactly `count` modes in brackets, padded with 1:0.
TILEWRIGHT_CONSTEXPR Layout padded(const Layout& layout, int count) {
    Tree modes;
    for (int i = 0; i < count; ++i) modes.push((i < rank(layout) ? layout.mode(i) : Layout()).tree);
    return Layout(modes.wrap());
}

TILEWRIGHT_CONSTEXPR Layout interleaved_product(const Layout& a, const Layout& b, bool raked) {
    const int count = greater(rank(a), rank(b));
    const Layout block = padded(a, count), outer = repeats(block, padded(b, count));
    Tree modes;
    for (int i = 0; i < count; ++i) {
        const Layout mine = block.mode(i), theirs = outer.mode(i);
        modes.push((raked ? make_layout(theirs, mine) : make_layout(mine, theirs)).tree);
    }
    return Layout(modes.wrap());
}

}  // namespace detail

/// (tile, rest) in place of each mode that the tiler cuts. A tile that does not divide its mode
/// rounds the count up, and the caller masks the overhang.
TILEWRIGHT_CONSTEXPR Layout logical_divide(const Layout& layout, const Tiler& tiler) {
    return detail::by_mode<detail::divide>(layout, tiler);
}

/// ((tile modes), (rest modes)).
TILEWRIGHT_CONSTEXPR Layout zipped_divide(const Layout& layout, const Tiler& tiler) {
    return detail::zip(logical_divide(layout, tiler), tiler);
}

/// ((tile modes), rest modes...).
TILEWRIGHT_CONSTEXPR Layout tiled_divide(const Layout& layout, const Tiler& tiler) {
    return detail::unpack(zipped_divide(layout, tiler), false);
}

/// (tile modes..., rest modes...).
TILEWRIGHT_CONSTEXPR Layout flat_divide(const Layout& layout, const Tiler& tiler) {
    return detail::unpack(zipped_divide(layout, tiler), true);
}

/// (block, repeats) in place of each mode that the tiler repeats.
TILEWRIGHT_CONSTEXPR Layout logical_product(const Layout& block, const Tiler& tiler) {
    return detail::by_mode<detail::product>(block, tiler);
}

/// ((block modes), (repeat modes)).
TILEWRIGHT_CONSTEXPR Layout zipped_product(const Layout& block, const Tiler& tiler) {
    return detail::zip(logical_product(block, tiler), tiler);
}

/// ((block modes), repeat modes...).
TILEWRIGHT_CONSTEXPR Layout tiled_product(const Layout& block, const Tiler& tiler) {
    return detail::unpack(zipped_product(block, tiler), false);
}

/// Whole copies of `block`, side by side in the order of `pattern`.
TILEWRIGHT_CONSTEXPR Layout blocked_product(const Layout& block, const Layout& pattern) {
    return detail::interleaved_product(block, pattern, false);
}

/// Copies of `block` whose elements interleave.
TILEWRIGHT_CONSTEXPR Layout raked_product(const Layout& block, const Layout& pattern) {
    return detail::interleaved_product(block, pattern, true);
}

/// Repeats `block` to fill `shape`. The mode with the lowest `order` entry repeats fastest, and a
/// single integer means left to right.
TILEWRIGHT_CONSTEXPR Layout tile_to_shape(const Layout& block, const Tuple& shape,
                                          const Tuple& order = 0) {
    const int modes = shape.tree.rank();
    TILEWRIGHT_CHECK(rank(block) <= modes, "the shape needs at least as many modes as the block");
    const Layout full = detail::padded(block, modes);
    detail::Tree counts;
    for (int i = 0; i < modes; ++i) {
        const int64_t wanted = detail::size(shape.tree.mode(i)), each = size(full.mode(i));
        TILEWRIGHT_CHECK(wanted % each == 0, "make the shape a multiple of the block in each mode");
        counts.push(detail::Leaf{wanted / each});
    }
    const Tuple pattern(counts.wrap());
    return blocked_product(
        full, order.tree.is_leaf() ? column_major(pattern) : ordered_layout(pattern, order));
}

}  // namespace tilewright
