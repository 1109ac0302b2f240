// An MMA atom: one tensor-core instruction, D (M x N) += A (M x K) * B (N x K), as a value.
#pragma once

#include "tilewright/atom/mma_table.hpp"
#include "tilewright/format/dtype.hpp"
#include "tilewright/layout/swizzle.hpp"
#include "tilewright/target/feature.hpp"

namespace tilewright {

/// Issued by a warp, by a warpgroup, and by one thread for a block or a pair of blocks.
enum class MmaInstruction { mma_sync, wgmma, tcgen05 };

namespace detail {

enum class Storage { registers, shared, tensor };

enum class MmaFamily {
#define TILEWRIGHT_ENUMERATOR(family, ...) family,
    TILEWRIGHT_FOR_EACH_MMA_FAMILY(TILEWRIGHT_ENUMERATOR)
#undef TILEWRIGHT_ENUMERATOR
};

#define TILEWRIGHT_ONE_MORE(...) +1  // NOLINT(bugprone-macro-parentheses)
inline constexpr int mma_family_count = TILEWRIGHT_FOR_EACH_MMA_FAMILY(TILEWRIGHT_ONE_MORE);
#undef TILEWRIGHT_ONE_MORE

struct MmaFamilyInfo {
    const char* name;
    MmaInstruction instruction;
    const char* kind;
    Feature feature;
    int scale_block;    ///< K elements that share a scale; 0 without block scales
    const char* rules;  ///< the legal shapes and types
};

TILEWRIGHT_CONSTEXPR MmaFamilyInfo info(MmaFamily family) {
#define TILEWRIGHT_CASE(name, instruction, kind, feature, block, instead, rules) \
    case MmaFamily::name:                                                        \
        return {#name, MmaInstruction::instruction, kind, Feature::feature, block, rules};
    switch (family) { TILEWRIGHT_FOR_EACH_MMA_FAMILY(TILEWRIGHT_CASE) }
#undef TILEWRIGHT_CASE
    return {};
}

struct MmaOptions {
    Major a_major = Major::k;
    Major b_major = Major::k;
    bool negate_a = false;
    bool negate_b = false;

    constexpr bool operator==(const MmaOptions&) const = default;
};

}  // namespace detail

/// An atom is usually written as an id, "sm80_m16n8k16_f32_bf16_bf16"_mma (mma_id.hpp). An illegal
/// one is refused where it is used.
///
/// Its layouts map (thread, value) to `row + rows * column`, values in register order. For tcgen05
/// a thread is a block. Every thread sees the whole of a wgmma operand in shared memory.
///
/// A sparse atom's A is the kept half of an M x K matrix, M x K/2. Each chunk of a row has a nibble
/// of metadata, with the first kept place in bits 0-1 and the second, a later one, in bits 2-3.
struct MmaAtom {
    detail::MmaFamily family = detail::MmaFamily::sm80;
    int m = 0, n = 0, k = 0;
    DType a = DType::f16, b = DType::f16, c = DType::f32;
    DType scale = DType::f32;  ///< f32 without block scales
    detail::Storage a_storage = detail::Storage::registers;
    int cta_group = 1;
    detail::MmaOptions options = {};

    constexpr bool operator==(const MmaAtom&) const = default;

    TILEWRIGHT_CONSTEXPR MmaAtom with_n(int columns) const {
        MmaAtom atom = *this;
        atom.n = columns;
        return atom;
    }

    TILEWRIGHT_CONSTEXPR MmaAtom with(detail::MmaOptions chosen) const {
        MmaAtom atom = *this;
        atom.options = chosen;
        return atom;
    }

    TILEWRIGHT_CONSTEXPR MmaInstruction instruction() const { return info(family).instruction; }
    TILEWRIGHT_CONSTEXPR Feature feature() const { return info(family).feature; }
    TILEWRIGHT_CONSTEXPR int scale_block() const { return info(family).scale_block; }
    TILEWRIGHT_CONSTEXPR bool sparse() const { return family >= detail::MmaFamily::sm80_sp; }
    TILEWRIGHT_CONSTEXPR int a_columns() const { return sparse() ? k / 2 : k; }

