// An MMA over a block's whole tile, for every family of atoms. The operands' types, shapes and
// Majors are checked against the atom, and the loops and descriptors come from the BlockMma.
#pragma once

#include "tilewright/atom/mma_sync.cuh"
#include "tilewright/atom/tcgen05.cuh"
#include "tilewright/atom/tensor_memory.cuh"
#include "tilewright/atom/tiled_mma.hpp"
#include "tilewright/atom/wgmma.cuh"
#include "tilewright/pipeline/tile_copy.cuh"

namespace tilewright {

template <class Mma>
struct TensorAccumulator;

namespace detail {

template <class Mma>
concept IsBlockMma = requires {
    Mma::k_repeats;
};

/// A fragment, a SharedTile or SharedScales.
template <class Given>
concept IsOperand = IsFragment<Given> || requires {
    Given::bytes;
};

template <class Given>
TILEWRIGHT_CONSTEXPR bool has_shape(const Partition& wanted) {
    if constexpr (IsFragment<Given>) {
        return Given::partition == wanted;
    } else {
        return Given::rows == wanted.rows && Given::columns == wanted.columns;
    }
}

/// Reports the first thing that is wrong with A or B, and only that.
template <class Mma, MmaOperand operand, class Given>
struct MmaInput {
    static constexpr bool is_a = operand == MmaOperand::a;
    static constexpr MmaAtom atom = Mma::atom;
    static constexpr Partition wanted = is_a ? Mma::a : Mma::b;
    static constexpr Storage storage = is_a ? atom.a_storage : atom.b_storage();
    static constexpr int rows = is_a ? atom.m : atom.n, depth = is_a ? atom.a_columns() : atom.k;
    using Type = Element<typename Given::Value>;

    /// Whether a descriptor can describe each instruction's operand: a plain rectangle, which wraps
    /// around in no swizzled row.
    static TILEWRIGHT_CONSTEXPR bool is_describable() {
        if constexpr (IsSharedTile<Given>) {
            const int width = Given::box_line;
            const Layout block({rows, depth}, {1, wanted.rows});
            return coalesce(wanted.layout.mode(1).mode(0)) == coalesce(block) &&
                   (Given::major == Major::k || rows % width == 0 ||
                    (width % rows == 0 && rows * Type::bits % 128 == 0));
        } else {
            return false;
        }
    }

    static constexpr bool refused = wanted.columns == 0;
    static constexpr bool placed =
        !refused && (IsSharedTile<Given> || storage == Storage::registers);
    static constexpr bool typed =
        placed && Type::holds(is_a ? atom.a : atom.b) && Type::bits == atom.operand_bits();
    static constexpr bool shaped = typed && has_shape<Given>(wanted);
    static constexpr bool ok = shaped && (storage == Storage::registers || is_describable());

    static_assert(refused || placed,
                  "this atom reads the operand from shared memory: pass a SharedTile");
    static_assert(!placed || typed, "give A and B the element types of the atom");
    static_assert(!typed || shaped,
                  "give A the partition Mma::a or the shape M x K (M x K/2 if sparse), and B the "
                  "partition Mma::b or the shape N x K; convert<T, Mma::a> reorders a fragment");
    static_assert(
        !shaped || ok,
        "an operand in shared memory cannot be permuted within an atom, and if it is MN-major the "
        "atom's M or N must divide the tile's box_line or be a multiple of it");
};

template <class Mma, class D, class A, class B, class... Metadata>
struct TileMmaCall {
    static constexpr bool a_ok = MmaInput<Mma, MmaOperand::a, A>::ok;
    static TILEWRIGHT_CONSTEXPR bool inputs_ok() {
        if constexpr (a_ok) return MmaInput<Mma, MmaOperand::b, B>::ok;
        return false;
    }
    static TILEWRIGHT_CONSTEXPR bool result_ok() {
        using Type = Element<typename D::Value>;
        if (!Type::holds(Mma::atom.c) || Type::bits != info(Mma::atom.c).bits) return false;
        if constexpr (Mma::atom.instruction() == MmaInstruction::tcgen05) {
            return same_type<D, TensorAccumulator<Mma>>;
        } else if constexpr (IsFragment<D>) {
            return D::partition == Mma::c;
        } else {
            return false;
        }
    }
    static constexpr bool whole_sums =
        Mma::c.threads() * Mma::c.values() == Mma::c.rows * Mma::c.columns;
    static constexpr bool has_metadata =
        sizeof...(Metadata) == Mma::atom.sparse() &&
        ((sizeof(typename Metadata::Value) == 4 && has_shape<Metadata>(Mma::metadata)) && ...);
    static constexpr bool ok = inputs_ok() && result_ok() && whole_sums && has_metadata;

