// A tiled copy: a copy atom, repeated until it has moved all that a partition gives each thread.
#pragma once

#include "tilewright/atom/copy.hpp"
#include "tilewright/layout/partition.hpp"
#include "tilewright/layout/recast.hpp"

#define TILEWRIGHT_COPY_MISFIT                                                                     \
    "choose a copy atom that fits the partition: whole warps, a multiple of the atom's values in " \
    "each thread, and elements that it does not split (16 bits for _trans)"

namespace tilewright {

struct TiledCopy {
    CopyAtom atom;
    Partition held;    ///< what each thread has in registers; for cp.async, what it moves
    int element_bits;  ///< an element's size in registers

    constexpr bool operator==(const TiledCopy&) const = default;

    TILEWRIGHT_CONSTEXPR bool fits() const {
        const bool is_async = atom.instruction == detail::CopyInstruction::cp_async;
        const int widest = is_async                               ? 32 * atom.repeats
                           : atom.form == detail::CopyForm::trans ? 16
                                                                  : 32;
        return atom.exists() && detail::is_power_of_two(element_bits) && element_bits <= widest &&
               held.threads() % atom.threads() == 0 &&
               held.values() % values_per_instruction() == 0;
    }

    TILEWRIGHT_CONSTEXPR int values_per_instruction() const {
        return 32 * atom.words() / element_bits;
    }

    /// How many instructions each thread issues.
    TILEWRIGHT_CONSTEXPR int instructions() const {
        return held.values() / values_per_instruction();
    }

    /// What each thread's address points at. The value is (element, instruction).
    TILEWRIGHT_CONSTEXPR Partition addressed() const {
        TILEWRIGHT_CHECK(fits(), TILEWRIGHT_COPY_MISFIT);
        const int64_t lanes = atom.threads(), each = values_per_instruction();
        const int64_t threads = held.threads();
        // From (lane, element) in memory to who holds it, as an index of `held`.
        const Layout to_registers = right_inverse(upcast(atom.register_layout(), element_bits));
        const Layout holder =
            composition(Layout({lanes, each}, {1, threads}),
                        composition(to_registers, upcast(atom.memory_layout(), element_bits)));
        const Layout all =
            make_layout(make_layout(holder.mode(0), Layout(threads / lanes, lanes)),
                        make_layout(holder.mode(1), Layout(instructions(), threads * each)));
        return {coalesce(composition(held.layout, all), {1, {1, 1}}), held.rows, held.columns};
    }
};

namespace detail {

/// Whether each address of the copy covers adjacent, aligned elements of `tile`.
TILEWRIGHT_CONSTEXPR bool moves_whole_runs(const Partition& addressed, const Layout& tile) {
    const Layout offsets = composition(
        composition(make_layout(tile.mode(0), tile.mode(1)), {addressed.rows, addressed.columns}),
        addressed.layout);
    const Layout run = offsets.mode(1).mode(0);
    const Layout starts = filter(make_layout(offsets.mode(0), offsets.mode(1).mode(1)));
    for (const Leaf& leaf : starts.tree) {
        if (leaf.stride % size(run) != 0) return false;
    }
    return coalesce(run) == coalesce(Layout(size(run), 1));
}

}  // namespace detail
}  // namespace tilewright
