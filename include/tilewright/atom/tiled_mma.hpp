// A tiled MMA: copies of one atom laid out over M, N and K, each run by its own group of threads.
#pragma once

#include "tilewright/atom/mma_rules.hpp"
#include "tilewright/layout/partition.hpp"
#include "tilewright/layout/recast.hpp"

// clang-format off
#define TILEWRIGHT_FOR_EACH_TILED_FAULT(X)                                                         \
    X(atoms, "give the atoms as a layout over (M, N, K) that numbers them 0, 1, 2... once each, "  \
             "for at most 1024 threads or 16 blocks")                                              \
    X(permutation, "give the permutation as <M,N,K>, each entry _, an integer or a layout that "   \
                   "takes each value below its size once, with a size that is a multiple of what " \
                   "the atoms cover, up to 32768")                                                 \
    X(scales, "permute K only in whole runs of the elements that share a scale")                   \
    X(sparse, "permute only N, since the metadata fixes the order of M and K")
// clang-format on
#define TILEWRIGHT_TILED_BAD_TILE \
    "make the block's tile a multiple of the tiled MMA's M, N and K, up to 32768"

namespace tilewright {

struct Mnk {
    int m, n, k;

    constexpr bool operator==(const Mnk&) const = default;

    TILEWRIGHT_CONSTEXPR int operator[](int axis) const {
        return axis == 0 ? m : axis == 1 ? n : k;
    }
};

/// Along an axis where an atom covers E and there are W atoms, place x of atom w in repeat r is
/// p = x + E * (w + W * r). A layout P in `permutation` then moves p within each run of size(P).
struct TiledMma {
    MmaAtom atom;
    Layout atoms = {};  ///< an atom's (m, n, k) place to the number of its group of threads
    Tiler permutation = Tiler::skip();

    constexpr bool operator==(const TiledMma&) const = default;

    TILEWRIGHT_CONSTEXPR int threads() const { return atom.threads() * int(size(atoms)); }

    /// (thread in the atom, m, n, k) to the thread.
    TILEWRIGHT_CONSTEXPR Layout thread_layout() const {
        Layout groups = detail::padded(atoms, 3);
        for (detail::Leaf& leaf : groups.tree) {
            leaf.stride = leaf.extent > 1 ? leaf.stride * atom.threads() : 0;
        }
        const Layout lanes = coalesce(Layout(atom.threads(), 1));
        return make_layout(lanes, groups.mode(0), groups.mode(1), groups.mode(2));
    }

    TILEWRIGHT_CONSTEXPR Mnk atom_counts() const { return {count(0), count(1), count(2)}; }

    /// What one instruction from every group covers.
    TILEWRIGHT_CONSTEXPR Mnk step() const {
        return {atom.m * count(0), atom.n * count(1), atom.k * count(2)};
    }

    /// The size of the tiled MMA: a step, or the permutation if that is larger.
    TILEWRIGHT_CONSTEXPR Mnk shape() const {
        return {int(size(order(0))), int(size(order(1))), int(size(order(2)))};
    }

