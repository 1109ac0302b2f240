// The table of sm_120's kernels: a row of `format_pairs` times a row of `tile_shapes`. The
// planner and the kernels share it.
#pragma once

#include "tilewright/atom/mma.hpp"
#include "tilewright/kernels/operands/source.hpp"

namespace tilewright::detail::sm120 {

/// Every tile has the rows of w that one block of scales covers.
inline constexpr int tile_rows = scale_block_rows;

struct TileShape {
    int tokens;
    int token_warps, row_warps;
};

inline constexpr TileShape tile_shapes[] = {{16, 1, 4}, {32, 1, 4}, {64, 2, 4}, {128, 4, 2}};
inline constexpr int tile_count = sizeof tile_shapes / sizeof tile_shapes[0],
                     types_count = pair_count;

struct Tile : StageMap {
    int token_warps, row_warps;

    /// There is no block-scaled instruction for 16 bits, and pairs that multiply alike share one.
    TILEWRIGHT_CONSTEXPR bool exists() const {
        return pair.shared_bits() <= 8 && pair == pair.as_multiplied();
    }

    /// Plain FP8 takes the block-scaled instruction too; see at_full_rate.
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
};

/// Bytes have a depth of 128, as TMA pads narrower codes only in such boxes.
constexpr Tile make_tile(int types, int shape) {
    const FormatPair pair = format_pairs[types];
    const auto [tokens, token_warps, row_warps] = tile_shapes[shape];
    const int depth = pair.shared_bits() == 4 && tokens * pair.x_terms() <= 64 ? 256 : 128;
    return {{pair, tokens, 1, depth}, token_warps, row_warps};
}

/// The stages are followed by this room for their barriers, and then by the table of experts.
inline constexpr int max_stages = 8, barrier_bytes = 16 * max_stages;

}  // namespace tilewright::detail::sm120