    static_assert(
        !inputs_ok() || result_ok(),
        "declare the accumulator as Fragment<T, Mma::c> with the atom's type of C, or for "
        "tcgen05 as TensorAccumulator<Mma>");
    static_assert(!inputs_ok() || whole_sums,
                  "lay the atoms out over M and N only: a fragment holds whole sums over K");
    static_assert(!inputs_ok() || has_metadata,
                  "pass metadata after B to a sparse MMA, and to no other: 32-bit words with the "
                  "partition or the shape of Mma::metadata");
};

/// The registers of the fragment's atom number `index`.
template <class Registers, class F>
TILEWRIGHT_DEVICE auto& atom_registers(F& fragment, int index) {
    return (Registers&)fragment.registers[index * element_count<Registers>];
}

/// A fragment as it is, or a thread's share of a tile.
template <Partition held, class Operand>
TILEWRIGHT_DEVICE auto in_registers(const Operand& operand, int thread) {
    if constexpr (IsFragment<Operand>) {
        return operand;
    } else {
        return load_fragment<held>(operand, thread);
    }
}

/// A function from the number of an atom of A or B to its descriptor, for the group of `thread`.
template <class Mma, MmaOperand operand, class Tile>
TILEWRIGHT_DEVICE auto atom_descriptors(Tile tile, int thread) {
    using Input = MmaInput<Mma, operand, Tile>;
    constexpr int values = Input::rows * Input::depth;
    // Rows of a K-major tile are evenly spaced, so all atoms share the step to the group's first.
    constexpr bool even = Tile::major == Major::k;
    const auto first =
        advance_descriptor<Tile::layout>(matrix_descriptor<Tile::layout>(tile.address),
                                         even ? row_column_at<Input::wanted>(thread, 0).row : 0, 0);
    return [=](int index) {
        const auto [row, k] = row_column_at<Input::wanted>(even ? 0 : thread, index * values);
        return advance_descriptor<Tile::layout>(first, row, k);
    };
}

/// Calls `issue(d, a, b)` with the numbers of the atoms of D, A and B, and whether K is at its
/// start.
template <class Mma, class Issue>
TILEWRIGHT_DEVICE void for_each_repeat(Issue issue) {
#pragma unroll
    for (int k = 0; k < Mma::k_repeats; ++k) {
#pragma unroll
        for (int n = 0; n < Mma::n_repeats; ++n) {
#pragma unroll
            for (int m = 0; m < Mma::m_repeats; ++m) {
                issue(n * Mma::m_repeats + m, k * Mma::m_repeats + m, k * Mma::n_repeats + n,
                      k == 0);
            }
        }
    }
}

/// `metadata` is none, or the fragment of it.
template <class Mma, class D, class A, class B, class... Metadata>
TILEWRIGHT_DEVICE void wgmma_tile(D& d, const A& a, B b, int thread, bool accumulate,
                                  Metadata... metadata) {
    const int first_thread = warp_uniform(thread / 128) * 128;
    const auto issue = [&](auto a_of) {
        const auto b_of = atom_descriptors<Mma, MmaOperand::b>(b, first_thread);
        pin_registers(d.registers);
        (pin_registers(metadata.registers), ...);
        wgmma_fence<Mma::atom.family>();
        for_each_repeat<Mma>([&](int d_index, int a_index, int b_index, bool first) {
            wgmma<Mma::atom>(atom_registers<CRegisters<Mma::atom>>(d, d_index), a_of(a_index),
                             b_of(b_index), SparseMetadata<>{uint32_t(metadata[a_index])}...,
                             accumulate || !first);
        });
        wgmma_commit<Mma::atom.family>();
    };
    if constexpr (Mma::atom.a_storage == Storage::registers) {
        auto held = in_registers<Mma::a>(a, thread);
        pin_registers(held.registers);
        issue([&](int index) -> auto& {
            return atom_registers<ARegisters<Mma::atom>>(held, index);
        });
    } else {
        issue(atom_descriptors<Mma, MmaOperand::a>(a, first_thread));
    }
}

/// `more` are none, the fragment of the metadata, or those of A's scales and of B's.
template <class Mma, class D, class A, class B, class... More>
TILEWRIGHT_DEVICE void mma_sync_tile(D& d, const A& a, const B& b, int thread, bool accumulate,
                                     const More&... more) {
    auto a_held = in_registers<Mma::a>(a, thread);
    auto b_held = in_registers<Mma::b>(b, thread);
    if (!accumulate) d = {};
    for_each_repeat<Mma>([&](int d_index, int a_index, int b_index, bool) {
        auto& acc = atom_registers<CRegisters<Mma::atom>>(d, d_index);
        const auto& a_part = atom_registers<ARegisters<Mma::atom>>(a_held, a_index);
        const auto& b_part = atom_registers<BRegisters<Mma::atom>>(b_held, b_index);
        if constexpr (sizeof...(More) < 2) {
            mma<Mma::atom>(acc, a_part, b_part, SparseMetadata<>{uint32_t(more[a_index])}...);
        } else {
            const uint32_t* const words[] = {more.registers...};
            constexpr int each =
                Mma::atom.scale_block() ? Mma::atom.k / Mma::atom.scale_block() : 0;
            mma<Mma::atom>(acc, a_part, b_part,
                           words[0][a_index * each / 4] >> a_index * each % 4 * 8,
                           words[1][b_index * each / 4] >> b_index * each % 4 * 8);
        }
    });
}

template <class Mma, class D, class A, class B, class... Metadata>
TILEWRIGHT_DEVICE void register_tile(D& d, const A& a, const B& b, int thread, bool accumulate,
                                     const Metadata&... metadata) {
    if constexpr (TileMmaCall<Mma, D, A, B, Metadata...>::ok) {
        if constexpr (Mma::atom.instruction() == MmaInstruction::mma_sync) {
            mma_sync_tile<Mma>(d, a, b, thread, accumulate,
                               in_registers<Mma::metadata>(metadata, thread)...);
        } else {
            wgmma_tile<Mma>(d, a, b, thread, accumulate,
                            in_registers<Mma::metadata>(metadata, thread)...);
        }
    }
}

/// `more_of` gives the TensorScales or TensorMetadata of each step along K, if the atom takes them.
template <class Mma, class A, class B, class... MoreOf>
TILEWRIGHT_DEVICE void tcgen05_tile(uint32_t d, A a, B b, bool accumulate, MoreOf... more_of) {
    const auto a_of = atom_descriptors<Mma, MmaOperand::a>(a, 0);
    const auto b_of = atom_descriptors<Mma, MmaOperand::b>(b, 0);
#pragma unroll
    for (int k = 0; k < Mma::k_repeats; ++k) {
        tcgen05_mma<Mma::atom>(d, a_of(k), b_of(k), more_of(k)..., accumulate || k > 0);
    }
}

}  // namespace detail

/// The fp32 or int32 accumulator of a tcgen05 MMA by one block: `columns` columns of tensor memory
/// from `address`. They include room for its scales or its metadata.
template <class Mma>
struct TensorAccumulator {
    static_assert(Mma::atom.instruction() == MmaInstruction::tcgen05 && Mma::threads == 1 &&
                      Mma::c.rows == 128 && Mma::atom.m == 128 && Mma::n_repeats == 1 &&
                      info(Mma::atom.c).bits == 32,
                  "a TensorAccumulator is that of one 1cta tcgen05 atom with M = 128 and 32-bit "
                  "sums: for any other, call tcgen05_mma");
    using Value = detail::Either<Mma::atom.c == DType::s32, int32_t, float>;

