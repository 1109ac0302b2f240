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

    TILEWRIGHT_CONSTEXPR bool has_block_scales() const { return has_byte_scales(w); }
    /// The bits that an element of either operand takes up in shared memory.
    TILEWRIGHT_CONSTEXPR int shared_bits() const { return code_bits(x); }
    /// Whether TMA spreads every 16 weights over 16 bytes. The padding does not count as delivered.
    TILEWRIGHT_CONSTEXPR bool pads_w() const { return code_bits(w) < shared_bits(); }
    /// The K of one instruction.
    TILEWRIGHT_CONSTEXPR int atom_depth() const { return 256 / shared_bits(); }
    /// The 128x4 blocks that lie side by side along so much of K.
    TILEWRIGHT_CONSTEXPR int scale_blocks(int depth) const {
        return has_block_scales() ? depth / (scale_block_cols * info(w).block) : 0;
    }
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
    // clang-format on
};
inline constexpr int pair_count = sizeof format_pairs / sizeof format_pairs[0];

/// The row, or -1 if that target cannot multiply them so. sm_120 has no such way for 16 bits.
constexpr int find_pair(Format x, Format w, Target target) {
    for (int i = 0; i < pair_count; ++i) {
        const FormatPair& pair = format_pairs[i];
        if (pair.x != kernel_format(x) || pair.w != kernel_format(w)) continue;
        const bool has_mma = target.has(Feature::mma_mxf4nvf4_4x_ue4m3) && pair.shared_bits() <= 8;
        return has_mma || target.has(Feature::tcgen05_mma_mxf4nvf4_block16) ? i : -1;
    }
    return -1;
}

}  // namespace tilewright::detail
