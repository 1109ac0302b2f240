// A layout is a function from coordinates to offsets, written shape:stride.
//
// (4,8):(8,1) is a row-major 4 x 8 matrix: (row, column) goes to 8 * row + column. Modes nest, as
// in ((2,2),8):((1,16),2), and an integer may stand for the coordinate of any subtree: it is split
// over the leaves with the leftmost varying fastest.
//
// Layouts are plain values. The same functions run in constant expressions, where a refusal is a
// compile error, and on the host, where it throws Error. Kernels evaluate them through at.hpp.
#pragma once

#include "tilewright/layout/tree.hpp"

namespace tilewright {

/// A tree of integers: a shape, a stride or a coordinate. `{4, {2, 3}}` is (4,(2,3)).
struct Tuple {
    detail::Tree tree;

    TILEWRIGHT_CONSTEXPR Tuple(int64_t value) {
        TILEWRIGHT_CHECK(value >= 0, "extents, strides and coordinates cannot be negative");
        tree.push(detail::Leaf{detail::checked_sum(0, value)});
    }
    TILEWRIGHT_CONSTEXPR Tuple(std::initializer_list<Tuple> modes) {
        for (const Tuple& mode : modes) tree.push(mode.tree);
        tree.wrap();
    }
    TILEWRIGHT_CONSTEXPR explicit Tuple(const detail::Tree& leaves) : tree(leaves) {}

    /// `_` in a coordinate for `slice`: keep this mode.
    static TILEWRIGHT_CONSTEXPR Tuple all() {
        return Tuple(detail::Tree().push(detail::Leaf{detail::wildcard}));
    }

    constexpr bool operator==(const Tuple&) const = default;

    TILEWRIGHT_CONSTEXPR Tuple mode(int index) const { return Tuple(tree.mode(index)); }
};

namespace detail {

TILEWRIGHT_CONSTEXPR int64_t size(const Tree& tree) {
    int64_t product = 1;
    for (const Leaf& leaf : tree) {
        TILEWRIGHT_CHECK(leaf.extent > 0, "every extent must be a number, and at least 1");
        product = checked_product(product, leaf.extent);
    }
    return product;
}

TILEWRIGHT_CONSTEXPR int64_t cosize(const Tree& tree) {
    int64_t sum = 1;
    for (const Leaf& leaf : tree) {
        TILEWRIGHT_CHECK(leaf.stride >= 0, "every stride must be a number, and at least 0");
        sum = checked_sum(sum, checked_product(leaf.extent - 1, leaf.stride));
    }
    return sum;
}

/// The value at `index`. Past the size, the last leaf continues.
TILEWRIGHT_CONSTEXPR int64_t value_at(const Tree& tree, int64_t index) {
    int64_t sum = 0;
    for (int i = 0; i < tree.count; ++i) {
        const Leaf& leaf = tree.leaves[i];
        const int64_t digit = i + 1 < tree.count ? index % leaf.extent : index;
        sum = checked_sum(sum, checked_product(digit, leaf.stride));
        index /= leaf.extent;
    }
    return sum;
}

/// The value at `coordinate`. Modes at a `_` count as 0 and are added to `kept`.
TILEWRIGHT_CONSTEXPR int64_t value_at(const Tree& tree, const Tree& coordinate, Tree& kept) {
    if (coordinate.is_leaf()) {
        const int64_t index = coordinate.leaves[0].extent;
        if (index == wildcard) {
            kept.push(tree);
            return 0;
        }
        TILEWRIGHT_CHECK(index < size(tree), "a coordinate must be less than its mode's size");
        return value_at(tree, index);
    }
    TILEWRIGHT_CHECK(coordinate.rank() == tree.rank(), "give one coordinate for each mode");
    int64_t sum = 0;
    for (int i = 0; i < tree.rank(); ++i) sum += value_at(tree.mode(i), coordinate.mode(i), kept);
    return sum;
}

}  // namespace detail

struct Layout {
    detail::Tree tree;

    /// 1:0.
    TILEWRIGHT_CONSTEXPR Layout() { tree.seal(); }

    TILEWRIGHT_CONSTEXPR Layout(const Tuple& shape, const Tuple& stride) : tree(shape.tree) {
        TILEWRIGHT_CHECK(tree.nests_like(stride.tree), "shape and stride must nest the same way");
        for (int i = 0; i < tree.count; ++i) tree.leaves[i].stride = stride.tree.leaves[i].extent;
        check();
    }

    TILEWRIGHT_CONSTEXPR explicit Layout(const detail::Tree& leaves) : tree(leaves) { check(); }

    constexpr bool operator==(const Layout&) const = default;

    TILEWRIGHT_CONSTEXPR Layout mode(int index) const { return Layout(tree.mode(index)); }

    TILEWRIGHT_CONSTEXPR Tuple shape() const {
        detail::Tree values = tree;
        for (detail::Leaf& leaf : values) leaf.stride = 0;
        return Tuple(values);
    }

    TILEWRIGHT_CONSTEXPR Tuple stride() const {
        detail::Tree values = tree;
        for (detail::Leaf& leaf : values) leaf = {leaf.stride, 0, leaf.opens, leaf.closes};
        return Tuple(values);
    }

