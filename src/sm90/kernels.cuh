#pragma once

#include "tilewright/kernels/slab/pairings.hpp"

namespace tilewright::detail::sm90 {

/// Copies of slab/kernels.cu.in. The first have the pairings whose weights may be several terms.
inline constexpr int part_count = TILEWRIGHT_SM90_PARTS, term_parts = TILEWRIGHT_SM90_TERM_PARTS;

constexpr int part_of(int pairing) {
    return slab::pairings[pairing].spreads_by_terms()
               ? pairing % term_parts
               : term_parts + pairing % (part_count - term_parts);
}

/// The __global__ function of a pairing in that part and a tile shape, or null.
template <int part>
const void* kernel_of(int pairing, int shape);

}  // namespace tilewright::detail::sm90
