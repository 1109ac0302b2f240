// How the values of two partitions correspond within a thread: for arithmetic between them, for
// reductions, and for using one MMA's result as another's operand.
#pragma once

#include "tilewright/layout/partition.hpp"

namespace tilewright {

/// What a reduction leaves: one value for each row, or one for each column.
enum class Per { row, column };

namespace detail {

template <int count>
struct ValueMap {
    bool exists = false;
    int source[count] = {};
};

/// An offset in `whole` as one in `part`, which may have only one row or one column.
TILEWRIGHT_CONSTEXPR int64_t projected(int64_t offset, const Partition& whole,
                                       const Partition& part) {
    return offset % whole.rows % part.rows + offset / whole.rows % part.columns * part.rows;
}

/// Maps each of the `count` values of `to` to the value of `from` that is the same element, or that
/// stands for its row or column. The map exists only if no element would have to change threads.
template <int count>
TILEWRIGHT_CONSTEXPR ValueMap<count> value_map(const Partition& from, const Partition& to) {
    ValueMap<count> map;
    const int threads = to.threads(), values = from.values();
    if ((from.rows != to.rows && from.rows != 1) ||
        (from.columns != to.columns && from.columns != 1) || from.threads() != threads) {
        return map;
    }
    const Tree from_threads = from.layout.tree.mode(0), to_threads = to.layout.tree.mode(0);
    // Two layouts agree everywhere if they do wherever a leaf of either takes its first step.
    for (int side = 0; side < 2; ++side) {
        const Tree& leaves = side ? from_threads : to_threads;
        for (int leaf = 0; leaf < leaves.count; ++leaf) {
            const int64_t thread = index_step(leaves, leaf) % threads;
            if (value_at(from_threads, thread) != projected(value_at(to_threads, thread), to, from))
                return map;
        }
    }
    const Tree from_values = from.layout.tree.mode(1), to_values = to.layout.tree.mode(1);
    for (int i = 0; i < count; ++i) {
        int64_t wanted = projected(value_at(to_values, i), to, from);
        for (int leaf = 0; leaf < from_values.count; ++leaf) {
            const Leaf& step = from_values.leaves[leaf];
            if (step.stride == 0) continue;
            map.source[i] +=
                int(wanted / step.stride % step.extent * index_step(from_values, leaf));
        }
        if (map.source[i] >= values || value_at(from_values, map.source[i]) != wanted) return map;
    }
    map.exists = true;
    return map;
}

template <Partition from, Partition to>
inline constexpr auto value_map_of = value_map<to.values()>(from, to);

/// One mode of a partition, flat, with each leaf moving either down the rows or across the columns.
TILEWRIGHT_CONSTEXPR Tree straight_leaves(const Partition& partition, int mode) {
    Tree leaves;
    for (const Leaf& leaf : partition.layout.tree.mode(mode)) {
        if (leaf.extent == 1) continue;
        const int64_t rows = partition.rows;
        const bool wraps = leaf.stride < rows && leaf.stride * leaf.extent > rows;
        TILEWRIGHT_CHECK(wraps ? rows % leaf.stride == 0 && leaf.stride * leaf.extent % rows == 0
                               : leaf.stride < rows || leaf.stride % rows == 0,
                         "a partition whose steps are diagonal has no rows or columns to reduce");
        if (wraps) leaves.push(Leaf{rows / leaf.stride, leaf.stride});
        leaves.push(wraps ? Leaf{leaf.stride * leaf.extent / rows, rows}
                          : Leaf{leaf.extent, leaf.stride});
    }
    return leaves;
}

/// Whether a reduction combines the elements that lie along this leaf.
TILEWRIGHT_CONSTEXPR bool is_reduced(const Leaf& leaf, int rows, Per per) {
    return leaf.stride != 0 && (leaf.stride >= rows) == (per == Per::row);
}

/// The partition of a reduction's result. If threads do not combine their results, a row keeps one
/// column for each of the threads that share it, and likewise for a column.
TILEWRIGHT_CONSTEXPR Partition reduced(const Partition& whole, Per per, bool across_threads) {
    const Tree threads = straight_leaves(whole, 0);
    int64_t sharers = 1;
    for (const Leaf& leaf : threads) {
        if (!across_threads && is_reduced(leaf, whole.rows, per)) sharers *= leaf.extent;
    }
    const int64_t rows = per == Per::row ? whole.rows : sharers;
    Layout modes[2];
    int64_t sharer_stride = across_threads ? 0 : per == Per::row ? rows : 1;
    for (int mode = 0; mode < 2; ++mode) {
        for (const Leaf& leaf : mode ? straight_leaves(whole, 1) : threads) {
            int64_t stride = per == Per::row ? leaf.stride : leaf.stride / whole.rows * rows;
            if (is_reduced(leaf, whole.rows, per)) {
                if (mode == 1) continue;
                stride = sharer_stride;
                sharer_stride *= leaf.extent;
            }
            modes[mode] = coalesce(make_layout(modes[mode], Layout(leaf.extent, stride)));
        }
    }
    return {make_layout(modes[0], modes[1]), int(rows),
            per == Per::row ? int(sharers) : whole.columns};
}

/// The bits of a thread's number in which the threads that share a row or a column differ; -1 if
/// they are not whole bits.
TILEWRIGHT_CONSTEXPR int sharer_bits(const Partition& partition, Per per) {
    int64_t bits = 0, step = 1;
    for (const Leaf& leaf : straight_leaves(partition, 0)) {
        if (is_reduced(leaf, partition.rows, per)) {
            if (!is_power_of_two(step * leaf.extent)) return -1;
            bits |= step * (leaf.extent - 1);
        }
        step *= leaf.extent;
    }
    return int(bits);
}

}  // namespace detail
}  // namespace tilewright
