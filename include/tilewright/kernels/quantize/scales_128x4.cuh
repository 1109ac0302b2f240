// Puts block scales from rows into the 128x4 order, in which each tile starts a block of its own.
#pragma once

#include "tilewright/atom/control.cuh"
#include "tilewright/kernels/quantize/jobs.hpp"
#include "tilewright/kernels/scheduler/expert_tiles.cuh"

namespace tilewright::detail {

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

/// The first token of a tile and the end, as Places finds them; none if the tile does not exist.
/// The whole CTA calls it, and with experts has expert_table_bytes of dynamic shared memory.
TILEWRIGHT_DEVICE int2 tile_tokens(const TileScales& job, int tile) {
    extern __shared__ int2 expert_table[];
    Place place{tile * job.tile_rows, 0, int(job.from.rows)};
    if (job.experts.count > 0) {
        const ExpertTiles tiles(expert_table, job.experts.count);
        if (threadIdx.x < 32) tiles.fill(job.experts, place.end, job.tile_rows);
        __syncthreads();
        place = tile < tiles.count() ? tiles.find(tile, job.tile_rows) : Place{};
    }
    return {place.token, min(place.end, place.token + job.tile_rows)};
}

/// A warp writes one block, and a thread the 16 bytes that four rows share.
template <class Job = TileScales>
__global__ __launch_bounds__(TileScales::threads) void tile_scales_kernel(const Job job) {
    follow_prior_kernels();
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

}  // namespace tilewright::detail
