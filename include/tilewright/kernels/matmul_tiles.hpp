// The table of Hopper's `matmul` kernels, and their arguments. The planner and the kernels share
// it.
#pragma once

#include "tilewright/atom/mma.hpp"
#include "tilewright/atom/tensor_map.hpp"
#include "tilewright/kernels/matmul.hpp"
#include "tilewright/kernels/schedule.hpp"

namespace tilewright::detail::sm90_matmul {

inline constexpr int group_threads = 128;
/// Operands arrive in boxes of 64 rows by 128 bytes of K, in either major order. A warpgroup
/// multiplies one box of a, and each of its warps finishes 16 rows.
inline constexpr int box_rows = 64, warp_rows = 16;
inline constexpr SwizzleMode swizzle = SwizzleMode::bytes128;
inline constexpr int box_bytes = box_rows * int(swizzle);

/// A warp's results leave through two such boxes in turn.
inline constexpr SharedLayout out_box = shared_tile(swizzle, Major::k, 16, {warp_rows, 64});
inline constexpr int warp_staging_bytes = 2 * out_box.bytes();

/// `rows` of an operand by one stage's K, box after box.
TILEWRIGHT_CONSTEXPR SharedLayout operand_tile(int bits, Major major, int rows) {
    const Tuple shape{rows, 8 * int(swizzle) / bits};
    return major == Major::k ? shared_tile(swizzle, major, bits, shape)
                             : shared_tile(swizzle, major, bits, shape, {1, 0});
}

struct Tile {
    DType type;
    int rows, cols;
    bool promotes;  ///< as in OperandKind

    TILEWRIGHT_CONSTEXPR MmaAtom atom() const { return wgmma_atom(cols, type, Storage::shared); }
    TILEWRIGHT_CONSTEXPR int bits() const { return info(type).bits; }
    TILEWRIGHT_CONSTEXPR int depth() const { return 8 * int(swizzle) / bits(); }
    TILEWRIGHT_CONSTEXPR int groups() const { return rows / box_rows; }
    /// Registers move between whole warpgroups, so two consumers need one for the producer.
    TILEWRIGHT_CONSTEXPR int threads() const {
        return groups() * group_threads + (groups() > 1 ? group_threads : 32);
    }
    TILEWRIGHT_CONSTEXPR int stage_bytes() const { return (rows + cols) * int(swizzle); }
    TILEWRIGHT_CONSTEXPR int staging_bytes() const { return rows / warp_rows * warp_staging_bytes; }
    /// The stages fill 192 KiB. The staging boxes follow, and then the barriers.
    TILEWRIGHT_CONSTEXPR int stages() const { return 192 * 1024 / stage_bytes(); }
    TILEWRIGHT_CONSTEXPR int staging_offset() const { return stages() * stage_bytes(); }
    TILEWRIGHT_CONSTEXPR int barrier_offset() const { return staging_offset() + staging_bytes(); }
    TILEWRIGHT_CONSTEXPR int shared_bytes() const { return barrier_offset() + stages() * 16; }
};

inline constexpr Tile tiles[] = {
    // clang-format off
    {DType::bf16, 128, 256, false}, {DType::bf16, 128, 128, false}, {DType::bf16, 64, 64, false},
    {DType::f16,  128, 256, false}, {DType::f16,  128, 128, false}, {DType::f16,  64, 64, false},
    {DType::e4m3, 128, 128, true},  {DType::e4m3,  64,  64, true},
    {DType::bf16, 128, 128, true},  {DType::bf16,  64,  64, true},
    {DType::tf32, 128, 128, true},
    // clang-format on
};
inline constexpr int tile_count = sizeof tiles / sizeof tiles[0];

/// An operand as a kernel reads it.
struct Source {
    ConstMatrixView stack;  ///< the batch as one row-major matrix: [K, rows] if it is MN-major
    Major major;
    int batch_lines;  ///< rows of `stack` from one member to the next
    Factors tile_scales = {}, row_scales = {}, global_scales = {};
};

struct Params {
    TensorMap a_map, b_map, out_map;
    Source a, b;
    MatmulOutput output;
    /// The batch as one matrix, if TMA stores the result; otherwise empty.
    ConstMatrixView out_stack;
    int out_batch_lines;
    /// Its blocks are teams, its tokens are rows of a, and its rows are those of each b in turn.
    Schedule schedule;
    int team;       ///< 1, or 2 for blocks that take tiles one above the other and share b
    int col_tiles;  ///< in one member of the batch
};

}  // namespace tilewright::detail::sm90_matmul
