#pragma once

namespace tilewright::detail::sm90 {

/// Copies of slab/kernels.cu.in.
inline constexpr int part_count = TILEWRIGHT_SM90_PARTS;

constexpr int part_of(int pairing) { return pairing % part_count; }

/// The __global__ function of a pairing in that part and a tile shape, or null.
template <int part>
const void* kernel_of(int pairing, int shape);

}  // namespace tilewright::detail::sm90
