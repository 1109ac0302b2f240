// The pairs of formats that Blackwell's tensor cores multiply as they are stored.
#pragma once

#include "tilewright/format/block_format.hpp"
#include "tilewright/target/target.hpp"

namespace tilewright::detail {

/// Block scales come in the 128x4 order of format/scale_layout.hpp, whose unit is this block.
inline constexpr int scale_block_rows = 128, scale_block_cols = 4;
inline constexpr int scale_block_bytes = scale_block_rows * scale_block_cols;

struct FormatPair {
    Format x, w;  ///< fp8_row stands for fp8 too

    constexpr bool operator==(const FormatPair&) const = default;

    TILEWRIGHT_CONSTEXPR bool has_block_scales() const {
        return has_byte_scales(x) || has_byte_scales(w);
    }
    /// FP8 x meets MX weights as MXFP8 whose block scales are all 1.
    TILEWRIGHT_CONSTEXPR bool has_unit_x_scales() const {
        return has_block_scales() && !has_byte_scales(x);
    }
    /// fp8_block weights are MXFP8 too, if packing finds that their scales are powers of two.
    /// Otherwise their block scales are 1, and each step's sums are scaled in fp32.
    TILEWRIGHT_CONSTEXPR bool has_tile_scales() const { return w == Format::fp8_block; }
    TILEWRIGHT_CONSTEXPR FormatPair as_multiplied() const {
        return {has_unit_x_scales() ? Format::mxfp8 : x, has_tile_scales() ? Format::mxfp8 : w};
    }
    /// The K that a block scale serves.
    TILEWRIGHT_CONSTEXPR int block() const { return info(as_multiplied().w).block; }
    /// A stage has all terms of x, and the same weights meet each.
    TILEWRIGHT_CONSTEXPR int x_terms() const { return x == Format::nvfp4x2 ? 2 : 1; }
    /// The bits that an element of either operand takes up in shared memory.
    TILEWRIGHT_CONSTEXPR int shared_bits() const { return code_bits(x); }
    /// Whether TMA spreads every 16 weights over 16 bytes. The padding does not count as delivered.
    TILEWRIGHT_CONSTEXPR bool pads_w() const { return code_bits(w) < shared_bits(); }
    /// The K of one instruction.
    TILEWRIGHT_CONSTEXPR int atom_depth() const { return 256 / shared_bits(); }
};

inline constexpr FormatPair format_pairs[] = {
    // clang-format off
    {Format::nvfp4,   Format::nvfp4},
    {Format::mxfp4,   Format::mxfp4},
    {Format::mxfp8,   Format::mxfp4},
    {Format::mxfp8,   Format::mxfp6_e2m3},
    {Format::mxfp8,   Format::mxfp6_e3m2},
    {Format::mxfp8,   Format::mxfp8},
    {Format::fp8_row, Format::fp8_row},
    {Format::bf16,    Format::bf16},
    {Format::fp16,    Format::fp16},
    {Format::nvfp4x2, Format::nvfp4},
    {Format::fp8_row, Format::mxfp4},
    {Format::fp8_row, Format::mxfp6_e2m3},
    {Format::fp8_row, Format::mxfp6_e3m2},
    {Format::fp8_row, Format::mxfp8},
    {Format::mxfp8,   Format::fp8_block},
    // clang-format on
};
inline constexpr int pair_count = sizeof format_pairs / sizeof format_pairs[0];

/// The row, or -1 if that target cannot multiply them so. sm_120 has no such way for 16 bits
/// or tiles.
constexpr int find_pair(Format x, Format w, Target target, bool is_packed = false) {
    for (int i = 0; i < pair_count; ++i) {
        const FormatPair& pair = format_pairs[i];
        if (pair.x != kernel_format(x) || pair.w != kernel_format(w)) continue;
        if (pair.has_tile_scales() && !is_packed) continue;
        const bool has_mma = target.has(Feature::mma_mxf4nvf4_4x_ue4m3) &&
                             pair.shared_bits() <= 8 && !pair.has_tile_scales();
        return has_mma || target.has(Feature::tcgen05_mma_mxf4nvf4_block16) ? i : -1;
    }
    return -1;
}

}  // namespace tilewright::detail
