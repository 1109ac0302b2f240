// The reductions of quantizers and norms. A largest magnitude is held as fp32 bits, which order as
// magnitudes do, with NaN on top.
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

/// The sum of floats, or the largest of such bits, over a row of the CTA's threads. Only their
/// number decides the order. A barrier must come between the constructor and `total`.
template <class T>
class RowTotal {
public:
    TILEWRIGHT_DEVICE explicit RowTotal(T own, uint32_t row = 0) : first_(row * (blockDim.x / 32)) {
        own = in_warp(own);
        if (threadIdx.x % 32 == 0) of_warp(threadIdx.x / 32) = own;
    }
    TILEWRIGHT_DEVICE T total() const {
        const uint32_t lane = threadIdx.x % 32;
        return in_warp(lane < blockDim.x / 32 ? of_warp(lane) : 0);
    }

private:
    TILEWRIGHT_DEVICE T& of_warp(uint32_t warp) const {
        __shared__ T totals[32];
        return totals[first_ + warp];
    }
    static TILEWRIGHT_DEVICE T in_warp(T own) {
        constexpr bool adds = same_type<T, float>;
        if constexpr (!adds && compiled_target.sm >= 80) {
            own = __reduce_max_sync(0xFFFFFFFF, own);
        } else {
#pragma unroll
            for (int lanes = 16; lanes; lanes /= 2) {
                const T other = __shfl_xor_sync(0xFFFFFFFF, own, lanes);
                own = adds ? own + other : max(own, other);
            }
        }
        return own;
    }

    uint32_t first_;
};

TILEWRIGHT_DEVICE uint32_t block_amax(uint32_t own, uint32_t row = 0) {
    const RowTotal<uint32_t> amax(own, row);
    __syncthreads();
    return amax.total();
}

}  // namespace tilewright::detail
