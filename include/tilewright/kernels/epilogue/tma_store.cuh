// Stores a warp's 16 rows of accumulators by TMA, which goes on while the next tile is multiplied.
// Each warp has its own shared memory for this, so warps never wait for each other.
#pragma once

#include "tilewright/atom/copy.cuh"
#include "tilewright/atom/tma.cuh"
#include "tilewright/kernels/epilogue/scaling.cuh"

namespace tilewright::detail {

/// `staging` is the shared address of two tiles like `box`, which take turns.
template <SharedLayout box, DType type, class Accumulator>
TILEWRIGHT_DEVICE void store_boxes(const Accumulator& acc, const TensorMap& y, const Place& place,
                                   uint32_t staging) {
    constexpr int box_cols = size(box.layout.mode(1)), box_bytes = box.bytes();
    constexpr int boxes = Accumulator::partition.columns / box_cols;
    const int lane = threadIdx.x % 32;
    const auto rounded = convert<Either<type == DType::bf16, BFloat16, Float16>>(acc);
#pragma unroll
    for (int index = 0; index < boxes; ++index) {
        const uint32_t address = staging + index % 2 * box_bytes;
        if (lane == 0) tma_store_wait<(boxes > 1)>();
        __syncwarp();
#pragma unroll
        for (int col = 0; col < box_cols; col += 16) {
            const uint32_t* square = rounded.registers + (index * box_cols + col) / 4;
            copy<"stmatrix_x4"_copy>(address + byte_at<box>(lane % 16, col + lane / 16 * 8),
                                     reinterpret_cast<const uint32_t(&)[4]>(*square));
        }
        fence_async_proxy();
        __syncwarp();
        if (lane == 0) {
            copy_box<BoxCopy::store>(address, y,
                                     {place.row + index * box_cols, place.token, int(place.group)});
            tma_store_commit();
        }
    }
}

}  // namespace tilewright::detail
