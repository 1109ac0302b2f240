// Tensor copies for a CTA pair that shares a tcgen05 MMA. Either CTA loads, and the even one counts
// the bytes.
#pragma once

#include "tilewright/atom/tma.cuh"

namespace tilewright {

/// A `tma_load` whose `full` is the cluster_address of a barrier in the pair's even CTA.
template <Feature feature = Feature::tma_cta_group_2>
TILEWRIGHT_DEVICE void tma_pair_load(uint32_t to, const TensorMap& map, int row, int col,
                                     Mbarrier full) {
    detail::copy_box<detail::BoxCopy::pair_load, feature>(to, map, {col, row}, full);
}

/// Loads to each CTA that `ranks` has a bit for. Each delivery counts in the even CTA of the pair
/// that it reaches.
template <Feature feature = Feature::tma_cta_group_2>
TILEWRIGHT_DEVICE void tma_pair_multicast(uint32_t to, const TensorMap& map, int row, int col,
                                          Mbarrier full, uint16_t ranks) {
    detail::copy_box<detail::BoxCopy::pair_multicast, feature>(to, map, {col, row}, full, ranks);
}

/// Both copies again, from a map of three dimensions.
template <Feature feature = Feature::tma_cta_group_2>
TILEWRIGHT_DEVICE void tma_pair_load(uint32_t to, const TensorMap& map, int plane, int row, int col,
                                     Mbarrier full) {
    detail::copy_box<detail::BoxCopy::pair_load, feature>(to, map, {col, row, plane}, full);
}

template <Feature feature = Feature::tma_cta_group_2>
TILEWRIGHT_DEVICE void tma_pair_multicast(uint32_t to, const TensorMap& map, int plane, int row,
                                          int col, Mbarrier full, uint16_t ranks) {
    detail::copy_box<detail::BoxCopy::pair_multicast, feature>(to, map, {col, row, plane}, full,
                                                               ranks);
}

}  // namespace tilewright
