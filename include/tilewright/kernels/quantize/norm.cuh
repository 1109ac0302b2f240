// RMSNorm on a GPU. Under PDL it runs while the product that follows loads its weights.
#pragma once

#include "tilewright/kernels/quantize/by_row.cuh"

namespace tilewright::detail {

/// For x that `fits_registers`, with `kept` pieces in each thread. It writes x's own type or, if it
/// `quantizes`, the FP8 operand that by_row.cuh would make of that.
template <DType type, int kept, bool quantizes>
__global__ __maxnreg__(kept > 2 ? 64 : 48) void normalize_rows_kernel(
    const __grid_constant__ QuantizeRows job) {
    using Row = TokenPieces<type, quantizes ? 1 : 2>;
    constexpr int size = Row::size;
    const uint32_t stride = size * blockDim.x;
    const int left = int(job.x.cols - size * threadIdx.x);
    const auto* weight = static_cast<const uint16_t*>(job.norm.weight.data) + size * threadIdx.x;
    // The kernel before this one may write the weight, so it can only be brought near.
#pragma unroll
    for (int i = 0; i < kept; ++i) prefetch_to_l2(weight + min(int(i * stride), left - size));
    const Row row(job);
    if (row.token < 0) return;

    typename Row::Piece pieces[kept], weights[kept];
#pragma unroll
    for (int i = 0; i < kept; ++i) {
        row.load(i * stride, pieces[i]);
        // Every token reads these, so they stay in L1.
        const uint4 own =
            *reinterpret_cast<const uint4*>(weight + min(int(i * stride), left - size));
        weights[i][0] = own.x, weights[i][1] = own.y, weights[i][2] = own.z, weights[i][3] = own.w;
    }
    float values[kept][size], squares = 0, amax = 0;
#pragma unroll
    for (int i = 0; i < kept * size; ++i) {
        const float x = half_of<type>(pieces[i / size][i % size / 2], i % 2);
        squares = fmaf(x, x, squares);
        values[i / size][i % size] = x * half_of<type>(weights[i / size][i % size / 2], i % 2);
        amax = fmaxf(amax, fabsf(values[i / size][i % size]));
    }
    // Scaling and rounding keep the order of magnitudes, so one barrier serves both reductions.
    const RowTotal<float> sum(squares, threadIdx.y);
    if constexpr (quantizes) {
        amax = __uint_as_float(block_amax(__float_as_uint(amax), threadIdx.y));
    } else {
        __syncthreads();
    }
    const float factor = inverse_rms(job.norm, sum.total());
#pragma unroll
    for (int i = 0; i < kept * size; i += 2) {
        const float* pair = &values[i / size][i % size];
        pieces[i / size][i % size / 2] = round_pair<type>(pair[0] * factor, pair[1] * factor);
    }

    if constexpr (!quantizes) {
#pragma unroll
        for (int i = 0; i < kept; ++i) row.store(i * stride, pieces[i]);
    } else if constexpr (!enabled<Feature::cvt_e4m3x2>) {
        __trap();  // weights are not packed for FP8 operands on such a GPU
    } else if (job.by_tile) {
#pragma unroll
        for (int i = 0; i < kept; ++i) row.store_by_tile(job, i * stride, pieces[i]);
    } else {
        const RowScale scale =
            fp8_scale(magnitude_bits(half_of<type>(round_pair<type>(amax * factor, 0), 0)));
#pragma unroll
        for (int i = 0; i < kept; ++i) row.store(i * stride, pieces[i], scale);
        store_scales(job, row.token, [&](int) { return scale.value; });
    }
}

/// For any types and strides. A CTA reads its token twice.
template <class Job>
__global__ __launch_bounds__(max_row_threads) void normalize_rows_twice_kernel(
    const __grid_constant__ Job job) {
    follow_prior_kernels();
    const RowTotal<float> sum(job.squares(blockIdx.x, threadIdx.x, blockDim.x));
    __syncthreads();
    job.write(blockIdx.x, threadIdx.x, blockDim.x, inverse_rms(job.norm, sum.total()));
}

}  // namespace tilewright::detail
