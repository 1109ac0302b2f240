// composition(a, b): the layout R with R(i) = a(b(i)), or a refusal if there is none.
//
// Read an index of `a` as a number whose digits run over a's extents. `a` is linear for as long as
// no digit carries, so each leaf of `b` is cut into runs that do not carry, and if all the runs
// together cannot carry either, the result is proved. Carries can also cancel by a coincidence of
// strides; a small result that the proof misses is therefore checked value by value.
#pragma once

#include "tilewright/layout/coalesce.hpp"

namespace tilewright {
namespace detail {

/// The most values that an operation checks one by one when it has no proof.
inline constexpr int64_t enumeration_limit = 65536;

class Composer {
public:
    TILEWRIGHT_CONSTEXPR explicit Composer(const Layout& a) {
        // The last leaf stays even at extent 1, because it is the one that continues.
        for (const Leaf& leaf : a.tree) {
            const bool last = &leaf + 1 == a.tree.end();
            if (leaf.extent > 1 || last) push_merged(a_, leaf.extent, leaf.stride);
        }
    }

    TILEWRIGHT_CONSTEXPR Layout operator()(const Layout& b) {
        Tree result;
        if (split(b, false, result) && !can_carry()) return Layout(result);
        TILEWRIGHT_CHECK(size(b) <= enumeration_limit,
                         "cannot compose: the second layout steps across a mode of the first "
                         "unevenly. Make its extents and strides divide the first one's shape");
        bool exact = split(b, true, result);
        // The indices count down from the top, where a carry shows at once.
        for (int64_t i = size(b) - 1; exact && i > 0; --i) {
            exact = value_at(result, i) == value_at(a_, value_at(b.tree, i));
        }
        TILEWRIGHT_CHECK(exact,
                         "the composition is not a layout of the second one's shape. Make the "
                         "second layout's extents and strides divide the first one's shape");
        return Layout(result);
    }

private:
    /// Replaces each leaf of `b` by its runs. False if a run does not divide its leaf.
    TILEWRIGHT_CONSTEXPR bool split(const Layout& b, bool by_value, Tree& result) {
        result = Tree();
        for (const Leaf& leaf : b.tree) {
            Tree runs;
            for (int64_t left = leaf.extent, step = leaf.stride; left > 1;) {
                const int64_t run = by_value ? linear_run(step, left) : carry_free_run(step, left);
                if (left % run != 0) return false;
                push_merged(runs, run, value_at(a_, step));
                left /= run;
                if (left > 1) step = checked_product(step, run);
            }
            runs.seal();
            runs.leaves[0].opens += leaf.opens;
            runs.last().closes += leaf.closes;
            result.push(runs);
        }
        TILEWRIGHT_CHECK(result.depth() <= max_nesting, "the result nests over 8 deep: flatten it");
        return true;
    }

    /// How many multiples of `step`, up to `limit`, come before a digit carries.
    TILEWRIGHT_CONSTEXPR int64_t carry_free_run(int64_t step, int64_t limit) {
        int64_t digits[max_leaves] = {};
        for (int i = 0; i + 1 < a_.count; ++i) {
            const int64_t extent = a_.leaves[i].extent;
            digits[i] = step % extent;
            step /= extent;
            if (digits[i] > 0) limit = lesser(limit, (extent - 1) / digits[i] + 1);
        }
        for (int i = 0; i + 1 < a_.count; ++i) {
            largest_digit_[i] = checked_sum(largest_digit_[i], (limit - 1) * digits[i]);
        }
        return limit;
    }

    TILEWRIGHT_CONSTEXPR int64_t linear_run(int64_t step, int64_t limit) const {
        const int64_t slope = value_at(a_, step);
        int64_t run = 2;
        while (run < limit && value_at(a_, run * step) - value_at(a_, (run - 1) * step) == slope) {
            ++run;
        }
        return run;
    }

    TILEWRIGHT_CONSTEXPR bool can_carry() const {
        for (int i = 0; i + 1 < a_.count; ++i) {
            if (largest_digit_[i] >= a_.leaves[i].extent) return true;
        }
        return false;
    }

    Tree a_;
    int64_t largest_digit_[max_leaves] = {};
};

using LayoutOperation = Layout (*)(const Layout&, const Layout&);

/// Applies `operation` to each mode that `tiler` has a layout for.
template <LayoutOperation operation>
TILEWRIGHT_CONSTEXPR Layout by_mode(const Layout& layout, const Tiler& tiler) {
    if (tiler.is_skip()) return layout;
    if (!tiler.is_list()) return operation(layout, Layout(tiler.tree));
    TILEWRIGHT_CHECK(tiler.tree.rank() <= rank(layout),
                     "the tiler has more entries than the layout has modes");
    Tree modes;
    for (int i = 0; i < rank(layout); ++i) {
        modes.push(by_mode<operation>(layout.mode(i), tiler.entry(i)).tree);
    }
    return Layout(modes.wrap());
}

TILEWRIGHT_CONSTEXPR Layout compose(const Layout& a, const Layout& b) { return Composer(a)(b); }

}  // namespace detail

/// R(i) = a(b(i)), with b's shape, its leaves split where needed. Past a's size, a's last leaf
/// continues.
TILEWRIGHT_CONSTEXPR Layout composition(const Layout& a, const Tiler& b) {
    return detail::by_mode<detail::compose>(a, b);
}

}  // namespace tilewright
