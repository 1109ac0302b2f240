// The stages and arguments of the sm_100 and sm_120 kernels, which read both operands as they are
// stored.
#pragma once

#include "tilewright/atom/tensor_map.hpp"
#include "tilewright/kernels/operands/format_pairs.hpp"
#include "tilewright/kernels/scheduler/params.hpp"

namespace tilewright::detail {

/// A map of scales counts its columns in these many to a 128x4 block.
inline constexpr int scale_block_units = scale_block_bytes / 8;

/// One CTA's stage: codes of 128 rows of w and of each term of x, and then their scales in 128x4
/// blocks. The CTAs of a pair each have half of x's codes, and all of its scales.
struct StageMap {
    FormatPair pair;
    int tokens, cluster_size, depth;

    TILEWRIGHT_CONSTEXPR int row_bytes() const { return depth * pair.shared_bits() / 8; }
    TILEWRIGHT_CONSTEXPR int x_at(int term = 0) const {
        return (scale_block_rows + term * tokens / cluster_size) * row_bytes();
    }
    /// The blocks of scales along K, and down the tokens of one term.
    TILEWRIGHT_CONSTEXPR int scale_depth() const {
        return pair.has_block_scales() ? depth / (scale_block_cols * pair.block()) : 0;
    }
    TILEWRIGHT_CONSTEXPR int x_scale_rows() const { return ceil_div(tokens, scale_block_rows); }
    TILEWRIGHT_CONSTEXPR int scale_rows() const { return 1 + pair.x_terms() * x_scale_rows(); }
    /// Row 0 is that of w.
    TILEWRIGHT_CONSTEXPR int scales_at(int row, int along = 0) const {
        return x_at(pair.x_terms()) + (row * scale_depth() + along) * scale_block_bytes;
    }
    TILEWRIGHT_CONSTEXPR int used_bytes() const { return scales_at(scale_rows()); }
    TILEWRIGHT_CONSTEXPR int stage_bytes() const { return round_up(used_bytes(), 1024); }

    /// What copies deliver, which leaves out any padding.
    TILEWRIGHT_CONSTEXPR int w_bytes() const {
        return scale_block_rows * depth * code_bits(pair.w) / 8 + scale_depth() * scale_block_bytes;
    }
    TILEWRIGHT_CONSTEXPR int x_bytes() const {
        return scales_at(0) - x_at() + (pair.has_unit_x_scales() ? 0 : used_bytes() - scales_at(1));
    }
    /// A stage's columns in the maps. One of codes counts FP4 in bytes, unless it pads them.
    TILEWRIGHT_CONSTEXPR int code_step() const { return lesser(depth, row_bytes()); }
    TILEWRIGHT_CONSTEXPR int scale_step() const { return scale_depth() * scale_block_units; }
};

/// Both maps have three dimensions, and give zeros outside the matrix.
struct Source {
    /// (group, row, column). A column is an element, but a byte where FP4 stays two to a byte.
    /// NVFP4 terms of x count as groups.
    TensorMap codes;
    /// (group, block of 128 rows, block along K x scale_block_units). Boxes arrive unswizzled, as
    /// [block of rows][block along K][512 bytes].
    ///
    /// w's blocks are the usual ones. Each token tile of x starts a block of its own, whatever its
    /// size and its first token.
    TensorMap scales;
    int group_step;  ///< 1, or 0 if all groups share this operand: multiply a group by it
};

struct BlackwellParams : GemmParams {
    Source x, w;
    int x_term_pitch;  ///< see XTerms
    int stages, delivered_bytes;
    bool has_unit_x_scales;  ///< see FormatPair. No copy brings them
    // For sm_100:
    uint32_t description;  ///< of the atom, with the pair of this call
    /// Of fp8_block, by (128 rows, step). They count only if the word at `promotes` is not 0.
    Factors w_tile_scales;
    const int32_t* promotes;
    bool steals;  ///< the grid has a cluster for each tile, and clusters take over each other's
};

}  // namespace tilewright::detail
