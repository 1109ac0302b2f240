// The tiles of the mma.sync kernels, and the resources that follow. The planner, the launcher and
// the kernel all read them.
#pragma once

#include "tilewright/kernels/dequant/params.hpp"
#include "tilewright/kernels/operands/row_major.hpp"

namespace tilewright::detail::sm80 {

using namespace dequant;

/// The operands that a tile is built for.
enum class Serves { all, bits8, bits16, widened_fp4 };

/// Four warps are a group, which holds a slab as a warpgroup would. Groups side by side along N are
/// a K slice, and each slice takes its own chunk of every stage.
struct TileShape {
    int tokens;
    int group_slabs;  ///< which share each fragment of x that a warp loads
    int slice_groups;
    int k_slices;
    int blocks_per_sm;  ///< that its registers must leave room for
    int ring_kib;       ///< the most for its stages and decoder. Every target gets the same
    Serves serves;
};

// FP8 tiles have half the sums: sm_90 and sm_100 make that instruction out of 16-bit ones, which
// takes registers.
// clang-format off
inline constexpr TileShape tile_shapes[] = {
    {  8, 1, 1, 2, 4, 32, Serves::widened_fp4},
    { 16, 1, 1, 2, 4, 32, Serves::widened_fp4},
    { 16, 2, 1, 2, 2, 54, Serves::widened_fp4},
    { 16, 1, 2, 1, 2, 48, Serves::all},
    { 32, 2, 1, 2, 2, 54, Serves::widened_fp4},
    { 64, 2, 1, 1, 2, 48, Serves::bits16},
    {128, 2, 2, 1, 1, 88, Serves::bits16},
    { 64, 1, 2, 1, 1, 88, Serves::bits8},
    {128, 1, 2, 1, 1, 99, Serves::bits8},
};
// clang-format on
inline constexpr int tile_count = sizeof(tile_shapes) / sizeof(TileShape);
inline constexpr int types_count = operand_table.count;

inline constexpr int min_stages = 2, max_stages = 5;

/// Elsewhere ptxas makes an FP8 `mma.sp` out of some fifty instructions.
TILEWRIGHT_CONSTEXPR bool has_sparse_fp8(Target code) {
    return code.sm == 89 || code.has(Feature::mma_mxf8f6f4);
}

/// One kernel.
struct Tile : TileShape {
    static constexpr int row_bytes = 128;  ///< of x in a chunk
    OperandTypes types;

    TILEWRIGHT_CONSTEXPR Order order() const { return types.order(); }
    TILEWRIGHT_CONSTEXPR MmaAtom atom() const {
        const DType type = types.operand;
        using enum MmaFamily;
        const MmaFamily family =
            type == DType::e4m3 ? (types.sparse ? sm89_sp : sm89) : (types.sparse ? sm80_sp : sm80);
        return {family, 16, 8, order().step_depth() << types.sparse, types.weight_operand(), type};
    }

    /// Adding up in fp32 costs next to nothing here, so none has short sums.
    constexpr bool exists() const {
        const bool is_served =
            serves == Serves::all ||
            serves == (order().operand_bits == 8 ? Serves::bits8 : Serves::bits16) ||
            (serves == Serves::widened_fp4 && order().operand_bits == 16 &&
             code_bits(types.format) == 4 && types.is_tuned());
        return is_served && !types.has_short_sums();
    }

    /// Whether x may have a scale for every 128 of K. Its codes are e4m3 or, without FP8, bf16.
    TILEWRIGHT_CONSTEXPR bool scales_x() const {
        return types.has_tile_scales() && types.operand != DType::f16;
    }

    TILEWRIGHT_CONSTEXPR int slice_threads() const { return slice_groups * group_threads; }
    TILEWRIGHT_CONSTEXPR int threads() const { return k_slices * slice_threads(); }
    TILEWRIGHT_CONSTEXPR int slabs() const { return slice_groups * group_slabs; }
    TILEWRIGHT_CONSTEXPR int rows() const { return slabs() * slab_rows; }
    TILEWRIGHT_CONSTEXPR int depth() const { return k_slices * order().chunk_depth(); }

    /// A K slice's part of a stage is x, then a chunk of each slab, then x's scales.
    TILEWRIGHT_CONSTEXPR SharedLayout x_box(int element_bits) const {
        return shared_tile(SwizzleMode::bytes128, Major::k, element_bits,
                           {tokens, 8 * row_bytes / element_bits});
    }
    TILEWRIGHT_CONSTEXPR int weights_at() const { return tokens * row_bytes; }
    TILEWRIGHT_CONSTEXPR int x_scales_at() const {
        return weights_at() + slabs() * order().chunk_bytes();
    }
    TILEWRIGHT_CONSTEXPR int slice_bytes() const {
        return round_up(x_scales_at() + (scales_x() ? tokens * 4 : 0), row_bytes);
    }
    TILEWRIGHT_CONSTEXPR int stage_bytes() const { return k_slices * slice_bytes(); }
    TILEWRIGHT_CONSTEXPR int stages() const {
        const int room = 1024 * ring_kib - types.decoder_bytes();
        return greater(min_stages, lesser(max_stages, room / stage_bytes()));
    }
    TILEWRIGHT_CONSTEXPR int partial_bytes() const { return 4 * tokens * rows(); }

    /// Offsets in a CTA's shared memory. The stages are at 0, where the slices' sums later go too.
    TILEWRIGHT_CONSTEXPR int decoder_at() const {
        return greater(stages() * stage_bytes(), (k_slices - 1) * partial_bytes());
    }
    TILEWRIGHT_CONSTEXPR int expert_table_at() const {
        return decoder_at() + types.decoder_bytes();
    }
    TILEWRIGHT_CONSTEXPR int shared_bytes(int experts) const {
        return expert_table_at() + expert_table_bytes(experts);
    }
};

constexpr Tile make_tile(int types, int shape) {
    Tile tile{tile_shapes[shape], operand_table.rows[types]};
    // Widely spread scales need more registers than four CTAs leave.
    if (tile.order().may_spread() && tile.tokens > 8)
        tile.blocks_per_sm = lesser(tile.blocks_per_sm, 3);
    return tile;
}

struct Params : DequantParams {
    Rows x;  ///< its matrices are its terms
    int depth_bytes;
};

}  // namespace tilewright::detail::sm80