    TILEWRIGHT_CONSTEXPR int threads() const {
        return is_tcgen05() ? cta_group : is_mma_sync() ? 32 : 128;
    }
    TILEWRIGHT_CONSTEXPR detail::Storage b_storage() const {
        return is_mma_sync() ? detail::Storage::registers : detail::Storage::shared;
    }
    TILEWRIGHT_CONSTEXPR detail::Storage c_storage() const {
        return is_tcgen05() ? detail::Storage::tensor : detail::Storage::registers;
    }

    /// The bits that an element of A or B takes up. Only FP4 with 64 columns of A is not padded
    /// to a byte.
    TILEWRIGHT_CONSTEXPR int operand_bits() const {
        return a_columns() == 64 ? 4 : detail::greater(info(a).bits, 8);
    }

    TILEWRIGHT_CONSTEXPR Layout a_layout() const {
        return a_storage == detail::Storage::registers ? fragment(m, a_columns(), per_register())
                                                       : split_rows(m, a_columns());
    }
    TILEWRIGHT_CONSTEXPR Layout b_layout() const {
        return is_mma_sync() ? fragment(n, k, per_register()) : split_rows(n, k);
    }
    TILEWRIGHT_CONSTEXPR Layout c_layout() const {
        return is_tcgen05() ? split_rows(m, n) : fragment(m, n, 2);
    }

    /// The scales are M x K/scale_block and N x K/scale_block. Threads joined by a stride of 0 hold
    /// the same ones. Under tcgen05 a CTA holds those of its own rows of A, and of every row of B.
    TILEWRIGHT_CONSTEXPR Layout a_scale_layout() const {
        if (is_tcgen05()) return split_rows(m, scales_per_row());
        return Layout({{2, 2, 8}, scales_per_row()}, {{8, 0, 1}, m});
    }
    TILEWRIGHT_CONSTEXPR Layout b_scale_layout() const {
        if (is_tcgen05()) return Layout({cta_group, {n, scales_per_row()}}, {0, {1, n}});
        return Layout({{4, 8}, scales_per_row()}, {{0, 1}, n});
    }

    /// The elements in a chunk, which has four places: 4, but 2 of tf32 and 8 of unpadded FP4.
    TILEWRIGHT_CONSTEXPR int chunk() const { return k / (8 * metadata_columns()); }

    /// Every instruction takes the metadata as a matrix of 32-bit words, with M rows and a column
    /// for each 8 chunks. This maps (word, nibble) to the chunk. For elements of 16 bits or more, a
    /// word has 4 chunks of each of two rows.
    TILEWRIGHT_CONSTEXPR Layout metadata_order() const {
        if (metadata_columns() == 2) return Layout({{m, 2}, 8}, {{1, 8 * m}, m});
        return Layout({{8, 2, m / 16}, {4, 2}}, {{1, 4 * m, 16}, {m, 8}});
    }

    /// (thread, value) to the word. Of the threads that a stride of 0 joins, the instruction reads
    /// the one that its selector names.
    TILEWRIGHT_CONSTEXPR Layout metadata_word_layout() const {
        if (is_tcgen05()) return split_rows(m, metadata_columns());
        return Layout({{2, 2, 8, m / 16}, 1}, {{8, metadata_columns() == 2 ? m : 0, 1, 16}, 0});
    }

    /// (thread, nibble) to the chunk.
    TILEWRIGHT_CONSTEXPR Layout metadata_layout() const {
        const Layout order = metadata_order();
        const Layout first = detail::compose(order.mode(0), metadata_word_layout());
        return make_layout(coalesce(first.mode(0)),
                           coalesce(make_layout(order.mode(1), first.mode(1))));
    }

