// Bulk and tensor copies. One thread issues each; shared memory is named by its 32-bit address.
#pragma once

#include "tilewright/atom/mbarrier.cuh"
#include "tilewright/atom/tensor_map.hpp"

namespace tilewright {
namespace detail {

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

template <Feature feature = Feature::tma>
TILEWRIGHT_DEVICE void prefetch(const TensorMap& map) {
    require<feature>();
    asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

/// What a TMA instruction does with its box. The pair forms count bytes in a CTA pair's even CTA.
enum class BoxCopy { load, multicast, pair_load, pair_multicast, store, add };

template <BoxCopy copy, int rank>
struct BoxOpcode {
    static constexpr bool stores = copy == BoxCopy::store || copy == BoxCopy::add;
    static constexpr bool multicasts =
        copy == BoxCopy::multicast || copy == BoxCopy::pair_multicast;
    static constexpr bool paired = copy == BoxCopy::pair_load || copy == BoxCopy::pair_multicast;

    static TILEWRIGHT_CONSTEXPR Text spell() {
        Text text;
        text.append(copy == BoxCopy::add ? "cp.reduce" : "cp", ".async.bulk.tensor.", rank, "d.");
        if (copy == BoxCopy::store) return text.append("global.shared::cta.bulk_group");
        if (copy == BoxCopy::add) return text.append("global.shared::cta.add.bulk_group");
        return text.append(multicasts || paired ? "shared::cluster" : "shared::cta",
                           ".global.mbarrier::complete_tx::bytes",
                           multicasts ? ".multicast::cluster" : "", paired ? ".cta_group::2" : "");
    }
    static constexpr Text text = spell();
};

// clang-format off
#define TILEWRIGHT_BOX(text)                                                                       \
    asm volatile("%0 " text ";" ::"C"(Spelled<Box>::chars), "l"(&map), "r"(address),               \
                 "r"(full.address), "r"(at[0]), "r"(at[1]), "r"(at[2 % rank]), "r"(at[3 % rank]),  \
                 "r"(at[4 % rank]), "h"(ranks) : "memory")
#define TILEWRIGHT_BOX_AT(coordinates)                                                             \
    if constexpr (Box::stores) TILEWRIGHT_BOX("[%1, " coordinates "], [%2]");                      \
    else if constexpr (Box::multicasts) TILEWRIGHT_BOX("[%2], [%1, " coordinates "], [%3], %9");   \
    else TILEWRIGHT_BOX("[%2], [%1, " coordinates "], [%3]")

/// Copies one box through a map of any rank. The coordinates start with the contiguous one.
template <BoxCopy copy, Feature feature = Feature::tma, int rank>
TILEWRIGHT_DEVICE void copy_box(uint32_t address, const TensorMap& map, const int (&at)[rank],
                                Mbarrier full = {}, uint16_t ranks = 0) {
    using Box = BoxOpcode<copy, rank>;
    require<feature>();
    if constexpr (rank == 2) { TILEWRIGHT_BOX_AT("{%4, %5}"); }
    if constexpr (rank == 3) { TILEWRIGHT_BOX_AT("{%4, %5, %6}"); }
    if constexpr (rank == 4) { TILEWRIGHT_BOX_AT("{%4, %5, %6, %7}"); }
    if constexpr (rank == 5) { TILEWRIGHT_BOX_AT("{%4, %5, %6, %7, %8}"); }
}
// clang-format on

#undef TILEWRIGHT_BOX_AT
#undef TILEWRIGHT_BOX

}  // namespace detail

/// Orders ordinary accesses to shared memory before later copies and tensor-core reads of it.
template <Feature feature = Feature::cp_async_bulk>
TILEWRIGHT_DEVICE void fence_async_proxy() {
    require<feature>();
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

/// Copies contiguous bytes, unchecked. Both addresses and the size are multiples of 16.
template <Feature feature = Feature::cp_async_bulk>
TILEWRIGHT_DEVICE void bulk_load(uint32_t to, const void* from, int bytes, Mbarrier full,
                                 detail::CachePolicy policy = detail::CachePolicy::normal()) {
    require<feature>();
    asm volatile(
        "cp.async.bulk.shared::cta.global.mbarrier::complete_tx::bytes.L2::cache_hint"
        " [%0], [%1], %2, [%3], %4;" ::"r"(to),
        "l"(from), "r"(bytes), "r"(full.address), "l"(policy.bits)
        : "memory");
}

/// Loads the tile whose first element is at (row, col). Elements outside the matrix become zeros
/// and still count as bytes delivered.
template <Feature feature = Feature::tma>
TILEWRIGHT_DEVICE void tma_load(uint32_t to, const TensorMap& map, int row, int col,
                                Mbarrier full) {
    detail::copy_box<detail::BoxCopy::load, feature>(to, map, {col, row}, full);
}

/// `tma_load` from a map of three dimensions.
template <Feature feature = Feature::tma>
TILEWRIGHT_DEVICE void tma_load(uint32_t to, const TensorMap& map, int plane, int row, int col,
                                Mbarrier full) {
    detail::copy_box<detail::BoxCopy::load, feature>(to, map, {col, row, plane}, full);
}

/// Delivers the tile to the same address and barrier in each CTA of the cluster that `ranks`
/// has a bit for. All of them must have freed that memory.
template <Feature feature = Feature::tma_multicast>
TILEWRIGHT_DEVICE void tma_multicast(uint32_t to, const TensorMap& map, int row, int col,
                                     Mbarrier full, uint16_t ranks) {
    detail::copy_box<detail::BoxCopy::multicast, feature>(to, map, {col, row}, full, ranks);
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
    detail::copy_box<detail::BoxCopy::store, feature>(from, map, {col, row});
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
