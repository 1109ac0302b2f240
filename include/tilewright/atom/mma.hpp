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

    TILEWRIGHT_CONSTEXPR int threads() const {
        return is_tcgen05() ? cta_group : is_mma_sync() ? 32 : 128;
    }
    TILEWRIGHT_CONSTEXPR detail::Storage b_storage() const {
        return is_mma_sync() ? detail::Storage::registers : detail::Storage::shared;
    }
    TILEWRIGHT_CONSTEXPR detail::Storage c_storage() const {
        return is_tcgen05() ? detail::Storage::tensor : detail::Storage::registers;
    }

    /// The bits that an element of A or B takes up. FP6, and FP4 at K = 32, are padded to a byte.
    TILEWRIGHT_CONSTEXPR int operand_bits() const {
        return k == 64 ? 4 : detail::greater(info(a).bits, 8);
    }

    TILEWRIGHT_CONSTEXPR Layout a_layout() const {
        return a_storage == detail::Storage::registers ? fragment(m, k, per_register())
                                                       : split_rows(m, k);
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

    /// The opcode without operands. CUDA 12.8 knows tcgen05's block sizes only as `.scale_vec`.
    TILEWRIGHT_CONSTEXPR detail::Text ptx(int toolkit = 1209) const {
        const char* kind = info(family).kind;
        const bool scaled = scale_block() > 0;
        detail::Text text;
        if (is_tcgen05()) {
            text.append("tcgen05.mma.cta_group::", cta_group, ".kind::", kind);
            if (scaled) text.append(".block_scale");
            if (k != 64 || !scaled) return text;
            return toolkit_supports(feature(), toolkit)
                       ? text.append(".block", scale_block())
                       : text.append(".scale_vec::", scales_per_row(), 'X');
        }
        text.append(is_mma_sync() ? "mma" : "wgmma.mma_async", ".sync.aligned");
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
    if (atom.family == MmaFamily::sm89 && target.has(Feature::mma_mxf8f6f4))
        atom.family = MmaFamily::sm120_mxf8f6f4, atom.scale = DType::ue8m0;
    return atom;
}

/// The wgmma with `n` columns whose A and B are both `type`, accumulating in 32 bits.
TILEWRIGHT_CONSTEXPR MmaAtom wgmma_atom(int n, DType type, Storage a_storage) {
    const DType c = usual_accumulator(type);
    return {
        MmaFamily::sm90_wgmma, 64, n, 256 / info(type).bits, type, type, c, DType::f32, a_storage};
}

}  // namespace detail
}  // namespace tilewright