    /// The opcode without operands. CUDA 12.8 knows tcgen05's block sizes only as `.scale_vec`.
    TILEWRIGHT_CONSTEXPR detail::Text ptx(int toolkit = 1209) const {
        const char* kind = info(family).kind;
        const char* sp = !sparse() ? "" : is_mma_sync() ? ".sp::ordered_metadata" : ".sp";
        const bool scaled = scale_block() > 0;
        detail::Text text;
        if (is_tcgen05()) {
            text.append("tcgen05.mma", sp, ".cta_group::", cta_group, ".kind::", kind);
            if (scaled) text.append(".block_scale");
            if (operand_bits() != 4) return text;
            return toolkit_supports(Feature::tcgen05_mma_mxf4nvf4_block16, toolkit)
                       ? text.append(".block", a_columns() / scales_per_row())
                       : text.append(".scale_vec::", scales_per_row(), 'X');
        }
        text.append(is_mma_sync() ? "mma" : "wgmma.mma_async", sp, ".sync.aligned");
        if (*kind) text.append(".kind::", kind);
        if (scaled) text.append(".block_scale.scale_vec::", scales_per_row(), 'X');
        text.append(".m", m, 'n', n, 'k', k, is_mma_sync() ? ".row.col." : ".", info(c).name);
        text.append('.', info(a).name, '.', info(b).name);
        if (is_mma_sync()) text.append('.', info(c).name);
        return scaled ? text.append('.', info(scale).name) : text;
    }

private:
    TILEWRIGHT_CONSTEXPR bool is_mma_sync() const {
        return instruction() == MmaInstruction::mma_sync;
    }
    TILEWRIGHT_CONSTEXPR bool is_tcgen05() const {
        return instruction() == MmaInstruction::tcgen05;
    }
    TILEWRIGHT_CONSTEXPR int per_register() const { return ceil_div(32, operand_bits()); }
    TILEWRIGHT_CONSTEXPR int scales_per_row() const {
        TILEWRIGHT_CHECK(scale_block() > 0, "this atom has no block scales");
        return ceil_div(k, scale_block());
    }
    TILEWRIGHT_CONSTEXPR int metadata_columns() const {
        TILEWRIGHT_CHECK(sparse(), "this atom is dense, and has no metadata");
        return operand_bits() < 16 ? 2 : 1;
    }

    /// The one pattern of every operand in registers: a warp covers 8 rows by 4 runs of `run`
    /// columns, repeats that down its rows, and then across.
    TILEWRIGHT_CONSTEXPR Layout fragment(int rows, int columns, int run) const {
        const int warps = threads() / 32;
        const Layout lanes({4, 8, warps}, {rows * run, 1, 16});
        const Layout values({run, ceil_div(rows, 8 * warps), ceil_div(columns, 4 * run)},
                            {rows, 8, rows * 4 * run});
        return make_layout(coalesce(lanes), coalesce(values));
    }

    /// An operand in memory, whose rows a pair of blocks shares out.
    TILEWRIGHT_CONSTEXPR Layout split_rows(int rows, int columns) const {
        const int own = ceil_div(rows, cta_group);
        return Layout({threads(), {own, columns}}, {cta_group > 1 ? own : 0, {1, rows}});
    }
};

namespace detail {

TILEWRIGHT_CONSTEXPR DType usual_accumulator(DType input) {
    return input == DType::f64 ? input : info(input).exponent_bits > 0 ? DType::f32 : DType::s32;
}

/// From sm_90 to sm_110, FP8 mma.sync is assembled into conversions and f16 instructions.
TILEWRIGHT_CONSTEXPR bool emulates_fp8(Target target) { return target.sm >= 90 && target.sm < 120; }

/// On GeForce cards, FP8 mma.sync has twice the rate with block scales, even if they are 1.
TILEWRIGHT_CONSTEXPR MmaAtom at_full_rate(MmaAtom atom, Target target) {
    const bool fp8 = atom.family == MmaFamily::sm89 || atom.family == MmaFamily::sm89_sp;
    if (!fp8 || !target.has(Feature::mma_mxf8f6f4)) return atom;
    atom.family = atom.sparse() ? MmaFamily::sm120_mxf8f6f4_sp : MmaFamily::sm120_mxf8f6f4;
    atom.scale = DType::ue8m0;
    return atom;
}

/// The wgmma with `n` columns whose A and B are both `type`, accumulating in 32 bits.
TILEWRIGHT_CONSTEXPR MmaAtom wgmma_atom(int n, DType type, Storage a_storage, bool sparse = false) {
    const MmaFamily family = sparse ? MmaFamily::sm90_wgmma_sp : MmaFamily::sm90_wgmma;
    const int k = (sparse ? 512 : 256) / info(type).bits;
    return {family, 64, n, k, type, type, usual_accumulator(type), DType::f32, a_storage};
}

}  // namespace detail
}  // namespace tilewright
