// The table of the tcgen05 kernels that decode slabs, and where a tile keeps things in shared and
// tensor memory. The planner and the kernels share it.
#pragma once

#include "tilewright/kernels/dequant/params.hpp"
#include "tilewright/kernels/sm100/tiles.hpp"

namespace tilewright::detail::sm100_dequant {

using namespace dequant;

struct TileShape {
    int tokens;
    int cluster_size;  ///< as in sm100::TileShape
    bool is_common;    ///< else only for types that are tuned
};

inline constexpr TileShape tile_shapes[] = {
    {32, 1, true}, {64, 1, false}, {128, 1, true}, {128, 2, false}, {256, 2, true}};
inline constexpr int tile_count = sizeof tile_shapes / sizeof(TileShape);
inline constexpr int types_count = operand_table.count;

/// Three warpgroups decode and write, and a fourth has the warps that issue copies and MMAs.
inline constexpr int working_groups = 3, block_threads = (working_groups + 1) * group_threads;
inline constexpr int block_slabs = sm100::block_rows / slab_rows;
/// The K of a step, which is that of fp8_block's scales.
inline constexpr int step_depth = info(Format::fp8_block).block;
inline constexpr int max_weight_stages = 16;

struct Tile : TileShape {
    OperandTypes types;

    TILEWRIGHT_CONSTEXPR Order order() const { return types.order(); }
    TILEWRIGHT_CONSTEXPR int rows() const { return sm100::block_rows * cluster_size; }
    TILEWRIGHT_CONSTEXPR int chunks() const { return step_depth / order().chunk_depth(); }
    TILEWRIGHT_CONSTEXPR MmaAtom atom() const {
        const DType type = types.operand;
        const auto family = type == DType::e4m3 ? MmaFamily::sm100_f8f6f4 : MmaFamily::sm100_f16;
        return {family, rows(),     tokens,     order().step_depth(), type,
                type,   DType::f32, DType::f32, Storage::tensor,      cluster_size};
    }

    /// Whether each step's sums have scales of their own. Others need no promotion here.
    TILEWRIGHT_CONSTEXPR bool promotes() const { return types.has_tile_scales(); }

    /// What the tensor cores take as it is stored has the other kernels.
    constexpr bool exists() const {
        const bool is_fp8 = types.operand == DType::e4m3;
        const Format x = is_fp8 ? Format::fp8_row : types.format;
        const bool is_plain = info(types.format).scaling == Scaling::none;
        if ((is_fp8 || is_plain) && find_pair(x, types.format, {100, Suffix::f}) >= 0) return false;
        const bool is_own = is_fp8 ? types.promotes : types.converts == can_convert(types.format);
        return is_own && !types.sparse && (is_common || types.is_tuned());
    }

    /// Decoding bounds a narrow tile, and a wide one needs the registers for its sums.
    TILEWRIGHT_CONSTEXPR int writer_groups() const { return tokens > 64 ? 2 : 1; }
    TILEWRIGHT_CONSTEXPR int decoder_groups() const { return working_groups - writer_groups(); }
    /// Wider tiles are for products with tiles to spare.
    TILEWRIGHT_CONSTEXPR bool can_split() const { return tokens <= 128; }

    // Tensor memory: the accumulators, and then the ring of decoded weights.
    TILEWRIGHT_CONSTEXPR int accumulators() const { return tokens < 256 ? 2 : 1; }
    TILEWRIGHT_CONSTEXPR int operand_columns() const {
        return step_depth * order().operand_bits / 32;
    }
    TILEWRIGHT_CONSTEXPR int operand_stages() const {
        const int room = sm100::Tile::tensor_columns - accumulators() * tokens;
        return lesser(room / operand_columns(), 4);
    }

    // Shared memory: barriers, the decoder, x's ring, the weights' ring, and the experts.
    /// A stage of x in one CTA: (token, k, chunk).
    TILEWRIGHT_CONSTEXPR SharedLayout x_boxes() const {
        return shared_tile(sm100::swizzle, Major::k, order().operand_bits,
                           {tokens / cluster_size, order().chunk_depth(), chunks()});
    }
    TILEWRIGHT_CONSTEXPR int x_bytes() const { return int(x_boxes().bytes()); }
    /// Short steps need more of them on their way, to hide the trip to L2.
    TILEWRIGHT_CONSTEXPR int x_stages() const { return x_bytes() > 8192 ? 4 : 8; }
    TILEWRIGHT_CONSTEXPR int weight_bytes() const {
        return block_slabs * chunks() * order().chunk_bytes();
    }
    TILEWRIGHT_CONSTEXPR int x_at() const {
        return round_up(sm100::control_bytes + types.decoder_bytes(), x_boxes().alignment());
    }
    TILEWRIGHT_CONSTEXPR int weights_at() const { return x_at() + x_stages() * x_bytes(); }
};

/// A kernel that promotes multiplies into one accumulator while it adds up the other.
constexpr Tile make_tile(int types, int shape) {
    Tile tile{tile_shapes[shape], operand_table.rows[types]};
    if (tile.promotes()) tile.tokens = lesser(tile.tokens, 192);
    return tile;
}

struct Params : DequantParams {
    TensorMap x_map;
    int weight_stages;
    int rank_workspace;  ///< the bytes that each CTA of a pair has for its split-K sums
};

}  // namespace tilewright::detail::sm100_dequant
