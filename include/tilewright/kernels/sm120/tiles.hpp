// The table of sm_120's kernels: a row of `format_pairs` times a row of `tile_shapes`. The
// planner and the kernels share it.
#pragma once

#include "tilewright/atom/mma.hpp"
#include "tilewright/kernels/operands/format_pairs.hpp"

namespace tilewright::detail::sm120 {

/// Every tile has the rows of w that one block of scales covers.
inline constexpr int tile_rows = scale_block_rows;

struct TileShape {
    int tokens;
    int token_warps, row_warps;
    int fp4_depth;  ///< bytes have a depth of 128, as TMA pads narrower codes only in such boxes
};

inline constexpr TileShape tile_shapes[] = {
    {16, 1, 4, 256}, {32, 1, 4, 256}, {64, 2, 4, 256}, {128, 4, 2, 128}};
inline constexpr int tile_count = sizeof tile_shapes / sizeof tile_shapes[0],
                     types_count = pair_count;

/// A stage holds x's codes, w's codes, x's scales and w's scales.
struct Tile : TileShape {
    FormatPair pair;

    /// There is no block-scaled instruction for 16 bits.
    TILEWRIGHT_CONSTEXPR bool exists() const { return pair.shared_bits() <= 8; }

    /// Plain FP8 takes the block-scaled instruction too, with scales of 1: on GeForce cards that
    /// one has twice the rate.
    TILEWRIGHT_CONSTEXPR MmaAtom atom() const {
        const MmaFamily family = pair.w == Format::nvfp4   ? MmaFamily::sm120_mxf4nvf4
                                 : pair.shared_bits() == 4 ? MmaFamily::sm120_mxf4
                                                           : MmaFamily::sm120_mxf8f6f4;
        return {family,
                16,
                8,
                pair.atom_depth(),
                info(pair.x).element,
                info(pair.w).element,
                DType::f32,
                pair.w == Format::nvfp4 ? DType::ue4m3 : DType::ue8m0};
    }

    TILEWRIGHT_CONSTEXPR int consumer_warps() const { return token_warps * row_warps; }
    TILEWRIGHT_CONSTEXPR int threads() const { return 32 * (consumer_warps() + 1); }
    TILEWRIGHT_CONSTEXPR int depth() const { return pair.shared_bits() == 4 ? fp4_depth : 128; }
    TILEWRIGHT_CONSTEXPR int row_bytes() const { return depth() * pair.shared_bits() / 8; }
    TILEWRIGHT_CONSTEXPR int scale_bytes() const {
        return pair.scale_blocks(depth()) * scale_block_bytes;
    }

    TILEWRIGHT_CONSTEXPR int w_offset() const { return tokens * row_bytes(); }
    TILEWRIGHT_CONSTEXPR int x_scale_offset() const { return w_offset() + tile_rows * row_bytes(); }
    TILEWRIGHT_CONSTEXPR int w_scale_offset() const { return x_scale_offset() + scale_bytes(); }
    TILEWRIGHT_CONSTEXPR int stage_bytes() const { return w_scale_offset() + scale_bytes(); }
    TILEWRIGHT_CONSTEXPR int delivered_bytes() const {
        return w_offset() + tile_rows * depth() * code_bits(pair.w) / 8 + 2 * scale_bytes();
    }
};

constexpr Tile make_tile(int pair, int shape) { return {tile_shapes[shape], format_pairs[pair]}; }

/// The stages are followed by this room for their barriers, and then by the table of experts.
inline constexpr int barrier_bytes = 128;

}  // namespace tilewright::detail::sm120
