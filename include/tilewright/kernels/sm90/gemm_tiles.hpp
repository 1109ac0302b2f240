// The table of Hopper's `matmul` kernels, and their arguments. The planner and the kernels share
// it.
#pragma once

#include "tilewright/atom/mma.hpp"
#include "tilewright/kernels/operands/widen.hpp"
#include "tilewright/kernels/scheduler/params.hpp"
#include "tilewright/kernels/sm90/boxes.hpp"

namespace tilewright::detail::sm90_gemm {

inline constexpr int group_threads = 128;
/// Operands arrive in boxes of 64 rows by 128 bytes of K, in either major order. A warpgroup
/// multiplies one box of x, and each of its warps finishes 16 tokens.
inline constexpr int box_rows = 64, warp_rows = 16;
inline constexpr SwizzleMode swizzle = SwizzleMode::bytes128;
inline constexpr int box_bytes = box_rows * int(swizzle);

/// `rows` of an operand by one stage's K, box after box.
TILEWRIGHT_CONSTEXPR SharedLayout operand_tile(int bits, Major major, int rows) {
    const Tuple shape{rows, 8 * int(swizzle) / bits};
    return major == Major::k ? shared_tile(swizzle, major, bits, shape)
                             : shared_tile(swizzle, major, bits, shape, {1, 0});
}

struct TileShape {
    int tokens, rows;
};

inline constexpr TileShape tile_shapes[] = {{128, 256}, {128, 128}, {64, 64}};
inline constexpr int tile_count = sizeof tile_shapes / sizeof(TileShape), types_count = kind_count;

struct Tile : TileShape {
    OperandKind kind;

    /// Whether its operands come from fp32, and not from 16-bit types that disagree.
    TILEWRIGHT_CONSTEXPR bool takes_fp32() const {
        return kind.type == DType::tf32 && (!kind.promotes || kind.run == fp32_kind.run);
    }
    /// Promoting takes a second set of accumulators, so the widest tile then goes in two parts.
    /// That needs each stage to be a whole run.
    TILEWRIGHT_CONSTEXPR int parts() const { return kind.promotes && rows > 128 ? 2 : 1; }
    TILEWRIGHT_CONSTEXPR bool exists() const {
        if (kind.type == DType::tf32) return (rows != 128) == takes_fp32();
        return kind.type != DType::f64 && (parts() == 1 || depth() == kind.run);
    }
    /// Whether TMA also stores results of its sums' own type, which are these kinds' usual ones.
    TILEWRIGHT_CONSTEXPR bool stores_sums() const { return takes_fp32() || kind.type == DType::s8; }
    TILEWRIGHT_CONSTEXPR MmaAtom atom() const {
        return wgmma_atom(rows / parts(), kind.type, Storage::shared);
    }
    TILEWRIGHT_CONSTEXPR int bits() const { return info(kind.type).bits; }
    TILEWRIGHT_CONSTEXPR int depth() const { return 8 * int(swizzle) / bits(); }
    TILEWRIGHT_CONSTEXPR int groups() const { return tokens / box_rows; }
    /// Registers move between whole warpgroups, so two consumers need one for the producer.
    TILEWRIGHT_CONSTEXPR int threads() const {
        return groups() * group_threads + (groups() > 1 ? group_threads : 32);
    }
    TILEWRIGHT_CONSTEXPR int stage_bytes() const { return (tokens + rows) * int(swizzle); }
    TILEWRIGHT_CONSTEXPR int staging_bytes() const {
        return tokens / warp_rows * warp_staging_bytes;
    }
    /// The stages fill 192 KiB. The staging boxes follow, and then the barriers.
    TILEWRIGHT_CONSTEXPR int stages() const { return 192 * 1024 / stage_bytes(); }
    TILEWRIGHT_CONSTEXPR int staging_offset() const { return stages() * stage_bytes(); }
    TILEWRIGHT_CONSTEXPR int barrier_offset() const { return staging_offset() + staging_bytes(); }
    TILEWRIGHT_CONSTEXPR int shared_bytes() const { return barrier_offset() + stages() * 16; }
};

constexpr Tile make_tile(int kind, int shape) { return {tile_shapes[shape], operand_kinds[kind]}; }

/// An operand as the kernel reads it.
struct Boxes {
    TensorMap map;  ///< (matrix of the batch, row, k), or (matrix, k, row) if it is MN-major
    Major major;
    int group_step;  ///< 1, or 0 if the batch shares this operand
    Factors tile_scales;
};

struct Params : GemmParams, BoxParams {
    Boxes x, w;
    bool paired;  ///< two CTAs take tiles one above the other, and each loads half of w for both
};

}  // namespace tilewright::detail::sm90_gemm
