// The table of tcgen05 kernels, and where a tile keeps things in shared and tensor memory. The
// planner and the kernels share it.
//
// They compute the transposed product: rows of w are the MMA's A, one in each lane of tensor
// memory, and tokens are its B, which can be narrow.
#pragma once

#include "tilewright/atom/descriptor.hpp"
#include "tilewright/kernels/operands/source.hpp"
#include "tilewright/target/target.hpp"

namespace tilewright::detail::sm100 {

struct TileShape {
    int tokens;
    int cluster_size;  ///< 1 CTA, or a pair whose CTAs each hold 128 rows of w and half of the
                       ///< tokens
};

inline constexpr TileShape tile_shapes[] = {{32, 1},  {64, 1},  {128, 1},
                                            {128, 2}, {192, 2}, {256, 2}};
inline constexpr int tile_count = sizeof tile_shapes / sizeof tile_shapes[0],
                     types_count = pair_count;

/// For `explain`.
constexpr const char* layout_words(int cluster_size) {
    return cluster_size > 1 ? "on a pair of blocks" : "on one block";
}

inline constexpr int block_rows = 128;
inline constexpr SwizzleMode swizzle = SwizzleMode::bytes128;

/// A warp reaches only its own quarter of the lanes, so a group of four covers the rows. The groups
/// take chunks of tokens in turn.
inline constexpr int output_groups = 2, output_warps = 4 * output_groups;
inline constexpr int load_warp = output_warps, mma_warp = load_warp + 1;
inline constexpr int block_threads = 32 * (mma_warp + 1);

/// Shared memory holds this much for barriers, then the stages, then the table of experts.
inline constexpr int control_bytes = 1024;
inline constexpr int max_stages = 12;

TILEWRIGHT_CONSTEXPR MmaFamily mma_family(FormatPair pair) {
    switch (pair.as_multiplied().x) {  // clang-format off
        case Format::nvfp4x2:
        case Format::nvfp4:   return MmaFamily::sm100_mxf4nvf4;
        case Format::mxfp4:   return MmaFamily::sm100_mxf4;
        case Format::mxfp8:   return MmaFamily::sm100_mxf8f6f4;
        case Format::fp8_row: return MmaFamily::sm100_f8f6f4;
        default:              return MmaFamily::sm100_f16;
    }  // clang-format on
}

struct Tile : StageMap {
    TILEWRIGHT_CONSTEXPR int rows() const { return block_rows * cluster_size; }
    TILEWRIGHT_CONSTEXPR MmaAtom atom() const {
        const FormatInfo w = info(pair.as_multiplied().w);
        return {mma_family(pair),     rows(),     tokens,  pair.atom_depth(), w.element,
                info(pair.x).element, DType::f32, w.scale, Storage::shared,   cluster_size};
    }

    TILEWRIGHT_CONSTEXPR SharedLayout codes(int rows) const {
        return shared_tile(swizzle, Major::k, pair.shared_bits(), {rows, depth, pair.x_terms()});
    }

    // Tensor memory: two accumulators, then four columns for each block of a stage's scales.
    static constexpr int tensor_columns = 512;
    TILEWRIGHT_CONSTEXPR int scale_blocks() const { return scale_rows() * scale_depth(); }
    /// The columns that an output warp takes at a time.
    TILEWRIGHT_CONSTEXPR int chunk() const { return lesser(tokens / output_groups, 32); }
    /// Accumulators that leave no room for the scales share a chunk of each group.
    TILEWRIGHT_CONSTEXPR int overlap() const {
        return 2 * tokens + 4 * scale_blocks() > tensor_columns ? output_groups * chunk() : 0;
    }
    TILEWRIGHT_CONSTEXPR int scales_column() const { return 2 * tokens - overlap(); }
    TILEWRIGHT_CONSTEXPR int allocated_columns() const {
        int columns = 32;
        while (columns < scales_column() + 4 * scale_blocks()) columns *= 2;
        return columns;
    }

    /// Formats of one MMA family differ only in bits of a descriptor, so the first one's kernels
    /// serve all.
    constexpr int kernel_pair() const {
        int first = 0;
        while (mma_family(format_pairs[first]) != mma_family(pair) ||
               format_pairs[first].x_terms() != pair.x_terms())
            ++first;
        return first;
    }
    constexpr bool fits() const { return allocated_columns() <= tensor_columns; }
    constexpr bool exists() const { return fits() && format_pairs[kernel_pair()] == pair; }

    /// Pairs are for products with tiles to spare.
    TILEWRIGHT_CONSTEXPR bool can_split() const { return cluster_size == 1; }
};

constexpr Tile make_tile(int pair, int shape) {
    const auto [tokens, cluster_size] = tile_shapes[shape];
    return {{format_pairs[pair], tokens, cluster_size,
             8 * int(swizzle) / format_pairs[pair].shared_bits()}};
}

using Params = BlackwellParams;

}  // namespace tilewright::detail::sm100
