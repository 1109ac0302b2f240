#pragma once

#include "tilewright/kernels/sm80/tiles.hpp"

namespace tilewright::detail::sm80 {

/// Copies of slab/kernels.cu.in. Part 0 has the FP8 operands, which fewer targets have.
inline constexpr int part_count = TILEWRIGHT_SM80_PARTS;

constexpr int part_of(int pairing) {
    return pairings[pairing].operand == DType::e4m3 ? 0 : 1 + pairing % (part_count - 1);
}

/// The __global__ function of a pairing in that part and a tile shape, or null.
template <int part>
const void* kernel_of(int pairing, int shape);

}  // namespace tilewright::detail::sm80
