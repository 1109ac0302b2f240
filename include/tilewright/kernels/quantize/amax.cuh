// The largest magnitude, as fp32 bits. Those order as magnitudes do, with NaN on top.
#pragma once

#include "tilewright/kernels/reference/vector.hpp"

namespace tilewright::detail {

template <DType type, int size>
TILEWRIGHT_DEVICE uint32_t amax_of(const Vector<type, size>& vector) {
    uint32_t top = 0;
#pragma unroll
    for (const uint32_t pair : vector.words) top = max(top, max(pair << 1, pair << 17));
    return magnitude_bits(half_of<type>(top >> 17, 0));
}

TILEWRIGHT_DEVICE uint32_t warp_amax(uint32_t own) {
#if __CUDA_ARCH__ >= 800
    return __reduce_max_sync(0xFFFFFFFF, own);
#else
    for (int lanes = 16; lanes; lanes /= 2) own = max(own, __shfl_xor_sync(0xFFFFFFFF, own, lanes));
    return own;
#endif
}

/// If the CTA has several rows of threads, each passes its number and gets its own result.
TILEWRIGHT_DEVICE uint32_t block_amax(uint32_t own, uint32_t row = 0) {
    __shared__ uint32_t of_warp[32];
    const uint32_t lane = threadIdx.x % 32, warps = blockDim.x / 32, first = row * warps;
    own = warp_amax(own);
    if (lane == 0) of_warp[first + threadIdx.x / 32] = own;
    __syncthreads();
    return warp_amax(lane < warps ? of_warp[first + lane] : 0);
}

}  // namespace tilewright::detail
