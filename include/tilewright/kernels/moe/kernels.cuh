// The kernels around a mixture's products.
#pragma once

#include "tilewright/atom/control.cuh"
#include "tilewright/kernels/moe/jobs.hpp"
#include "tilewright/kernels/scheduler/expert_tiles.cuh"

namespace tilewright::detail {

inline constexpr int max_gather_threads = 1024;

/// One warp turns the counts of slots `before` the CTA's, and of the `rest`, into the CTA's
/// first row in each bucket, which replaces `before`.
TILEWRIGHT_DEVICE void find_first_rows(const Gather& p, int* before, const int* rest) {
    const int lane = threadIdx.x;
    for (int first = 0, start = 0; first <= p.experts; first += 32) {
        const int bucket = first + lane;
        const int count = bucket <= p.experts ? before[bucket] + rest[bucket] : 0;
        const int end = warp_scan(count, Plus());
        if (bucket <= p.experts) {
            before[bucket] += start + end - count;
            if (blockIdx.x == 0) p.offsets[bucket] = start + end - count;
        }
        start += __shfl_sync(all_lanes, end, 31);
    }
}

/// One warp gives `count` slots the next rows of their buckets, in the slots' order.
TILEWRIGHT_DEVICE void take_rows(const int* buckets, int count, int* next, int* rows) {
    const int lane = threadIdx.x;
    for (int i = lane; i - lane < count; i += 32) {
        const int bucket = i < count ? buckets[i] : -1;
        const unsigned alike = __match_any_sync(all_lanes, bucket);
        const int ahead = __popc(alike & ((1u << lane) - 1));
        __syncwarp();
        if (i < count) rows[i] = next[bucket] + ahead;
        __syncwarp();
        if (i < count && ahead == 0) next[bucket] += __popc(alike);
    }
}

/// A CTA takes `share` slots. Each counts all ids for itself, which costs less than a second
/// launch or a wait for the others would.
__global__ __launch_bounds__(max_gather_threads) void gather_kernel(
    const __grid_constant__ Gather p, int share) {
    __shared__ int next[max_experts + 1], rest[max_experts + 1];
    __shared__ int buckets[max_gather_threads], tokens[max_gather_threads];
    __shared__ int rows[max_gather_threads];
    const int thread = threadIdx.x, threads = blockDim.x;
    const int begin = blockIdx.x * share, end = begin + min(share, p.slots() - begin);
    for (int bucket = thread; bucket <= p.experts; bucket += threads)
        next[bucket] = rest[bucket] = 0;
    __syncthreads();
    follow_prior_kernels();

    constexpr int in_flight = 4;
    for (unsigned first = thread; first < unsigned(p.slots()); first += in_flight * threads) {
        int found[in_flight];
#pragma unroll
        for (int i = 0; i < in_flight; ++i)
            found[i] = p.bucket(min(first + i * threads, p.slots() - 1u));
#pragma unroll
        for (int i = 0; i < in_flight; ++i) {
            const unsigned slot = first + i * threads;
            if (slot < unsigned(p.slots()))
                atomicAdd((slot < unsigned(begin) ? next : rest) + found[i], 1);
        }
    }
    __syncthreads();
    if (thread < 32) find_first_rows(p, next, rest);

    for (int first = begin; first < end; first += threads) {
        const int count = min(threads, end - first);
        if (thread < count) {
            buckets[thread] = p.bucket(first + thread);
            tokens[thread] = p.token_of(first + thread);
        }
        __syncthreads();
        if (thread < 32) take_rows(buckets, count, next, rows);
        __syncthreads();
        if (thread < count)
            p.rows[first + thread] = buckets[thread] < p.experts ? rows[thread] : no_row;

        const unsigned pieces = pieces_in(p.out), items = count * pieces;
        for (unsigned item = thread; item < items; item += in_flight * threads) {
            Gather::Piece values[in_flight];
#pragma unroll
            for (int i = 0; i < in_flight; ++i) {
                const unsigned own = item + i * threads, slot = own / pieces;
                if (own < items)
                    values[i] = p.read(buckets[slot] == p.experts, tokens[slot], own % pieces);
            }
#pragma unroll
            for (int i = 0; i < in_flight; ++i) {
                const unsigned own = item + i * threads;
                if (own < items) values[i].store(piece_at(p.out, rows[own / pieces], own % pieces));
            }
        }
        __syncthreads();
    }
}

}  // namespace tilewright::detail