    /// The permutation along one axis.
    TILEWRIGHT_CONSTEXPR Layout order(int axis) const {
        const Tiler entry = permutation.is_list() ? permutation.entry(axis) : Tiler::skip();
        return entry.is_skip() ? Layout(step()[axis], 1) : Layout(entry.tree);
    }

private:
    TILEWRIGHT_CONSTEXPR int count(int axis) const {
        return axis < rank(atoms) ? int(size(atoms.mode(axis))) : 1;
    }
};

namespace detail {

/// A is M x K, B is N x K and C is M x N. The scales have K / scale_block columns. A sparse atom's
/// A has K / 2, and its metadata has a column of words for each 8 chunks.
enum class MmaOperand { a, b, c, a_scales, b_scales, metadata };

enum class TiledFault { none, atoms, permutation, scales, sparse, tile };

TILEWRIGHT_CONSTEXPR TiledFault fault(const TiledMma& mma) {
    const bool blocks = mma.atom.instruction() == MmaInstruction::tcgen05;
    if (rank(mma.atoms) > 3 || !is_permutation(mma.atoms) ||
        size(mma.atoms) > (blocks ? 16 : 1024) / mma.atom.threads()) {
        return TiledFault::atoms;
    }
    if (mma.permutation.is_skip()) return TiledFault::none;
    if (!mma.permutation.is_list() || mma.permutation.tree.rank() > 3)
        return TiledFault::permutation;
    for (int axis = 0; axis < 3; ++axis) {
        if (mma.permutation.entry(axis).is_list()) return TiledFault::permutation;
        const Layout order = mma.order(axis);
        if (!is_permutation(order) || size(order) % mma.step()[axis] != 0 ||
            size(order) > largest_tile_extent) {
            return TiledFault::permutation;
        }
        if (mma.atom.sparse() && axis != 1 && coalesce(order) != Layout(size(order), 1))
            return TiledFault::sparse;
    }
    const Leaf first = coalesce(mma.order(2)).tree.leaves[0];
    const int block = mma.atom.scale_block();
    return block && (first.stride != 1 || first.extent % block != 0) ? TiledFault::scales
                                                                     : TiledFault::none;
}

TILEWRIGHT_CONSTEXPR TiledFault fault(const TiledMma& mma, Mnk tile) {
    if (const TiledFault found = fault(mma); found != TiledFault::none) return found;
    const Mnk shape = mma.shape();
    for (int axis = 0; axis < 3; ++axis) {
        if (tile[axis] < 1 || tile[axis] > largest_tile_extent || tile[axis] % shape[axis] != 0) {
            return TiledFault::tile;
        }
    }
    return TiledFault::none;
}

TILEWRIGHT_CONSTEXPR Layout operand_layout(const MmaAtom& atom, MmaOperand operand) {
    switch (operand) {  // clang-format off
        case MmaOperand::a: return atom.a_layout();
        case MmaOperand::b: return atom.b_layout();
        case MmaOperand::c: return atom.c_layout();
        case MmaOperand::a_scales: return atom.a_scale_layout();
        case MmaOperand::b_scales: return atom.b_scale_layout();
        default: return atom.metadata_word_layout();
    }  // clang-format on
}

/// An operand of a CTA's tile, dealt out to the threads. The tile must have no fault.
TILEWRIGHT_CONSTEXPR Partition partition(const TiledMma& mma, MmaOperand operand, Mnk tile) {
    const Layout of_atom = operand_layout(mma.atom, operand);
    const int down = operand == MmaOperand::b || operand == MmaOperand::b_scales ? 1 : 0;
    const int across = operand == MmaOperand::c ? 1 : 2;
    const int unit = operand == MmaOperand::metadata   ? 8 * mma.atom.chunk()
                     : operand >= MmaOperand::a_scales ? mma.atom.scale_block()
                     : operand == MmaOperand::a        ? mma.atom.k / mma.atom.a_columns()
                                                       : 1;
    const Mnk extent{mma.atom.m, mma.atom.n, mma.atom.k}, counts = mma.atom_counts();
    const int64_t rows = tile[down], columns = tile[across] / unit;
    const int64_t row_step = mma.step()[down], column_step = mma.step()[across] / unit;

    // First as if there were no permutation.
    const Layout placed =
        compose(Layout({extent[down], extent[across] / unit}, {1, rows}), of_atom);
    int64_t corner[3] = {};
    corner[down] = extent[down];
    corner[across] = extent[across] / unit * rows;
    const Layout corners({counts.m, counts.n, counts.k}, {corner[0], corner[1], corner[2]});
    const Layout threads = make_layout(placed.mode(0), compose(corners, right_inverse(mma.atoms)));
    const Layout values = make_layout(placed.mode(1), Layout(rows / row_step, row_step),
                                      Layout(columns / column_step, column_step * rows));

    const Tiler orders{mma.order(down), upcast(mma.order(across), unit)};
    const Layout permute = logical_divide(column_major({rows, columns}), orders);
    const Layout moved = compose(permute, make_layout(threads, values));
    return {coalesce(moved, {1, {1, 1, 1}}), int(rows), int(columns)};
}

/// `mma`, if it is well formed. Otherwise a refusal that says what to change.
TILEWRIGHT_CONSTEXPR TiledMma checked(const TiledMma& mma) {
    checked(mma.atom);
    const TiledFault found = fault(mma);
    TILEWRIGHT_FOR_EACH_TILED_FAULT(TILEWRIGHT_CHECK_NOT)
    return mma;
}

}  // namespace detail

/// A tiled MMA over a block's tile, for kernels: a mistake is one static_assert.
template <TiledMma mma, int m, int n, int k>
class BlockMma {
    static constexpr bool legal = detail::LegalMma<mma.atom>::value;
    static constexpr auto found = legal ? detail::fault(mma, {m, n, k}) : detail::TiledFault::none;
    static constexpr bool ok = legal && found == detail::TiledFault::none;

    TILEWRIGHT_FOR_EACH_TILED_FAULT(TILEWRIGHT_ASSERT_NOT)
    static_assert(found != detail::TiledFault::tile, TILEWRIGHT_TILED_BAD_TILE);

    static TILEWRIGHT_CONSTEXPR Partition part(detail::MmaOperand operand) {
        return ok ? detail::partition(mma, operand, {m, n, k}) : detail::refused_partition();
    }

public:
    static constexpr MmaAtom atom = mma.atom;
    static constexpr int threads = ok ? mma.threads() : 1;

    /// How often each group of threads issues the atom along each axis.
    static constexpr int m_repeats = ok ? m / mma.step().m : 1;
    static constexpr int n_repeats = ok ? n / mma.step().n : 1;
    static constexpr int k_repeats = ok ? k / mma.step().k : 1;

    /// The values are in the order of arrays such as `ARegisters<atom> a[k_repeats][m_repeats]` and
    /// `CRegisters<atom> c[n_repeats][m_repeats]`.
    static constexpr Partition a = part(detail::MmaOperand::a);
    static constexpr Partition b = part(detail::MmaOperand::b);
    static constexpr Partition c = part(detail::MmaOperand::c);
    static constexpr Partition a_scales =
        atom.scale_block() ? part(detail::MmaOperand::a_scales) : Partition{};
    static constexpr Partition b_scales =
        atom.scale_block() ? part(detail::MmaOperand::b_scales) : Partition{};
    static constexpr Partition metadata =
        atom.sparse() ? part(detail::MmaOperand::metadata) : Partition{};
};

}  // namespace tilewright
