// Puts block scales from rows into the 128x4 order, in which each tile starts a block of its own.
#pragma once

#include "tilewright/atom/control.cuh"
#include "tilewright/kernels/expert_tiles.cuh"
#include "tilewright/kernels/native/tile_scales.hpp"

namespace tilewright::detail::native {

/// The four scales of a row from `first` on, with zeros past its end.
TILEWRIGHT_DEVICE uint32_t scale_word(const ConstMatrixView& scales, int row, int first) {
    const uint8_t* from = &scales.at<const uint8_t>(row, first);
    const int left = int(scales.cols) - first;
    if (left >= 4 && scales.col_stride == 1 && reinterpret_cast<uintptr_t>(from) % 4 == 0) {
        return *reinterpret_cast<const uint32_t*>(from);
    }
    uint32_t word = 0;
#pragma unroll
    for (int i = 0; i < 4; ++i) word |= i < left ? from[i * scales.col_stride] << (8 * i) : 0;
    return word;
}

template <int size, int... larger>
TILEWRIGHT_DEVICE int2 expert_tokens(const TileScales& job, int tile, void* table,
                                     Indices<size, larger...>) {
    if constexpr (sizeof...(larger) > 0) {
        if (job.tile_rows != size) return expert_tokens(job, tile, table, Indices<larger...>{});
    }
    const ExpertTiles<size, 1> tiles(table, job.experts.count);
    if (threadIdx.x < 32) tiles.fill(job.experts, int(job.from.rows));
    __syncthreads();
    if (tile >= tiles.count()) return {0, 0};
    const TokenRange range = tiles.find(tile);
    return {range.first, range.end};
}

/// The first token of a tile and the end, as Places finds them; none if the tile does not exist.
/// The whole block calls it, and with experts has place_table_bytes of dynamic shared memory.
TILEWRIGHT_DEVICE int2 tile_tokens(const TileScales& job, int tile) {
    extern __shared__ int2 expert_table[];
    const int2 all = job.experts.count > 0
                         ? expert_tokens(job, tile, expert_table, TokenTileSizes{})
                         : int2{tile * job.tile_rows, int(job.from.rows)};
    return {all.x, min(all.y, all.x + job.tile_rows)};
}

/// A warp writes one block, and a thread the 16 bytes that four rows share.
template <class Job = TileScales>
__global__ __launch_bounds__(TileScales::threads) void tile_scales_kernel(const Job job) {
    launch_dependents();
    wait_for_prior_kernels();
    const int block_row = blockIdx.x / job.runs(), tile = block_row / job.tile_blocks();
    const int2 own = tile_tokens(job, tile);
    const int block_col = blockIdx.x % job.runs() * TileScales::run + threadIdx.x / 32;
    if (block_col >= job.block_cols() || own.x == own.y) return;

    const int lane = threadIdx.x % 32;
    const int first = own.x + block_row % job.tile_blocks() * scale_block_rows + lane;
    const auto word = [&](int row) {
        return row < own.y ? scale_word(job.from, row, block_col * scale_block_cols) : 0;
    };
    static_assert(ScaleRows::inner(1) == 16 && ScaleRows::inner(32) == 4);
    uint8_t* block =
        job.to + (int64_t(block_row) * job.block_cols() + block_col) * scale_block_bytes;
    reinterpret_cast<uint4*>(block)[lane] = {word(first), word(first + 32), word(first + 64),
                                             word(first + 96)};
}

}  // namespace tilewright::detail::native
