#pragma once

namespace tilewright::detail::sm90 {

/// The __global__ function of a pairing and a tile shape, or null. kernels.cu.in is compiled once
/// for each pairing, so that a build runs them side by side.
template <int pairing>
const void* kernel_of(int shape);

}  // namespace tilewright::detail::sm90
