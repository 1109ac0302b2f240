// Tensor copies for a pair of blocks that share a tcgen05 MMA. Either block loads, and the even one
// counts the bytes.
#pragma once

#include "tilewright/atom/tma.cuh"

namespace tilewright {

/// Like tma_load, but `full` is the cluster_address of a barrier in the pair's even block.
template <Feature feature = Feature::tma_cta_group_2>
TILEWRIGHT_DEVICE void tma_pair_load(uint32_t to, const TensorMap& map, int row, int col,
                                     Mbarrier full) {
    require<feature>();
    asm volatile(
        "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.cta_group::2"
        " [%0], [%1, {%2, %3}], [%4];" ::"r"(to),
        "l"(&map), "r"(col), "r"(row), "r"(full.address)
        : "memory");
}

/// The same, to each block that `ranks` has a bit for. Each delivery counts in the even block of
/// the pair that it reaches.
template <Feature feature = Feature::tma_cta_group_2>
TILEWRIGHT_DEVICE void tma_pair_multicast(uint32_t to, const TensorMap& map, int row, int col,
                                          Mbarrier full, uint16_t ranks) {
    require<feature>();
    asm volatile(
        "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
        ".multicast::cluster.cta_group::2 [%0], [%1, {%2, %3}], [%4], %5;" ::"r"(to),
        "l"(&map), "r"(col), "r"(row), "r"(full.address), "h"(ranks)
        : "memory");
}

/// These two take a map of three dimensions.
template <Feature feature = Feature::tma_cta_group_2>
TILEWRIGHT_DEVICE void tma_pair_load(uint32_t to, const TensorMap& map, int plane, int row, int col,
                                     Mbarrier full) {
    require<feature>();
    asm volatile(
        "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.cta_group::2"
        " [%0], [%1, {%2, %3, %4}], [%5];" ::"r"(to),
        "l"(&map), "r"(col), "r"(row), "r"(plane), "r"(full.address)
        : "memory");
}

template <Feature feature = Feature::tma_cta_group_2>
TILEWRIGHT_DEVICE void tma_pair_multicast(uint32_t to, const TensorMap& map, int plane, int row,
                                          int col, Mbarrier full, uint16_t ranks) {
    require<feature>();
    asm volatile(
        "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
        ".multicast::cluster.cta_group::2 [%0], [%1, {%2, %3, %4}], [%5], %6;" ::"r"(to),
        "l"(&map), "r"(col), "r"(row), "r"(plane), "r"(full.address), "h"(ranks)
        : "memory");
}

}  // namespace tilewright
