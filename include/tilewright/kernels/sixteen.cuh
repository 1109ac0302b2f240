// A thread's share of a quantizer's input: sixteen 16-bit values.
#pragma once

#include <cuda_fp16.h>

#include "tilewright/format/codec.hpp"

namespace tilewright::detail {

template <DType type>
struct Sixteen {
    uint32_t pairs[8] = {};

    TILEWRIGHT_DEVICE float operator[](int i) const { return widen(pairs[i / 2], i % 2); }

    /// As fp32 bits. With the sign shifted out, integers order as magnitudes do, NaN included.
    TILEWRIGHT_DEVICE uint32_t largest() const {
        uint32_t top = 0;
#pragma unroll
        for (const uint32_t pair : pairs) top = max(top, max(pair << 1, pair << 17));
        return magnitude_bits(widen(top >> 17, 0));
    }

    TILEWRIGHT_DEVICE static float widen(uint32_t pair, int half) {
        if constexpr (type == DType::bf16) {
            return bit_cast<float>(half ? pair & 0xFFFF0000 : pair << 16);
        } else {
            return __half2float(__ushort_as_half(pair >> (16 * half)));
        }
    }
};

TILEWRIGHT_DEVICE uint32_t largest_in_warp(uint32_t own) {
#if __CUDA_ARCH__ >= 800
    return __reduce_max_sync(0xFFFFFFFF, own);
#else
    for (int lanes = 16; lanes; lanes /= 2) own = max(own, __shfl_xor_sync(0xFFFFFFFF, own, lanes));
    return own;
#endif
}

/// If the block has several rows of threads, each passes its number and gets its own result.
TILEWRIGHT_DEVICE uint32_t largest_in_block(uint32_t own, uint32_t row = 0) {
    __shared__ uint32_t of_warp[32];
    const uint32_t lane = threadIdx.x % 32, warps = blockDim.x / 32, first = row * warps;
    own = largest_in_warp(own);
    if (lane == 0) of_warp[first + threadIdx.x / 32] = own;
    __syncthreads();
    return largest_in_warp(lane < warps ? of_warp[first + lane] : 0);
}

}  // namespace tilewright::detail