    /// The offset of an index, or of a coordinate.
    TILEWRIGHT_CONSTEXPR int64_t operator()(const Tuple& coordinate) const {
        detail::Tree kept;
        const int64_t offset = detail::value_at(tree, coordinate.tree, kept);
        TILEWRIGHT_CHECK(kept.count == 0, "a coordinate with `_` has no single offset: use slice");
        return offset;
    }

    template <class... More>
    TILEWRIGHT_CONSTEXPR int64_t operator()(const Tuple& first, const Tuple& second,
                                            const More&... more) const {
        return (*this)(Tuple{first, second, Tuple(more)...});
    }

private:
    TILEWRIGHT_CONSTEXPR void check() const {
        detail::size(tree);
        detail::cosize(tree);
    }
};

/// The number of coordinates.
TILEWRIGHT_CONSTEXPR int64_t size(const Layout& layout) { return detail::size(layout.tree); }

/// The largest offset plus one.
TILEWRIGHT_CONSTEXPR int64_t cosize(const Layout& layout) { return detail::cosize(layout.tree); }

/// The number of top-level modes.
TILEWRIGHT_CONSTEXPR int rank(const Layout& layout) { return layout.tree.rank(); }

/// The layout whose modes are the arguments.
template <class... More>
TILEWRIGHT_CONSTEXPR Layout make_layout(const Layout& first, const More&... more) {
    detail::Tree modes = first.tree;
    (modes.push(more.tree), ...);
    return Layout(modes.wrap());
}

/// The gapless layout in which the leaf with the lowest `order` is fastest; ties go left first.
TILEWRIGHT_CONSTEXPR Layout ordered_layout(const Tuple& shape, const Tuple& order) {
    TILEWRIGHT_CHECK(shape.tree.nests_like(order.tree), "give one order entry for each extent");
    detail::Tree result = shape.tree;
    detail::size(result);
    for (int i = 0; i < result.count; ++i) {
        const int64_t place = order.tree.leaves[i].extent;
        TILEWRIGHT_CHECK(place != detail::wildcard, "every order entry must be a number");
        result.leaves[i].stride = 1;
        for (int j = 0; j < result.count; ++j) {
            const int64_t other = order.tree.leaves[j].extent;
            if (other < place || (other == place && j < i)) {
                result.leaves[i].stride *= result.leaves[j].extent;
            }
        }
    }
    return Layout(result);
}

TILEWRIGHT_CONSTEXPR Layout column_major(const Tuple& shape) {
    Tuple order = shape;
    for (detail::Leaf& leaf : order.tree) leaf.extent = 0;
    return ordered_layout(shape, order);
}

TILEWRIGHT_CONSTEXPR Layout row_major(const Tuple& shape) {
    Tuple order = shape;
    for (int i = 0; i < order.tree.count; ++i) order.tree.leaves[i].extent = order.tree.count - i;
    return ordered_layout(shape, order);
}

/// What is left of a layout when some coordinates are fixed.
struct Slice {
    Layout layout;  ///< one mode for each `_`
    int64_t offset;
};

TILEWRIGHT_CONSTEXPR Slice slice(const Layout& layout, const Tuple& coordinate) {
    detail::Tree kept;
    const int64_t offset = detail::value_at(layout.tree, coordinate.tree, kept);
    if (kept.count == 0) return {Layout(), offset};
    return {Layout(coordinate.tree.is_leaf() ? kept : kept.wrap()), offset};
}

/// How to cut a layout: a layout, which acts on all of it, or a list, which acts mode by mode.
/// `{128, Tiler::skip(), layout}` is <128,_,layout>, and an integer n means n:1.
struct Tiler {
    detail::Tree tree;

    TILEWRIGHT_CONSTEXPR Tiler(const Layout& layout) : tree(layout.tree) {}
    TILEWRIGHT_CONSTEXPR Tiler(int64_t extent) : Tiler(Layout(extent, 1)) {}
    TILEWRIGHT_CONSTEXPR Tiler(std::initializer_list<Tiler> entries) {
        for (const Tiler& entry : entries) tree.push(entry.tree);
        tree.wrap_as_list();
    }
    TILEWRIGHT_CONSTEXPR explicit Tiler(const detail::Tree& leaves) : tree(leaves) {}

    /// `_`: leave this mode as it is.
    static TILEWRIGHT_CONSTEXPR Tiler skip() { return Tiler(Tuple::all().tree); }

    constexpr bool operator==(const Tiler&) const = default;

    TILEWRIGHT_CONSTEXPR bool is_list() const { return tree.leaves[0].lists > 0; }
    TILEWRIGHT_CONSTEXPR bool is_skip() const {
        return !is_list() && tree.leaves[0].extent == detail::wildcard;
    }

    /// Entry `index` of a list, and `_` past its end.
    TILEWRIGHT_CONSTEXPR Tiler entry(int index) const {
        return index < tree.rank() ? Tiler(tree.mode(index)) : skip();
    }
};

}  // namespace tilewright
