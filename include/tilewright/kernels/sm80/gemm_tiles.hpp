// The table of the `matmul` kernels that need only cp.async and mma.sync, and their arguments. The
// planner and the kernels share it.
#pragma once

#include "tilewright/atom/mma.hpp"
#include "tilewright/kernels/operands/row_major.hpp"
#include "tilewright/kernels/scheduler/params.hpp"

namespace tilewright::detail::sm80_gemm {

/// Stages of rows this wide fit four times in the 99 KiB of the smallest GPUs.
inline constexpr int row_bytes = 64, stages = 4;

TILEWRIGHT_CONSTEXPR bool multiplies_fp8(Target target) {
    return target.has(Feature::mma_e4m3_m16n8k32) && !emulates_fp8(target);
}

struct TileShape {
    int tokens, rows;
    int token_warps, row_warps;
};

inline constexpr TileShape tile_shapes[] = {{128, 256, 2, 4}, {128, 128, 4, 2}, {32, 128, 1, 4}};
inline constexpr int tile_count = sizeof tile_shapes / sizeof(TileShape), types_count = kind_count;

struct Tile : TileShape {
    OperandKind kind;

    /// Promoting takes a second set of accumulators, and so the smaller of the large tiles, as
    /// fp64 does. TF32 always promotes here.
    TILEWRIGHT_CONSTEXPR bool exists() const {
        if (kind.type == DType::tf32 && !kind.promotes) return false;
        if (tokens < 128) return !kind.promotes || kind.type == DType::e4m3;
        return (kind.promotes || bits() == 64) == (rows == 128);
    }

    /// tcgen05 takes the 16-bit products that need no promotion.
    TILEWRIGHT_CONSTEXPR bool is_used_on(Target target) const {
        if (kind.type == DType::e4m3) return multiplies_fp8(target);
        return kind.promotes || bits() != 16 || !target.has(Feature::tcgen05_mma_f16);
    }

    TILEWRIGHT_CONSTEXPR int bits() const { return info(kind.type).bits; }
    /// Ampere's fp64 atom has 8 rows, and only half of the rate from Hopper on.
    TILEWRIGHT_CONSTEXPR MmaAtom atom(Target target) const {
        const DType type = kind.type;
        MmaAtom own{MmaFamily::sm80, 16, 8, 256 / bits(), type, type, usual_accumulator(type)};
        if (type == DType::e4m3) own.family = MmaFamily::sm89;
        if (type == DType::f64 && target.has(Feature::mma_f64_m16n8k16)) {
            own.family = MmaFamily::sm90;
        } else if (type == DType::f64) {
            own.m = 8;
        }
        return own;
    }
    TILEWRIGHT_CONSTEXPR int threads() const { return 32 * token_warps * row_warps; }
    TILEWRIGHT_CONSTEXPR int depth() const { return 8 * row_bytes / bits(); }
    TILEWRIGHT_CONSTEXPR int stage_bytes() const { return (tokens + rows) * row_bytes; }
};

constexpr Tile make_tile(int kind, int shape) { return {tile_shapes[shape], operand_kinds[kind]}; }

struct Params : GemmParams {
    Rows x, w;
    int depth_bytes;
};

}  // namespace tilewright::detail::sm80_gemm
