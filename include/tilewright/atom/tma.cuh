// Bulk and tensor copies. One thread issues each; shared memory is named by its 32-bit address.
#pragma once

#include "tilewright/atom/mbarrier.cuh"
#include "tilewright/atom/tensor_map.hpp"

namespace tilewright {

/// How soon L2 should drop what a copy reads.
struct CachePolicy {
    uint64_t bits;

    static TILEWRIGHT_DEVICE CachePolicy normal() {
        CachePolicy policy;
        asm("createpolicy.fractional.L2::evict_normal.b64 %0, 1.0;" : "=l"(policy.bits));
        return policy;
    }
    static TILEWRIGHT_DEVICE CachePolicy evict_first() {
        CachePolicy policy;
        asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy.bits));
        return policy;
    }
};

/// Orders ordinary accesses to shared memory before later copies and tensor-core reads of it.
template <Feature feature = Feature::cp_async_bulk>
TILEWRIGHT_DEVICE void fence_async_proxy() {
    require<feature>();
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

/// Copies contiguous bytes, unchecked. Both addresses and the size are multiples of 16.
template <Feature feature = Feature::cp_async_bulk>
TILEWRIGHT_DEVICE void bulk_load(uint32_t to, const void* from, int bytes, Mbarrier full,
                                 CachePolicy policy = CachePolicy::normal()) {
    require<feature>();
    asm volatile(
        "cp.async.bulk.shared::cta.global.mbarrier::complete_tx::bytes.L2::cache_hint"
        " [%0], [%1], %2, [%3], %4;" ::"r"(to),
        "l"(from), "r"(bytes), "r"(full.address), "l"(policy.bits)
        : "memory");
}

template <Feature feature = Feature::tma>
TILEWRIGHT_DEVICE void prefetch(const TensorMap& map) {
    require<feature>();
    asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

/// Loads the tile whose first element is at (row, col). Elements outside the matrix become zeros
/// and still count as bytes delivered.
template <Feature feature = Feature::tma>
TILEWRIGHT_DEVICE void tma_load(uint32_t to, const TensorMap& map, int row, int col,
                                Mbarrier full) {
    require<feature>();
    asm volatile(
        "cp.async.bulk.tensor.2d.shared::cta.global.mbarrier::complete_tx::bytes"
        " [%0], [%1, {%2, %3}], [%4];" ::"r"(to),
        "l"(&map), "r"(col), "r"(row), "r"(full.address)
        : "memory");
}

/// The same from a map of three dimensions.
template <Feature feature = Feature::tma>
TILEWRIGHT_DEVICE void tma_load(uint32_t to, const TensorMap& map, int plane, int row, int col,
                                Mbarrier full) {
    require<feature>();
    asm volatile(
        "cp.async.bulk.tensor.3d.shared::cta.global.mbarrier::complete_tx::bytes"
        " [%0], [%1, {%2, %3, %4}], [%5];" ::"r"(to),
        "l"(&map), "r"(col), "r"(row), "r"(plane), "r"(full.address)
        : "memory");
}

/// Delivers the tile to the same address and barrier in each block of the cluster that `ranks`
/// has a bit for. All of them must have freed that memory.
template <Feature feature = Feature::tma_multicast>
TILEWRIGHT_DEVICE void tma_multicast(uint32_t to, const TensorMap& map, int row, int col,
                                     Mbarrier full, uint16_t ranks) {
    require<feature>();
    asm volatile(
        "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
        ".multicast::cluster [%0], [%1, {%2, %3}], [%4], %5;" ::"r"(to),
        "l"(&map), "r"(col), "r"(row), "r"(full.address), "h"(ranks)
        : "memory");
}

/// Starts to bring a tile into L2. It is only a hint, so it may come before the tile is written.
template <Feature feature = Feature::tma>
TILEWRIGHT_DEVICE void tma_prefetch(const TensorMap& map, int plane, int row, int col) {
    require<feature>();
    asm volatile("cp.async.bulk.prefetch.tensor.3d.L2.global [%0, {%1, %2, %3}];" ::"l"(&map),
                 "r"(col), "r"(row), "r"(plane));
}

/// Stores a tile, skipping elements outside the matrix. Its writers first call fence_async_proxy.
template <Feature feature = Feature::tma>
TILEWRIGHT_DEVICE void tma_store(const TensorMap& map, int row, int col, uint32_t from) {
    require<feature>();
    asm volatile(
        "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {%1, %2}], [%3];" ::"l"(&map),
        "r"(col), "r"(row), "r"(from)
        : "memory");
}

/// Closes this thread's stores so far into a group.
template <Feature feature = Feature::tma>
TILEWRIGHT_DEVICE void tma_store_commit() {
    require<feature>();
    asm volatile("cp.async.bulk.commit_group;" ::: "memory");
}

/// Waits until all but the newest `pending` groups have read their shared memory.
template <int pending = 0, Feature feature = Feature::tma>
TILEWRIGHT_DEVICE void tma_store_wait() {
    require<feature>();
    asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(pending) : "memory");
}

}  // namespace tilewright