    /// The partition in which load_fragment gives it to 128 threads: each has one row.
    static constexpr Partition by_rows{Layout({128, Mma::atom.n}, {1, 128}), 128, Mma::atom.n};
    static constexpr int columns =
        round_up(Mma::atom.n, 16) + (Mma::atom.sparse() ? round_up(Mma::metadata.columns, 16) : 0) +
        (Mma::atom.scale_block() ? Mma::a_scales.columns * (1 + ceil_div(Mma::atom.n, 128)) : 0);

    uint32_t address;
};

/// d = A * B + (accumulate ? d : 0) over the tile. A and B are SharedTiles, or fragments where the
/// atom takes registers. mma.sync has finished on return, and wgmma after `mma_wait`.
template <detail::IsBlockMma Mma, detail::IsFragment D, class A, class B>
TILEWRIGHT_DEVICE void mma(D& d, const A& a, const B& b, int thread, bool accumulate = true) {
    detail::register_tile<Mma>(d, a, b, thread, accumulate);
}

/// `mma` for a sparse atom. The words of metadata are a SharedTile or a fragment.
template <detail::IsBlockMma Mma, detail::IsFragment D, class A, class B, detail::IsOperand E>
TILEWRIGHT_DEVICE void mma(D& d, const A& a, const B& b, const E& metadata, int thread,
                           bool accumulate = true) {
    detail::register_tile<Mma>(d, a, b, thread, accumulate, metadata);
}

/// Waits until at most the newest `pending` wgmma tiles are unfinished. Pass the accumulators that
/// are then complete, so that the compiler does not read them sooner.
template <int pending, detail::IsFragment... D>
TILEWRIGHT_DEVICE void mma_wait(D&... d) {
    wgmma_wait<pending, pending >= 0 ? detail::MmaFamily::sm90_wgmma : detail::MmaFamily{}>();
    (pin_registers(d.registers), ...);
}

/// `mma` for block-scaled mma.sync. The scales are SharedScales, or fragments of them.
template <detail::IsBlockMma Mma, detail::IsFragment D, class A, class B, class SA,
          detail::IsOperand SB>
TILEWRIGHT_DEVICE void mma(D& d, const A& a, const B& b, const SA& a_scales, const SB& b_scales,
                           int thread, bool accumulate = true) {
    if constexpr (detail::TileMmaCall<Mma, D, A, B>::ok) {
        const Fragment<uint8_t, Mma::a_scales> of_a =
            detail::in_registers<Mma::a_scales>(a_scales, thread);
        const Fragment<uint8_t, Mma::b_scales> of_b =
            detail::in_registers<Mma::b_scales>(b_scales, thread);
        detail::mma_sync_tile<Mma>(d, a, b, thread, accumulate, of_a, of_b);
    }
}

/// One thread starts a tcgen05 MMA over the tile. `TensorMemory<>::commit` tells when it is done.
template <detail::IsBlockMma Mma, class Own, class A, class B>
TILEWRIGHT_DEVICE void mma(TensorAccumulator<Own> d, A a, B b, bool accumulate = true) {
    if constexpr (detail::TileMmaCall<Mma, decltype(d), A, B>::ok) {
        TensorMemory<Mma::atom.cta_group>::fence_after_sync();
        detail::tcgen05_tile<Mma>(d.address, a, b, accumulate);
    }
}

/// The tcgen05 `mma` for a sparse atom, which first copies the metadata behind the sums.
template <detail::IsBlockMma Mma, class Own, class A, class B, class Word, int rows, int words>
TILEWRIGHT_DEVICE void mma(TensorAccumulator<Own> d, A a, B b,
                           SharedTile<Word, rows, words> metadata, bool accumulate = true) {
    if constexpr (detail::TileMmaCall<Mma, decltype(d), A, B, decltype(metadata)>::ok) {
        using Memory = TensorMemory<Mma::atom.cta_group>;
        const uint32_t first = d.address + Mma::atom.n;
        Memory::fence_after_sync();
        Memory::template copy_rows<decltype(metadata)::layout, words>(first, metadata.address);
        detail::tcgen05_tile<Mma>(d.address, a, b, accumulate, [&](int k) {
            return TensorMetadata{first + k * words / Mma::k_repeats};
        });
    }
}

/// The tcgen05 `mma` with block scales, which it first copies to the accumulator's last columns.
template <detail::IsBlockMma Mma, class Own, class A, class B, int a_rows, int b_rows, int depth>
TILEWRIGHT_DEVICE void mma(TensorAccumulator<Own> d, A a, B b, SharedScales<a_rows, depth> a_scales,
                           SharedScales<b_rows, depth> b_scales, bool accumulate = true) {
    static_assert(
        a_rows == 128 && b_rows == round_up(Mma::atom.n, 128) && depth == Mma::a_scales.columns,
        "give SharedScales the operand's rows, rounded up to 128, and the tile's K "
        "divided by the atom's block");
    if constexpr (detail::TileMmaCall<Mma, decltype(d), A, B>::ok) {
        using Memory = TensorMemory<Mma::atom.cta_group>;
        constexpr int each = Mma::atom.k / Mma::atom.scale_block(), blocks = 1 + b_rows / 128;
        // A block of 128x4 scales takes 4 columns. At each step along K come A's, and then B's.
        const uint32_t scales = d.address + d.columns - depth * blocks;
        Memory::fence_after_sync();
#pragma unroll
        for (int column = 0; column < depth; column += 4) {
            Memory::copy_scales(scales + column * blocks, a_scales.address, 128 * column);
#pragma unroll
            for (int row = 0; row < b_rows; row += 128) {
                Memory::copy_scales(scales + column * blocks + 4 + row / 32, b_scales.address,
                                    row * depth + 128 * column);
            }
        }
        detail::tcgen05_tile<Mma>(d.address, a, b, accumulate, [&](int k) {
            const uint32_t own = scales + k * each / 4 * 4 * blocks, byte = k * each % 4;
            return TensorScales{own, own + 4, byte, byte};
        });
    }
}

/// Reads a finished accumulator, a row for each thread. The four warps of one warpgroup call it,
/// and `thread` counts from that group's first.
template <class Mma>
TILEWRIGHT_DEVICE auto load_fragment(TensorAccumulator<Mma> from, int thread) {
    using Acc = Fragment<typename TensorAccumulator<Mma>::Value, TensorAccumulator<Mma>::by_rows>;
    constexpr int run = detail::lesser(Acc::count & -Acc::count, 32);
    constexpr CopyAtom atom{detail::CopyInstruction::tcgen05_ld, detail::CopyForm::lanes32x32b,
                            run};
    using Memory = TensorMemory<Mma::atom.cta_group>;
    Acc acc;
    Memory::fence_after_sync();
#pragma unroll
    for (int first = 0; first < Acc::count; first += run) {
        copy<atom>(detail::atom_registers<typename Acc::Value[run]>(acc, first / run),
                   from.address + (thread / 32 * 32 << 16) + first);
    }
    Memory::wait_loads();
    pin_registers(acc.registers);
    Memory::fence_before_sync();
    return acc;
}

}  // namespace tilewright
