// The storage that layouts, tuples and tilers share: a tree, kept as the list of its leaves.
#pragma once

#include "tilewright/target/text.hpp"

namespace tilewright::detail {

inline constexpr int max_leaves = 32;
inline constexpr int max_nesting = 8;

TILEWRIGHT_CONSTEXPR int64_t checked_product(int64_t a, int64_t b) {
    TILEWRIGHT_CHECK(b == 0 || a <= largest_index / b, "overflow: keep sizes and offsets to 2^62");
    return a * b;
}

TILEWRIGHT_CONSTEXPR int64_t checked_sum(int64_t a, int64_t b) {
    TILEWRIGHT_CHECK(a <= largest_index - b, "overflow: keep sizes and offsets to 2^62");
    return a + b;
}

/// The extent that stands for `_` in a tiler or a coordinate.
inline constexpr int64_t wildcard = -1;

struct Leaf {
    int64_t extent = 0;  ///< or the value, in a tuple
    int64_t stride = 0;
    int opens = 0;   ///< brackets that open just before this leaf
    int closes = 0;  ///< brackets that close just after it
    int lists = 0;   ///< how many of the brackets around it, from the outside, are a tiler's <>

    constexpr bool operator==(const Leaf&) const = default;
};

/// Leaves past `count` stay zero, so that equal trees are the same template argument.
struct Tree {
    int count = 0;
    Leaf leaves[max_leaves] = {};

    constexpr bool operator==(const Tree&) const = default;

    TILEWRIGHT_CONSTEXPR Leaf* begin() { return leaves; }
    TILEWRIGHT_CONSTEXPR Leaf* end() { return leaves + count; }
    TILEWRIGHT_CONSTEXPR const Leaf* begin() const { return leaves; }
    TILEWRIGHT_CONSTEXPR const Leaf* end() const { return leaves + count; }
    TILEWRIGHT_CONSTEXPR Leaf& last() { return leaves[count - 1]; }

    TILEWRIGHT_CONSTEXPR bool is_leaf() const { return leaves[0].opens == 0; }

    TILEWRIGHT_CONSTEXPR Tree& push(const Leaf& leaf) {
        TILEWRIGHT_CHECK(count < max_leaves, "a layout has at most 32 leaves: coalesce it first");
        leaves[count++] = leaf;
        return *this;
    }

    /// Adds a sibling. The siblings become one tree when `wrap` puts brackets around them.
    TILEWRIGHT_CONSTEXPR Tree& push(const Tree& sibling) {
        for (const Leaf& leaf : sibling) push(leaf);
        return *this;
    }

    TILEWRIGHT_CONSTEXPR Tree& wrap() {
        TILEWRIGHT_CHECK(count > 0, "a layout or tuple needs at least one mode");
        ++leaves[0].opens;
        ++last().closes;
        TILEWRIGHT_CHECK(depth() <= max_nesting,
                         "brackets nest at most 8 deep: flatten some modes");
        return *this;
    }

    TILEWRIGHT_CONSTEXPR Tree& wrap_as_list() {
        for (Leaf& leaf : *this) ++leaf.lists;
        return wrap();
    }

    /// Makes bare leaves one tree: 1:0 if there are none, and no brackets around a single one.
    TILEWRIGHT_CONSTEXPR Tree& seal() {
        return count == 0 ? push(Leaf{1, 0}) : count == 1 ? *this : wrap();
    }

    TILEWRIGHT_CONSTEXPR int depth() const {
        int level = 0, deepest = 0;
        for (const Leaf& leaf : *this) {
            deepest = greater(deepest, level + leaf.opens);
            level += leaf.opens - leaf.closes;
        }
        return deepest;
    }

    TILEWRIGHT_CONSTEXPR int rank() const {
        int level = 0, modes = 0;
        for (const Leaf& leaf : *this) {
            level += leaf.opens - leaf.closes;
            modes += level <= 1;
        }
        return modes;
    }

    TILEWRIGHT_CONSTEXPR Tree mode(int index) const {
        TILEWRIGHT_CHECK(index >= 0 && index < rank(), "no such mode: use an index below the rank");
        if (is_leaf()) return *this;
        Tree result;
        int level = 0, current = 0;
        for (int i = 0; i < count && current <= index; ++i) {
            Leaf leaf = leaves[i];
            level += leaf.opens - leaf.closes;
            leaf.opens -= i == 0;
            leaf.closes -= i == count - 1;
            leaf.lists -= leaf.lists > 0;
            if (current == index) result.push(leaf);
            current += level <= 1;
        }
        return result;
    }

    TILEWRIGHT_CONSTEXPR bool nests_like(const Tree& other) const {
        for (int i = 0; i < count; ++i) {
            const Leaf &mine = leaves[i], &theirs = other.leaves[i];
            if (mine.opens != theirs.opens || mine.closes != theirs.closes) return false;
        }
        return count == other.count;
    }
};

}  // namespace tilewright::detail
